"""The fabric engine runs the RTL's scenarios, and says how each ends."""

import json
import os
import signal
import subprocess
import sys

import pytest

from verbena.sim.cli import waiting
from verbena.sim.scenario.fabric import devices, network
from verbena.testbench.regress.published import EXPERIMENTS
from verbena.testbench.regress.scenarios import CHECKS, Runner
from verbena.testbench.sim.scenario.command import (
    FLOW,
    HEAD,
    ROCE_STAR,
    STAR,
    expect,
    fault,
    mixed,
    on_fabric,
    refusal,
    run,
    save,
    settings,
    way_to,
)

WIDE = ROCE_STAR.replace("roce10", "roce100")
RING = (
    HEAD
    + '[topology]\nkind = "ring"\nswitches = 7\n'
    + '[[traffic]]\nkind = "permutation"\nshift = 3\nsize = "256 KiB"\n'
)


def rates(result):
    return [flow["steady_gbps"] for flow in result["per_flow"]]


@pytest.mark.parametrize("name", CHECKS)
def test_each_ethernet_scenario_passes_the_check_of_the_rtl(name):
    built_in, check = CHECKS[name]
    check(Runner(built_in, "fabric", seed=1))


def test_an_incast_on_infiniband_fills_the_link_and_weights_share_it():
    incast = on_fabric("ib-incast")
    expect(incast, drops=0, data_packets=4 * 256, calibrated=True, pause_frames=0)
    assert way_to(incast, "h0:1")["utilisation"] > 0.99
    assert rates(incast) == pytest.approx([100 * 4096 / 4124 / 4] * 4, rel=0.02)
    heavy, light = rates(on_fabric("ib-arbitration"))
    assert heavy / light == pytest.approx(3, rel=0.02)


def test_infiniband_routes_round_a_link_that_goes_down():
    result = on_fabric("ib-failover")
    expect(result, flows_completed=4)
    assert result["drops"] > 0
    assert "RETRY_EXC_ERR" in on_fabric("ib-failover", "fabric.reroute_after=never", status=1)["reason"]


@pytest.mark.parametrize(("star", "level"), [(STAR, "sl"), (ROCE_STAR, "priority")])
@pytest.mark.parametrize("kind", ["rc", "go-back-0", "selective-repeat"])
def test_every_operation_gets_through_loss(tmp_path, star, level, kind):
    path = save(tmp_path, star + mixed(200, level) + fault("loss", probability="2%"))
    result = on_fabric(path, f"transport.kind={kind}")
    assert [flow["messages"] for flow in result["per_flow"]] == [200] * 4
    assert result["retransmits"] >= 0.02 * result["data_packets"]
    assert result["data_packets"] - result["retransmits"] == 200 * (5 + 5 + 3 + 1)


def test_the_same_seed_gives_the_same_run_and_another_does_not():
    first, again, other = (
        on_fabric("load-128", "traffic.duration=100us", f"seed={seed}") for seed in (1, 1, 2)
    )
    assert first | {"wall_s": 0} == again | {"wall_s": 0}
    assert first["per_flow"] != other["per_flow"]


@pytest.mark.parametrize("kind", ["rc", "spray", "adaptive"])
def test_looking_ahead_changes_no_result(monkeypatch, kind):
    arguments = "allreduce-1024", "topology.k=8", "traffic.size=1 MB", f"transport.kind={kind}"
    plain = on_fabric(*arguments)
    monkeypatch.setattr(devices, "_CACHED_PORTS", 0)
    assert on_fabric(*arguments) | {"wall_s": 0} == plain | {"wall_s": 0}


def test_uncompiled_it_gives_the_same_with_every_index_checked(tmp_path):
    path = save(
        tmp_path,
        ROCE_STAR + mixed(8, "priority") + fault("loss", probability="3%") + "[dcqcn]\nsetting = 'default'",
    )
    command = [
        sys.executable,
        "-c",
        "import sys, verbena.sim.cli as c; sys.exit(c.main())",
        "run",
        path,
        "--json",
    ]
    done = subprocess.run(
        [*command, "--engine", "fabric"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout) | {"wall_s": 0} == on_fabric(path) | {"wall_s": 0}


@pytest.mark.parametrize("star", [STAR, WIDE, WIDE.replace("roce100", "ib100") + "[subnet]\nvls = 1\n"])
@pytest.mark.parametrize("operation", ["write", "read", "send"])
@pytest.mark.parametrize("size", ["0 B", "1 B", "10 kB", "3 MB"])
def test_a_flow_alone_is_not_slowed_down(tmp_path, star, operation, size):
    result = on_fabric(save(tmp_path, star + FLOW), f"traffic.size={size}", f"traffic.operation={operation}")
    assert result["per_flow"][0]["slowdown"] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("rate", "gbps"), [("NDR", 400), ("XDR", 800)])
def test_rates_ports_and_payloads_beyond_the_rtl_run_and_are_labelled(tmp_path, rate, gbps):
    text = STAR.replace("ib10", "ib100").replace("= 3", f'= 65\nrate = "{rate}"') + FLOW.replace(
        "8 KiB", "20 MB"
    )
    path = save(tmp_path, text + "mtu = 9000\n[parameters]\nports = 65\n")
    result = on_fabric(path)
    expect(result, calibrated=False, data_packets=2223)
    assert rates(result) == pytest.approx([gbps * 9000 / 9028], rel=0.005)
    assert all(
        cause in result["notes"][-1] for cause in ("uncalibrated", "faster", "65 ports", "payload size")
    )
    assert "needs --engine fabric" in refusal(path)


def test_the_built_in_scenarios_of_those_rates_complete():
    assert on_fabric("ib-ndr", "traffic.size=1MiB")["per_link"][0]["rate"] == "4xNDR"
    assert on_fabric("ib-xdr", "traffic.tokens=16")["per_link"][0]["rate"] == "4xXDR"


def test_a_credit_deadlock_names_its_ports_and_up_down_routing_or_a_lifetime_cures_it(tmp_path):
    path = save(tmp_path, RING)
    result = on_fabric(path, status=1)
    expect(result, outcome="deadlock", deadlock=True)
    assert sorted(port["device"] for port in result["deadlock_cycle"]) == [f"s{n}" for n in range(7)]
    expect(on_fabric(path, "subnet.routing=updown"), drops=0, flows_completed=7)
    assert on_fabric(path, "subnet.hoq_life=50us", "traffic.size=64KiB")["drops"] > 0


def test_go_back_0_ends_as_a_livelock_and_go_back_n_gets_through():
    stuck = on_fabric("go-back-0", status=1)
    expect(stuck, outcome="livelock", flows_completed=0)
    assert "flow0 (0 of 8 messages" in stuck["reason"]
    assert way_to(stuck, "b:1")["utilisation"] > 0.95
    assert on_fabric("go-back-0", "transport.kind=rc")["per_flow"][0]["goodput_gbps"] > 30


@pytest.mark.parametrize(
    ("text", "outcome", "reason"),
    [
        (FLOW + fault("link-down", link="h0", at="0 us"), "failed", "RETRY_EXC_ERR); down: h0 - s0:1"),
        (
            FLOW + 'ack_timeout = "never"\n' + fault("freeze", host=0),
            "stalled",
            "no ACK timeout); frozen: h0",
        ),
        (FLOW + 'start = "900 s"\n' + fault("loss", probability=1), "failed", "losing packets"),
    ],
)
def test_a_run_that_cannot_finish_ends_with_its_cause(tmp_path, text, outcome, reason):
    result = on_fabric(save(tmp_path, ROCE_STAR + text), status=1)
    assert result["outcome"] == outcome
    assert reason in result["reason"]


def test_a_time_limit_leaves_what_was_done():
    result = on_fabric("roce-incast-pfc", "time_limit=100us", status=1)
    expect(result, outcome="time-limit", duration_ns=100_000)
    assert [flow["messages"] for flow in result["per_flow"]] == [4] * 4


def test_ctrl_c_keeps_the_partial_results_and_progress_gives_the_time_left(tmp_path, monkeypatch):
    advance, calls = network.Network.advance, []

    def pressing(self, until_ns):
        calls.append(until_ns)
        if len(calls) == 50:
            signal.raise_signal(signal.SIGINT)
        return advance(self, until_ns)

    monkeypatch.setattr(network.Network, "advance", pressing)
    monkeypatch.setattr("verbena.sim.scenario.fabric.run._PROGRESS_S", 0)
    monkeypatch.setattr(waiting, "LINE_EVERY_S", 0)
    status, _, err = run("roce-incast-pfc", "--out", tmp_path, engine="fabric")
    result = json.loads((tmp_path / "results.json").read_text())
    assert (status, result["outcome"], len(calls)) == (130, "interrupted", 50)
    assert 0 < result["data_packets"] < 768
    assert "% done, about 0:00:0" in err
    assert sorted(result["files"]) == ["flows.csv", "report.html"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (["traffic.size=2GiB", "traffic.count=1000"], "takes up to 10,000,000,000 packets"),
        (["topology.k=64"], "above the limit of 16,384 hosts and switches"),
        (["topology.k=16", "traffic.kind=all-to-all"], "1,047,552 flows, above the limit of 500,000"),
        (["ports=4"], "has 8 links, and the parameter ports is 4"),
        (["fabric.switch_buffer=16kB"], "cannot hold a packet of 4,224 B"),
        (["transport.control=hpcc", "dcqcn.setting=paper"], "set dcqcn.setting=off"),
        (["transport.copy_rate=9Gb/s"], 'it is for kind = "tcp"'),
    ],
)
def test_what_is_beyond_it_is_refused_before_anything_is_made(monkeypatch, changes, cause):
    monkeypatch.setattr(network.Network, "__init__", None)
    assert cause in refusal("permutation-128", *settings(*changes), engine="fabric")


@pytest.mark.parametrize("name", ["unfairness", "go-back-0"])
def test_a_published_experiment_shows_its_effect(name):
    assert EXPERIMENTS[name](range(3))


def test_a_pause_deadlock_is_named_with_queues_at_the_outputs_too():
    result = on_fabric("pfc-deadlock", "fabric.queues=output", status=1)
    assert (result["outcome"], len(result["deadlock_cycle"])) == ("deadlock", 4)


def test_a_livelock_is_not_blamed_on_a_loss_that_has_just_ended():
    result = on_fabric("go-back-0", "faults.until=400ms")
    assert (result["outcome"], result["duration_ns"] > 400e6) == ("completed", True)


def test_a_deadlock_is_named_if_the_watchdog_would_take_too_long():
    assert on_fabric("pfc-deadlock", "pfc.storm_after=100ms", status=1)["outcome"] == "deadlock"


def test_data_both_ways_on_vls_short_of_credit_is_labelled(tmp_path):
    path = save(
        tmp_path, STAR.replace("ib10", "ib100") + '[[traffic]]\nkind = "permutation"\nsize = "64 KiB"\n'
    )
    assert [on_fabric(path, f"subnet.vls={vls}")["calibrated"] for vls in (4, 1)] == [False, True]
