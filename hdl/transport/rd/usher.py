"""What the responder adds for a request that comes by an EEC."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring

from verbena.hdl.contexts import Message, reads
from verbena.hdl.descriptors import Guard
from verbena.hdl.stream.flow import copy
from verbena.hdl.stream.visit import Visit
from verbena.hdl.transport.segments import behind
from verbena.hdl.transport.states import receives
from verbena.models.spec.opcodes import Operation
from verbena.models.spec.presets import Parameters

_BORROWED = ("pd", "recv_pd", "access", "srqn", "min_rnr_timer")


class Usher:
    """Looks up the QP that the packet names, in two more steps, and puts its rights in the EEC's entry.

    The packet is a `stranger` if that QP may not have it. It is `stale` if it is a duplicate that no
    requester can be waiting for: one of an earlier message, or a stranger.

    The peer has one message outstanding, so each READ, atomic and RESYNC cancels the responses still owed.
    That also passes over the place in the replier's queue of a READ that the retirer has refused.
    """

    READS = ("rd", "rdd")

    @staticmethod
    def port(params: Parameters) -> wiring.Member:
        return reads(params, "state", "life", "qpn_high", "rd", "is_eec", "rdd", "qkey", *_BORROWED)

    def __init__(self, m: Module, visit: Visit, client: Any, jobs: stream.Interface, facts: Any) -> None:
        self._m, self._visit, self._client, self._jobs, self._facts = m, visit, client, jobs, facts
        packet, qp = visit.event, visit.entry
        self._met, self._welcome = Signal(name="met_client"), Signal(name="welcome")
        resync, earlier = Signal(name="is_resync"), Signal(name="earlier")
        self._another = another = Signal(name="another_client")
        m.d.comb += client.slot.eq(packet.client)
        m.d.sync += [
            resync.eq(qp.rd & (packet.opcode == Operation.RESYNC)),
            earlier.eq(behind(packet.psn, qp.opened_psn)),
        ]
        duplicate = facts.distance[-1]
        # The longest message takes half of all PSNs, and its RESYNC has the next.
        self.resyncs = visit.settled("resyncs", resync & (~duplicate | ~facts.distance[:-1].any()))
        self.stranger = visit.settled("stranger", ~self._welcome | (qp.message != Message.NONE) & another)
        self.stale = visit.settled(
            "stale", qp.rd & duplicate & (earlier | facts.returns & (another | ~self._welcome))
        )
        with m.If(~jobs.valid & qp.rd):
            m.d.sync += copy(jobs.p, guard=Guard.EEC, client=packet.client, opens=facts.first & ~duplicate)
            m.d.sync += jobs.p.restart.eq(facts.returns)

    def look(self) -> None:
        self._m.d.sync += self._met.eq(0)
        with self._m.If(self._visit.entry.rd & ~self._met):
            self._visit.go("MEET")

    def meet(self) -> None:
        packet, qp, client = self._visit.event, self._visit.entry, self._client.data
        exists = Cat(self._client.slot, client.qpn_high) == packet.client
        allowed = client.rd & ~client.is_eec & (client.rdd == qp.rdd) & (client.qkey == packet.qkey)
        self._m.d.sync += [self._met.eq(1), self._welcome.eq(exists & allowed & receives(client.state))]
        self._m.d.sync += self._another.eq((packet.client != qp.served_qpn) | (client.life != qp.served_life))
        self._m.d.sync += [qp[name].eq(client[name]) for name in _BORROWED]

    def note_peer(self) -> None:
        with self._m.If(~self.stale | self.resyncs):
            self._m.d.sync += self._visit.entry.peer_qpn.eq(self._visit.event.src_qp)

    def advance(self) -> None:
        packet, qp = self._visit.event, self._visit.entry
        with self._m.If(qp.rd & self._facts.first):
            self._m.d.sync += copy(qp, opened_psn=packet.psn, served_qpn=packet.client)
            self._m.d.sync += copy(qp, served_life=self._client.data.life, new_reads=0)

    def resync(self) -> None:
        """Ends the message under way, and with it any receive that it has taken."""
        packet, qp, following = self._visit.event, self._visit.entry, self._visit.event.psn + 1
        self._m.d.sync += copy(self._jobs.p, resync=1, restart=1, retires=qp.borrowed, ends=1, duplicate=0)
        self._m.d.sync += copy(
            qp,
            expected_psn=following,
            reads_end_psn=following,
            opened_psn=packet.psn,
            msn=qp.msn + 1,
            message=Message.NONE,
            **dict.fromkeys(("nak_given", "returned", "borrowed", "served_qpn"), 0),
        )
