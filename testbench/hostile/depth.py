"""Follows the hostile frames through the trace, to count how far each one gets."""

from collections import Counter, defaultdict, deque
from itertools import accumulate

from verbena.models.golden.link.packets import is_link_packet
from verbena.models.spec.trace import TRACE_EVENTS
from verbena.sim.engines import Observer

_OFFSETS = accumulate((event.bits for event in TRACE_EVENTS), initial=0)
_EVENTS = {event.name: (event, offset) for event, offset in zip(TRACE_EVENTS, _OFFSETS, strict=False)}
(_FRAME, _FRAME_AT), (_LOOKUP, _LOOKUP_AT) = _EVENTS["frame"], _EVENTS["lookup"]


class Depth(Observer):
    """`ends` counts the frames of `hostile` under "port", "lookup" or "transport"."""

    def start(self, params, memory):
        self._infiniband = params.infiniband
        self.hostile, self.ends = Counter(), Counter()
        self.arrivals = 0
        self._undecided, self._lanes = deque(), defaultdict(deque)
        self._copied = False

    @property
    def inside(self):
        """Whether any frame that has arrived has yet to be looked up."""
        return bool(self._undecided) or any(self._lanes.values())

    def frame_in(self, cycle, data, bad):
        if hostile := data in self.hostile:
            self.hostile[data] -= 1
            if not self.hostile[data]:
                del self.hostile[data]
        if self._infiniband and is_link_packet(data):
            self.ends["port"] += hostile
        else:
            self.arrivals += 1
            self._undecided.append(hostile)

    def trace(self, cycle, word):
        if word >> _FRAME_AT & 1:
            event, hostile = _FRAME.decode(word >> _FRAME_AT), self._undecided.popleft()
            if event["committed"]:
                self._lanes[event["lane"]].append(hostile)
            else:
                self.ends["port"] += hostile
        if word >> _LOOKUP_AT & 1 and not (event := _LOOKUP.decode(word >> _LOOKUP_AT))["looped"]:
            self._copied |= bool(event["passed"])
            if not event["copy"]:
                self.ends["transport" if self._copied else "lookup"] += self._lanes[event["lane"]].popleft()
                self._copied = False
