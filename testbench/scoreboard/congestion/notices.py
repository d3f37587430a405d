"""The CNPs that one QP owes, or may send."""

import math
from collections import deque

from verbena.testbench.scoreboard.mismatch import require
from verbena.testbench.scoreboard.timing import FEW_CYCLES


class Notices:
    def __init__(self):
        self._marks = deque()
        """The cycles of the marked packets that may yet draw a CNP."""
        self._owed = False
        self._made_at = self.issued_at = -math.inf
        """Of the last CNP. It was made no earlier than the first."""

    def mark(self, cycle, surely):
        self._marks.append(cycle)
        self._owed |= surely

    def forgive(self):
        self._owed = False

    def issued(self, cycle, interval, horizon):
        """A CNP was made no earlier than `horizon`. It answers all marks before it was made."""
        require(self._marks, "a CNP is sent that no marked packet has asked for")
        earliest = self._made_at + interval
        require(
            cycle >= earliest,
            f"a CNP follows that of cycle {self.issued_at} sooner than the interval of {interval} allows",
        )
        self._made_at = max(earliest, self._marks.popleft() - FEW_CYCLES, horizon)
        while self._marks and self._marks[0] < self._made_at - FEW_CYCLES:
            self._marks.popleft()
        self.issued_at, self._owed = cycle, False

    def is_overdue(self, cycle, interval):
        return self._owed and cycle > self.issued_at + interval
