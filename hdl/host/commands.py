"""Runs the driver's commands: writes the tables, and walks a token through the pipeline behind the change."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import RING_PAGE_BITS, Setup, reads, token, writes
from verbena.hdl.descriptors import qp
from verbena.hdl.host.completions import CQ_CONFIG
from verbena.hdl.host.regions import LINE_BITS, region_table
from verbena.hdl.records import flow, layout_of, pulses, struct
from verbena.hdl.stream.flow import copy
from verbena.hdl.stream.table import writer
from verbena.hdl.transport.states import may_move
from verbena.models.spec import registers as regs
from verbena.models.spec.codes import QpState
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.presets import Parameters
from verbena.models.spec.record import Record
from verbena.models.spec.registers import Command, Outcome
from verbena.models.spec.rings import MAX_READ_DEPTH, MIN_RING_LOG


class Commands(wiring.Component):
    """One command at a time, while traffic goes on.

    `waves` gives the number of stages in each wave of the token, in the order that work flows. A wave starts
    when the one before has handed on everything older than the token, so after the last nothing older is
    left. Starting to receive or send cancels no work, and needs only the first wave.
    """

    def __init__(self, params: Parameters, waves: Sequence[int]) -> None:
        self._params, self._waves = params, waves
        super().__init__(
            {
                "command": In(pulses(command=8)),
                "mailbox": In(32 * regs.MAILBOX_WORDS),
                "status": Out(layout_of(regs.STATUS.record), init={"busy": 1}),
                "context": reads(params, "qpn_high", "state", "cause"),
                "config": writes(params, "config"),
                "region": Out(writer(params.regions, struct(region_table(params)))),
                "cq": Out(writer(params.cqs, struct(CQ_CONFIG))),
                "move": Out(flow(qp(params), target=QpState)),
                "tokens": token(params).flip().array(sum(waves)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, status, now = self._params, self.status, self.context.data
        wanted, cq = self._as(regs.QP), self._as(regs.CQ)
        sweep = Signal(range(2 * max(params.qps, params.cqs, params.regions)))
        self._present(m, sweep[:-1])

        command, action, modifying = Signal(8), Signal(Setup), Signal()
        pending, psn = Signal(len(self.tokens)), Signal(24)
        for n, port in enumerate(self.tokens):
            m.d.comb += [
                port.valid.eq(pending[n]),
                *copy(port.p, cq, action=action, slot=wanted.qpn, psn=psn),
            ]
        m.d.sync += [pending.eq(pending & ~Cat(port.ready for port in self.tokens)), psn.eq(wanted.rq_psn)]
        with m.If(action == Setup.START_SENDING):
            m.d.sync += psn.eq(wanted.sq_psn)

        def start(wave: int) -> None:
            m.d.sync += pending.eq((1 << self._waves[wave]) - 1 << sum(self._waves[:wave]))
            m.next = f"WAVE_{wave}"

        def refuse(outcome: Outcome) -> None:
            m.d.sync += outcome_of.eq(outcome)
            m.next = "REPORT"

        outcome_of = Signal(Outcome, name="outcome")
        stopping = wanted.state.matches(QpState.RESET, QpState.ERR)
        verdict = self._judge(m)
        with m.FSM() as fsm:
            with m.State("CLEAR"):  # the mailbox is 0, so this writes entries that are not valid
                m.d.comb += [self.region.en.eq(1), self.cq.en.eq(1)]
                m.d.sync += sweep.eq(sweep + 1)
                with m.If(sweep[-1]):
                    m.d.sync += sweep.eq(0)
                    m.next = "IDLE"
            with m.State("IDLE"):
                m.d.sync += command.eq(self.command.p.command)
                with m.If(self.command.valid):
                    m.d.sync += [outcome_of.eq(Outcome.OK), action.eq(Setup.SYNC), modifying.eq(0)]
                    m.next = "DECODE"
            with m.State("DECODE"), m.Switch(command):
                with m.Case(Command.MODIFY_QP):
                    m.next = "CHECK"
                with m.Case(Command.QUERY_QP):
                    refuse(Outcome.OK)
                    with m.If(verdict == Outcome.WRONG_QP):
                        refuse(Outcome.WRONG_QP)
                with m.Case(Command.SET_REGION):
                    m.d.comb += self.region.en.eq(1)
                    start(0)
                with m.Case(Command.SET_CQ):
                    with m.If((cq.cqn >= params.cqs) | cq.valid & (cq.size_log < MIN_RING_LOG)):
                        refuse(Outcome.BAD_ARGUMENT)
                    with m.Else():
                        m.d.comb += self.cq.en.eq(1)
                        m.d.sync += action.eq(Setup.CLEAR_CQ)
                        start(0)
                with m.Default():
                    refuse(Outcome.BAD_COMMAND)
            with m.State("CHECK"):
                with m.If(verdict != Outcome.OK):
                    m.d.sync += outcome_of.eq(verdict)
                    m.next = "REPORT"
                with m.Elif(stopping):
                    m.next = "STOP"
                with m.Else():
                    m.d.comb += self.config.en.eq(1)
                    m.d.sync += modifying.eq(1)
                    with m.If(now.state == QpState.RESET):
                        m.d.sync += action.eq(Setup.CLEAR_QP)
                    with m.If(wanted.state == QpState.RTR):
                        m.d.sync += action.eq(Setup.START_RECEIVING)
                    with m.If((now.state == QpState.RTR) & (wanted.state == QpState.RTS)):
                        m.d.sync += action.eq(Setup.START_SENDING)
                    start(0)
            # A QP stops before the token, so that no work starts behind it, and starts after.
            with m.State("STOP"):
                m.d.comb += self.move.valid.eq(1)
                with m.If(self.move.ready):
                    start(0)
            for wave in range(len(self._waves)):
                with m.State(f"WAVE_{wave}"), m.If(~pending.any()):
                    m.next = "START"
                    if wave + 1 < len(self._waves):
                        with m.If(~modifying | (action == Setup.CLEAR_QP)):
                            start(wave + 1)
            with m.State("START"):
                m.d.comb += self.move.valid.eq(modifying)
                with m.If(self.move.ready | ~modifying):
                    m.next = "SETTLE"
            with m.State("SETTLE"):  # the new state is on its way through the table
                m.next = "REPORT"
            with m.State("REPORT"):
                m.d.sync += [status.state.eq(now.state), status.cause.eq(now.cause)]
                m.d.sync += status.outcome.eq(outcome_of)
                m.next = "IDLE"
        m.d.sync += status.busy.eq(self.command.valid | ~fsm.ongoing("IDLE") & ~fsm.ongoing("REPORT"))
        return m

    def _as(self, record: Record) -> Any:
        return layout_of(record)(self.mailbox[: record.bits])

    def _present(self, m: Module, sweep: Any) -> None:
        """Puts the mailbox on every table's write port."""
        wanted, region, cq = self._as(regs.QP), self._as(regs.REGION), self._as(regs.CQ)
        rings = {name: wanted[name][-RING_PAGE_BITS:] for name in ("sq_ring", "rq_ring", "reply_ring")}
        m.d.comb += [
            self.context.slot.eq(wanted.qpn),
            *copy(self.move.p, slot=wanted.qpn, target=wanted.state),
            self.config.slot.eq(wanted.qpn),
            *copy(
                self.config.data,
                wanted,
                qpn_high=wanted.qpn[exact_log2(self._params.qps) :],
                mtu_shift=wanted.mtu - 1,
                dest_ipv4=wanted.dest_gid[:32],
                **rings,
            ),
            self.region.slot.eq(region.key | sweep),
            *copy(
                self.region.data,
                region,
                key_high=region.key[exact_log2(self._params.regions) :],
                size=region.length,
                page_list=region.page_list[-LINE_BITS:],
            ),
            self.cq.slot.eq(cq.cqn | sweep),
            *copy(self.cq.data, cq, ring=cq.ring[-RING_PAGE_BITS:]),
        ]

    def _judge(self, m: Module) -> Signal:
        """What is wrong with the mailbox as a MODIFY_QP."""
        params, now = self._params, self.context.data
        wanted = self._as(regs.QP)
        unusable = Cat(
            wanted.send_cq >= params.cqs,
            wanted.recv_cq >= params.cqs,
            wanted.lane >= params.lanes,
            wanted.sq_log < MIN_RING_LOG,
            wanted.rq_log < MIN_RING_LOG,
            wanted.max_rd_atomic > MAX_READ_DEPTH,
            wanted.max_dest_rd_atomic > MAX_READ_DEPTH,
            (wanted.state != QpState.INIT) & ~wanted.mtu.matches(*MTU_BYTES),
        )
        verdict = Signal(Outcome)
        with m.If((now.state != QpState.RESET) & (now.qpn_high != self.config.data.qpn_high)):
            m.d.sync += verdict.eq(Outcome.WRONG_QP)
        with m.Elif(~may_move(now.state, wanted.state)):
            m.d.sync += verdict.eq(Outcome.BAD_TRANSITION)
        with m.Elif(~wanted.state.matches(QpState.RESET, QpState.ERR) & unusable.any()):
            m.d.sync += verdict.eq(Outcome.BAD_ARGUMENT)
        with m.Else():
            m.d.sync += verdict.eq(Outcome.OK)
        return verdict
