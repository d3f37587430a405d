"""Tells from the PSNs that a QP has met so far what the network has done to the next packet."""

from collections import deque

from verbena.models.spec.opcodes import PSN_BITS, AethKind, Family
from verbena.testbench.coverage.functional.terms import Fault

_PSNS = 1 << PSN_BITS


def ahead(psn, of):
    """Negative for the half of all PSNs that lie behind."""
    return (psn - of + _PSNS // 2) % _PSNS - _PSNS // 2


def psns_of(packet, mtu):
    """A READ takes one for each response."""
    return max(-(-packet.reth.dma_len // mtu), 1) if packet.opcode.family is Family.READ else 1


class Requests:
    """Those that come to an RC responder. One is REORDERED if it is due, and a later one came before it."""

    def __init__(self, psn):
        self.due, self._overtaken = psn, False

    def arrive(self, psn, psns=1):
        if distance := ahead(psn, self.due):
            self._overtaken |= distance > 0
            return Fault.GAP if distance > 0 else Fault.DUPLICATED
        late, self.due, self._overtaken = self._overtaken, psn + psns, False
        return Fault.REORDERED if late else Fault.NONE


class Unreliable:
    """One sender's UC or UD packets. Nothing is sent again, so a gap moves the sequence on."""

    def __init__(self, psn):
        self.due, self._seen = psn, set()

    def arrive(self, psn, psns=1):
        if psn in self._seen:
            return Fault.DUPLICATED
        self._seen.add(psn)
        if (distance := ahead(psn, self.due)) < 0:
            return Fault.REORDERED
        self.due = psn + psns
        return Fault.GAP if distance else Fault.NONE


class Responses:
    """Those that come to an RC requester. An ACK may cover many PSNs, so only missing data makes a GAP."""

    def __init__(self, psn):
        self._oldest = self._unsent = psn
        self._data = deque()
        """The first PSN of each READ and atomic that is not fully answered, and the one after its last."""
        self._seen, self._overtaken = set(), False

    def asked(self, packet, mtu):
        psn = packet.bth.psn
        if ahead(psn, self._unsent) >= 0:
            self._unsent = psn + psns_of(packet, mtu)
            if packet.opcode.family in (Family.READ, Family.ATOMIC):
                self._data.append((psn, self._unsent))

    def arrive(self, packet):
        """None if it answers nothing that was sent, or only repeats the last PSN with another meaning."""
        psn, is_data = packet.bth.psn, packet.opcode.family is not Family.ACK
        refuses = not is_data and packet.aeth.syndrome // 32 != AethKind.ACK
        if ahead(psn, self._unsent) >= 0:
            return None
        repeated = (identity := (psn, packet.bth.opcode, refuses)) in self._seen
        self._seen.add(identity)
        if (distance := ahead(psn, self._oldest)) < 0:
            return Fault.DUPLICATED if repeated else Fault.REORDERED if distance < -1 else None
        while self._data and ahead(self._data[0][1], self._oldest) <= 0:
            self._data.popleft()
        if self._data:
            wanted = self._oldest + max(ahead(self._data[0][0], self._oldest), 0)
            if ahead(psn - (is_data or refuses), wanted) >= 0:
                self._oldest, self._overtaken = wanted, True
                return Fault.GAP
        late, self._oldest, self._overtaken = self._overtaken, psn + (not refuses), False
        return Fault.REORDERED if late else Fault.NONE
