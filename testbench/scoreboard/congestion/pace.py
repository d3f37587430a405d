"""One QP in the pacer: the CNPs that it has to take, and the bounds of its credit."""

import math

from verbena.models.golden import Dcqcn
from verbena.models.spec.congestion import PACER, PACKET_OVERHEAD_BYTES, RATE_FRACTION_BITS
from verbena.models.spec.presets import MAX_MTU
from verbena.testbench.scoreboard.congestion.rates import TOLERANCE, RateFollower
from verbena.testbench.scoreboard.mismatch import require

_DEAREST = MAX_MTU + PACKET_OVERHEAD_BYTES
_UNIT = 1 << RATE_FRACTION_BITS


class Pace:
    """The trace shows a packet as it leaves the transmit buffer, up to `bytes_ahead` after it was paid."""

    def __init__(self, settings, bytes_ahead):
        self._settings, self._bytes_ahead = settings, bytes_ahead
        self.rates = RateFollower(Dcqcn(settings), bytes_ahead)
        self.awaits_visit = False
        """A CNP has surely come since the pacer last took one."""
        self._cnps = 0
        self._most_credit, self._credited_at = math.inf, 0
        self._sent_at, self._slowest = 0, math.inf
        """Its last packet or first CNP, and its least rate since."""

    def cnp(self, surely):
        self._cnps += 1
        self.awaits_visit |= surely

    def event(self, cycle, notified, rate, lag):
        if notified:
            require(self._cnps, "the pacer takes a CNP that has not come")
            self._cnps, self.awaits_visit = self._cnps - 1, False
        self._earn(cycle, lag)
        if not self.rates.rate:
            self._sent_at, self._slowest = cycle, math.inf
        self.rates.event(cycle, notified, rate, lag)
        self._slowest = min(self._slowest, rate or math.inf)

    def sent(self, cycle, payload_bytes, lag):
        cost, rate = payload_bytes + PACKET_OVERHEAD_BYTES, self.rates.rate
        self._earn(cycle, lag)
        self._most_credit -= cost
        require(self._most_credit > 0, f"a paced QP outruns its rate of {rate / _UNIT:.3f} bytes a cycle")
        self.rates.sent(cost)
        self._sent_at, self._slowest = cycle, rate or math.inf

    def discarded(self, cycle):
        """It was paid for, and its size is not known."""
        self._sent_at = cycle
        if self.rates.rate:
            self.rates.unseen(_DEAREST)

    def may_lack_credit(self, cycle):
        if not self.rates.rate:
            return False
        return not self._settings[PACER]["burst"] or cycle <= self._sent_at + _DEAREST * _UNIT / self._slowest

    def _earn(self, cycle, lag):
        """The pacer may credit a whole round at once."""
        rate = self.rates.rate / _UNIT
        most = self._settings[PACER]["burst"] + _DEAREST + self._bytes_ahead + lag * rate
        earned = self._most_credit + (cycle - self._credited_at) * rate * (1 + TOLERANCE)
        self._most_credit, self._credited_at = min(earned, most) if rate else math.inf, cycle
