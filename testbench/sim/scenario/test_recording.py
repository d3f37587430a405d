"""What a run measures and records, on either link layer."""

import math

import pytest

from verbena.models.spec.presets import MAX_FRAME_BYTES
from verbena.sim.scenario.recording import MAX_SERIES, MAX_STEPS
from verbena.sim.scenario.running.series import Pauses, paused
from verbena.testbench.sim.scenario.command import FLOW, ROCE_STAR, STAR, fault, results, save, settings

LONG = FLOW + "count = 24\n"
stars = pytest.mark.parametrize("star", [STAR, ROCE_STAR], ids=["infiniband", "ethernet"])


@stars
def test_the_series_add_up_to_the_results_however_long_the_run(star, tmp_path):
    freeze = fault("freeze", host="h0", at="20 us", until="5 ms")
    text = star + LONG + LONG.replace("h1", "h2") + freeze
    result = results(save(tmp_path, text), *settings("traffic.ack_timeout=never"))
    recording = result["recording"]
    step_ns, steps = recording["step_ns"], recording["steps"]
    assert MAX_STEPS // 2 <= steps == math.ceil(result["duration_ns"] / step_ns) <= MAX_STEPS
    widths = [min(step_ns, result["duration_ns"] - n * step_ns) for n in range(steps)]

    def integral(series):
        return sum(value * width for value, width in zip(series, widths, strict=True))

    for flow in recording["flows"]:
        assert integral(flow["goodput_gbps"]) / 8 == pytest.approx(24 * 8192, rel=0.001)
    pause_ns = sum(integral(pause["share"]) for pause in recording["pauses"])
    assert pause_ns == pytest.approx(result["pause_ns"], rel=0.001)
    assert [event["at_ns"] for event in recording["events"]] == [20e3, 5e6]

    inputs = [queue for queue in recording["queues"] if queue["side"] == "input"]
    assert len(inputs) == 3
    for queue in inputs:
        assert len(queue["bytes"]) == len(queue["limit"]) == steps
        frozen = int(4e6 / step_ns)
        assert -1 < (queue["bytes"][frozen] - queue["limit"][frozen]) / MAX_FRAME_BYTES < 4


@stars
def test_a_ladder_has_each_hop_of_a_short_run_and_none_of_a_long_one(star, tmp_path):
    path = save(tmp_path, star + FLOW.replace("8 KiB", "1 KiB") + 'operation = "read"\n')
    rungs = [rung for rung in results(path)["recording"]["ladder"] if rung["flow"]]
    assert [(rung["from"], rung["to"], rung["kind"]) for rung in rungs] == [
        *(("h0", "s0", "request"), ("s0", "h1", "request")),
        *(("h1", "s0", "data"), ("s0", "h0", "data")),
    ]
    assert results(path, "--set", "traffic.count=101")["recording"]["ladder"] is None


def test_flows_beyond_the_limit_are_counted_and_left_out(tmp_path):
    recording = results(save(tmp_path, ROCE_STAR + 40 * FLOW.replace("8 KiB", "1 B")))["recording"]
    assert (len(recording["flows"]), recording["left_out"]["flows"]) == (MAX_SERIES, 40 - MAX_SERIES)


def test_percentiles_tell_the_few_messages_that_were_held_up(tmp_path):
    text = ROCE_STAR + FLOW.replace("8 KiB", "1 B") + "count = 200\ndepth = 1\n"
    (flow,) = results(save(tmp_path, text + fault("freeze", host=0, at="9 us", until="109 us")))["per_flow"]
    assert flow["latency_p50_ns"] == pytest.approx(flow["latency_p99_ns"], abs=1)
    assert flow["latency_p50_ns"] == pytest.approx((flow["finish_ns"] - 100e3) / 200, rel=0.02)
    assert flow["latency_p999_ns"] == flow["latency_max_ns"] == pytest.approx(100e3, rel=0.01)


@pytest.mark.parametrize("operation", ["write", "send"])
def test_a_duration_ends_a_flow_and_a_window_chooses_what_is_measured(operation, tmp_path):
    timed = FLOW + f'operation = "{operation}"\nduration = "200 us"\ndepth = 2\n'
    path = save(tmp_path, ROCE_STAR + timed + timed.replace("h1", "h2") + 'start = "400 us"\n')
    result = results(path, *settings("window.start=20us", "window.end=180us"))
    first, second = result["per_flow"]
    assert (first["count"], first["status"]) == (None, "completed")
    assert 200e3 < first["finish_ns"] < 220e3
    assert 600e3 < second["finish_ns"] < 620e3
    assert (first["steady_gbps"], second["steady_gbps"]) == (pytest.approx(9.79, abs=0.03), 0)
    assert (result["jain_index"], result["window"]["steady"]) == (0.5, False)
    late = results(path, "--set", "window.start=1ms")
    assert "before its [window]" in late["notes"][0]


def test_a_pause_replaces_the_one_running_and_priorities_overlap():
    first, second = Pauses(), Pauses()
    for at_ns, time_ns in ((0, 100), (50, 100), (120, 0), (130, 0), (200, 10), (300, 50)):
        first.ask(at_ns, time_ns)
    second.ask(100, 105)
    assert first.intervals == [[0, 120], [200, 210], [300, 350]]
    assert paused([first, second]).between([0, 205, 320, 400]).tolist() == pytest.approx([205, 25, 30])
