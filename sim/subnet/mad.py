"""One management datagram, and where it goes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from verbena.models.spec import mad as spec
from verbena.models.spec.mad import Method, MgmtClass, Status
from verbena.models.spec.port import PERMISSIVE_LID
from verbena.models.spec.record import Record
from verbena.sim.verbs.types import AHAttr


class Peer(NamedTuple):
    """The other end of a MAD. SMPs go from QP0 to QP0, whatever `qp` is."""

    lid: int = PERMISSIVE_LID
    sl: int = 0
    qp: int = 1
    port: int = 0
    """For one that has arrived, the port that it came in on."""
    path: AHAttr | None = None
    """The whole way there, if a LID and an SL are not enough: on Ethernet, or with a GRH or path bits."""


@dataclass(frozen=True)
class Mad:
    """256 bytes. The fields of its class's layout are attributes: `mad.method`, `mad.status`."""

    raw: bytes

    @classmethod
    def of(cls, mgmt_class: int, method: int, attribute: int, data: bytes = b"", **fields: int) -> Mad:
        version = spec.CLASS_VERSIONS.get(mgmt_class, 1)
        kind = spec.MAD.pack(base_version=spec.BASE_VERSION, mgmt_class=mgmt_class, class_version=version)
        return cls(kind).replace(data, method=method, attribute=attribute, **fields)

    @classmethod
    def directed(
        cls, route: Sequence[int], method: int, attribute: int, data: bytes = b"", **fields: int
    ) -> Mad:
        """An SMP that leaves each device by the next port of `route`. With none it is for the sender."""
        if len(route) > spec.MAX_HOPS:
            raise ValueError(f"a directed route has at most {spec.MAX_HOPS} hops, not {len(route)}")
        path = int.from_bytes(bytes([0, *route]).ljust(spec.MAX_HOPS + 1, b"\0"))
        ends = {"dr_slid": PERMISSIVE_LID, "dr_dlid": PERMISSIVE_LID}
        return cls.of(
            MgmtClass.DIRECTED,
            method,
            attribute,
            data,
            hop_count=len(route),
            initial_path=path,
            **ends | fields,
        )

    def __getattr__(self, name: str) -> int:
        if name == "raw" or name not in self._layout.fields:
            raise AttributeError(f"this MAD has no field {name!r}")
        field = self._layout[name]
        return int.from_bytes(self.raw) >> field.offset & field.mask

    def __repr__(self) -> str:
        names = ("mgmt_class", "method", "attribute", "modifier", "status", "tid")
        return f"Mad({', '.join(f'{name}={getattr(self, name):#x}' for name in names)})"

    @property
    def data(self) -> bytes:
        """The attribute."""
        return self.__getattr__("data").to_bytes(self._layout["data"].width // 8)

    @property
    def is_smp(self) -> bool:
        return self.mgmt_class in (MgmtClass.SUBNET, MgmtClass.DIRECTED)

    @property
    def is_answer(self) -> bool:
        return bool(self.method & spec.RESPONSE) or self.method == Method.TRAP_REPRESS

    def replace(self, data: bytes | None = None, **fields: int) -> Mad:
        """A copy with some fields changed. `data` is padded with zeros."""
        layout = self._layout
        if data is not None:
            fields["data"] = int.from_bytes(data.ljust(layout["data"].width // 8, b"\0"))
        kept = int.from_bytes(self.raw) & ~layout.encode(**{name: layout[name].mask for name in fields})
        return Mad((kept | layout.encode(**fields)).to_bytes(spec.MAD_BYTES))

    def answer(self, data: bytes | None = None, status: int = Status.OK, **fields: int) -> Mad:
        """The response to this request, or the repression of this trap. By default it has the same data."""
        methods: dict[int, int] = {Method.SET: Method.GET_RESPONSE, Method.TRAP: Method.TRAP_REPRESS}
        if self.mgmt_class == MgmtClass.DIRECTED:
            fields["returning"] = 1
        method = methods.get(self.method, self.method | spec.RESPONSE)
        return self.replace(data, method=method, status=status, **fields)

    @property
    def _layout(self) -> Record:
        return spec.LAYOUTS.get(self.raw[1], spec.MAD)
