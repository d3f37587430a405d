"""The far end of an InfiniBand link, for whoever wants to send and see packets without keeping credits."""

from collections import defaultdict, deque
from itertools import count

from verbena.models.golden.clock import Clock
from verbena.models.golden.link.layer import Arrival, LinkLayer
from verbena.models.golden.link.packets import blocks, claimed_size, has_sound_lrh, is_link_packet, lrh_of
from verbena.models.spec.port import MAX_CREDITS, PortState


class Partner:
    """A port that is always Active.

    It keeps the standard's rule and not the HCA's stricter one: a packet needs credits only for itself. So it
    can fill a buffer to the last block. `link` has its counters and credits.
    """

    def __init__(self, vls: int, window: int = MAX_CREDITS) -> None:
        if not 1 <= vls <= 15:
            raise ValueError(f"vls is {vls}; it must be from 1 to 15")
        if not 0 <= window <= MAX_CREDITS:
            raise ValueError(f"window is {window}; it must be from 0 to {MAX_CREDITS} blocks")
        self._clock = Clock()
        self.link = LinkLayer(vls, lambda _: window, self._clock)
        self._queues: defaultdict[int | None, deque[tuple[int, bytes]]] = defaultdict(deque)
        """Numbered frames by their VL, or under None if no port would give credit for them."""
        self._numbers = count()
        self._held: dict[int, list[Arrival]] = {}
        self.link.enter(PortState.ACTIVE)

    @property
    def waiting(self) -> int:
        """How many frames have yet to leave."""
        return sum(map(len, self._queues.values()))

    def send(self, frame: bytes) -> None:
        """Frames leave in the order given, except that none waits for another VL's credits."""
        vl = lrh_of(frame).vl
        needs_credit = has_sound_lrh(frame) and vl < self.link.vls
        self._queues[vl if needs_credit else None].append((next(self._numbers), frame))

    def transmit(self) -> bytes | None:
        if update := self.link.flow_control():
            return update
        ready = [vl for vl, queue in self._queues.items() if queue and self._covers(vl, queue[0][1])]
        if not ready:
            return None
        vl = min(ready, key=lambda vl: self._queues[vl][0])
        _, frame = self._queues[vl].popleft()
        if vl is not None:
            self.link.send(frame)
        return frame

    def receive(self, frame: bytes, bad: bool = False) -> bytes | None:
        """Gives back any frame but a link packet, even one that fails a check and is counted so."""
        if is_link_packet(frame):
            self.link.obey(frame, bad)
            return None
        arrival = self.link.receive(frame, bad)
        if arrival.vl in self._held:
            self._held[arrival.vl].append(arrival)
        else:
            self.link.release(arrival)
        return frame

    def hold(self, vl: int) -> None:
        """From now on, packets on `vl` stay in the buffer."""
        self._held.setdefault(vl, [])

    def release(self, vl: int) -> None:
        for arrival in self._held.pop(vl, []):
            self.link.release(arrival)

    def advance(self, ns: int) -> None:
        self._clock.now_ns += ns

    def next_timer_ns(self) -> int | None:
        return self._clock.until(self.link.deadline_ns)

    def _covers(self, vl: int | None, frame: bytes) -> bool:
        return vl is None or self.link.senders[vl].credits >= blocks(claimed_size(lrh_of(frame)))
