"""Runs the driver's commands: writes the tables, and walks a token through the pipeline behind the change."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from verbena.hdl.contexts import SHARED_RING, Setup, attachment_table, handle_table, reads, token, writes
from verbena.hdl.descriptors import SENDS, qp
from verbena.hdl.host.mailbox import Mailbox
from verbena.hdl.host.regions import VALIDITY, region_table
from verbena.hdl.link.addresses import IPV4_MAPPED, gid_bits, gid_table, identity
from verbena.hdl.records import flow, layout_of, pulses, struct
from verbena.hdl.stream.beats import delayed
from verbena.hdl.stream.flow import copy, outbox
from verbena.hdl.stream.steps import Steps
from verbena.hdl.stream.table import writer
from verbena.models.spec import registers as regs
from verbena.models.spec.codes import QpState
from verbena.models.spec.headers import Framing
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import Command, Outcome


class Commands(wiring.Component):
    """One command at a time, while traffic goes on.

    `waves` names the stages in each wave of the token, in the order that work flows. A wave starts
    when the one before has handed on everything older than the token, so after the last nothing older is
    left. Starting to receive or send cancels no work, and needs only the first wave. A token also has
    the retirer tell of the QP's `sends`, and the pacer of its rate.

    `steady` holds off flushes in SQE, and word that a QP has drained, while a token moves its sends.
    """

    def __init__(self, params: Parameters, waves: Sequence[Sequence[str]]) -> None:
        self._params, self._waves = params, waves
        self._stages = [stage for wave in waves for stage in wave]
        unset = {"framing": Framing.ROCE_V2_IPV4, "gid": IPV4_MAPPED % (1 << gid_bits(params))}
        if params.infiniband:
            unset = {"framing": Framing.IB_GLOBAL}
        known = ("qpn_high", "state", "cause", "draining", "lane", "mtu_shift")
        super().__init__(
            {
                "command": In(pulses(command=8)),
                "mailbox": In(32 * regs.MAILBOX_WORDS),
                "own": In(identity(params)),
                "status": Out(layout_of(regs.STATUS.record), init={"busy": 1}),
                "sends": In(struct(SENDS)),
                "context": reads(params, *known),
                "config": writes(params, "config"),
                "region": Out(writer(params.regions, struct(region_table(params)))),
                "validity": Out(writer(params.regions, struct(VALIDITY))),
                "revoke": In(flow(slot=range(params.regions))),
                "cq": Out(writer(params.cqs, struct(SHARED_RING))),
                "srq": Out(writer(params.srqs, struct(SHARED_RING))),
                "handle": Out(writer(params.handles, struct(handle_table(params)))),
                "attachment": Out(writer(params.attachments, struct(attachment_table(params)))),
                "attached": Out(params.attachments),
                "gids": Out(gid_table(params), init=[unset] * params.gids),
                "move": Out(flow(qp(params), target=QpState, resumed=1)),
                "steady": Out(1),
                "tokens": token(params).flip().array(len(self._stages)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, status = self._params, self.status
        self._now = now = delayed(m, self.context.data, 1, name="now")
        self._setting_gid = Signal(name="setting_gid")
        self._box = box = Mailbox(params, self.mailbox)
        sweep = Signal(range(2 * max(params.qps, params.cqs, params.regions, params.srqs, params.handles)))

        command, outcome = Signal(8), Signal(Outcome)
        self._action, self._pending = Signal(Setup, name="action"), Signal(len(self.tokens), name="pending")
        self._starting, self._resuming = Signal(name="starting"), Signal(name="resuming")
        self._present(m, sweep[:-1])
        self._offer_tokens(m)
        outbox(m, self.move)
        verdict = box.judge(m, command, now)
        tables = (self.config, self.region, self.cq, self.srq, self.handle, self.attachment)
        m.d.sync += [self._setting_gid.eq(0), *(port.en.eq(0) for port in tables)]
        self._steps = steps = Steps(m, params.narrow, "CLEAR")
        returned = ~self._pending.any()
        with steps.step("CLEAR", "CLEAR", at_once=True):  # The mailbox is 0, so these entries are not valid.
            m.d.sync += [port.en.eq(1) for port in (self.region, self.cq, self.srq, self.handle)]
            m.d.sync += sweep.eq(sweep + 1)
            with m.If(sweep[-1]):
                m.d.sync += sweep.eq(0)
                steps.go("IDLE")
        with steps.step("IDLE", "CHECK", when=self.command.valid, at_once=True):
            m.d.sync += command.eq(self.command.p.command)
        for state, then in (("CHECK", "JUDGE"), ("JUDGE", "DECODE")):
            with steps.step(state, then, at_once=True):
                pass
        with steps.step("DECODE", "WRITE"):
            self._decode(m, command, verdict, outcome)
        with steps.step("WRITE", "WAVE_0"):
            self._start(m, 0)
        # A QP stops before the token, so that no work starts behind it, and starts after.
        with steps.step("STOP", "WRITE", when=~self.move.valid):
            pass
        with steps.step("FLUSH", "FLUSHING"):
            self._send(m, ["placer"], "FLUSHING")
        with steps.step("FLUSHING", "FLUSH", when=returned), m.If(~self.sends.left):
            m.d.sync += self.steady.eq(1)
            steps.go("WRITE")
        for wave in range(len(self._waves)):
            with steps.step(f"WAVE_{wave}", "START", when=returned):
                if wave + 1 < len(self._waves):
                    with steps.If(~self._action.matches(Setup.START_RECEIVING, Setup.START_SENDING)):
                        self._start(m, wave + 1)
        with steps.step("START", "SETTLE"):
            # An invalidation that was checked against the old region may since have struck the new one.
            m.d.sync += self.region.en.eq(steps.settled("sets_region", command == Command.SET_REGION))
            m.d.sync += self.move.valid.eq(self._starting & ~self._resuming)
            with m.If(self._resuming):  # the last flush is over, so the next WQE is known
                m.d.sync += [self._resuming.eq(0), self._action.eq(Setup.RESUME_SENDING)]
                steps.go("WRITE")
        with steps.step("SETTLE", "REPORT", when=~self.move.valid):  # The new state comes through the table.
            m.d.sync += self._action.eq(Setup.SYNC)
            self._send(m, ["pacer"], "LOOK")
        with steps.step("LOOK", "REPORT", when=returned):
            pass
        with steps.step("REPORT", "IDLE", at_once=True):
            m.d.sync += [*copy(status, now, outcome=outcome), self._starting.eq(0), self.steady.eq(0)]
        m.d.sync += status.busy.eq(self.command.valid | ~steps.ongoing("IDLE") & ~steps.ongoing("REPORT"))
        return m

    def _start(self, m: Module, wave: int) -> None:
        self._send(m, self._waves[wave], f"WAVE_{wave}")

    def _send(self, m: Module, stages: Sequence[str], then: str) -> None:
        m.d.sync += [self._pending[self._stages.index(stage)].eq(1) for stage in stages]
        self._steps.go(then)

    def _offer_tokens(self, m: Module) -> None:
        box, action = self._box, self._action
        psn, index = Signal.like(box.qp.sq_psn, name="psn"), Signal.like(box.srq.limit, name="index")
        resumes = action == Setup.RESUME_SENDING
        names = {"slot": box.qp.qpn, "cqn": box.cq.cqn, "srqn": box.srq.srqn}
        for pending, port in zip(self._pending, self.tokens, strict=True):
            m.d.comb += [port.valid.eq(pending), *copy(port.p, action=action, psn=psn, index=index, **names)]
        m.d.sync += [
            self._pending.eq(self._pending & ~Cat(port.ready for port in self.tokens)),
            psn.eq(Mux(action == Setup.START_RECEIVING, box.qp.rq_psn, box.qp.sq_psn)),
            index.eq(Mux(action == Setup.ARM_SRQ, box.srq.limit, Mux(resumes, self.sends.next, 0))),
        ]

    def _decode(self, m: Module, command: Signal, verdict: Signal, outcome: Signal) -> None:
        steps = self._steps
        m.d.sync += outcome.eq(steps.settled("judged", verdict))
        with steps.If((verdict != Outcome.OK) | (command == Command.QUERY_QP)):
            steps.go("SETTLE")
        with steps.Elif(command == Command.MODIFY_QP):
            self._modify(m)
        with steps.Else():
            self._set(m, command)

    def _modify(self, m: Module) -> None:
        steps, state, target, action = self._steps, self._now.state, self._box.qp.state, self._action
        m.d.sync += self.config.en.eq(~target.matches(QpState.RESET, QpState.ERR))
        with steps.If(target.matches(QpState.RESET, QpState.ERR, QpState.SQD)):
            with steps.If((target == QpState.SQD) & (state == QpState.RTS)):
                m.d.sync += [self.steady.eq(1), action.eq(Setup.DRAIN)]
            m.d.sync += self.move.valid.eq(1)
            steps.go("STOP")
        with steps.Elif(state == QpState.SQE):
            m.d.sync += [self._starting.eq(1), self._resuming.eq(1)]
            steps.go("FLUSH")
        with steps.Else():
            m.d.sync += self._starting.eq(1)
            with steps.If(state == QpState.RTR):
                m.d.sync += action.eq(Setup.START_SENDING)
            with steps.Elif(target == QpState.RTR):
                m.d.sync += action.eq(Setup.START_RECEIVING)
            with steps.Elif(state == QpState.RESET):
                m.d.sync += action.eq(Setup.CLEAR_QP)

    def _set(self, m: Module, command: Signal) -> None:
        ports = {
            Command.SET_REGION: self.region,
            Command.SET_CQ: self.cq,
            Command.SET_SRQ: self.srq,
            Command.SET_HANDLE: self.handle,
            Command.SET_ATTACHMENT: self.attachment,
        }
        m.d.sync += [port.en.eq(command == each) for each, port in ports.items()]
        m.d.sync += self._setting_gid.eq(command == Command.SET_GID)
        actions = {
            Command.SET_CQ: Setup.CLEAR_CQ,
            Command.SET_SRQ: Setup.CLEAR_SRQ,
            Command.ARM_SRQ: Setup.ARM_SRQ,
        }
        for each, action in actions.items():
            with m.If(command == each):
                m.d.sync += self._action.eq(action)

    def _present(self, m: Module, sweep: Any) -> None:
        """Puts the mailbox on every table's write port. Invalidations share that of the regions' validity."""
        box, revoke = self._box, self.revoke
        for index, entry in enumerate(self.gids):
            with m.If(self._setting_gid & (box.gid.index[: exact_log2(self._params.gids)] == index)):
                m.d.sync += box.as_gid(entry)
        with m.If(self.attachment.en):
            m.d.sync += self.attached.bit_select(self.attachment.slot, 1).eq(box.attachment.valid)
        m.d.comb += [
            self.context.slot.eq(box.qp.qpn),
            *copy(
                self.move.p,
                slot=box.qp.qpn,
                target=box.qp.state,
                resumed=self._action == Setup.RESUME_SENDING,
            ),
            self.config.slot.eq(box.qp.qpn),
            *box.as_config(self.config.data, self._now, self.own),
            self.region.slot.eq(box.region.key | sweep),
            *box.as_region(self.region.data),
            self.validity.en.eq(self.region.en | revoke.valid),
            self.validity.slot.eq(Mux(self.region.en, self.region.slot, revoke.p.slot)),
            self.validity.data.valid.eq(self.region.en & box.region.valid),
            revoke.ready.eq(~self.region.en),
            self.cq.slot.eq(box.cq.cqn | sweep),
            *box.as_ring(self.cq.data, box.cq),
            self.srq.slot.eq(box.srq.srqn | sweep),
            *box.as_ring(self.srq.data, box.srq),
            self.handle.slot.eq(box.handle.handle | sweep),
            *copy(self.handle.data, box.handle),
            self.attachment.slot.eq(box.attachment.index),
            *copy(self.attachment.data, box.attachment),
        ]
