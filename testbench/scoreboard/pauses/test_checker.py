"""The pause checker must pass a true record of a port, and object to each change of it.

The record is the model's, so that these tests need no RTL. test_ethernet.py puts the checker on the RTL.
"""

from functools import cache
from typing import NamedTuple

import pytest

from verbena.models.golden.clock import Clock
from verbena.models.golden.lossless import LosslessPort
from verbena.models.spec import ethernet as e
from verbena.models.spec.presets import preset
from verbena.models.spec.switch import switch_preset
from verbena.models.wire import Framing, Packet, pause_frame
from verbena.testbench.scoreboard import MismatchError
from verbena.testbench.scoreboard.pauses import PauseChecker

BUILDS = {"hca": preset("roce100"), "switch": switch_preset("roce100")}
FRAME = Packet.build(Framing.ROCE_V2_IPV4, 4, dscp=24, payload=bytes(4096)).encode()
FRAME_CYCLES, MAC, QUANTA = 84, 7, 4000
PAUSE = pause_frame(MAC, {3: QUANTA, 4: QUANTA})


class Seen(NamedTuple):
    act: str
    cycle: int
    method: str
    details: tuple


class Recorder:
    """A port whose lane 1 is lossless, and may hold 100 blocks."""

    def __init__(self):
        self.clock, self.record, self.act = Clock(250), [], "setup"
        self.port = LosslessPort(BUILDS["hca"], self.clock)
        self.write(e.MAC_LOW, address=MAC)
        self.write(e.PRIORITY, lossless=0b11000)
        self.write(e.LANE_MAP, lanes=0x11000)
        self.write(e.LANE_BUFFER, 1, reserved=100)
        self.write(e.PAUSE_TIME, quanta=QUANTA, refresh=1000)

    def note(self, method, *details):
        self.record.append(Seen(self.act, round(self.clock.cycle), method, details))

    def write(self, register, word=0, **fields):
        self.port.write(register, word, fields)
        self.note("write", register, word, register.record.encode(**fields))

    def read(self, register, word=0):
        self.note("read", register, word, self.port.read(register, word), True)

    def arrive(self, frame):
        if self.port.receive(frame):
            self.port.store(3, len(frame))
        self.note("frame_in", frame, False)

    def run(self, act, steps, lanes=()):
        """`lanes` always have a frame to send."""
        self.act = act
        for _ in range(steps):
            pause = self.port.pause()
            lane = next((lane for lane in lanes if not self.port.stopped >> lane & 1), None)
            self.clock.now_ns += self.clock.ns(2 if pause else FRAME_CYCLES)
            self.port.review()
            if pause or lane is not None:
                self.port.counters["tx_frames"] += not pause
                self.note("frame_out", pause or FRAME, False, None if pause else lane)


@cache
def truth():
    r = Recorder()
    r.run("free", 3, [1])
    r.arrive(pause_frame(0, {3: 2000}))
    r.run("paused", 25, [1, 0])
    r.read(e.PAUSE_STATUS)
    r.run("expired", 10, [1])
    r.write(e.STORM_AFTER, ticks=2)
    r.arrive(pause_frame(0, {3: 2000}))
    r.run("storm", 35, [1])
    r.run("filling", 5)
    r.arrive(FRAME)
    r.arrive(FRAME)
    r.read(e.LANE_HELD, 1)
    r.run("pausing", 5)
    r.run("idle refresh", 40)
    r.run("busy refresh", 40, [0])
    r.port.release(1, 2 * len(FRAME))
    r.run("resuming", 10)
    r.note("rest")
    r.act = "counters"
    for word in range(4):
        r.read(e.LINK_COUNTER, word)
    r.read(e.PAUSE_TIME)
    return r.record


def check(build, record):
    checker = PauseChecker(BUILDS[build])
    for seen in record:
        getattr(checker, seen.method)(seen.cycle, *seen.details)


def changed(act, method, change, most=1, *, pauses=False):
    """The record with the first calls that fit each replaced by a list of details."""
    record = []
    for seen in truth():
        if (seen.act, seen.method) == (act, method) and most and (not pauses or seen.details[2] is None):
            record += [seen._replace(details=each) for each in change(*seen.details)]
            most -= 1
        else:
            record.append(seen)
    return record


def sends(act, frame, bad=False):
    return changed(act, "frame_out", lambda *_: [(frame, bad, None)], pauses=True)


def omits(act):
    return changed(act, "frame_out", lambda *_: [], pauses=True)


def disobeys(frames):
    return changed("paused", "frame_out", lambda frame, bad, _: [(frame, bad, 1)], frames)


def misreads(act, wrong, at=0):
    def change(register, word, value, at_rest):
        return [(register, word, value ^ 2 * ((register, word) == (wrong, at)), at_rest)]

    return changed(act, "read", change, 5)


def with_setting(register, **fields):
    """The checker is told of another value."""
    value = register.record.encode(**fields)
    kept = [seen for seen in truth() if seen.method != "write" or seen.details[0] is not register]
    return [Seen("", 0, "write", (register, word, value)) for word in range(register.count)] + kept


LIES = {
    "frames on a paused lane": (lambda: disobeys(5), "lane 1 has sent .* despite the pause"),
    "a pause that ends early": (lambda: with_setting(e.QUANTUM, per_cycle=20_000), "despite the pause"),
    "a storm too soon": (lambda: with_setting(e.STORM_AFTER, ticks=9), "despite the pause"),
    "another source": (lambda: sends("pausing", pause_frame(1, {3: QUANTA, 4: QUANTA})), "frame differs"),
    "another time": (lambda: sends("pausing", pause_frame(MAC, {3: 9, 4: 9})), "frame differs"),
    "a short frame": (lambda: sends("pausing", PAUSE[:34]), "frame differs"),
    "a bad frame": (lambda: sends("pausing", PAUSE, bad=True), "marked as bad"),
    "802.3x": (lambda: sends("pausing", PAUSE[:14] + b"\0" + PAUSE[15:]), "is no pause"),
    "an empty frame": (lambda: sends("pausing", pause_frame(MAC, {})), "enables no priority"),
    "half a lane": (lambda: sends("pausing", pause_frame(MAC, {3: QUANTA})), r"\[3\] are paused"),
    "half a resume": (lambda: sends("resuming", pause_frame(MAC, {3: 0})), "frame differs"),
    "a needless pause": (lambda: with_setting(e.LANE_BUFFER, reserved=200), r"only lanes \[\] may be full"),
    "an early refresh": (
        lambda: with_setting(e.PAUSE_TIME, quanta=QUANTA, refresh=2000),
        "is repeated before",
    ),
    "no refresh when idle": (lambda: omits("idle refresh"), "an idle link lacks the refresh"),
    "no refresh when busy": (lambda: omits("busy refresh"), "frames overtake the refresh"),
    "no resume": (lambda: omits("resuming"), r"without resuming priorities \[3, 4\]"),
    "no muting": (lambda: with_setting(e.MUTE_AFTER, ticks=2), "is not muted"),
    "a status": (lambda: misreads("paused", e.PAUSE_STATUS), "PAUSE_STATUS has paused 0x0"),
    "blocks held": (lambda: changed("filling", "frame_in", lambda *_: []), "lane 1 holds 130 blocks"),
    "a setting": (lambda: misreads("counters", e.PAUSE_TIME), "PAUSE_TIME reads wrongly"),
    **{
        name: (lambda word=word: misreads("counters", e.LINK_COUNTER, word), f"{name} is")
        for word, name in enumerate(list(e.LINK_COUNTERS)[:4])
    },
}


@pytest.mark.parametrize("build", BUILDS)
def test_the_truth_passes_and_so_does_the_allowance(build):
    check(build, truth())
    check(build, disobeys(2))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", LIES)
def test_a_lie_is_caught(name, build):
    record, complaint = LIES[name]
    with pytest.raises(MismatchError, match=complaint):
        check(build, record())


@pytest.mark.parametrize(
    ("before", "lossless", "refusal"),
    [(1, 0, None), (2, 0, "rx_lossy_drops"), (2, 8, None), (63, 8, "rx_overflows")],
)
def test_only_a_frame_that_can_lack_room_may_be_dropped(before, lossless, refusal):
    checker = PauseChecker(BUILDS["hca"])
    checker.write(0, e.PRIORITY, 0, lossless)
    checker.write(0, e.LANE_BUFFER, 0, 100)
    *_, last = (checker.frame_in(0, FRAME, False) for _ in range(before + 1))
    checker.release(0, last)
    assert checker.may_refuse(last) == refusal
