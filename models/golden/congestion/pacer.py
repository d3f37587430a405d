"""The reaction point: which QPs are paced, and when each may send."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

from verbena.models.golden.clock import Clock
from verbena.models.golden.congestion.dcqcn import Dcqcn
from verbena.models.golden.settings import Settings
from verbena.models.spec.congestion import PACER, PACKET_OVERHEAD_BYTES, RATE_FRACTION_BITS

_Qp = TypeVar("_Qp", bound=Hashable)


class Pace:
    """One QP's credit, in bytes. It is brought up to date only when it is asked for."""

    def __init__(self, settings: Settings, cycle: float) -> None:
        self.algorithm, self.credit = Dcqcn(settings), 0.0
        self._settings, self._cycle = settings, cycle

    def advance(self, cycle: float) -> None:
        rate = self.algorithm.rate
        for until, following in (*self.algorithm.advance(cycle), (cycle, 0)):
            earned = max(until - self._cycle, 0) * rate / (1 << RATE_FRACTION_BITS)
            self.credit = min(self.credit + earned, self._settings[PACER]["burst"])
            self._cycle, rate = max(until, self._cycle), following

    @property
    def next_chance(self) -> float:
        """The cycle before which a QP without credit will have none."""
        repaid = self._cycle + (1 - self.credit) * (1 << RATE_FRACTION_BITS) / self.algorithm.rate
        return min(repaid if self._settings[PACER]["burst"] else math.inf, self.algorithm.next_change)


class Pacer(Generic[_Qp]):
    def __init__(self, settings: Settings, clock: Clock, counters: Counter[str]) -> None:
        self._settings, self._clock, self._counters = settings, clock, counters
        self._paces: dict[_Qp, Pace] = {}
        self._waiting: dict[_Qp, float] = {}
        """The QPs that have been refused, and when each is to ask again."""

    def notify(self, qp: _Qp) -> None:
        """A CNP has passed the checks of its QP."""
        if not self._settings[PACER]["enabled"]:
            self._counters["rp_cnp_ignored"] += 1
            return
        self._counters["rp_cnp_handled"] += 1
        pace = self._paces[qp] = self._pace(qp) or Pace(self._settings, self._clock.cycle)
        pace.algorithm.notify(self._clock.cycle)

    def rate(self, qp: _Qp) -> int:
        """As QP_RATE gives it."""
        return math.ceil(pace.algorithm.rate) if (pace := self._pace(qp)) else 0

    def allows(self, qp: _Qp) -> bool:
        """Whether a QP may issue a packet. If not, `woken` will name it when that may have changed."""
        if (pace := self._pace(qp)) is None or pace.credit > 0:
            return True
        self._waiting[qp] = self._clock.now_ns + max(self._clock.ns(pace.next_chance - self._clock.cycle), 1)
        return False

    def charge(self, qp: _Qp, payload_bytes: int) -> None:
        if pace := self._pace(qp):
            pace.credit -= payload_bytes + PACKET_OVERHEAD_BYTES
            pace.algorithm.send(self._clock.cycle, payload_bytes + PACKET_OVERHEAD_BYTES)

    def forget(self, qp: _Qp) -> None:
        self._paces.pop(qp, None)
        self._waiting.pop(qp, None)

    @property
    def deadline_ns(self) -> float:
        return min(self._waiting.values(), default=math.inf)

    def woken(self) -> list[_Qp]:
        qps = [qp for qp, due in self._waiting.items() if due <= self._clock.now_ns]
        for qp in qps:
            del self._waiting[qp]
        return qps

    def catch_up(self) -> None:
        """Comes before a setting changes, so that the past is worked out with the old one."""
        for qp in list(self._paces):
            self._pace(qp)
        self._waiting = dict.fromkeys(self._waiting, self._clock.now_ns)

    def review(self) -> None:
        """Comes after it."""
        if not self._settings[PACER]["enabled"]:
            self._paces.clear()

    def _pace(self, qp: _Qp) -> Pace | None:
        if pace := self._paces.get(qp):
            pace.advance(self._clock.cycle)
            if not pace.algorithm.rate:
                del self._paces[qp]
                return None
        return pace
