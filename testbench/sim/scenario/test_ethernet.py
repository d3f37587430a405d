"""What only Ethernet scenarios have: forwarding, classes, pauses and marks."""

import pytest

from verbena.testbench.models.wire.outside import tshark
from verbena.testbench.sim.scenario.command import (
    FLOW,
    ROCE_HEAD,
    ROCE_RING,
    ROCE_STAR,
    engines,
    expect,
    fault,
    mixed,
    pin,
    results,
    run,
    save,
    settings,
    total,
    way_to,
)

LONG = FLOW + "count = 24\n"
INCAST = ROCE_STAR + LONG + LONG.replace("h1", "h2")
LINE = ROCE_HEAD + '[topology]\nkind = "line"\nswitches = 2\n'


@engines
def test_each_operation_crosses_two_routers(engine, tmp_path):
    result = results(save(tmp_path, LINE + mixed(3, "priority")), engine=engine)
    expect(result, flows_completed=4, drops=0, retransmits=0)
    rows = [(flow["priority"], flow["vl"], flow["data_packets"]) for flow in result["per_flow"]]
    assert rows == [(0, 0, 15), (1, 0, 15), (2, 0, 9), (3, 1, 3)]


@pytest.mark.parametrize(
    "text",
    [
        ROCE_HEAD + '[topology]\nhosts = ["h0", "h1"]\nlinks = [{ ends = ["h0", "h1"] }]\n',
        LINE + '[ethernet]\nforwarding = "bridged"\n',
        ROCE_STAR + '[ethernet]\nforwarding = "routed"\n',
    ],
    ids=["no switch", "two bridges", "one router"],
)
def test_a_flow_runs_at_its_links_rate_however_it_is_forwarded(text, tmp_path):
    result = results(save(tmp_path, text + LONG), *settings("topology.rate=2500 Mb/s"))
    assert result["per_flow"][0]["steady_gbps"] == pytest.approx(2.5 * 4096 / 4186, rel=0.005)


def test_ecmp_spreads_flows_over_the_shortest_ways_unless_they_are_pinned(tmp_path):
    def packets(pins):
        flows = 16 * FLOW.replace("h1", "h2").replace("8 KiB", "1 B")
        result = results(save(tmp_path, ROCE_RING + pins + flows))
        return [way_to(result, port)["packets"] for port in ("s0:2", "s0:3")]

    assert min(spread := packets("")) >= 3
    assert sum(spread) == 16
    assert packets(pin("h0", "s2", "s1")) == [16, 0]
    assert packets(pin("h0", "s2:3")) == [0, 16]


def test_two_lossless_priorities_share_a_link_by_their_weights(tmp_path):
    text = INCAST + "priority = 4\n[pfc]\nlossless = [3, 4]\n[ets]\nweights = [0, 75, 25]\n"
    result = results(save(tmp_path, text), *settings("preset=roce100", "traffic.count=96"))
    heavy, light = (flow["steady_gbps"] for flow in result["per_flow"])
    assert (heavy / light, result["drops"]) == (pytest.approx(3, rel=0.05), 0)


def test_a_strict_lane_goes_first(tmp_path):
    result = results(save(tmp_path, INCAST + "priority = 0\n[ets]\nstrict = [1]\n"))
    assert result["per_flow"][0]["goodput_gbps"] > 9


def test_too_little_headroom_is_noted_and_then_drops(tmp_path):
    options = settings("topology.length=8km", "pfc.length=0m")
    _, out, err = run(save(tmp_path, ROCE_STAR + LONG + fault("freeze", host=0, until="200 us")), *options)
    assert "verbena: note: port 1 of h0 cannot be lossless: its headroom is for 0 m" in err
    assert "3 more of the 6 ports" in err
    assert "1 of 1 flows completed" in out
    assert " 0 drops" not in out


def test_the_counts_of_pauses_marks_and_cnps_are_those_that_tshark_finds(tmp_path):
    options = settings("dcqcn.setting=default", "pfc.xoff=16KiB")
    result = results(save(tmp_path, INCAST), "--out", tmp_path / "out", *options)
    fields = ("eth.type", "ip.dsfield.ecn", "infiniband.bth.opcode")
    links = [tshark(tmp_path / "out" / link["capture"], *fields) for link in result["per_link"]]
    pauses = sum(frame["eth.type"] == "0x8808" for frames in links for frame in frames)
    marks = sum(frame["ip.dsfield.ecn"] == "3" for frame in links[0])
    cnps = sum(frame["infiniband.bth.opcode"] == "129" for frame in links[0])
    assert min(pauses, marks, cnps) > 0
    expect(result, pause_frames=pauses, ecn_marks=marks, cnps=cnps)
    assert total(result, "tx_pause") == pauses
    assert [sum(flow[key] for flow in result["per_flow"]) for key in ("ecn_marks", "cnps")] == [marks, cnps]


def test_rtl_counts_as_much_pause_time_as_the_wires_show(tmp_path):
    result = results(save(tmp_path, INCAST), *settings("pfc.xoff=16KiB", "traffic.count=8"), engine="rtl")
    counted_ns = total(result, "rx_pause_cycles") * 1000 / result["parameters"]["hca"]["clock_mhz"]
    assert result["pause_ns"] == pytest.approx(counted_ns, rel=0.02)
    assert result["pause_ns"] > 10_000


def test_overrides_reach_the_switches_and_the_hosts(tmp_path):
    path = save(tmp_path, INCAST + '[ecn]\nkmin = "0 B"\nkmax = "0 B"\n')
    unheeded = results(path)
    assert unheeded["ecn_marks"] > 80 > 0 == unheeded["cnps"]
    floored = results(path, *settings("dcqcn.setting=mellanox", "dcqcn.min_rate=4Gb/s"))
    lowest = min(rate for flow in floored["recording"]["flows"] for rate in flow["rate_gbps"] if rate)
    assert lowest == pytest.approx(4, abs=0.001)


def test_a_host_that_never_thaws_is_named_with_the_ports_that_it_pauses(tmp_path):
    text = ROCE_STAR + LONG + 'ack_timeout = "never"\n' + fault("freeze", host="h0")
    result = results(save(tmp_path, text), status=1)
    expect(result, outcome="stalled", deadlock=False)
    assert result["reason"].endswith("frozen: h0; paused: h1:1 lane 1, s0:1 lane 1")


def test_lost_pauses_and_a_cut_link_cost_time_and_no_data(tmp_path):
    flap = fault("link-down", link="h2", at="60 us") + fault("link-up", link="h2", at="90 us")
    text = INCAST + flap + fault("loss", probability="3%", until="200 us")
    result = results(save(tmp_path, text), *settings("pfc.xoff=16KiB"))
    assert min(result["drops"], result["retransmits"]) > 0
