"""`verbena bench`: its arithmetic, its verification, and the figures that the RTL must keep."""

import json
import shutil
import subprocess

import pytest
from scapy.contrib.roce import BTH
from scapy.utils import rdpcap

from verbena.sim import Testbed
from verbena.sim.bench import plan as plans
from verbena.sim.bench.plan import Operation, Plan
from verbena.sim.bench.run import run
from verbena.sim.cli import main
from verbena.sim.host.driver import WorkQueue
from verbena.sim.host.memory import HostMemory, Space

OPERATIONS = ("write", "read", "send")


@pytest.fixture
def bench(capsys):
    def call(*arguments, status=0):
        assert main(["bench", *map(str, arguments), "--json"]) == status, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return call


@pytest.mark.parametrize(
    ("operation", "size", "both", "wire_bytes"),
    [
        ("write", 64, False, 162),
        ("write", 65536, False, 16 * 4178 + 16),
        ("write", 65536, True, 16 * 4178 + 16 + 86),
        ("read", 65536, True, 16 * 4178 + 8 + 98),
        ("read", 1, False, 98),
        ("send", 4097, False, 4178 + 86),
    ],
)
def test_the_wire_limit(operation, size, both, wire_bytes):
    plan = Plan(operation=Operation(operation), size=size, iters=1, bidirectional=both)
    assert plan.wire_limit_gbps == pytest.approx(100 * size / wire_bytes)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_model_verifies_under_loss_and_gives_no_timing(bench, operation):
    options = ("--size", 1000, "--mtu", 256, "--iters", 150, "--qps", 7, "--loss", 0.02, "--bidirectional")
    result = bench(operation, "--engine", "model", *options)
    assert (result["verified"], result["retransmits"] > 0) == (True, True)
    assert result["goodput_gbps"] is result["cycles"] is result["cycles_per_message"] is None


@pytest.mark.parametrize("qps", [1, 3, 40])
def test_a_run_may_be_longer_than_its_buffer(monkeypatch, qps):
    monkeypatch.setattr(plans, "WALK_BYTES", 25 * 64)
    result = run(Plan(operation=Operation.SEND, engine="model", size=50, iters=203, qps=qps))
    assert (result.error, result.counters["node1"]["rx_send_requests"]) == (None, 203)


def test_one_qp_rings_and_completes_once_in_sixteen(monkeypatch):
    nodes, add_node = [], Testbed.add_node
    monkeypatch.setattr(Testbed, "add_node", lambda *a, **k: nodes.append(add_node(*a, **k)) or nodes[-1])
    rings, ring = [], WorkQueue.ring
    monkeypatch.setattr(WorkQueue, "ring", lambda queue: (rings.append(queue.head), ring(queue)))
    assert run(Plan(operation=Operation.WRITE, engine="model", size=64, iters=1600)).verified
    assert rings == list(range(16, 1601, 16))
    assert nodes[0].memory.watched_writes == 100


@pytest.mark.parametrize(
    ("spoil", "error"),
    [(lambda data: data[:-1], "byte 9 of message 0 is 0"), (lambda data: data + b"x", "outside any message")],
)
def test_wrong_data_is_a_fault(bench, monkeypatch, spoil, error):
    write = HostMemory.write

    def faulty(memory, address, data):
        write(memory, address, spoil(data) if address >> 62 == Space.SMALL_PAGES else data)

    monkeypatch.setattr(HostMemory, "write", faulty)
    result = bench("write", "--engine", "model", "--size", 10, "--iters", 4, status=1)
    assert (result["verified"], error in result["error"]) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("atomic", "no atomic operations"),
        ("write --size 0", "--size is 0"),
        ("write --qps 65 --preset roce10", "--qps is 65; it must be from 1 to 64"),
        ("write --mtu 1500", "--mtu is 1500"),
        ("write --loss nan", "--loss is nan"),
        ("write --dma-latency -1", "latency_ns is -1"),
        ("write --dma-outstanding 0", "outstanding is 0"),
        ("write --latency --bidirectional", "cannot be --bidirectional"),
    ],
)
def test_unusable_options_are_refused_in_one_line(capsys, arguments, cause):
    assert main(["bench", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("ways", [(), ("--bidirectional",)], ids=["one way", "both ways"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_large_messages_reach_the_wire_limit(bench, operation, ways):
    result = bench(operation, "--size", 65536, "--iters", 48, *ways)
    assert (result["engine"], result["steady"], result["retransmits"]) == ("rtl", True, 0)
    assert result["wire_fraction"] >= 0.97
    assert result["goodput_gbps"] <= 100 * 4096 / 4178 + 1e-5, "no wire carries more"


def test_a_small_write_takes_at_most_eight_cycles(bench):
    result = bench("write", "--size", 64, "--iters", 8192)
    assert (result["steady"], result["retransmits"]) == (True, 0)
    assert 3.2 < result["cycles_per_message"] <= 8


def test_the_cycles_inside_the_hcas_do_not_depend_on_host_memory(bench):
    near, far = (bench("write", "--latency", "--iters", 5, "--dma-latency", ns) for ns in (400, 2000))
    assert near["nic_cycles"] == pytest.approx(far["nic_cycles"], abs=4)
    assert far["latency_ns"] - near["latency_ns"] == pytest.approx(2 * 1600, abs=16)


@pytest.fixture(scope="module", params=OPERATIONS)
def capture(request, tmp_path_factory):
    """The RTL's packets of one operation: whole and segmented messages, pads, ACKs and NAKs."""
    folder = tmp_path_factory.mktemp("captures")
    for size in (22, 1003):
        options = {"iters": 24, "mtu": 256, "loss": 0.05, "pcap": folder / f"{size}.pcap"}
        assert run(Plan(operation=Operation(request.param), size=size, **options)).verified
    return sorted(folder.iterdir())


def test_scapy_agrees_with_every_icrc(capture):
    packets = [packet for path in capture for packet in rdpcap(str(path))]
    assert len(packets) > 100
    for packet in packets:
        sent = bytes(packet)
        packet[BTH].icrc = None
        assert bytes(packet) == sent


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
def test_tshark_finds_no_packet_malformed(capture):
    for path in capture:
        fields = ("infiniband.bth.opcode", "ip.checksum.status", "_ws.malformed")
        command = ["tshark", "-r", path, "-o", "ip.check_checksum:TRUE", "-T", "fields"]
        command += [word for field in fields for word in ("-e", field)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        rows = [line.split("\t") for line in output.splitlines()]
        assert len(rows) == len(rdpcap(str(path)))
        assert all(opcode.isdigit() and rest == ["1", ""] for opcode, *rest in rows), rows
