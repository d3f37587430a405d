"""What a subnet manager, or a static configuration, tells an HCA about its InfiniBand port."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from verbena.models.spec import registers
from verbena.models.spec.port import FIRST_MULTICAST_LID, MANAGEMENT_VL, SLS
from verbena.sim.verbs.addresses import GUID_BITS, LINK_LOCAL_PREFIX, GidEntry
from verbena.sim.verbs.context import Context
from verbena.sim.verbs.objects import require_infiniband
from verbena.sim.verbs.types import VerbsError, checked

_SLS_IN_A_WORD = SLS // registers.SL_TO_VL.count
_GUID_MASK = (1 << GUID_BITS) - 1
_PARTITION = 0x7FFF


class EndPort(Context, ABC):
    """The InfiniBand part of a node. Its properties are the driver's copies, so they let no time pass."""

    _gids: list[GidEntry | None]
    _guid = _lid = _lmc = 0
    _gid_prefix = LINK_LOCAL_PREFIX
    _pkeys = (registers.P_KEY.reset(),) + (0,) * (registers.P_KEY.count - 1)
    _sl_to_vl = (0,) * SLS

    @property
    def guid(self) -> int:
        require_infiniband(self.params, "a GUID")
        return self._guid

    @property
    def lid(self) -> int:
        """The lowest of the port's LIDs, or 0 while it has none."""
        require_infiniband(self.params, "a LID")
        return self._lid

    @property
    def lmc(self) -> int:
        require_infiniband(self.params, "an LMC")
        return self._lmc

    @property
    def gid_prefix(self) -> int:
        require_infiniband(self.params, "a GID prefix")
        return self._gid_prefix

    @property
    def pkeys(self) -> tuple[int, ...]:
        """The whole partition table, with 0 where an entry is empty."""
        require_infiniband(self.params, "a partition table")
        return self._pkeys

    @property
    def sl_to_vl(self) -> tuple[int, ...]:
        require_infiniband(self.params, "an SL-to-VL table")
        return self._sl_to_vl

    def set_lid(self, lid: int, lmc: int = 0) -> None:
        """Gives the port the 2**lmc LIDs from `lid` on. 0 takes them away."""
        self._check_settable("set_lid")
        lid = checked("lid", lid, 0, FIRST_MULTICAST_LID - 1)
        lmc = checked("lmc", lmc, 0, registers.LID.record["lmc"].mask)
        if lid % (1 << lmc):
            raise VerbsError(f"lid is {lid}; with lmc {lmc} it must be a multiple of {1 << lmc}")
        self._lid, self._lmc = lid, lmc
        self._write_now(registers.LID, base=lid, lmc=lmc)

    def map_sls(self, vls: Iterable[int]) -> None:
        """Gives the VL of each SL, from SL 0 on. Those left out get VL 0, and VL 15 discards."""
        self._check_settable("map_sls")
        self._sl_to_vl = table = _table("vls", vls, SLS, MANAGEMENT_VL)
        for word in range(registers.SL_TO_VL.count):
            part = table[word * _SLS_IN_A_WORD :][:_SLS_IN_A_WORD]
            self._write_now(registers.SL_TO_VL, word, vls=sum(vl << 4 * sl for sl, vl in enumerate(part)))

    def set_pkeys(self, keys: Iterable[int]) -> None:
        """Replaces the partition table. QPs keep the keys that they were given."""
        self._check_settable("set_pkeys")
        self._pkeys = table = _table("keys", keys, registers.P_KEY.count, 0xFFFF)
        for word, key in enumerate(table):
            self._write_now(registers.P_KEY, word, key=key)

    def set_gid_prefix(self, prefix: int) -> None:
        """Changes the top 64 bits of each GID entry that has the old prefix."""
        self._check_settable("set_gid_prefix")
        prefix = checked("prefix", prefix, 0, _GUID_MASK)
        if prefix >> 56 == 0xFF:
            raise VerbsError(f"prefix is {prefix:#x}, which is that of a multicast group")
        old, self._gid_prefix = self._gid_prefix, prefix
        for index, entry in enumerate(self._gids):
            if entry and entry.gid >> GUID_BITS == old != prefix:
                self._set_gid(index, GidEntry(prefix << GUID_BITS | entry.gid & _GUID_MASK), valid=True)

    def _set_guid(self, guid: int) -> None:
        self._guid = checked("guid", guid, 1, _GUID_MASK)
        self._set_gid(0, GidEntry(self._gid_prefix << GUID_BITS | self._guid), valid=True)

    def _has_lid(self, lid: int) -> bool:
        return 0 < self._lid <= lid < self._lid + (1 << self._lmc)

    def _assigned_lid(self) -> int:
        if not self._lid:
            raise VerbsError(
                f"{self} has no LID yet; wire it to another node, wait for a subnet manager, or use set_lid"
            )
        return self._lid

    def _pkey(self, index: int) -> int:
        require_infiniband(self.params, "pkey_index")
        key = self._pkeys[checked("pkey_index", index, 0, len(self._pkeys) - 1)]
        if not key & _PARTITION:
            raise VerbsError(f"entry {index} of the partition table of {self} is empty; see set_pkeys")
        return key

    def _check_settable(self, verb: str) -> None:
        self._check_open()
        require_infiniband(self.params, verb)

    @abstractmethod
    def _set_gid(self, index: int, entry: GidEntry, valid: bool) -> None: ...

    @abstractmethod
    def _write_now(self, register: registers.Register, word: int = 0, /, **fields: int) -> None: ...


def _table(name: str, values: Iterable[int], size: int, high: int) -> tuple[int, ...]:
    """`values`, checked and filled up with zeros."""
    if not isinstance(values, Iterable) or isinstance(values, dict | set):
        raise VerbsError(f"{name} is {values!r}; it must be a list of numbers")
    entries = tuple(checked(f"{name}[{place}]", value, 0, high) for place, value in enumerate(values))
    if len(entries) > size:
        raise VerbsError(f"{name} has {len(entries)} entries, and the table holds {size}")
    return entries + (0,) * (size - len(entries))
