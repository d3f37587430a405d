"""Queue pairs: from libibverbs' attributes and masks to the driver's."""

from errno import EOPNOTSUPP
from typing import Any

from verbena.models.spec import registers, rings
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.sim import verbs
from verbena.sim.exec import abi
from verbena.sim.exec.abi import QpMask as M
from verbena.sim.exec.calls.addresses import path
from verbena.sim.exec.calls.device import check_port
from verbena.sim.exec.calls.objects import IGNORED_ACCESS
from verbena.sim.exec.program import Cq, Program, Qp, Srq
from verbena.sim.verbs import QpState, QpType, VerbsError
from verbena.sim.verbs.types import checked

_FIELDS = {
    M.EN_SQD_ASYNC_NOTIFY: "en_sqd_async_notify",
    M.ACCESS_FLAGS: "qp_access_flags",
    M.PKEY_INDEX: "pkey_index",
    M.PORT: "port_num",
    M.QKEY: "qkey",
    M.AV: "ah_attr",
    M.PATH_MTU: "path_mtu",
    M.TIMEOUT: "timeout",
    M.RETRY_CNT: "retry_cnt",
    M.RNR_RETRY: "rnr_retry",
    M.RQ_PSN: "rq_psn",
    M.MAX_QP_RD_ATOMIC: "max_rd_atomic",
    M.MIN_RNR_TIMER: "min_rnr_timer",
    M.SQ_PSN: "sq_psn",
    M.MAX_DEST_RD_ATOMIC: "max_dest_rd_atomic",
    M.DEST_QPN: "dest_qp_num",
}
_PLACE, _PEER = M.PKEY_INDEX | M.PORT, M.AV | M.PATH_MTU | M.DEST_QPN | M.RQ_PSN
_REQUIRED = {
    (QpState.RESET, QpState.INIT): {
        QpType.RC: _PLACE | M.ACCESS_FLAGS,
        QpType.UC: _PLACE | M.ACCESS_FLAGS,
        QpType.UD: _PLACE | M.QKEY,
    },
    (QpState.INIT, QpState.RTR): {
        QpType.RC: _PEER | M.MAX_DEST_RD_ATOMIC | M.MIN_RNR_TIMER,
        QpType.UC: _PEER,
    },
    (QpState.RTR, QpState.RTS): {
        QpType.RC: M.SQ_PSN | M.TIMEOUT | M.RETRY_CNT | M.RNR_RETRY | M.MAX_QP_RD_ATOMIC,
        QpType.UC: M.SQ_PSN,
        QpType.UD: M.SQ_PSN,
    },
}
"""The driver has defaults for these, but a program that leaves one out would fail on Linux."""


def create_qp(program: Program, new: int, pd: int, init: int, number: int) -> None:
    asked = program.load(abi.QpInitAttr, init)
    if asked.qp_type not in (QpType.RC, QpType.UC, QpType.UD):
        raise VerbsError(f"qp_type is {asked.qp_type}, and only RC, UC and UD are supported", EOPNOTSUPP)
    cap, srq = asked.cap, program.get(asked.srq, Srq) if asked.srq else None
    checked("max_recv_sge", 0 if srq else cap.max_recv_sge, 0, rings.MAX_SGE)
    qp = Qp(
        program.get(pd, verbs.PD),
        program.get(asked.send_cq, Cq),
        program.get(asked.recv_cq, Cq),
        qp_type=QpType(asked.qp_type),
        srq=srq,
        max_send_wr=cap.max_send_wr,
        max_recv_wr=0 if srq else cap.max_recv_wr,
        max_send_sge=cap.max_send_sge,
        max_inline_data=cap.max_inline_data,
        sq_sig_all=bool(asked.sq_sig_all),
    )
    qp.asked, qp.user_context = abi.QpAttr(), asked.qp_context
    results = (number, abi.u32(qp.qp_num)), (init + abi.QpInitAttr.cap.offset, _capabilities(qp))
    program.add(new, qp, qp.context, *results)


def modify_qp(program: Program, address: int, attr: int, mask: int, new_state: int) -> None:
    qp, given = program.get(address, Qp), program.load(abi.QpAttr, attr)
    if mask & ~sum(M):
        raise VerbsError("a QP has no alternate path and no rate limit, and cannot be resized", EOPNOTSUPP)
    state = (
        QpState(checked("qp_state", given.qp_state, 0, max(QpState)))
        if mask & M.STATE
        else qp.query().qp_state
    )
    if missing := _REQUIRED.get((qp._attr.qp_state, state), {}).get(qp.qp_type, M(0)) & ~mask:
        raise VerbsError(f"the move to {state.name} needs {missing.name} in its mask")
    fields = {name: getattr(given, name) for bit, name in _FIELDS.items() if mask & bit}
    if state in (QpState.RESET, QpState.ERR):
        program.host.fabric.settle()
    qp.modify(state, **_for_the_driver(program, fields))
    if state is QpState.RESET:
        qp.asked = abi.QpAttr()
    for name, value in ({"en_sqd_async_notify": 0} | fields).items():
        setattr(qp.asked, name, value)
    program.store(new_state, abi.u32(state))


def query_qp(program: Program, address: int, attr: int, init: int, state: int) -> None:
    qp = program.get(address, Qp)
    result, found, cap = qp.asked, qp.query(), _capabilities(qp)
    result.qp_state = result.cur_qp_state = found.qp_state
    result.sq_draining, result.cap = found.sq_draining, cap
    queues = map(program.address, (qp.send_cq, qp.recv_cq, qp.srq))
    program.store(attr, result)
    program.store(init, abi.QpInitAttr(qp.user_context, *queues, cap, qp.qp_type, qp.sq_sig_all))
    program.store(state, abi.u32(found.qp_state))


def _capabilities(qp: Qp) -> Any:
    recv_sge = 0 if qp.srq else rings.MAX_SGE
    return abi.QpCap(qp.max_send_wr, qp.max_recv_wr, qp.max_send_sge, recv_sge, qp.max_inline_data)


def _for_the_driver(program: Program, fields: dict[str, Any]) -> dict[str, Any]:
    attrs = dict(fields)
    attrs.pop("en_sqd_async_notify", None)
    check_port(attrs.pop("port_num", abi.PORT))
    if not program.node.params.infiniband:
        checked("pkey_index", attrs.pop("pkey_index", 0), 0, 0)
    if "qp_access_flags" in attrs:
        attrs["qp_access_flags"] &= ~IGNORED_ACCESS
    if "ah_attr" in attrs:
        attrs["ah_attr"] = path(program, attrs["ah_attr"])
    if "path_mtu" in attrs:
        attrs["path_mtu"] = MTU_BYTES[checked("path_mtu", attrs["path_mtu"], min(MTU_BYTES), max(MTU_BYTES))]
    if "timeout" in attrs:
        timeout = checked("timeout", attrs["timeout"], 0, registers.QP["timeout"].mask)
        attrs["timeout"] = min(timeout, program.host.fabric.pace.longest_timeout)
    for name in attrs.keys() & {"rq_psn", "sq_psn"}:  # Linux ignores the top bits too.
        attrs[name] &= registers.QP[name].mask
    return attrs
