"""Queue pairs of the Reliable Connection service."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from operator import index
from typing import Any, TypeVar

from verbena.models.spec import registers, rings
from verbena.models.spec.codes import Access, Cause, QpState, WrOpcode
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.registers import Command, Outcome
from verbena.sim.host.driver import WorkQueue, ring_log
from verbena.sim.verbs.context import Resource, ip_number, mac_number
from verbena.sim.verbs.cq import CQ
from verbena.sim.verbs.mr import PD
from verbena.sim.verbs.types import SGE, AHAttr, QPAttr, RecvWR, SendFlags, SendWR, VerbsError, checked

WR = TypeVar("WR", SendWR, RecvWR)

_MTU_CODES = {size: code for code, size in MTU_BYTES.items()}
_MAX_WR = 1 << rings.MAX_RING_LOG
_SETTABLE = [field.name for field in fields(QPAttr) if field.name not in ("qp_state", "cause")]
_PLAIN = ("pkey", "rq_psn", "sq_psn", "min_rnr_timer", "timeout", "retry_cnt", "rnr_retry")
_IPV4_MAPPED = 0xFFFF << 32
_OPCODES = frozenset(WrOpcode)
_SIGNALED, _SOLICITED = int(SendFlags.SIGNALED), int(SendFlags.SOLICITED)


class QP(Resource):
    """A queue pair, in RESET. `max_send_wr` and `max_recv_wr` become the sizes of the rings `sq` and `rq`."""

    def __init__(
        self,
        pd: PD,
        send_cq: CQ,
        recv_cq: CQ | None = None,
        *,
        max_send_wr: int = 128,
        max_recv_wr: int = 128,
        sq_sig_all: bool = False,
        qp_num: int | None = None,
    ) -> None:
        self.pd, self.context = pd, pd.context
        self.send_cq, self.recv_cq = send_cq, recv_cq or send_cq
        self.sq_sig_all = sq_sig_all
        pd._check_open()
        for cq in (self.send_cq, self.recv_cq):
            cq._check_open()
            if cq.context is not self.context:
                raise VerbsError(f"{cq!r} and {pd!r} are on different nodes")
        sq_log = ring_log(checked("max_send_wr", max_send_wr, 0, _MAX_WR))
        rq_log = ring_log(checked("max_recv_wr", max_recv_wr, 0, _MAX_WR))
        self.qp_num = self.context._qps.pick("qp_num", qp_num)
        driver, memory = self.context.driver, self.context.memory
        self.sq = WorkQueue(driver, memory, registers.SEND_DOORBELL, self.qp_num, sq_log)
        self.rq = WorkQueue(driver, memory, registers.RECV_DOORBELL, self.qp_num, rq_log)
        self.reply_ring = memory.allocate(rings.SLOT_BYTES << rings.REPLY_RING_LOG)
        self.max_send_wr, self.max_recv_wr = self.sq.size, self.rq.size
        self._attr = QPAttr()
        self.context._qps.add(self.qp_num, self)

    def __repr__(self) -> str:
        return f"QP {self.qp_num:#x} of {self.context}"

    def modify(self, qp_state: QpState, **attrs: Any) -> None:
        """Moves to a state and sets any fields of `QPAttr`. RTR needs `ah_attr` and `dest_qp_num`."""
        self._check_open()
        if qp_state not in list(QpState):
            raise VerbsError(f"qp_state is {qp_state!r}; it must be a QpState")
        state = QpState(qp_state)
        attr = self._changed(state, attrs)
        status = self.context._run(Command.MODIFY_QP, registers.QP, **self._record(attr))
        if status["outcome"] == Outcome.BAD_TRANSITION:
            raise VerbsError(f"{self!r} cannot move from {self.query().qp_state.name} to {state.name}")
        self._attr = attr
        if state is QpState.RESET:
            for queue, cq in ((self.sq, self.send_cq), (self.rq, self.recv_cq)):
                cq._purge(self.qp_num)
                queue.head = queue.tail = 0

    def query(self) -> QPAttr:
        """The attributes as last set, with the state that the HCA reports."""
        self._check_open()
        status = self.context._run(Command.QUERY_QP, registers.QP, qpn=self.qp_num)
        return replace(self._attr, qp_state=QpState(status["state"]), cause=Cause(status["cause"]))

    def post_send(self, wr: SendWR | Iterable[SendWR]) -> None:
        """Posts one work request, or several with one doorbell. If any is refused, none is posted."""
        if self._attr.qp_state not in (QpState.RTS, QpState.ERR):
            self._refuse("post_send needs RTS")
        self._post(self.sq, "send", SendWR, self._send_wqe, wr)

    def post_recv(self, wr: RecvWR | Iterable[RecvWR]) -> None:
        """Like `post_send`."""
        if self._attr.qp_state is QpState.RESET:
            self._refuse("post_recv needs INIT or later")
        self._post(self.rq, "receive", RecvWR, lambda wr: rings.RECV_WQE.pack(**_buffer(wr.sg_list)), wr)

    def _refuse(self, rule: str) -> None:
        self._check_open()
        raise VerbsError(f"{self!r} is in {self._attr.qp_state.name}, and {rule}")

    def _post(
        self, queue: WorkQueue, name: str, kind: type[WR], encode: Callable[[WR], bytes], given: Any
    ) -> None:
        self._check_open()
        wrs = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(wr, kind) for wr in wrs):
            raise VerbsError(f"the {name} queue takes a {kind.__name__} or a list of them")
        if len(wrs) > queue.room:
            raise VerbsError(
                f"the {name} queue of {self!r} has room for {queue.room} of its {queue.size} work requests, "
                f"not {len(wrs)}; a slot is free once its own or a later completion has been polled"
            )
        try:
            wqes = [encode(wr) for wr in wrs]
        except (TypeError, ValueError) as error:
            raise VerbsError(f"{self!r} cannot take this {kind.__name__}: {error}") from None
        for wr, wqe in zip(wrs, wqes, strict=True):
            queue.push(wqe, wr.wr_id)
        if wrs:
            queue.ring()

    def _send_wqe(self, wr: SendWR) -> bytes:
        flags = index(wr.send_flags)
        if wr.opcode not in _OPCODES:
            raise ValueError(f"opcode {wr.opcode!r} is not a WrOpcode")
        if flags & ~(_SIGNALED | _SOLICITED):
            raise ValueError(f"send_flags {flags:#x} holds more than SendFlags")
        return rings.SEND_WQE.pack(
            opcode=index(wr.opcode),
            signaled=bool(self.sq_sig_all or flags & _SIGNALED),
            solicited=bool(flags & _SOLICITED),
            imm=index(wr.imm_data),
            remote_address=index(wr.remote_addr),
            rkey=index(wr.rkey),
            **_buffer(wr.sg_list),
        )

    def _changed(self, state: QpState, attrs: dict[str, Any]) -> QPAttr:
        old = self._attr
        for name, value in attrs.items():
            if name not in _SETTABLE:
                raise VerbsError(f"a QP has no attribute {name!r} to set; choose from {', '.join(_SETTABLE)}")
            if state in (QpState.RESET, QpState.ERR):
                raise VerbsError(f"the move to {state.name} takes no attributes, and {name} was given")
            taken = {"rq_psn": QpState.RTR, "sq_psn": QpState.RTS}.get(name)
            if taken and taken <= old.qp_state <= QpState.RTS and value != getattr(old, name):
                raise VerbsError(f"{name} cannot change once {self!r} has reached {taken.name}")
        attr = QPAttr() if state is QpState.RESET else replace(old, qp_state=state, **attrs)
        unaddressed = attr.ah_attr is None or attr.dest_qp_num is None
        if unaddressed and (old.qp_state, state) == (QpState.INIT, QpState.RTR):
            raise VerbsError("the move to RTR needs ah_attr and dest_qp_num")
        return attr

    def _record(self, attr: QPAttr) -> dict[str, int]:
        """The mailbox for these attributes, which are checked on the way."""
        lanes = self.context.params.lanes
        path = attr.ah_attr or AHAttr(dgid="0.0.0.0", dmac="00:00:00:00:00:00")
        if not isinstance(path, AHAttr):
            raise VerbsError(f"ah_attr is {path!r}; it must be an AHAttr")
        if attr.path_mtu not in _MTU_CODES:
            raise VerbsError(
                f"path_mtu is {attr.path_mtu!r}; it must be one of {', '.join(map(str, _MTU_CODES))}"
            )
        record = {name: _field(name, getattr(attr, name)) for name in _PLAIN}
        record |= {name: _field(name, getattr(path, name)) for name in ("traffic_class", "hop_limit")}
        for name in ("max_rd_atomic", "max_dest_rd_atomic"):
            record[name] = checked(name, getattr(attr, name), 0, rings.MAX_READ_DEPTH)
        peer = checked("dest_qp_num", attr.dest_qp_num or 0, 0, registers.QP["dest_qpn"].mask)
        priority = record["traffic_class"] >> 5
        lane = attr.lane if attr.lane is not None else priority if priority < lanes else 0
        port = 0xC000 | (self.qp_num + peer) % 0x3FFF if path.udp_sport is None else path.udp_sport
        return record | {
            "qpn": self.qp_num,
            "state": attr.qp_state,
            "pd": self.pd.handle,
            "access": checked("qp_access_flags", attr.qp_access_flags, 0, sum(Access)),
            "lane": checked("lane", lane, 0, lanes - 1),
            "sq_log": self.sq.log,
            "rq_log": self.rq.log,
            "send_cq": self.send_cq.handle,
            "recv_cq": self.recv_cq.handle,
            "sq_ring": self.sq.dma.bus_address(),
            "rq_ring": self.rq.dma.bus_address(),
            "reply_ring": self.reply_ring.bus_address(),
            "dest_qpn": peer,
            "mtu": _MTU_CODES[attr.path_mtu],
            "udp_sport": _field("udp_sport", port),
            "dest_mac": mac_number(path.dmac),
            "dest_gid": _IPV4_MAPPED | ip_number(path.dgid),
        }

    def _destroy(self) -> None:
        self.modify(QpState.RESET)
        for mapping in (self.sq.dma, self.rq.dma, self.reply_ring):
            self.context.memory.unmap(mapping)
        self.context._qps.remove(self.qp_num)


def _field(name: str, value: int) -> int:
    return checked(name, value, 0, registers.QP[name].mask)


def _buffer(sg_list: Sequence[SGE]) -> dict[str, int]:
    if not isinstance(sg_list, list | tuple) or not all(isinstance(sge, SGE) for sge in sg_list):
        raise TypeError("sg_list must be a list of SGEs")
    if not sg_list:
        return {}
    if len(sg_list) > 1:
        raise ValueError(f"sg_list has {len(sg_list)} entries, and the HCA takes at most 1")
    (sge,) = sg_list
    return {"address": index(sge.addr), "length": index(sge.length), "lkey": index(sge.lkey)}
