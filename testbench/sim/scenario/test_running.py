"""Traffic, faults, and how a run ends."""

import pytest

from verbena.sim.scenario.running.flows import Transfer
from verbena.testbench.sim.scenario.command import (
    FLOW,
    HEAD,
    STAR,
    engines,
    expect,
    fault,
    mixed,
    refusal,
    results,
    run,
    save,
    settings,
    total,
    way_to,
)

LONG = FLOW + "count = 16\n"
# Each flow takes three links the same way round, so each link's packets wait for the next link.
RING = (
    HEAD
    + '[topology]\nkind = "ring"\nswitches = 7\n'
    + '[[traffic]]\nkind = "permutation"\nshift = 3\nsize = "64 KiB"\n'
)
PAIR = HEAD + '[topology]\nhosts = ["h0", "h1"]\nlinks = [{ ends = ["h0", "h1"] }]\n'


@engines
def test_each_operation_moves_its_data_from_source_to_destination(engine, tmp_path):
    result = results(save(tmp_path, STAR + mixed(6) + FLOW.replace("8 KiB", "0 B")), engine=engine)
    expect(result, flows_completed=5, drops=0, retransmits=0)
    rows = [(flow["vl"], flow["bytes"], flow["data_packets"]) for flow in result["per_flow"]]
    assert rows == [(0, 30006, 30), (1, 30000, 30), (0, 18432, 18), (1, 48, 6), (0, 0, 1)]
    assert way_to(result, "h0:1")["bytes"] > 78000 > 10 * way_to(result, "h1:1")["bytes"]


@engines
def test_loss_and_corruption_cost_retransmissions_and_no_data(engine, tmp_path):
    noise = fault("loss", link="h1", probability="4%") + fault("corruption", link="s0:1", probability=0.04)
    path = save(tmp_path, STAR + mixed(8) + noise)
    result = results(path, "--set", "traffic.ack_timeout=60 us", engine=engine)
    expect(result, flows_completed=4, deadlock=False)
    lost, corrupted = result["per_link"][1]["lost_packets"], total(result, "port_rcv_errors")
    assert min(lost, corrupted, result["retransmits"]) > 0
    assert result["drops"] == lost + corrupted
    assert sum(flow["data_packets"] - flow["resent_packets"] for flow in result["per_flow"]) == 8 * 14


def test_a_seed_gives_one_result(tmp_path):
    path = save(tmp_path, STAR + LONG + fault("loss", probability="5%"))
    first, again, other = (results(path, "--seed", seed) | {"wall_s": 0, "seed": 0} for seed in (1, 1, 2))
    assert first == again != other


def test_wrong_data_fails_its_flow(tmp_path, monkeypatch):
    complete = Transfer.complete

    def spoil(self, host, wc, now_ns):
        if wc.wr_id == 3:
            self._place(self.destination, 3)[100] ^= 1
        complete(self, host, wc, now_ns)

    monkeypatch.setattr(Transfer, "complete", spoil)
    result = results(save(tmp_path, STAR + LONG), status=1)
    expect(result, outcome="failed", flows_completed=0)
    assert "byte 100 of message 3" in result["per_flow"][0]["error"]


def test_rate_length_and_start_set_the_time_taken(tmp_path):
    def taken_ns(*changes):
        (flow,) = results(save(tmp_path, PAIR + FLOW + 'start = "3 ms"'), *settings(*changes))["per_flow"]
        return flow["finish_ns"] - 3e6

    usual = taken_ns("topology.length=0 m")
    assert 8192 < usual < 8600
    assert taken_ns("topology.length=1 km") == pytest.approx(usual + 2 * 5000, abs=200)
    assert taken_ns("topology.length=0 m", "topology.rate=1xSDR") == pytest.approx(4 * usual, rel=0.05)


def test_with_an_lmc_flows_to_one_host_take_both_links(tmp_path):
    path = save(tmp_path, HEAD + '[topology]\nkind = "line"\nswitches = 2\ntrunks = 2\n' + 2 * FLOW)
    for lmc, packets in ((0, [0, 4]), (1, [2, 2])):
        result = results(path, "--set", f"subnet.lmc={lmc}")
        assert sorted(way_to(result, port)["packets"] for port in ("s0:2", "s0:3")) == packets


def test_an_lmc_may_fill_the_forwarding_table(tmp_path):
    result = results(save(tmp_path, STAR + FLOW), "--set", "subnet.lmc=6")
    assert result["parameters"]["switch"]["lids"] == 256
    assert [port["lid"] for port in result["per_port"] if port["lid"]] == [64, 128, 192]


def test_a_rate_runs_at_the_clock_that_its_refusal_names(tmp_path):
    path = save(tmp_path, STAR.replace("ib10", "ib100") + 'rate = "NDR"\n' + FLOW)
    assert refusal(path, "--set", "clock_mhz=781").endswith("raise the parameter clock_mhz to 782\n")
    assert results(path, "--set", "clock_mhz=782")["per_link"][0]["gbps"] == 400


def test_the_high_table_goes_first_on_the_vl_that_an_sl_maps_to(tmp_path):
    subnet = "[subnet]\nsl_to_vl = [1, 0]\nhigh = [{ vl = 1, weight = 1 }]\nhigh_limit = 255\n"
    result = results(save(tmp_path, STAR + subnet + LONG + LONG.replace("h1", "h2") + "sl = 1"))
    urgent, other = result["per_flow"]
    assert (urgent["vl"], other["vl"]) == (1, 0)
    assert urgent["goodput_gbps"] > 1.7 * other["goodput_gbps"]


def test_a_flow_outlasts_a_link_that_comes_back(tmp_path):
    faults = fault("link-down", link="h1", at="30 us") + fault("link-up", link="h1", at="200 us")
    result = results(save(tmp_path, STAR + LONG + faults))
    assert result["per_link"][1]["lost_packets"] > 0
    assert result["per_flow"][0]["finish_ns"] > 200_000


def test_a_link_that_stays_down_fails_its_flow_and_no_other(tmp_path):
    text = STAR + LONG + LONG.replace("h1", "h2") + fault("link-down", link="h1", at="30 us")
    result = results(save(tmp_path, text), status=1)
    expect(result, outcome="failed", flows_completed=1, deadlock=False)
    assert all(part in result["reason"] for part in ("RETRY_EXC_ERR", "down: h1 - s0:2"))


def test_a_failure_names_links_that_corrupt_or_that_no_manager_has_set_up(tmp_path):
    flap = fault("link-down", link="h1", at="1 us") + fault("link-up", link="h1", at="9 us")
    for faults, cause in (
        (fault("corruption", link="h1", probability=1), "corrupting packets"),
        (fault("manager-kill", host="h0", at="0 us") + flap, "waiting for a manager"),
    ):
        reason = results(save(tmp_path, STAR + FLOW + faults), status=1)["reason"]
        assert reason.endswith(f"RETRY_EXC_ERR on h1); {cause}: h1 - s0:2")


def test_the_time_limit_ends_a_run_with_what_it_has(tmp_path):
    result = results(save(tmp_path, STAR + LONG), "--set", "time_limit=50 us", status=1)
    expect(result, outcome="time-limit", duration_ns=pytest.approx(50_000), deadlock=False)
    assert 0 < result["per_flow"][0]["messages"] < 16
    assert result["window"]["end_ns"] < 50_000 + 4140  # The last packet may just have started.


@engines
def test_a_credit_deadlock_ends_the_run_and_is_named(engine, tmp_path):
    result = results(save(tmp_path, RING), engine=engine, status=1)
    expect(result, outcome="deadlock", deadlock=True, drops=0, flows_completed=0)
    order = "".join(lane["device"] for lane in result["deadlock_cycle"])
    assert len(order) == 14
    assert order in 2 * "s0s1s2s3s4s5s6"
    assert result["duration_ns"] < 200_000


@pytest.mark.parametrize(("cure", "drops"), [("routing=updown", False), ("hoq_life=30 us", True)])
def test_the_deadlock_has_two_cures(cure, drops, tmp_path):
    result = results(save(tmp_path, RING), "--set", f"subnet.{cure}")
    assert (result["deadlock"], result["drops"] > 0) == (False, drops)


def test_a_lifetime_of_a_second_is_not_waited_for(tmp_path):
    expect(results(save(tmp_path, RING), "--set", "subnet.hoq_life=1 s", status=1), deadlock=True)


def test_credits_lost_on_a_dead_wire_are_a_stall_and_no_deadlock(tmp_path):
    text = RING + 'ack_timeout = "never"\n' + fault("loss", link="s0:2", probability=1)
    result = results(save(tmp_path, text), status=1)
    expect(result, outcome="stalled", deadlock=False, deadlock_cycle=[])
    assert all(part in result["reason"] for part in ("no ACK timeout", "losing packets: s0:2 - s1:2"))


def test_the_table_tells_the_engine_and_a_failure_goes_to_standard_error(tmp_path):
    status, out, err = run(save(tmp_path, STAR + LONG), "--set", "time_limit=50 us")
    assert status == 1
    assert all(part in out for part in ("engine model", "flow0", "0 of 1 flows completed"))
    assert err.startswith("verbena: the time limit of 50 us has passed")
