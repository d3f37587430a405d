"""Work requests and completions."""

from collections.abc import Callable
from functools import partial
from socket import htonl, ntohl
from typing import Any

from verbena.models.golden import BusError
from verbena.models.spec import rings
from verbena.sim import verbs
from verbena.sim.exec import abi
from verbena.sim.exec.abi import Ibv
from verbena.sim.exec.program import Cq, Program, Qp, Srq
from verbena.sim.host.driver import WorkQueue
from verbena.sim.verbs import VerbsError, WrOpcode
from verbena.sim.verbs.objects import Resource
from verbena.sim.verbs.types import checked

_ATOMICS = (WrOpcode.ATOMIC_CMP_AND_SWP, WrOpcode.ATOMIC_FETCH_AND_ADD)
_RDMA = (WrOpcode.RDMA_WRITE, WrOpcode.RDMA_WRITE_WITH_IMM, WrOpcode.RDMA_READ)


def post_send(program: Program, address: int, first: int, refused: int) -> None:
    qp = program.get(address, Qp)
    program.host.fabric.note_send()
    _post(program, qp.sq, qp.post_send, abi.SendWr, partial(_send, program, qp), first, refused)


def post_recv(program: Program, address: int, first: int, refused: int) -> None:
    """To a QP or an SRQ."""
    target = program.get(address, Resource)  # type: ignore[type-abstract]
    owner = target if isinstance(target, Srq) else program.get(address, Qp)
    _post(program, owner.rq, owner.post_recv, abi.RecvWr, partial(_receive, program), first, refused)


def poll_cq(program: Program, address: int, entries: int, results: int) -> int:
    cq = program.get(address, Cq)
    done = cq._consume(checked("num_entries", entries, 0, 1 << 31))
    program.show(cq)
    program.store(results, b"".join(bytes(_completion(wc)) for wc in done))
    return len(done)


def _post(
    program: Program,
    queue: WorkQueue,
    post: Callable[[Any], None],
    layout: Any,
    convert: Callable[[Any], Any],
    first: int,
    refused: int,
) -> None:
    """A list takes one doorbell. If one is refused, those before it are posted, as libibverbs promises."""
    wrs: list[Any] = []
    address = first
    try:
        while address and len(wrs) <= queue.room:  # The list may be a ring.
            given = program.load(layout, address)
            wrs.append(convert(given))
            address = given.next
        post(wrs)
    except (VerbsError, BusError):
        address = first
        while address:
            program.store(refused, abi.pointer(address))
            given = program.load(layout, address)
            post(convert(given))
            address = given.next


def _receive(program: Program, given: Any) -> verbs.RecvWR:
    return verbs.RecvWR(_sges(program, given), wr_id=given.wr_id)


def _send(program: Program, qp: Qp, given: Any) -> verbs.SendWR:
    sges = _sges(program, given)
    wr = verbs.SendWR(given.opcode, sges, send_flags=given.send_flags, wr_id=given.wr_id)
    wr.imm_data, wr.invalidate_rkey = ntohl(given.imm_data), given.imm_data
    if given.send_flags & verbs.SendFlags.INLINE:
        checked("the length inline", sum(sge.length for sge in sges), 0, qp.max_inline_data)
        wr.sg_list = [program.read(sge.addr, sge.length) for sge in sges]
    if qp.qp_type is verbs.QpType.UD:
        ud = given.wr.ud
        wr.ah, wr.remote_qpn, wr.remote_qkey = program.get(ud.ah, verbs.AH), ud.remote_qpn, ud.remote_qkey
    elif given.opcode in _ATOMICS:
        atomic = given.wr.atomic
        wr.remote_addr, wr.rkey = atomic.remote_addr, atomic.rkey
        wr.compare_add, wr.swap = atomic.compare_add, atomic.swap
    elif given.opcode in _RDMA:
        wr.remote_addr, wr.rkey = given.wr.rdma.remote_addr, given.wr.rdma.rkey
    return wr


def _sges(program: Program, given: Any) -> list[verbs.SGE]:
    count = checked("num_sge", given.num_sge, 0, rings.MAX_SGE)
    return [verbs.SGE(sge.addr, sge.length, sge.lkey) for sge in program.load(abi.Sge * count, given.sg_list)]


def _completion(wc: verbs.WC) -> Any:
    result = abi.Wc(
        wc.wr_id, wc.status, wc.opcode, byte_len=wc.byte_len, qp_num=wc.qp_num, src_qp=wc.src_qp or 0
    )
    result.slid, result.sl, result.dlid_path_bits = wc.slid or 0, wc.sl or 0, wc.dlid_path_bits or 0
    if wc.imm_data is not None:
        result.imm_data, result.wc_flags = htonl(wc.imm_data), Ibv.WC_WITH_IMM
    elif wc.invalidated_rkey is not None:
        result.imm_data, result.wc_flags = wc.invalidated_rkey, Ibv.WC_WITH_INV
    if wc.framing not in (None, verbs.Framing.IB_LOCAL):
        result.wc_flags |= Ibv.WC_GRH
    return result
