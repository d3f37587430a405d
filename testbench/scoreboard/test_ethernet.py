"""The same as test_scoreboard.py, for pauses and congestion control.

pauses/ and congestion/ have the rules themselves, on the model's records.
"""

import pytest

from verbena.models.spec import congestion, ethernet
from verbena.models.spec.codes import QpType
from verbena.models.spec.counters import COUNTERS
from verbena.models.spec.registers import COUNTER
from verbena.models.wire import pause_frame, pause_times
from verbena.models.wire.control import CNP_OPCODE
from verbena.sim import dcb
from verbena.testbench.scoreboard.lies import (
    Scenarios,
    altered,
    event_with,
    lost,
    packet_with,
    register_with,
    twice,
    word_of,
)

scenarios = Scenarios("roce10")
refuses = scenarios.refuses


def counter_with(name):
    address = COUNTER.offset + 4 * list(COUNTERS).index(name)
    return register_with(address, lambda value: value + 1), f"{name} reads wrongly"


def written_as(register, fields):
    """The scoreboard is told of one more write, just before the first frame."""
    write = ("register_write", register.offset, register.record.encode(**fields))
    return lambda name, *details: [write, (name, *details)] if name == "frame_in" else None


def pause_as(direction, quanta, frames):
    """The first pause frame with this time is replaced."""

    def lie(name, *details):
        fits = name == direction and pause_times(details[0]) == {0: quanta}
        return [(name, frame, False) for frame in frames] if fits else None

    return lie


@refuses(
    {
        "a CNP's BECN": (packet_with(CNP_OPCODE, becn=0), "bth_becn: expected 0x1"),
        "a CNP's DSCP": (packet_with(CNP_OPCODE, dscp=0), "ipv4_dscp: expected 0x30"),
        "two CNPs for a mark": (twice("issue", cnp=1), "no marked packet has asked for"),
        "an early CNP": (
            written_as(congestion.NOTIFY_INTERVAL, {"cycles": 9000}),
            "sooner than the interval",
        ),
        "a late CNP": (written_as(congestion.NOTIFY_INTERVAL, {"cycles": 10}), "rest without a CNP"),
        "the marks": counter_with("np_ecn_marked_roce_packets"),
        "the CNPs sent": counter_with("np_cnp_sent"),
    }
)
def marked(rig):
    dcb.set_dcqcn(rig.a, dcb.Dcqcn(cnp_interval_ns=40_000))
    _, peer = rig.raw()
    for psn, ecn in enumerate((2, 3, 3, 3)):
        peer.write(psn, ecn=ecn)
        rig.tb.run(3000)
    rig.settle()
    rig.tb.run(40_000)


def rate_times(factor):
    return event_with(
        "rate", lambda fields: [word_of("rate", **fields | {"rate": int(fields["rate"] * factor)})]
    )


@refuses(
    {
        "a rate 3% off": (rate_times(1.03), "and DCQCN's is"),
        "a CNP taken twice": (twice("rate", notified=1), "a CNP that has not come"),
        "a CNP never taken": (lost("rate", notified=1), "rest without the pacer's taking of a CNP"),
        "a rate without a CNP": (altered("rate", notified=0), "paced without a CNP"),
        "a rate for no QP": (altered("rate", slot=40), "paced although it is in RESET"),
        "a late increase": (written_as(congestion.DCQCN_TIMER, {"cycles": 2000}), "the rate stays"),
        "QP_RATE": (register_with(congestion.QP_RATE.offset, lambda value: 2 * value), "QP_RATE is"),
        "the CNPs handled": counter_with("rp_cnp_handled"),
    }
)
def paced(rig):
    dcb.set_dcqcn(rig.a, dcb.Dcqcn(cut_shift=0, initial_alpha=0.96, rate_timer_ns=100_000))
    end, peer = rig.raw(qp_type=QpType.UC)
    peer.send(CNP_OPCODE, 0)
    rig.settle()
    assert end.qp.query().rate_gbps == pytest.approx(0.4, rel=0.02)
    end.write(3 * 4096)
    rig.tb.run(40_000)
    rig.settle()
    end.succeed()


@refuses(
    {
        "a pause that is not obeyed": (
            pause_as("frame_in", 0, [pause_frame(0, {0: 9000})]),
            "despite the pause",
        ),
        "a lane that waits for no pause": (
            pause_as("frame_in", 0xFFFF, [pause_frame(0, {1: 0xFFFF})]),
            "rest without the request",
        ),
    }
)
def paused(rig):
    rig.a.port.write(ethernet.PRIORITY, lossless=1)
    end, peer = rig.raw(qp_type=QpType.UC)
    peer.wire.send(pause_frame(0, {0: 0xFFFF}))
    rig.settle()
    end.write(3 * 4096)
    rig.settle()
    peer.wire.send(pause_frame(0, {0: 0}))
    end.succeed()


@refuses(
    {
        "a pause frame's source": (
            pause_as("frame_out", 0xFFFF, [pause_frame(1, {0: 0xFFFF})]),
            "frame differs",
        ),
        "a needless pause": (written_as(ethernet.LANE_BUFFER, {"reserved": 1000}), "are paused, and only"),
        "a neighbour left paused": (pause_as("frame_out", 0, []), "without resuming"),
    }
)
def pausing(rig):
    rig.a.port.write(ethernet.PRIORITY, lossless=1)
    rig.a.port.write(ethernet.LANE_BUFFER, reserved=100)
    _, peer = rig.raw()
    rig.a.memory.freeze()
    for psn in range(10):
        peer.write(psn, bytes(4096))
    rig.tb.run(50_000)
    assert rig.a.port.pauses()["pausing"] == 1
    rig.a.memory.thaw()


@pytest.mark.parametrize("name", scenarios.truths)
def test_the_truth_passes(monkeypatch, name):
    scenarios.tell_truth(monkeypatch, name)


@pytest.mark.parametrize("name", scenarios.lies)
def test_a_lie_is_caught(monkeypatch, name):
    scenarios.tell_lie(monkeypatch, name)
