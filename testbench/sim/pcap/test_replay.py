import random

import numpy as np
import pytest

from verbena.models import golden
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Framing, Verdict, inspect
from verbena.sim import Testbed, verbs
from verbena.sim.host.memory import HostMemory
from verbena.sim.pcap import recording
from verbena.testbench.models.wire import forms
from verbena.testbench.models.wire.crafted import craft
from verbena.testbench.models.wire.outside import read, sample, samples
from verbena.testbench.sim.pcap.command import (
    CLIENT_QP,
    RNR,
    SEQUENCE,
    SERVER_QP,
    ack,
    answer,
    expect,
    report,
    request,
    run,
    write,
)

engines = pytest.mark.parametrize("engine", ["model", "rtl"])
DATA = random.Random(0).randbytes(1024)
A, B, C = DATA[:256], DATA[256:512], DATA[512:515]
PLACE = {"va": 0x7F00_0000_0FFD, "rkey": 0x1234}


def send(psn, **fields):
    return request(Op.SEND_ONLY, psn, C, **fields)


def put(psn, data=C, **fields):
    return request(Op.WRITE_ONLY, psn, data, dma_len=len(data), **PLACE | fields)


def get(psn, length=3, **fields):
    return request(Op.READ_REQUEST, psn, dma_len=length, **PLACE | fields)


def got(psn, data=C, opcode=Op.READ_RESPONSE_ONLY):
    return answer(opcode, psn, data)


def long_send(psn):
    parts = ((Op.SEND_FIRST, A), (Op.SEND_MIDDLE, B), (Op.SEND_LAST_IMM, C))
    return [request(opcode, psn + n, data) for n, (opcode, data) in enumerate(parts)]


def long_data(psn):
    parts = ((Op.READ_RESPONSE_FIRST, A), (Op.READ_RESPONSE_MIDDLE, B), (Op.READ_RESPONSE_LAST, C))
    return [got(psn + n, data, opcode) for n, (opcode, data) in enumerate(parts)]


def cm_request(mtu_code):
    mad = bytearray(256)
    mad[1], mad[17], mad[24 + 50] = 0x07, 0x10, mtu_code << 4
    mad[24 + 32 : 24 + 35] = CLIENT_QP.to_bytes(3)
    return request(0x64, 0, mad, dest_qp=1)


RESUME = get(1, 259, va=PLACE["va"] + 256)
OTHER_QP = {"dest_qp": SERVER_QP + (1 << 16)}

# The packets, then the counts that are not 0.
SOUND = {
    "a wrapping SEND": ([*long_send(-1), ack(1)], {"messages": 1, "bytes": 515, "compared": 1}),
    "merged ACKs": (
        [send(0), put(1), put(2, b""), ack(2, 0x05, msn=9)],
        {"messages": 3, "bytes": 6, "compared": 1},
    ),
    "an ACK unasked": ([*long_send(0), ack(1), ack(2)], {"messages": 1, "bytes": 515, "compared": 2}),
    "an empty SEND": ([send(0, payload=b""), ack(0)], {"messages": 1, "compared": 1}),
    "a lost ACK": ([put(0), ack(0), put(0), ack(0)], {"messages": 1, "bytes": 3, "compared": 2}),
    "a lost packet": (
        [*long_send(0), ack(1, SEQUENCE), *long_send(0)[1:], ack(2)],
        {"messages": 1, "bytes": 515, "compared": 2},
    ),
    "a packet lost before the capture": (
        [send(0), send(2), ack(1, SEQUENCE), send(1), send(2), ack(2)],
        {"messages": 3, "bytes": 9, "compared": 2},
    ),
    "RNR, as Linux says it": (
        [send(0), send(1), ack(0, RNR), ack(0, SEQUENCE), send(0), send(1), ack(1)],
        {"messages": 2, "bytes": 6, "compared": 2},
    ),
    "RNR for immediate data": (
        [imm := put(0, opcode=Op.WRITE_ONLY_IMM, imm=77), ack(0, RNR), imm, ack(0)],
        {"messages": 1, "bytes": 3, "compared": 2},
    ),
    "a READ resumed with Middle": (
        [get(0, 515), *long_data(0), RESUME, *long_data(0)[1:]],
        {"reads": 1, "compared": 5},
    ),
    "the host changes what is read": ([get(0), got(0), get(1), got(1, b"new")], {"reads": 2, "compared": 2}),
    "the host is told, and changes what was written": (
        [put(0), send(1), get(2), got(2, b"new")],
        {"messages": 2, "bytes": 6, "reads": 1, "compared": 1},
    ),
    "an invalid request": (
        [put(0), put(1).replace(dma_len=9), ack(1, 0x61)],
        {"messages": 1, "bytes": 3, "compared": 1},
    ),
    "the MTU from the CM": (
        [cm_request(1), get(0, 512), got(1, B, Op.READ_RESPONSE_LAST)],
        {"reads": 1, "compared": 1},
    ),
    "no answer": ([send(0), get(1)], {"messages": 1, "bytes": 3, "reads": 1, "unpaired": 2}),
    "no request": (
        [ack(7), send(0), ack(0), ack(5)],
        {"messages": 1, "bytes": 3, "compared": 1, "unpaired": 2},
    ),
    "a start in mid-message": (
        [*long_send(0)[1:], ack(2), send(3), ack(3)],
        {"messages": 1, "bytes": 3, "compared": 1, "unpaired": 3},
    ),
    "a hole in the capture": (
        [send(0), ack(0), ack(1), send(2), ack(2)],
        {"messages": 2, "bytes": 6, "compared": 2, "unpaired": 1},
    ),
    "a QP number used again": (
        [send(900_000), ack(900_000), send(5), ack(5)],
        {"messages": 2, "bytes": 6, "compared": 2},
    ),
    "QP numbers that share their low bits, at the same PSNs": (
        [send(0), send(0, **OTHER_QP), ack(0), ack(0, dest_qp=9), send(1), ack(1)],
        {"messages": 3, "bytes": 9, "compared": 3},
    ),
    "keys that share their low bits, and one key over a terabyte": (
        [put(0), put(1, b"two", rkey=0x101234), put(2, b"far", va=1 << 40), get(3), got(3)],
        {"messages": 3, "bytes": 9, "reads": 1, "compared": 1},
    ),
}

# The packets, then the frame that is blamed and words of the explanation.
FAULTY = {
    "an ACK turned into a NAK": ([put(0), ack(0, 0x62)], 2, "REMOTE_ACCESS"),
    "an RNR NAK for a WRITE": ([put(0), ack(0, RNR)], 2, "the HCA gave an ACK"),
    "a reserved syndrome": ([put(0), ack(0, 0x40)], 2, "reserved"),
    "a refusal acknowledged": ([put(0).replace(dma_len=9), ack(0)], 2, "INVALID_REQUEST"),
    "an ACK past a NAK": ([send(0), ack(0, SEQUENCE), send(1), ack(1)], 4, "recorded an ACK"),
    "another partition": ([put(0), ack(0, pkey=0x8001)], 2, "partition"),
    "data for a SEND": ([send(0), got(0)], 2, "recorded READ data"),
    "a READ that misses a WRITE": ([put(0), get(1), got(1, b"new")], 3, "payload from byte 0"),
    "a duplicate READ that differs": ([get(0), got(0), get(0), got(0, b"new")], 4, "payload from byte 0"),
    "a READ that is too short": ([get(0), got(0, C[:2])], 2, "expected 2 bytes, got 3"),
    "a READ that starts with Middle": (
        [get(0, 515), got(0, A, Op.READ_RESPONSE_MIDDLE), *long_data(0)[1:]],
        2,
        "RC_READ_RESPONSE_FIRST",
    ),
}

ZERO = dict.fromkeys(
    ("status", "messages", "bytes", "reads", "atomics", "compared", "unpaired", "skipped"), 0
)


@engines
@pytest.mark.parametrize("story", SOUND)
def test_sound_conversations_have_no_mismatch(tmp_path, engine, story):
    packets, counts = SOUND[story]
    result = report("replay", write(tmp_path / "a.pcap", packets), engine)
    expect(result, mismatches=0, warnings=[], **ZERO | counts)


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
    ],
)
def test_an_hca_that_acknowledges_but_does_not_deliver_is_a_mismatch(
    tmp_path, monkeypatch, packet, spoil, words
):
    honest = HostMemory.write
    monkeypatch.setattr(
        HostMemory, "write", lambda memory, address, data: honest(memory, address, spoil(data))
    )
    status, table, _ = run("replay", write(tmp_path / "a.pcap", [packet, ack(0)]))
    assert (status, words in table) == (1, True)


@pytest.mark.parametrize(
    ("packet", "why"),
    [
        (craft(Framing.ROCE_V2_IPV6, Op.SEND_ONLY), "IPv6"),
        (craft(Framing.ROCE_V1, Op.SEND_ONLY), "RoCE v1"),
        (request(0x24, 0), "UC"),
        (request(0x64, 0), "UD"),
        (request(Op.FETCH_ADD, 0), "atomics"),
        (request(Op.SEND_ONLY_INVALIDATE, 0), "INVALIDATE"),
        (send(0, icrc=0), "bad ICRC"),
    ],
)
def test_what_cannot_be_replayed_is_reported(tmp_path, packet, why):
    result = report("replay", write(tmp_path / "a.pcap", [packet]))
    expect(result, **ZERO | {"skipped": 1})
    skipped, nothing = result["warnings"]
    assert (why in skipped, "nothing to replay" in nothing) == (True, True)


def test_captures_past_the_limits_are_refused(tmp_path, monkeypatch):
    status, _, err = run("replay", write(tmp_path / "a.pcap", [get(0, 1 << 31)]))
    assert (status, "frame 1" in err, "250,000" in err) == (2, True, True)
    packets = [send(psn, dest_qp=qp) for psn in (0, 1) for qp in range(8, 13)]
    status, _, err = run("replay", write(tmp_path / "a.pcap", packets), "--set", "qps=4")
    assert (status, "frame 5: all 4 QPs" in err) == (2, True)
    monkeypatch.setattr(recording, "MAX_PACKETS", 3)
    status, _, err = run("replay", tmp_path / "a.pcap")
    assert (status, "frame 4" in err) == (2, True)


@pytest.mark.parametrize("seed", range(3))
def test_lossy_traffic_between_two_hcas_replays(tmp_path, seed):
    rng, wanted = random.Random(seed), {"messages": 0, "bytes": 0, "reads": 0}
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
                rng.choice(list(verbs.WrOpcode)),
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


KNOWN = {
    "drop_send_middle": {"messages": 4, "bytes": 20_000},
    "drop_read_response": {"reads": 5},
    "rnr_nak": {"messages": 12, "bytes": 36},
    "rping_v4": {"messages": 10, "bytes": 2178, "reads": 2},
    "roce2_v4_connectx_vs_rxe": {"messages": 2, "bytes": 128, "compared": 1, "unpaired": 2},
    "roce2_v4_vlan_mellanox": {"messages": 1, "bytes": 192, "unpaired": 3},
}


@engines
@pytest.mark.parametrize("name", KNOWN)
def test_real_captures_give_the_known_values(engine, name):
    expect(report("replay", sample(name), engine), mismatches=0, skipped=0, **{"unpaired": 0} | KNOWN[name])


@engines
@pytest.mark.parametrize("pattern", ["rc_pingpong_v4_*", "send_bw_v4_*", "write_bw_v4_*", "read_bw_v4_*"])
def test_every_answer_of_linux_is_matched(engine, pattern):
    paths = list(samples().glob(f"linux/{pattern}.pcap"))
    assert paths
    for path in paths:
        packets = [inspect(frame.data).packet for frame in read(path)]
        result = report("replay", path, engine)
        answers = sum(packet.opcode.response for packet in packets if packet)
        expect(result, status=0, mismatches=0, unpaired=0, skipped=0, compared=answers)
        assert result["bytes"] == result["messages"] * int(path.stem.rpartition("_")[2])
        assert result["messages"] + result["reads"] >= 2


@engines
@pytest.mark.parametrize(
    ("name", "number", "change"),
    [
        ("roce2_v4_connectx_vs_rxe", 2, {"syndrome": 0x62}),
        ("write_bw_v4_3", 23, {"syndrome": SEQUENCE}),
        ("rping_v4", 12, {"syndrome": RNR}),
        ("drop_send_middle", 17, {"syndrome": 0x61}),
        ("drop_read_response", 42, {"payload": DATA}),
    ],
)
def test_an_altered_real_answer_is_found(tmp_path, engine, name, number, change):
    frames = [frame.data for frame in read(sample(name))]
    frames[number - 1] = inspect(frames[number - 1]).packet.replace(**change).encode()
    assert inspect(frames[number - 1]).verdict is Verdict.GOOD
    result = report("replay", write(tmp_path / "a.pcap", frames), engine)
    assert (result["status"], result["mismatches"] > 0) == (1, True)


@pytest.mark.parametrize("form", ["fcs", "vlan", "cooked_v2", "raw_ip"])
def test_other_forms_replay_alike(tmp_path, form):
    packets, counts = SOUND["a lost packet"]
    (path := tmp_path / form).write_bytes((forms.ETHERNET | forms.IP)[form]([p.encode() for p in packets]))
    expect(report("replay", path), mismatches=0, **counts)
