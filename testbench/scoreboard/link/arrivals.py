"""What may have become of the packets that a port was sent, and what it may therefore promise."""

import math
from collections import deque
from dataclasses import dataclass

from verbena.models.golden.link.credits import MODULUS
from verbena.models.golden.link.layer import last_beat_fault
from verbena.models.golden.link.packets import blocks, claimed_size, lrh_of
from verbena.models.spec.port import MAX_CREDITS
from verbena.testbench.scoreboard.link.timing import SKEW_CYCLES, History
from verbena.testbench.scoreboard.mismatch import require

_STALE_BLOCKS = MODULUS // 4
"""A limit that is further than this behind ABR is taken to be ahead."""


class Arrival:
    """A data packet. Its outcome is None if it is good, else "down" or the counter of a failed check."""

    def __init__(self, cycle, frame, bad):
        lrh = lrh_of(frame)
        self.cycle, self.frame, self.vl = cycle, frame, lrh.vl
        self.claimed = blocks(claimed_size(lrh))
        self.blocks = min(self.claimed, blocks(len(frame)))
        """What it takes of the buffer, if it is stored."""
        self.if_stored = last_beat_fault(frame, bad)
        self.may_be_stored = False
        self.drops = set()
        """The checks that it may have failed at its first beat."""

    @property
    def possible(self):
        return self.drops | {self.if_stored} if self.may_be_stored else set(self.drops)

    @property
    def surely_stored(self):
        return self.may_be_stored and not self.drops

    def is_settled(self, cycle):
        return cycle > self.cycle + SKEW_CYCLES and len(self.drops) + self.may_be_stored == 1


def _blocks(arrivals):
    """The least and the most that these have put in the buffer."""
    return (
        sum(each.blocks for each in arrivals if each.surely_stored),
        sum(each.blocks for each in arrivals if each.may_be_stored),
    )


@dataclass(frozen=True)
class Excess:
    """What an FCCL promised beyond the window. Only a packet that was then on its way in can explain it."""

    cycle: int
    blocks: int
    complaint: str


class Buffer:
    """One VL's receive buffer."""

    def __init__(self, vl, window):
        self.vl, self.window = vl, window
        self._abr, self._uncounted = 0, []
        self._held, self._leaving = set(), deque()
        self._old, self._share = set(), window
        """What it held when the whole was last shared out, and what it has had since."""
        self._ceilings = History()
        self._advertised = None
        self._promised = 0
        """Blocks for which the other end has credits."""
        self._raised = History()
        """What that was before each rise since the last packet."""
        self._excess = None

    # Packets

    def may_lack_room(self, arrival, first_cycle, closed):
        while self._leaving and self._leaving[0][0] < first_cycle - SKEW_CYCLES:
            self._leaving.popleft()
        if arrival.claimed <= min([self._promised, *self._raised.since(first_cycle)]):
            return False
        used = _blocks([*self._held, *(each for _, each in self._leaving)])[1]
        return closed or used + arrival.claimed > self.window

    def add(self, arrival):
        self._abr += _blocks([each for each in self._uncounted if each.is_settled(arrival.cycle)])[0]
        self._uncounted = [each for each in self._uncounted if not each.is_settled(arrival.cycle)]
        self._uncounted.append(arrival)
        self._held.add(arrival)
        self._promised -= arrival.blocks * arrival.may_be_stored
        self._raised.forget(math.inf)

    def release(self, cycle, arrival):
        if arrival in self._held:
            self._held.remove(arrival)
            self._leaving.append((cycle, arrival))

    def reshare(self, share):
        self._old, self._share = set(self._held), share

    def exceeds_share(self, since=math.inf):
        """Whether old packets surely do, and whether they may have at any time since that cycle."""
        if not self._old:
            return False, False
        recent = self._held | {each for cycle, each in self._leaving if cycle >= since}
        return _blocks(self._old & self._held)[0] > self._share, _blocks(self._old & recent)[1] > self._share

    def explain_excess(self, arrival=None, first_cycle=math.inf):
        """`arrival` is the next frame to have ended, on any VL."""
        if excess := self._excess:
            on_its_way = arrival and arrival.vl == self.vl and first_cycle <= excess.cycle
            require(on_its_way and excess.blocks <= arrival.blocks, excess.complaint)
            self._excess = None

    # Credits

    def set_abr(self, cycle, abr):
        """True if that may have changed it."""
        least, most = self._abr_range()
        if least == most and (abr - most) % MODULUS == 0:
            return False
        self._ceilings.end(cycle, (most + self.window, self.window))
        if (ahead := (abr - most) % MODULUS) <= MAX_CREDITS:
            self._promised -= ahead
        self._abr, self._uncounted = abr, []
        return True

    def restart(self, cycle, window):
        """The port has gone down, or shared its buffer anew. What it promised before no longer holds."""
        self._ceilings.end(cycle, (self._abr_range()[1] + self.window, self.window))
        self.window, self._promised, self._advertised, self._excess = window, 0, None, None

    def advertise(self, cycle, fccl, horizon):
        """`horizon` is the earliest cycle in which the limit can have been worked out."""
        self._ceilings.forget(horizon)
        abr = self._abr_range()[1]
        limits = [(abr + self.window, self.window), *self._ceilings.since(horizon)]
        fitting = [(ceiling - fccl) % MODULUS <= window + _STALE_BLOCKS for ceiling, window in limits]
        if not any(fitting):
            excess = (fccl - abr - self.window) % MODULUS
            complaint = (
                f"VL{self.vl}'s FCCL of {fccl} in cycle {cycle} promises {excess} blocks more than "
                f"its window of {self.window}, with ABR {abr % MODULUS}"
            )
            self._excess = Excess(cycle, max(excess, self._excess.blocks if self._excess else 0), complaint)
        self._advertised = fccl
        if len(limits) == 1 and self._promised < (ahead := (fccl - abr) % MODULUS) <= self.window:
            self._raised.end(cycle, self._promised)
            self._promised = ahead

    def rest(self, surely_closed, maybe_closed):
        self.explain_excess()
        self._ceilings.forget(math.inf)
        (least, most), (surely_held, held) = self._abr_range(), _blocks(self._held)
        least += 0 if maybe_closed else max(self.window - held, 0)
        most += 0 if surely_closed else max(self.window - surely_held, 0)
        require(self._advertised is not None, f"VL{self.vl} has come to rest without giving credits")
        require(
            (self._advertised - least) % MODULUS <= most - least,
            f"VL{self.vl} has come to rest with FCCL {self._advertised}, not {most % MODULUS}",
        )

    def _abr_range(self):
        return tuple(self._abr + each for each in _blocks(self._uncounted))
