"""Joins the parts of one port, and gives them their registers."""

import math
from collections import Counter
from collections.abc import Collection

from verbena.models.golden.clock import Clock
from verbena.models.golden.link.packets import blocks
from verbena.models.golden.lossless.buffer import Buffer
from verbena.models.golden.lossless.pauses import PauseReceiver, PauseSender
from verbena.models.golden.lossless.priorities import WITH_DSCP, Priorities
from verbena.models.golden.lossless.shares import Shares
from verbena.models.golden.settings import Settings
from verbena.models.spec import ethernet as e
from verbena.models.spec.presets import Parameters
from verbena.models.spec.register import Register
from verbena.models.spec.registers import TICK_NS
from verbena.models.spec.switch import SwitchParameters
from verbena.models.wire import is_mac_control, pause_frame, pause_times

_COUNTER_NAMES = tuple(e.LINK_COUNTERS)


def _nibbles(word: int) -> list[int]:
    return [word >> shift & 0xF for shift in range(0, 32, 4)]


class LosslessPort:
    """Call `review` once the clock has reached `deadline_ns`, and `configure` when its tick changes."""

    def __init__(
        self, params: Parameters | SwitchParameters, clock: Clock, with_dscp: Collection[int] = WITH_DSCP
    ) -> None:
        self._params, self._clock = params, clock
        kib = params.rx_pool_kib if isinstance(params, Parameters) else params.buffer_kib
        self.counters: Counter[str] = Counter()
        self.settings = Settings((*e.REGISTERS, e.quantum(params.link_gbps, params.clock_mhz)), params.lanes)
        self.priorities = Priorities(with_dscp)
        self.buffer = Buffer(params.lanes, blocks(kib * 1024))
        self.sender = PauseSender(self.priorities, clock, self.counters)
        self.receiver = PauseReceiver(self.priorities, clock, self.counters)
        self.shares = Shares(params.lanes)
        self.mac = 0
        self.configure()

    # Frames that arrive

    def receive(self, frame: bytes, bad: bool = False) -> bool:
        """Counts any frame, and obeys a pause. False for a MAC control frame, which goes no further."""
        self.counters["rx_frames"] += 1
        if not is_mac_control(frame):
            return True
        if not bad and (times := pause_times(frame)) is not None:
            self.receiver.obey(times)
        return False

    def store(self, priority: int, size: int) -> str | None:
        """Takes room in its lane for a frame of so many bytes, or gives the `Buffer.refusal`."""
        lane, needed = self.priorities.lanes[priority], blocks(size)
        refusal = self.buffer.refusal(lane, needed, self.priorities.is_lossless(priority))
        if refusal is None:
            self.buffer.store(lane, needed)
            self._follow_buffer()
        return refusal

    def release(self, lane: int, size: int) -> None:
        self.buffer.release(lane, blocks(size))
        self._follow_buffer()

    def _follow_buffer(self) -> None:
        if self.buffer.pausing != self.sender.pausing:
            self.sender.follow(self.buffer.pausing)

    # Frames that leave

    def pause(self) -> bytes | None:
        """The pause frame that is due, if one is. It goes before any other frame."""
        times = self.sender.take()
        return None if times is None else pause_frame(self.mac, times)

    @property
    def stopped(self) -> int:
        """The lanes whose pauses are obeyed."""
        return self.receiver.paused & ~self.receiver.storming

    # Time

    @property
    def deadline_ns(self) -> float:
        return min(self.sender.deadline_ns, self.receiver.deadline_ns)

    def review(self) -> None:
        self.sender.review()
        self.receiver.review()

    # Registers

    def read(self, register: Register | None, word: int = 0) -> int:
        match register:
            case e.PAUSE_STATUS:
                sent = {"pausing": self.sender.pausing, "muted": self.sender.muted}
                obeyed = {"paused": self.receiver.paused, "storming": self.receiver.storming}
                return e.PAUSE_STATUS.record.encode(**sent, **obeyed)
            case e.LANE_HELD if word < self._params.lanes:
                return self.buffer.held[word]
            case e.LINK_COUNTER:
                return self.counters[_COUNTER_NAMES[word]] % (1 << 32)
        return self.settings.read(register, word)

    def write(self, register: Register, word: int, fields: dict[str, int]) -> None:
        if register not in self.settings:
            return
        self.review()
        self.settings.write(register, word, fields)
        if register is e.MUTE_AFTER:
            self.sender.unmute()
        self.configure()

    def configure(self) -> None:
        """Hands the settings to the parts."""
        settings, buffer = self.settings, self.buffer
        self.mac = settings[e.MAC_HIGH]["address"] << 32 | settings[e.MAC_LOW]["address"]
        self._configure_priorities()
        buffer.shared, buffer.resume = settings[e.BUFFER]["shared"], settings[e.BUFFER]["resume"]
        buffer.reserved = settings.column(e.LANE_BUFFER, "reserved")
        buffer.alpha = settings.column(e.LANE_BUFFER, "alpha")
        buffer.lossless = self.priorities.lossless_lanes
        self.shares.weights = settings.column(e.LANE_SHARE, "weight")
        self.shares.strict = settings.column(e.LANE_SHARE, "strict")
        self._configure_pauses()
        buffer.review()
        self._follow_buffer()
        self.review()

    def _configure_priorities(self) -> None:
        settings, priorities, fields = self.settings, self.priorities, self.settings[e.PRIORITY]
        priorities.lossless, priorities.other = fields["lossless"], fields["other"]
        priorities.by_pcp = bool(fields["by_pcp"])
        words = settings.column(e.DSCP_MAP, "priorities")
        priorities.of_dscp = [each % e.PRIORITIES for word in words for each in _nibbles(word)]
        lanes = _nibbles(settings[e.LANE_MAP]["lanes"])
        priorities.lanes = [lane if lane < self._params.lanes else 0 for lane in lanes]

    def _configure_pauses(self) -> None:
        settings, sender, receiver = self.settings, self.sender, self.receiver
        mute, storm, calm = (
            self._clock.scaled(settings[each]["ticks"] * TICK_NS)
            for each in (e.MUTE_AFTER, e.STORM_AFTER, e.STORM_CALM)
        )
        per_ns = settings[e.QUANTUM]["per_cycle"] / 65536 * self._params.clock_mhz / 1000
        receiver.quantum_ns = 1 / per_ns if per_ns else math.inf
        receiver.storm_after_ns, receiver.calm_ns = storm or math.inf, calm
        sender.quanta = settings[e.PAUSE_TIME]["quanta"]
        sender.refresh_ns = max(settings[e.PAUSE_TIME]["refresh"], 1) * receiver.quantum_ns
        sender.mute_after_ns = mute or math.inf
