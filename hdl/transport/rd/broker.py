"""Lends each end-to-end context to one message at a time."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from verbena.hdl.contexts import Fault, Setup, owner, tables, token, writes
from verbena.hdl.descriptors import claim, qp, report
from verbena.hdl.host.doorbells import QP_DOORBELL
from verbena.hdl.link.addresses import path
from verbena.hdl.records import flow, struct
from verbena.hdl.stream.fifo import Fifo
from verbena.hdl.stream.flow import copy, feed, fire, outbox, post, tally
from verbena.hdl.stream.steps import Steps
from verbena.hdl.stream.table import writer
from verbena.hdl.transport.states import sends
from verbena.models.spec.codes import QpState
from verbena.models.spec.presets import Parameters

_TERMS = ("lane", "mtu_shift", "dest_qpn", "pkey", "timeout", "retry_cnt", "rnr_retry")


class Broker(wiring.Component):
    """Has room for a claim of every QP, so that no EEC holds up another, and looks at each in every round.

    The oldest claim for a free EEC gets a lease, with a copy of the EEC's `connection`, until its QP has
    completed the message or has stopped. After a stop in mid-message the EEC takes the lease itself, and is
    made to send the next entry of its own ring, which goes out as a RESYNC. A claim that cannot be served,
    even half way through its message, is a `refusal` for the completer.

    The commands' `config` passes through here, so that the connections have one writer. A token is answered
    after a whole round, so a QP's stop has been seen before its entries are cleared. `initial` says that the
    command is a move to INIT, and `starting` that one to RTS is taking effect.
    """

    def __init__(self, params: Parameters) -> None:
        self._params = params
        config = tables(params)["config"]
        lent = {name: config[name] for name in (*_TERMS, *path(params))}
        kept = {name: shape for name, shape in config.items() if name not in lent}
        names = ("state", "generation", "qpn_high", "context", "is_eec", "rdd", "qkey")
        super().__init__(
            {
                **owner(params, "lease", *names, *lent, "head_index", "head_psn", "frontier_psn"),
                "config": writes(params, "config").flip(),
                "initial": In(1),
                "starting": In(1),
                "attributes": Out(writer(params.qps, struct(kept))),
                "connection": Out(writer(params.qps, struct(lent))),
                "claims": In(flow(claim(params))),
                "requester_idle": In(1),
                "refusal": Out(flow(report(params))),
                "wake": Out(flow(qp(params))),
                "doorbell": Out(flow(QP_DOORBELL)),
                "setup": token(params),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        params, entry = self._params, self.context.data.shape()
        m.submodules.queue = self._queue = queue = Fifo(struct(claim(params), holding=1), params.qps)
        self._claim, self._lease = Signal.like(queue.o.p, name="claim"), Signal.like(self.update.data)
        self._client, self._eec = Signal(entry, name="client"), Signal(entry, name="eec")
        self._steps = steps = Steps(m, params.narrow, "IDLE")
        kept = tally(m, "kept", params.qps, fire(queue.i), fire(queue.o))
        left, syncing = Signal.like(kept, name="left_in_round"), Signal(name="syncing")
        self._halted = Signal(name="requester_halted")
        outboxes = (self.wake, self.doorbell, self.refusal)
        outbox(m, *outboxes)
        free = ~Cat(link.valid for link in outboxes).any()
        m.d.comb += [self.update.data.eq(self._lease), queue.i.p.eq(self._claim)]

        # Claims join only between rounds, so that the queue stays in the order of their age.
        m.submodules.arrivals = arrivals = Fifo(self.claims.p.shape(), params.in_flight)
        feed(m, self.claims, arrivals.i)
        # An EEC that starts in mid-round would go to a younger claim, and from that to ever younger ones.
        self._disturbed = Signal(name="round_disturbed")
        m.d.sync += self._disturbed.eq(self.starting | self._disturbed & ~steps.ongoing("IDLE"))
        with steps.step("IDLE", "NEXT", at_once=True):
            m.d.sync += [left.eq(kept), syncing.eq(self.setup.valid)]
            with m.If(arrivals.o.valid & (kept < params.qps)):
                feed(m, arrivals.o, queue.i, holding=0)
                steps.go("IDLE")
        with steps.step("NEXT", "READ_CLIENT", when=queue.o.valid | (left == 0), at_once=True):
            with m.If(left == 0):
                with m.If(syncing):
                    steps.go("SETUP")
                with m.Else():
                    steps.go("IDLE")
            with m.Else():
                m.d.comb += queue.o.ready.eq(1)
                m.d.sync += [left.eq(left - 1), self._claim.eq(queue.o.p), self._halted.eq(0)]
        with steps.step("READ_CLIENT", "READ_EEC", at_once=True):
            pass
        with steps.step("READ_EEC", "FILL", at_once=True):
            m.d.sync += self._client.eq(self.context.data)
        with steps.step("FILL", "DECIDE", at_once=True):
            m.d.sync += self._eec.eq(self.context.data)
        m.d.comb += self.context.slot.eq(
            Mux(steps.ongoing("READ_CLIENT"), self._claim.slot, self._claim.eecn)
        )
        with steps.step("DECIDE", "KEEP", when=free):
            self._decide(m)
        # The requester writes down the PSNs that it has used only as it leaves the QP.
        with steps.step("HALT", "READ_CLIENT", when=self.requester_idle, at_once=True):
            m.d.sync += self._halted.eq(1)
        self._write(m)
        with steps.step("KEEP", "NEXT", at_once=True):
            m.d.comb += queue.i.valid.eq(1)
        with steps.step("SETUP", "CLEAR", when=free, at_once=True):
            m.d.sync += [self._lease.eq(0), self._lease.lease_psn.eq(self.setup.p.psn)]
        with steps.step("CLEAR", "IDLE", at_once=True):
            afresh = self.setup.p.action.matches(Setup.CLEAR_QP, Setup.START_SENDING, Setup.RESUME_SENDING)
            m.d.comb += [self.setup.ready.eq(1), self.update.en.eq(afresh)]
            m.d.comb += self.update.slot.eq(self.setup.p.slot)
        return m

    def _decide(self, m: Module) -> None:
        steps, asked, client, eec, lease = self._steps, self._claim, self._client, self._eec, self._lease
        slot = asked.eecn[: len(asked.slot)]
        usable = steps.settled(
            "usable", eec.is_eec & (Cat(slot, eec.qpn_high) == asked.eecn) & sends(eec.state)
        )
        alive = steps.settled("alive", sends(client.state) & (client.generation == asked.generation))
        foreign = steps.settled("foreign", ~asked.holding & (client.rdd != eec.rdd))
        done = steps.settled("done", client.head_index != asked.index)
        reached = Mux(done, client.head_psn, client.frontier_psn) + eec.psn_offset
        end = steps.settled("end_psn", reached[: len(eec.lease_psn)])
        # Every port would drop a packet for QP0, and its RESYNC too, which would cost the EEC.
        for_qp0 = steps.settled("for_qp0", asked.remote_qpn == 0)

        with steps.If(~alive & (~asked.holding | ~usable)):
            steps.go("NEXT")
        with steps.Elif(~usable | foreign | for_qp0):
            fault = Mux(usable, Mux(foreign, Fault.DOMAIN, Fault.OPCODE), Fault.CONTEXT)
            m.d.sync += [lease.leased.eq(0), self.refusal.valid.eq(~done)]
            m.d.sync += copy(self.refusal.p, asked, fault=fault)
            steps.go("REVOKE")
        with steps.Elif(~asked.holding):
            with m.If(~eec.leased & (eec.state == QpState.RTS) & ~self._disturbed):
                m.d.sync += asked.holding.eq(1)
                m.d.sync += copy(
                    lease,
                    leased=1,
                    holder=asked.slot,
                    lease_index=asked.index,
                    psn_offset=eec.lease_psn - client.head_psn,
                    lease_psn=eec.lease_psn,
                    client_qpn=Cat(asked.slot, client.qpn_high),
                    remote_qpn=asked.remote_qpn,
                    remote_qkey=Mux(asked.remote_qkey[-1], client.qkey, asked.remote_qkey),
                )
                steps.go("LEND")
        with steps.Elif(~alive & ~self._halted):
            steps.go("HALT")
        with steps.Elif(done | ~alive & (end == eec.lease_psn)):
            # The intake may be steering a response that it has just admitted, so the holder stays.
            m.d.sync += copy(lease, eec, leased=0, lease_psn=end)
            steps.go("RELEASE")
        with steps.Elif(~alive):
            m.d.sync += copy(asked, slot=slot, index=eec.head_index, generation=eec.generation)
            m.d.sync += copy(
                lease,
                eec,
                holder=slot,
                lease_index=eec.head_index,
                psn_offset=end - eec.head_psn,
                lease_psn=end,
            )
            steps.go("RESYNC")

    def _write(self, m: Module) -> None:
        """The steps that follow a decision. Their tables are written before the requester hears of it."""
        steps, asked, eec, config = self._steps, self._claim, self._eec, self.config

        def store(slot: Any) -> None:
            m.d.comb += [self.update.en.eq(1), self.update.slot.eq(slot)]

        # A later command about an RD QP must not take away the connection that it has been lent.
        lent = config.data.rd & ~config.data.is_eec & ~self.initial
        for port, enabled in ((self.attributes, config.en), (self.connection, config.en & ~lent)):
            m.d.comb += [port.en.eq(enabled), port.slot.eq(config.slot), *copy(port.data, config.data)]
        with steps.step("LEND", "GRANT", at_once=True):
            store(asked.eecn)
        with steps.step("GRANT", "KEEP", when=~config.en, at_once=True):
            m.d.comb += [self.connection.en.eq(1), self.connection.slot.eq(asked.slot)]
            m.d.comb += copy(self.connection.data, eec)
            store(asked.slot)
            post(m, self.wake, asked)
        with steps.step("RELEASE", "REVOKE", at_once=True):
            store(asked.eecn)
        # A retry may still wait in its lane, and must not leave once the EEC has been reset.
        with steps.step("REVOKE", "NEXT", at_once=True):
            store(asked.slot)
        with steps.step("RESYNC", "KEEP", at_once=True):
            store(asked.eecn)
            post(m, self.doorbell, qpn=asked.eecn, index=asked.index + 1, page=eec.context)
