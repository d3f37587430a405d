"""The host. It brings a controller up in the order that Linux does, and then uses its first namespace."""

import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from verbena.models.spec import nvme
from verbena.models.spec.nvme import Admin, Cns, Fabrics, Io, Property, Status
from verbena.models.spec.record import Record
from verbena.sim import verbs
from verbena.sim.errors import InputError
from verbena.sim.examples.nvme.common import NQN, NvmeError, RunUntil, checked_nqn, from_field, to_field
from verbena.sim.examples.nvme.host_queue import HostQueue, Request
from verbena.sim.verbs.types import checked

HOST_ID = uuid.UUID("76657262-656e-4161-8000-000000000002")
HOST_NQN = f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"

_ENABLED = {"en": 1, "iosqes": nvme.SQES, "iocqes": nvme.CQES}
_LARGEST_TRANSFER = 1 << 20
_LARGEST_IN_CAPSULE = 1 << 14
_LAST_LBA = (1 << 64) - 1
_POLLS = 1000


class Host:
    """Connects an admin queue and one I/O queue, which holds `depth` commands less one.

    It finds `model`, `serial`, `version`, `blocks`, `block_size` and one command's `max_blocks`.
    It has no timer, so with a `keep_alive_ms` its user must call `keep_alive`.
    `options` are those of `cm.connect`.
    """

    def __init__(
        self,
        node: verbs.Context,
        address: str,
        run_until: RunUntil,
        *,
        nqn: str = NQN,
        port: int = nvme.PORT,
        depth: int = 16,
        keep_alive_ms: int = 0,
        **options: Any,
    ) -> None:
        self._nqn, depth = checked_nqn(nqn), checked("depth", depth, 2, 1024)
        kato = checked("keep_alive_ms", keep_alive_ms, 0, nvme.CONNECT["kato"].mask)
        with ExitStack() as queues:
            self._admin = HostQueue(node, (address, port), run_until, options)
            queues.callback(self._admin.close)
            cntlid = self._connect(self._admin, nvme.ANY_CONTROLLER, kato)
            deepest = self._enable()
            in_capsule = self._identify()
            self._command(
                "Set Features", nvme.SET_FEATURES, opcode=Admin.SET_FEATURES, fid=nvme.NUMBER_OF_QUEUES
            )

            sizes = {"depth": min(depth, deepest), "in_capsule": in_capsule}
            self._io = HostQueue(node, (address, port), run_until, options, qid=1, **sizes)
            queues.callback(self._io.close)
            self._connect(self._io, cntlid)
            self._queues: ExitStack | None = queues.pop_all()

    def read(self, lba: int, count: int) -> bytes:
        """What is more than one command takes is cut into several, which are outstanding together."""
        starts = range(0, checked("count", count, 1, self.blocks), self.max_blocks)
        requests = [self.submit_read(lba + start, min(self.max_blocks, count - start)) for start in starts]
        return b"".join([request.wait() for request in requests])

    def write(self, lba: int, data: bytes) -> None:
        """Like `read`. If it would pass the disk's end, none of it is written."""
        size, starts = self.block_size, range(0, count := self._blocks_in(data), self.max_blocks)
        if len(starts) > 1 and checked("lba", lba, 0, _LAST_LBA) + count > self.blocks:
            raise NvmeError(
                f"Write of blocks {lba} to {lba + count - 1} failed with LBA_RANGE", Status.LBA_RANGE
            )
        parts = ((lba + start, data[start * size : (start + self.max_blocks) * size]) for start in starts)
        for request in [self.submit_write(*part) for part in parts]:
            request.wait()

    def submit_read(self, lba: int, count: int) -> Request:
        """Sends one command, and does not wait for it."""
        return self._transfer(Io.READ, lba, count)

    def submit_write(self, lba: int, data: bytes) -> Request:
        return self._transfer(Io.WRITE, lba, self._blocks_in(data), bytes(data))

    def flush(self) -> None:
        """Makes the writes that have completed durable."""
        self._io.submit("Flush", nvme.COMMAND, opcode=Io.FLUSH, nsid=self._nsid).wait()

    def keep_alive(self) -> None:
        self._command("Keep Alive", nvme.COMMAND, opcode=Admin.KEEP_ALIVE)

    def close(self) -> None:
        """Lets its commands finish, shuts the controller down, which flushes the disk, and disconnects."""
        self._close(orderly=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._close(orderly=error is None)

    def _close(self, orderly: bool) -> None:
        queues, self._queues = self._queues, None
        with queues or ExitStack():
            if queues and orderly:
                self._io.drain()
                self._io.close()
                self._set_cc(**_ENABLED, shn=nvme.NORMAL_SHUTDOWN)
                self._await("shut down", lambda csts: csts["shst"] == nvme.SHUTDOWN_COMPLETE)

    def _connect(self, queue: HostQueue, cntlid: int, kato: int = 0) -> int:
        """Gives the controller's ID."""
        names = {"subnqn": to_field(self._nqn), "hostnqn": to_field(HOST_NQN)}
        data = nvme.CONNECT_DATA.pack(hostid=int.from_bytes(HOST_ID.bytes, "little"), cntlid=cntlid, **names)
        fields = {
            "opcode": nvme.FABRICS,
            "fctype": Fabrics.CONNECT,
            "qid": queue.qid,
            "sqsize": queue.depth - 1,
            "kato": kato,
        }
        request = queue.submit(f"Connect to {self._nqn}", nvme.CONNECT, data, **fields)
        try:
            request.wait()
        except NvmeError as error:
            subnqn = nvme.IN_CONNECT_DATA | nvme.CONNECT_DATA["subnqn"].offset // 8
            if (error.status, error.result) == (Status.CONNECT_INVALID_PARAM, subnqn):
                raise NvmeError(f"{error}: the target has no such subsystem", error.status, subnqn) from None
            raise
        return request.result & 0xFFFF

    def _enable(self) -> int:
        """Gives the depth of the deepest queue."""
        cap = nvme.CAP.decode(self._get(Property.CAP))
        if not cap["nvm"] or cap["mpsmin"]:
            raise NvmeError("the controller lacks the NVM command set, or pages of 4 KiB")
        self._set_cc(**_ENABLED)
        self._await("become ready", lambda csts: bool(csts["rdy"]))
        self.version = tuple(self._get(Property.VS).to_bytes(4)[1:])
        return cap["mqes"] + 1

    def _identify(self) -> int:
        """Gives the most data that a command's capsule may carry."""
        controller = self._page(Cns.CONTROLLER, nvme.ID_CONTROLLER)
        self.model, self.serial = from_field(controller["mn"]), from_field(controller["sn"])
        if not controller["sgls"] & nvme.SGLS_KEYED or controller["icdoff"]:
            raise NvmeError("the controller lacks keyed SGLs, or wants a gap before a capsule's data")
        self._nsid = self._page(Cns.ACTIVE_NAMESPACES, nvme.ID_NAMESPACES)["first"]
        if not self._nsid:
            raise NvmeError("the controller has no namespace")
        namespace = self._page(Cns.NAMESPACE, nvme.ID_NAMESPACE, self._nsid)
        self.blocks, self.block_size = namespace["nsze"], 1 << namespace["lbads"]
        if namespace["flbas"] or not 512 <= self.block_size <= nvme.PAGE_BYTES:
            raise NvmeError("the namespace is not in its first format, with blocks of 512 to 4,096 bytes")
        largest = nvme.PAGE_BYTES << controller["mdts"] if controller["mdts"] else _LARGEST_TRANSFER
        self.max_blocks = min(largest, _LARGEST_TRANSFER) // self.block_size
        room = max(controller["ioccsz"] * nvme.CAPSULE_UNIT - nvme.COMMAND.size, 0)
        return min(room, _LARGEST_IN_CAPSULE) if controller["sgls"] & nvme.SGLS_IN_CAPSULE else 0

    def _transfer(self, opcode: Io, lba: int, count: int, data: bytes = b"") -> Request:
        lba, count = checked("lba", lba, 0, _LAST_LBA), checked("count", count, 1, self.max_blocks)
        name = f"{opcode.name.title()} of blocks {lba} to {lba + count - 1}"
        fields = {"opcode": opcode, "nsid": self._nsid, "slba": lba, "nlb": count - 1}
        return self._io.submit(name, nvme.READ_WRITE, data, 0 if data else count * self.block_size, **fields)

    def _blocks_in(self, data: bytes) -> int:
        if not isinstance(data, bytes | bytearray):
            raise InputError(f"data must be bytes, not {type(data).__name__}")
        if not data or len(data) % self.block_size:
            raise InputError(
                f"data has {len(data)} bytes; it must be one or more blocks of {self.block_size}"
            )
        return len(data) // self.block_size

    def _page(self, cns: Cns, layout: Record, nsid: int = 0) -> dict[str, int]:
        fields = {"opcode": Admin.IDENTIFY, "cns": cns, "nsid": nsid}
        return layout.unpack(self._admin.submit("Identify", nvme.IDENTIFY, b"", layout.size, **fields).wait())

    def _get(self, offset: Property) -> int:
        fields = {"fctype": Fabrics.PROPERTY_GET, "offset": offset, "wide": offset is Property.CAP}
        value = self._command("Property Get", nvme.PROPERTY, opcode=nvme.FABRICS, **fields)
        return value if offset is Property.CAP else value & 0xFFFF_FFFF

    def _set_cc(self, **cc: int) -> None:
        fields = {"fctype": Fabrics.PROPERTY_SET, "offset": Property.CC, "value": nvme.CC.encode(**cc)}
        self._command("Property Set", nvme.PROPERTY, opcode=nvme.FABRICS, **fields)

    def _await(self, what: str, done: Callable[[dict[str, int]], bool]) -> None:
        for _ in range(_POLLS):
            if done(csts := nvme.CSTS.decode(self._get(Property.CSTS))):
                return
            if csts["cfs"]:
                raise NvmeError(f"the controller has had a fatal error, and cannot {what}")
        raise NvmeError(f"the controller did not {what} in {_POLLS} polls")

    def _command(self, name: str, layout: Record, /, **fields: int) -> int:
        """An admin command with no data. It gives the result."""
        request = self._admin.submit(name, layout, **fields)
        request.wait()
        return request.result
