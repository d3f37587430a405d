"""One port of the switch: a lossless port, the frames that wait for it, and their ECN marks."""

from dataclasses import dataclass
from random import Random

from verbena.models.golden.clock import Clock
from verbena.models.golden.ethernet_switch.ip import Ip
from verbena.models.golden.ethernet_switch.tables import Tables
from verbena.models.golden.link.packets import blocks
from verbena.models.golden.lossless import LosslessPort
from verbena.models.golden.lossless.priorities import members
from verbena.models.golden.settings import Settings
from verbena.models.golden.switch.queues import Departure, Queues, Stored
from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.register import Register
from verbena.models.spec.switch import SwitchParameters

_COUNTER_NAMES = tuple(s.FORWARDING_COUNTERS)


@dataclass(eq=False)
class Frame(Stored):
    data: bytes
    hop: int | None
    """The index of its next hop, if it is routed."""


class SwitchPort:
    def __init__(self, params: SwitchParameters, clock: Clock, tables: Tables, random: Random) -> None:
        self.link = LosslessPort(params, clock)
        self.counters = self.link.counters
        self.settings = Settings((s.PORT_MODE, s.ECN_LEVELS, s.ECN_SLOPE), params.lanes)
        self.queued = [0] * params.lanes
        """In blocks."""
        self._lanes = [Queues[Frame]() for _ in range(params.lanes)]
        self._tables, self._random = tables, random

    def offer(self, frame: Frame, lane: int) -> None:
        self._lanes[lane].append(frame)
        self.queued[lane] += blocks(len(frame.data))
        self.discard_storms()

    def transmit(self) -> Departure | None:
        link = self.link
        if link.sender.is_due and (pause := link.pause()):
            return Departure(pause)
        if not any(self.queued):
            return None
        stopped = link.stopped
        lane = link.shares.choose([n for n, held in enumerate(self.queued) if held and not stopped >> n & 1])
        if lane is None:
            return None
        frame = self._pop(lane)
        link.shares.charge(lane, len(frame.data))
        self.counters["tx_frames"] += 1
        return Departure(self._rewritten(frame, lane), source=frame.source)

    def discard_storms(self) -> None:
        for lane in members(self.link.receiver.storming):
            while self.queued[lane]:
                self._pop(lane)
                self.counters["tx_storm_drops"] += 1

    def chance_of_mark(self, lane: int, queued: int) -> float:
        levels = self.settings.words(s.ECN_LEVELS)[lane]
        if queued <= levels["low"] or levels["low"] == s.NO_MARKING:
            return 0
        slope = self.settings.words(s.ECN_SLOPE)[lane]["per_block"] / (1 << s.SLOPE_BITS)
        return 1 if queued > levels["high"] else min((queued - levels["low"]) * slope, 1)

    def _pop(self, lane: int) -> Frame:
        frame = self._lanes[lane].pop()
        self.queued[lane] -= blocks(len(frame.data))
        frame.copy_done()
        return frame

    def _rewritten(self, frame: Frame, lane: int) -> bytes:
        chance = self.chance_of_mark(lane, self.queued[lane])
        unlucky = chance > 0 and self._random.random() < chance
        if (frame.hop is None and not unlucky) or (ip := Ip.of(frame.data)) is None:
            return frame.data
        marked = unlucky and ip.may_be_marked
        self.counters["tx_ecn_marks"] += marked
        data = ip.rewritten(frame.data, routed=frame.hop is not None, marked=marked)
        if frame.hop is None:
            return data
        return self._tables.hops[frame.hop].mac.to_bytes(6) + self.link.mac.to_bytes(6) + data[12:]

    # Registers

    def read(self, register: Register | None, word: int) -> int:
        match register:
            case s.LANE_QUEUED if word < len(self.queued):
                return self.queued[word]
            case s.FORWARDING_COUNTER:
                return self.counters[_COUNTER_NAMES[word]] % (1 << 32)
        return (self.settings if register in self.settings else self.link).read(register, word)

    def write(self, register: Register, word: int, fields: dict[str, int]) -> None:
        (self.settings if register in self.settings else self.link).write(register, word, fields)
        self.discard_storms()
