"""Samples the frames at an HCA's ports. The trace port says what became of each, and which QP sent it."""

from collections import defaultdict, deque

from verbena.models.spec.codes import QpType
from verbena.models.spec.opcodes import MULTICAST_QPN, Family, Service
from verbena.models.spec.port import LINK_PACKET_BYTES
from verbena.models.wire import Link, Verdict, inspect, is_mac_control
from verbena.testbench.coverage.functional import terms
from verbena.testbench.coverage.functional.order import Unreliable, psns_of
from verbena.testbench.coverage.functional.terms import RECEIVED, SENT, Fault, Size


class Packets:
    def __init__(self, params, host, note):
        self._link = Link.INFINIBAND if params.infiniband else Link.ETHERNET
        self._host, self._note = host, note
        self._undecided, self._lanes, self._issued = deque(), defaultdict(deque), deque()

    def frame_in(self, data, bad):
        if (control := self._control(data)) and not bad:
            self._note("others", control, RECEIVED)
        if control != terms.FLOW_CONTROL:
            self._undecided.append((inspect(data, self._link), bad))

    def frame(self, committed, lane):
        found, bad = self._undecided.popleft()
        packet = found.packet if found.packet and "bth" in found.packet else None
        if committed:
            self._lanes[lane].append(packet)
        elif packet and (bad or found.verdict in (Verdict.ICRC, Verdict.VCRC)):
            qp = self._host.find(packet.bth.dest_qp)
            if qp and qp.mtu and packet.opcode and packet.opcode.service.name == qp.type.name:
                self._note("received", packet.opcode.name, _size(packet, qp), Fault.CORRUPTED)

    def lookup(self, passed, lane, looped, copy, slot):
        if looped:
            return
        if copy:
            if passed:
                self._note("others", terms.MULTICAST, RECEIVED)
        elif (packet := self._lanes[lane].popleft()) is None:
            if passed:
                self._note("others", terms.RAW, RECEIVED)
        elif (qp := self._host.find(packet.bth.dest_qp)) and packet.bth.opcode >> 5 != Service.CNP:
            fate = terms.PASSED if passed else terms.DROPPED
            self._note("services", terms.SERVICES[packet.bth.opcode >> 5], qp.type.name, fate)
            if passed and packet.opcode:
                self._taken(packet, qp)

    def rate(self, notified, **_):
        if notified:
            self._note("others", terms.CNP, RECEIVED)

    def issue(self, slot, psn, discarded, looped, local, lost, cnp, **_):
        if not (discarded or looped or local or lost):
            self._issued.append((self._host.qps[slot], 0 if cnp else psn))

    def frame_out(self, data, bad):
        is_raw = self._issued and self._issued[0][0].type is QpType.RAW_PACKET
        if control := self._control(data):
            self._note("others", control, SENT)
        elif is_raw:
            self._issued.popleft()
            self._note("others", terms.RAW, SENT)
        elif not bad and (packet := inspect(data, self._link).packet) and packet.opcode:
            while self._issued:  # A port that goes down loses packets that were issued.
                qp, psn = self._issued.popleft()
                if psn == packet.bth.psn:
                    self._sent(packet, qp)
                    break

    def _control(self, data):
        if self._link is Link.INFINIBAND:
            return terms.FLOW_CONTROL if len(data) == LINK_PACKET_BYTES else None
        return terms.PAUSE if is_mac_control(data) else None

    def _taken(self, packet, qp):
        opcode, psn = packet.opcode, packet.bth.psn
        if opcode.response:
            fault = qp.responses and qp.responses.arrive(packet)
        elif qp.type is QpType.UD:
            fault = qp.senders.setdefault(packet.deth.src_qp, Unreliable(psn)).arrive(psn)
        else:
            fault = qp.requests.arrive(psn, psns_of(packet, qp.mtu))
        if fault:
            self._note("received", opcode.name, _size(packet, qp), fault)
        if fault and opcode.family is Family.ACK:
            self._note("acknowledgements", terms.acknowledgement(packet.aeth.syndrome), RECEIVED)

    def _sent(self, packet, qp):
        opcode, psn = packet.opcode, packet.bth.psn
        if opcode.family is Family.CNP:
            self._note("others", terms.CNP, SENT)
            return
        if opcode.family is Family.ACK:
            self._note("acknowledgements", meaning := terms.acknowledgement(packet.aeth.syndrome), SENT)
            if meaning == terms.RNR:
                qp.requests.due = psn
        elif not opcode.response:
            qp.responses.asked(packet, qp.mtu)
        if qp.type is QpType.UD and packet.bth.dest_qp == MULTICAST_QPN:
            self._note("others", terms.MULTICAST, SENT)
        turn = terms.AGAIN if (opcode.code, psn) in qp.sent else terms.FIRST_TIME
        qp.sent.add((opcode.code, psn))
        self._note("sent", opcode.name, _size(packet, qp), turn)


def _size(packet, qp):
    return Size.of(len(packet.payload), qp.mtu)
