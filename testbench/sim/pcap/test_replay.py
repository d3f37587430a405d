"""Replay of scripted captures, and of the HCA's own traffic."""

import random
from ipaddress import IPv6Address

import numpy as np
import pytest

from verbena.models import golden
from verbena.models.spec.headers import IPV4
from verbena.models.spec.opcodes import MULTICAST_QPN
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Framing, Packet
from verbena.sim import Testbed, verbs
from verbena.sim.bench.plan import Operation, Plan
from verbena.sim.bench.run import run as run_bench
from verbena.sim.host.memory import HostMemory
from verbena.sim.pcap import sorting
from verbena.testbench.models.wire import forms
from verbena.testbench.sim.pcap.command import ack, engines, expect, report, request, run, write
from verbena.testbench.sim.pcap.stories import (
    DATA,
    FAULTY,
    GROUP,
    SOUND,
    C,
    add,
    datagram,
    found,
    get,
    got,
    put,
    send,
    uc,
)

ZERO = dict.fromkeys(
    ("status", "messages", "bytes", "reads", "atomics", "management", "compared", "unpaired", "skipped"), 0
)


@engines
@pytest.mark.parametrize("story", SOUND)
def test_sound_conversations_have_no_mismatch(tmp_path, engine, story):
    packets, counts = SOUND[story]
    result = report("replay", write(tmp_path / "a.pcap", packets), engine)
    expect(result, mismatches=0, warnings=[], **ZERO | counts)


def reframed(packet, framing, **fields):
    source, destination = (IPv6Address("2001:db8::") + end for end in (packet.ipv4.src, packet.ipv4.dst))
    if packet.bth.dest_qp == MULTICAST_QPN:
        destination = IPv6Address("ff0e::1")
    names = ("sgid", "dgid") if framing is Framing.ROCE_V1 else ("ipv6_src", "ipv6_dst")
    route = Packet.build(
        framing, packet.bth.opcode, **dict(zip(names, (source, destination), strict=True)), **fields
    )
    inner = list(packet.headers)[list(packet.headers).index("bth") :]
    return Packet(dict(route.headers) | {name: packet.headers[name] for name in inner}, packet.payload)


@engines
@pytest.mark.parametrize("tag", [{}, {"vlan_vid": 9}], ids=["untagged", "tagged"])
@pytest.mark.parametrize("framing", [Framing.ROCE_V1, Framing.ROCE_V2_IPV6], ids=lambda framing: framing.name)
def test_every_service_replays_in_the_other_framings(tmp_path, engine, framing, tag):
    packets = [put(0), add(1), found(1, 5), get(2), got(2), *uc(send(0, dest_qp=3))]
    packets += [datagram(dest_qp=4), datagram(**GROUP)]
    path = write(tmp_path / "a.pcap", [reframed(packet, framing, **tag) for packet in packets])
    counts = {"messages": 4, "bytes": 12, "reads": 1, "atomics": 1, "compared": 2}
    expect(report("replay", path, engine), mismatches=0, warnings=[], **ZERO | counts)


@engines
def test_the_slowest_build_is_given_time_for_full_packets(tmp_path, engine):
    full = DATA * 4
    packets = [put(0, full), send(1, payload=full), ack(1), get(2, len(full)), got(2, full)]
    result = report("replay", write(tmp_path / "a.pcap", packets), engine, "--preset", "roce10")
    expect(result, mismatches=0, messages=2, reads=1, compared=2)


def test_a_silent_hca_is_a_mismatch_even_if_no_answer_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(golden.Hca, "transmit", lambda hca: None)
    expect(report("replay", write(tmp_path / "a.pcap", [get(0)])), status=1, mismatches=1, reads=0)


@engines
@pytest.mark.parametrize("story", FAULTY)
def test_a_wrong_answer_is_a_mismatch(tmp_path, engine, story):
    packets, frame, words = FAULTY[story]
    result = report("replay", write(tmp_path / "a.pcap", packets), engine)
    expect(result, status=1, mismatches=1)
    assert result["differences"][0]["frame"] == frame
    assert words in result["differences"][0]["what"]


@pytest.mark.parametrize(
    ("packet", "spoil", "words"),
    [
        (put(0), lambda data: data[:-1], "memory at"),
        (send(0), lambda data: data[:-1], "memory at"),
        (send(0), lambda data: data if len(data) == len(C) else b"", "completions"),
        (add(0), lambda data: bytes(8) if len(data) == 8 else data, "memory at"),
        (*uc(put(0)), lambda data: data[::-1], "memory at"),
        (*uc(send(0)), lambda data: data + b"\0" if data == C else data, "memory at"),
        (*uc(send(0)), lambda data: data if data == C else b"", "completions"),
        (datagram(), lambda data: data[::-1] if data == C else data, "memory at"),
        (datagram(), lambda data: data[:-1] if len(data) == IPV4.size else data, "memory at"),
        (datagram(src_qp=0x616263), lambda data: data.replace(b"cba", b"abc"), "completions"),
        (datagram(dest_qp=1), lambda data: b"" if data == C else data, "memory at"),
        (datagram(**GROUP), lambda data: b"" if data == C else data, "memory at"),
    ],
)
def test_an_hca_that_delivers_wrongly_is_a_mismatch(tmp_path, monkeypatch, packet, spoil, words):
    honest = HostMemory.write
    monkeypatch.setattr(
        HostMemory, "write", lambda memory, address, data: honest(memory, address, spoil(data))
    )
    status, table, _ = run("replay", write(tmp_path / "a.pcap", [packet]))
    assert (status, words in table) == (1, True)


@pytest.mark.parametrize(
    ("packet", "why"),
    [
        (reframed(send(0), Framing.ROCE_V2_IPV6), "IPv6 in this build"),
        (reframed(send(0), Framing.ROCE_V1), "RoCE v1 in this build"),
        (datagram(), "UD in this build"),
        (add(0), "atomics in this build"),
        (request(Op.FLUSH, 0), "FLUSH"),
        (request(0x81, 0), "CNP"),
        (request(0xA4, 0), "XRC"),
        (send(0, **GROUP), "no QP can have"),
        (send(0, icrc=0), "bad ICRC"),
    ],
)
def test_what_cannot_be_replayed_is_reported(tmp_path, packet, why):
    least = [f"--set={part}=0" for part in ("ipv6", "roce_v1", "ud", "atomics")]
    result = report("replay", write(tmp_path / "a.pcap", [packet]), "model", *least)
    expect(result, **ZERO | {"skipped": 1})
    skipped, nothing = result["warnings"]
    assert (why in skipped, "nothing to replay" in nothing) == (True, True)


def test_captures_past_the_limits_are_refused(tmp_path, monkeypatch):
    status, _, err = run("replay", write(tmp_path / "a.pcap", [send(0)]), "--set", "responder=0")
    assert (status, "this build has none" in err) == (2, True)
    status, _, err = run("replay", write(tmp_path / "a.pcap", [get(0, 1 << 31)]))
    assert (status, "frame 1" in err, "250,000" in err) == (2, True, True)
    packets = [send(psn, dest_qp=qp) for psn in (0, 1) for qp in range(8, 13)]
    status, _, err = run("replay", write(tmp_path / "a.pcap", packets), "--set", "qps=4")
    assert (status, "frame 5: all 4 QPs" in err) == (2, True)
    monkeypatch.setattr(sorting, "MAX_PACKETS", 3)
    status, _, err = run("replay", tmp_path / "a.pcap")
    assert (status, "frame 4" in err) == (2, True)


@pytest.mark.parametrize("seed", range(3))
def test_lossy_traffic_between_two_hcas_replays(tmp_path, seed):
    rng, wanted = random.Random(seed), {"messages": 0, "bytes": 0, "reads": 0}
    transfers = [opcode for opcode in verbs.WrOpcode if opcode <= verbs.WrOpcode.RDMA_READ]
    with Testbed(seed=seed) as testbed:
        a, b = testbed.back_to_back()
        a.wire.tap(path := tmp_path / "a.pcap")
        a.wire.loss = 0.03
        (pd_a, cq_a), (pd_b, cq_b) = ((verbs.PD(node), verbs.CQ(node)) for node in (a, b))
        local, source, sink = verbs.MR(pd_a, 1 << 18), verbs.MR(pd_b, 4096), verbs.MR(pd_b, 4096)
        for region in (local, source):
            region.array[:] = np.frombuffer(rng.randbytes(region.length), np.uint8)
        pairs = [(verbs.QP(pd_a, cq_a), verbs.QP(pd_b, cq_b)) for _ in range(3)]
        for pair in pairs:
            verbs.connect(*pair, path_mtu=512)
        for n in range(60):
            (near, far), size, opcode = (
                rng.choice(pairs),
                rng.randrange(3000),
                rng.choice(transfers),
            )
            reading = opcode is verbs.WrOpcode.RDMA_READ
            remote = source if reading else sink
            far.post_recv(verbs.RecvWR([sink.sge()]))
            sge = local.sge(4096 * n, size)
            near.post_send(verbs.SendWR(opcode, [sge], remote_addr=remote.addr, rkey=remote.rkey))
            wanted["reads" if reading else "messages"] += 1
            wanted["bytes"] += 0 if reading else size
        assert {wc.status for wc in cq_a.wait(60)} == {verbs.WcStatus.SUCCESS}
        assert a.wire.lost
    expect(report("replay", path), mismatches=0, **wanted)


@pytest.mark.parametrize("compare_swap", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_atomics_that_race_on_a_lossy_wire_replay(tmp_path, seed, compare_swap):
    options = {
        "size": 8,
        "iters": 120,
        "qps": 4,
        "loss": 0.05,
        "same_address": True,
        "pcap": tmp_path / "a.pcap",
    }
    race = Plan(operation=Operation.ATOMIC, engine="model", seed=seed, compare_swap=compare_swap, **options)
    assert run_bench(race).retransmits
    expect(report("replay", race.pcap), mismatches=0, atomics=120, unpaired=0)


@pytest.mark.parametrize("form", ["fcs", "vlan", "cooked_v2", "raw_ip"])
def test_other_forms_replay_alike(tmp_path, form):
    packets, counts = SOUND["a lost packet"]
    (path := tmp_path / form).write_bytes((forms.ETHERNET | forms.IP)[form]([p.encode() for p in packets]))
    expect(report("replay", path), mismatches=0, **counts)
