"""From work requests to the entries of a ring."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from errno import ENOMEM
from operator import index
from typing import TYPE_CHECKING, Any, TypeVar

from verbena.models.spec import rings
from verbena.models.spec.codes import WR_OPCODES, QpType, WrOpcode
from verbena.models.spec.port import FIRST_MULTICAST_LID, PERMISSIVE_LID
from verbena.sim.host.driver import WorkQueue, ring_log
from verbena.sim.verbs.ah import AH
from verbena.sim.verbs.objects import opened, refuse_on_iwarp, require
from verbena.sim.verbs.rd import EEC
from verbena.sim.verbs.types import QP0, SGE, RecvWR, SendFlags, SendWR, VerbsError, checked

if TYPE_CHECKING:
    from verbena.sim.verbs.qp import QP

WR = TypeVar("WR", SendWR, RecvWR)

# Plain integers, because arithmetic on flags is slow.
_FENCE, _SIGNALED, _SOLICITED, _INLINE = map(int, SendFlags)
_ALL_FLAGS = sum(SendFlags)
_ATOMICS = frozenset((WrOpcode.ATOMIC_CMP_AND_SWP, WrOpcode.ATOMIC_FETCH_AND_ADD))
_INVALIDATIONS = frozenset((WrOpcode.LOCAL_INV, WrOpcode.SEND_WITH_INV))
_NO_EXTENSION = _ATOMICS | {WrOpcode.LOCAL_INV}
_NOT_ON_IWARP = _ATOMICS | {WrOpcode.SEND_WITH_IMM, WrOpcode.RDMA_WRITE_WITH_IMM}


def checked_log(name: str, entries: int) -> int:
    return ring_log(checked(name, entries, 0, 1 << rings.MAX_RING_LOG))


def post(queue: WorkQueue, kind: type[WR], encode: Callable[[WR], bytes], given: Any) -> None:
    """Posts one work request, or several with one doorbell. If any is refused, none is posted."""
    wrs = [given] if isinstance(given, kind) or not isinstance(given, Iterable) else list(given)
    for wr in wrs:
        if not isinstance(wr, kind):
            raise VerbsError(f"{queue.name} takes a {kind.__name__} or a list of them")
    if len(wrs) > queue.room:
        raise VerbsError(
            f"{queue.name} has room for {queue.room} of its {queue.size} work requests, "
            f"not {len(wrs)}; a slot is free once its own or a later completion has been polled",
            ENOMEM,
        )
    try:
        wqes = [encode(wr) for wr in wrs]
    except (TypeError, ValueError) as error:
        raise VerbsError(f"{queue.name} cannot take this {kind.__name__}: {error}") from None
    for wr, wqe in zip(wrs, wqes, strict=True):
        queue.push(wqe, wr.wr_id)
    if wrs:
        queue.ring()


def recv_wqe(wr: RecvWR) -> bytes:
    sges = _sges(wr.sg_list)
    if len(sges) > rings.MAX_SGE:
        raise ValueError(f"sg_list has {len(sges)} entries, and a receive takes at most {rings.MAX_SGE}")
    return _packed(sges)


def send_wqe(qp: QP, wr: SendWR) -> bytes:
    opcode, flags = index(wr.opcode), index(wr.send_flags)
    if opcode not in WR_OPCODES[qp.qp_type]:
        if opcode not in list(WrOpcode):
            raise ValueError(f"opcode {opcode} is not a WrOpcode")
        raise ValueError(f"{qp.qp_type.name} has no {WrOpcode(opcode).name}")
    if opcode in _NOT_ON_IWARP:
        refuse_on_iwarp(qp._node, WrOpcode(opcode).name)
    if flags & ~_ALL_FLAGS:
        raise ValueError(f"send_flags {flags:#x} holds more than SendFlags")
    extension, buffer = (_inline if flags & _INLINE else _buffers)(qp, opcode, wr.sg_list)
    wqe = rings.SEND_WQE.pack(
        opcode=opcode,
        signaled=bool(qp.sq_sig_all or flags & _SIGNALED),
        solicited=bool(flags & _SOLICITED),
        fence=bool(flags & _FENCE),
        imm=index(wr.invalidate_rkey if opcode in _INVALIDATIONS else wr.imm_data),
        **_remote(qp, opcode, wr),
        **buffer,
    )
    return extension.ljust(qp.sq.entry_bytes - rings.SLOT_BYTES, b"\0") + wqe


def _remote(qp: QP, opcode: int, wr: SendWR) -> dict[str, int]:
    raw_datagram = qp.qp_type is QpType.RAW_PACKET and qp.context.params.infiniband
    if wr.ipv6 and not raw_datagram:
        raise ValueError("ipv6 is for a RAW_PACKET QP on InfiniBand")
    if qp.qp_type is QpType.UD or raw_datagram:
        return {"remote_address": _destination(qp, wr), "rkey": index(wr.remote_qkey)}
    fields = {"remote_address": index(wr.remote_addr), "rkey": index(wr.rkey)}
    if qp.qp_type is QpType.RD:
        if wr.eec is None:
            raise ValueError("an RD send needs eec")
        qp.context._check_owns(opened(wr.eec, EEC), qp)
        if index(wr.remote_qpn) == QP0:
            raise ValueError("an RD send needs remote_qpn, which cannot be 0")
        fields |= {"eecn": wr.eec.eec_num, "remote_qpn": index(wr.remote_qpn)}
        fields["remote_qkey"] = index(wr.remote_qkey)
    elif wr.eec is not None:
        raise ValueError(f"eec is for an RD QP, and this one is {qp.qp_type.name}")
    if opcode in _ATOMICS:
        require(qp.context.params, "atomics", WrOpcode(opcode).name)
        if opcode == WrOpcode.ATOMIC_FETCH_AND_ADD:
            return fields | {"swap_add": index(wr.compare_add)}
        return fields | {"swap_add": index(wr.swap), "compare": index(wr.compare_add)}
    return fields


def _destination(qp: QP, wr: SendWR) -> int:
    if wr.ah is None:
        raise ValueError(f"a {'UD send' if qp.qp_type is QpType.UD else 'raw datagram'} needs ah")
    qp.context._check_owns(opened(wr.ah, AH), qp)
    if (dlid := wr.ah.attr.dlid) is not None and qp.qp_num != QP0:
        qp._node._assigned_lid()
        if qp.qp_type is QpType.UD and FIRST_MULTICAST_LID <= dlid < PERMISSIVE_LID and not wr.ah.attr.dgid:
            raise ValueError(f"{wr.ah!r} has the multicast LID {dlid:#x}, so UD needs the group's dgid too")
    return rings.DESTINATION.encode(qpn=index(wr.remote_qpn), handle=wr.ah.handle, ipv6=bool(wr.ipv6))


def _buffers(qp: QP, opcode: int, sg_list: Any) -> tuple[bytes, dict[str, int]]:
    """The extension, and the fields of the WQE that describe the local buffers."""
    sges = _sges(sg_list)
    if len(sges) <= 1:
        return b"", _fields(sges[0]) if sges else {}
    if len(sges) > qp.max_send_sge:
        raise ValueError(f"sg_list has {len(sges)} entries, and max_send_sge is {qp.max_send_sge}")
    if opcode in _NO_EXTENSION:
        raise ValueError(f"sg_list has {len(sges)} entries, and {WrOpcode(opcode).name} takes no list")
    return _packed(sges), {"listed": 1, "length": sum(index(sge.length) for sge in sges)}


def _inline(qp: QP, opcode: int, sg_list: Any) -> tuple[bytes, dict[str, int]]:
    """Like `_buffers`, with the payload itself."""
    if opcode in _NO_EXTENSION or opcode == WrOpcode.RDMA_READ:
        raise ValueError(f"{WrOpcode(opcode).name} cannot be INLINE")
    if not isinstance(sg_list, list | tuple):
        raise TypeError("sg_list must be a list of bytes or SGEs")
    pieces = [_registered(qp, piece) if isinstance(piece, SGE) else memoryview(piece) for piece in sg_list]
    if (length := sum(piece.nbytes for piece in pieces)) > qp.max_inline_data:
        raise ValueError(f"it has {length} bytes inline, and max_inline_data is {qp.max_inline_data}")
    # A ring that is not wide takes only an empty message, and that without the flag.
    return b"".join(map(bytes, pieces)), {"inline": qp.max_inline_data > 0, "length": length}


def _registered(qp: QP, sge: SGE) -> memoryview:
    mr = qp._node._mrs.get(index(sge.lkey))
    if (
        mr is None
        or mr.pd is not qp.pd
        or not 0 <= sge.addr - mr.addr <= sge.addr - mr.addr + sge.length <= mr.length
    ):
        raise ValueError(f"{sge} is in no region of {qp.pd!r}, so its bytes cannot be copied inline")
    return mr.array.data[sge.addr - mr.addr :][: sge.length]


def _sges(sg_list: Any) -> list[SGE] | tuple[SGE, ...]:
    if not isinstance(sg_list, list | tuple) or not all(isinstance(sge, SGE) for sge in sg_list):
        raise TypeError("sg_list must be a list of SGEs, unless a send is INLINE")
    return sg_list


def _fields(sge: SGE) -> dict[str, int]:
    return {"address": index(sge.addr), "length": index(sge.length), "lkey": index(sge.lkey)}


def _packed(sges: Iterable[SGE]) -> bytes:
    return b"".join([rings.SGE.pack(**_fields(sge)) for sge in sges])
