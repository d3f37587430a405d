"""What a port had chosen to send before it went down. If the link is soon back, some comes out after."""

import math
from collections import defaultdict
from itertools import accumulate

from verbena.models.golden.link.credits import MODULUS
from verbena.models.golden.link.packets import blocks, claimed_size, lrh_of
from verbena.models.spec.port import MANAGEMENT_VL, PortState
from verbena.testbench.scoreboard.link.timing import LAG_CYCLES, SKEW_CYCLES
from verbena.testbench.scoreboard.mismatch import require

_MOST_PACKETS, _MOST_BYTES = 5, 7 * 1024
"""How far ahead of the wire the HCA chooses, and the switch."""


class Leftovers:
    """They leave without a pause and before any new packet. Those that start after Init count in FCTBS."""

    def __init__(self, model):
        self._model = model
        self._down_at = self._until = -math.inf
        self._packets = self._bytes = 0
        self._unsure = defaultdict(list)
        """By VL, the blocks of each packet that may or may not count."""

    def went_down(self, cycle):
        self._down_at, self._until = cycle, cycle + LAG_CYCLES
        self._packets = self._bytes = 0
        self._unsure.clear()

    def may_be_packet(self, cycle, frame, first_cycle):
        if not self._follows_on(first_cycle):
            return False
        more = self._packets < _MOST_PACKETS or self._bytes < _MOST_BYTES
        self._until, lrh = cycle + LAG_CYCLES if more else -math.inf, lrh_of(frame)
        self._packets, self._bytes = self._packets + 1, self._bytes + len(frame)
        if lrh.vl != MANAGEMENT_VL and self._model.state > PortState.INIT:
            self._unsure[lrh.vl].append(blocks(claimed_size(lrh)))
        return True

    def may_be_link_packet(self, first_cycle):
        """One is made just before it leaves."""
        recent = self._model.state is PortState.DOWN or first_cycle <= self._down_at + SKEW_CYCLES
        return self._follows_on(first_cycle) and recent

    def settle(self, update):
        """An FCTBS shows how many of the last packets counted."""
        sender = self._model.senders[update.vl]
        new = (update.fctbs - sender.fctbs) % MODULUS
        if new in accumulate(reversed(self._unsure.pop(update.vl, []))):
            sender.send(new)

    def is_unsure_of(self, vl):
        """Whether the VL's FCTBS is in doubt."""
        return vl in self._unsure

    def _follows_on(self, first_cycle):
        follows = first_cycle <= self._until
        require(
            follows or self._model.state is not PortState.DOWN, "a frame is sent although the port is down"
        )
        return follows
