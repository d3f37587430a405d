"""Sorts a port's packets by QP, and finds a reading of them under which the design is right.

The wire names only a packet's destination QP, and need not show the path MTU. So each QP that the design
sends to is followed under every pairing and MTU that fits its packets so far. A rule is broken only when a
packet fits none of them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from verbena.models.spec.opcodes import NO_CREDIT_INFORMATION, AethKind, Family, Nak, Opcode, Service
from verbena.models.wire import Packet
from verbena.sim.errors import InputError
from verbena.sim.monitor.arrivals import Arrivals
from verbena.sim.monitor.debts import Debt, debt
from verbena.sim.monitor.frames import MTUS
from verbena.sim.monitor.requester import Requester
from verbena.sim.monitor.responder import Responder
from verbena.sim.monitor.rules import Finding
from verbena.sim.monitor.words import address_text
from verbena.sim.pcap.addresses import Address, Lid, Way

_RELIABLE = (Service.RC, Service.XRC)
_FATAL_NAKS = [AethKind.NAK << 5 | nak for nak in Nak if nak is not Nak.PSN_SEQUENCE]

_Reading = TypeVar("_Reading", Requester, Responder)


@dataclass
class _Flow:
    """What the design sends to one QP."""

    mtus: tuple[int, ...] = MTUS
    requesters: list[Requester] = field(default_factory=list)
    responders: list[Responder] = field(default_factory=list)
    opening_psn: int | None = None


@dataclass
class _Peer:
    """The traffic between one of the design's addresses and another host. Both are by destination QP."""

    inbound: defaultdict[int, Arrivals] = field(default_factory=lambda: defaultdict(Arrivals))
    outbound: defaultdict[int, _Flow] = field(default_factory=lambda: defaultdict(_Flow))


class Port:
    def __init__(self, waived: Collection[str], ack_timeout_ns: float) -> None:
        self.aborts = 0
        """Frames that the design has sent, and that could not be read."""
        self._waived, self._ack_timeout_ns = waived, ack_timeout_ns
        self._peers: defaultdict[tuple[Address | None, Address], _Peer] = defaultdict(_Peer)

    def receive(self, packet: Packet, label: str, time_ns: float, *, damaged: bool, plain: bool) -> None:
        """Takes a packet with a BTH. One that is neither `damaged` nor `plain` may be taken or dropped."""
        if packet.bth.opcode >> 5 not in _RELIABLE:
            return
        way = Way.of(packet)
        peer = self._peer(way.destination, way.source)
        arrivals = peer.inbound[packet.bth.dest_qp]
        if not (packet.opcode and packet.opcode.response):
            if damaged:
                arrivals.add_damaged(packet, label)
            else:
                arrivals.add(packet, label, plain=plain)
        elif not damaged:
            arrivals.failed |= "aeth" in packet and packet.aeth.syndrome in _FATAL_NAKS
            for flow in peer.outbound.values():
                for requester in flow.requesters:
                    requester.hear(packet, time_ns)

    def send(self, packet: Packet, time_ns: float) -> list[Finding]:
        opcode = packet.opcode
        if opcode is None or opcode.service not in (*_RELIABLE, Service.UC):
            return []
        way = Way.of(packet)
        peer = self._peer(way.source, way.destination)
        flow = peer.outbound[packet.bth.dest_qp]
        findings = _narrow_mtus(flow, len(packet.payload), opcode)
        if opcode.response:
            return findings + self._respond(peer, flow, packet, opcode)
        readings = flow.requesters or [Requester(mtu, self._ack_timeout_ns) for mtu in MTUS]
        flow.requesters, found = self._judge(
            flow, readings, lambda each: each.add(packet, opcode, time_ns, self.aborts)
        )
        return findings + found

    def debts(self) -> Iterator[Debt]:
        for peer in self._peers.values():
            for flow in peer.outbound.values():
                # A QP whose own requests go unanswered may have run out of retries, and failed.
                if not flow.responders or any(requester.waiting for requester in flow.requesters):
                    continue
                debts = [debt(each) if each.aborts == self.aborts else None for each in flow.responders]
                if all(debts) and debts[0]:
                    yield debts[0]

    def silent_qps(self) -> list[int]:
        """The design's QPs that were asked for an answer and never gave one."""
        silent = []
        for peer in self._peers.values():
            live = {each.arrivals for flow in peer.outbound.values() for each in flow.responders}
            silent += [
                qp
                for qp, arrivals in peer.inbound.items()
                if arrivals not in live and any(request.wants_answer for request in arrivals.in_order)
            ]
        return silent

    def forget_all(self) -> None:
        self._peers.clear()
        self.aborts = 0

    def forget(self, qp: int, peer_qp: int, address: Address | None) -> None:
        peers = [(far, peer) for (_, far), peer in self._peers.items() if address in (None, far)]
        # A host that has sent to `qp` is the peer, and others may well use the same number as it does.
        peers = [each for each in peers if qp in each[1].inbound] or peers
        if len(hosts := {address_text(far) for far, peer in peers if peer_qp in peer.outbound}) > 1:
            raise InputError(
                f"{' and '.join(sorted(hosts))} each have a QP {peer_qp:#x}; say which with peer="
            )
        for _, peer in peers:
            peer.outbound.pop(peer_qp, None)
            if arrivals := peer.inbound.pop(qp, None):
                arrivals.failed = True

    def _peer(self, own: Address, far: Address) -> _Peer:
        """A port may be reached by one of its LIDs and answer from another."""
        return self._peers[None if isinstance(own, Lid) else own, far]

    def _respond(self, peer: _Peer, flow: _Flow, packet: Packet, opcode: Opcode) -> list[Finding]:
        if not flow.responders and _opens(flow, packet, opcode, peer):
            return []
        readings = flow.responders
        if not readings:
            psn = packet.bth.psn
            likeliest = sorted(
                peer.inbound.values(), key=lambda each: not (each.at(psn) or each.damaged_at(psn))
            )
            readings = [
                Responder(arrivals, mtu, flow.opening_psn)
                for arrivals in likeliest or [Arrivals()]
                for mtu in MTUS
            ]
        kept, findings = self._judge(flow, readings, lambda each: each.add(packet, opcode, self.aborts))
        if flow.responders:
            flow.responders = kept
        else:  # An answer to nothing must not decide the pairing.
            psn = packet.bth.psn
            flow.responders = [each for each in kept if not findings or each.arrivals.at(psn)]
        return findings

    def _judge(
        self, flow: _Flow, readings: list[_Reading], add: Callable[[_Reading], list[Finding]]
    ) -> tuple[list[_Reading], list[Finding]]:
        """The readings to go on with, and the findings of the one that fits best."""
        readings = [each for each in readings if each.mtu in flow.mtus] or readings
        results = [(each, add(each)) for each in readings]
        fitting = [(each, found) for each, found in results if all(f.rule in self._waived for f in found)]
        results = fitting or results
        return [each for each, _ in results], min((found for _, found in results), key=len)


def _opens(flow: _Flow, packet: Packet, opcode: Opcode, peer: _Peer) -> bool:
    """Whether this may be an ACK of the PSN before the first, which tells nothing of the pairing.

    A new QP sends one unasked to give its credits, and one for any request that it takes for a duplicate.
    """
    if opcode.family is not Family.ACK or packet.aeth.msn or packet.aeth.syndrome > NO_CREDIT_INFORMATION:
        return False
    if packet.aeth.syndrome == NO_CREDIT_INFORMATION and not peer.inbound:
        return False
    if flow.opening_psn is None:
        flow.opening_psn = packet.bth.psn
    return flow.opening_psn == packet.bth.psn


def _narrow_mtus(flow: _Flow, size: int, opcode: Opcode) -> list[Finding]:
    if size > max(MTUS) or not (opcode.last or size in MTUS):
        return []  # No MTU fits it, which another rule has said.
    if fitting := tuple(mtu for mtu in flow.mtus if (size <= mtu if opcode.last else size == mtu)):
        flow.mtus = fitting
        return []
    shown = f"{'' if len(flow.mtus) == 1 else 'at least '}{flow.mtus[0]}"
    return [Finding("mtu", f"it has {size} bytes of payload, and earlier packets show an MTU of {shown}")]
