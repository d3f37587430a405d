import itertools
import struct
import sys

import pytest

from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Framing, Link, pause_frame
from verbena.sim.pcap import check, reading
from verbena.testbench.models.wire import forms
from verbena.testbench.models.wire.crafted import FLOW_CONTROL, RAW, craft, link_of
from verbena.testbench.models.wire.outside import read, sample, samples, tshark, wireshark
from verbena.testbench.sim.pcap.command import RNR, SEQUENCE, ack, answer, expect, report, request, run, write

engines = pytest.mark.parametrize("engine", ["model", "rtl"])
SEND = request(Op.SEND_ONLY, 1, bytes(200))
MTU = bytes(1024)


def verdicts(result):
    return {key: value for key, value in result.items() if key not in ("engine", "warnings")}


@engines
@pytest.mark.parametrize("framing", Framing)
def test_a_flipped_bit_is_a_fault(tmp_path, engine, framing):
    link = link_of(framing)
    frames = [craft(framing, Op.WRITE_ONLY, size).encode() for size in (0, 61, 4096)]
    vcrcs = link is Link.INFINIBAND
    result = report("check", write(tmp_path / "good.pcap", frames, link), engine)
    expect(
        result, status=0, frames=3, rdma=3, icrc_ok=3, icrc_bad=0, vcrc_ok=3 * vcrcs, vcrc_bad=0, truncated=0
    )
    frames[1] = (int.from_bytes(frames[1]) ^ 1 << 99).to_bytes(len(frames[1]))
    result = report("check", write(tmp_path / "bad.pcap", frames, link), engine)
    expect(result, status=1, rdma=3, icrc_ok=2, icrc_bad=1, vcrc_ok=2 * vcrcs, vcrc_bad=vcrcs)
    assert [fault["frame"] for fault in result["faults"]] == [2]


@engines
def test_other_traffic_and_a_wrong_ip_checksum_are_not_faults(tmp_path, engine):
    options = SEND.replace(ihl=6, udp_checksum=53).encode()  # four bytes on, that is the port
    other = [b"", bytes(60), SEND.replace(dport=53), SEND.replace(fragment=9), options, bytes(9000)]
    result = report("check", write(tmp_path / "a.pcap", [*other, SEND.replace(ipv4_checksum=1)]), engine)
    expect(result, status=0, frames=7, rdma=1, icrc_ok=1, malformed=0, ip_checksum_bad=1)


@engines
def test_a_malformed_packet_is_a_fault(tmp_path, engine):
    frames = [SEND.replace(udp_length=8), SEND.encode()[:-1], SEND.replace(payload=bytes(9000)), SEND]
    result = report("check", write(tmp_path / "a.pcap", frames), engine)
    expect(result, status=1, rdma=4, malformed=3, icrc_ok=1, icrc_bad=0)
    assert "the UDP length is 8" in result["faults"][0]["what"]


@engines
def test_both_links_in_one_file(tmp_path, engine):
    local = craft(Framing.IB_LOCAL, Op.SEND_ONLY)
    packets = [FLOW_CONTROL, FLOW_CONTROL.replace(lpcrc=1), RAW, local.replace(vcrc=1), local.replace(icrc=1)]
    blocks = (forms.enhanced(packet.encode(), 1) + forms.enhanced(SEND.encode()) for packet in packets)
    (path := tmp_path / "a.pcapng").write_bytes(forms.section(1, 247) + b"".join(blocks))
    result = report("check", path, engine)
    expect(result, frames=10, rdma=10, icrc_ok=6, icrc_bad=1, vcrc_ok=2, vcrc_bad=1, lpcrc_ok=1, lpcrc_bad=1)
    assert [(f["frame"], f["what"]) for f in result["faults"]] == [
        (3, "bad LPCRC"),
        (7, "bad VCRC"),
        (9, "bad ICRC"),
    ]


@engines
def test_frames_cut_by_the_snap_length_are_followed_but_never_bad(tmp_path, engine):
    frames = [SEND.encode(), ack(1).encode(), SEND.replace(psn=3).encode(), bytes(100)]
    (path := tmp_path / "a.pcap").write_bytes(forms.pcap(frames, snap=64))
    result = report("check", path, engine)
    expect(result, status=0, frames=4, rdma=3, truncated=3, icrc_ok=1, icrc_bad=0, malformed=0)
    expect(result["qps"][0], packets=2, bytes=400, gaps=1)
    path.write_bytes(forms.pcap(frames, snap=50))
    expect(report("check", path, engine), status=0, truncated=4, qps=[])


def read_request(psn, length):
    return request(Op.READ_REQUEST, psn, dma_len=length)


STORIES = {
    "the PSN wraps": ([request(Op.SEND_ONLY, psn) for psn in (-2, -1, 0, 1)], {}),
    "a gap, then go-back-N": (
        [request(Op.SEND_ONLY, psn) for psn in (1, 3, 4, 2, 3, 4, 5)],
        {"gaps": 1, "retransmits": 3},
    ),
    "READs take many PSNs": ([read_request(0, 5000), read_request(5, 5000), request(Op.SEND_ONLY, 10)], {}),
    "a gap after a READ": (
        [request(Op.SEND_FIRST, 0, MTU), read_request(1, 4096), read_request(9, 1)],
        {"gaps": 1},
    ),
    "a READ resumes": (
        [read_request(0, 5000), read_request(2, 2952), read_request(5, 1)],
        {"retransmits": 1},
    ),
    "READ data is lost": (
        [
            answer(Op.READ_RESPONSE_FIRST, 0, MTU),
            answer(Op.READ_RESPONSE_LAST, 2, MTU),
            answer(Op.READ_RESPONSE_FIRST, 1, MTU),
            answer(Op.READ_RESPONSE_LAST, 2, MTU),
            answer(Op.READ_RESPONSE_ONLY, 9, MTU),
        ],
        {"gaps": 1, "retransmits": 2},
    ),
    "NAKs": ([ack(1), ack(9, SEQUENCE), ack(9, RNR), ack(9, 0x62), ack(9)], {"naks": 2, "rnr_naks": 1}),
    "CNPs": ([SEND, request(0x81, 0), request(0x81, 0), SEND.replace(psn=2)], {"cnps": 2}),
    "UD ignores the PSN": ([request(0x64, psn) for psn in (5, 5, 90)], {}),
}


@engines
@pytest.mark.parametrize("story", STORIES)
def test_what_befell_a_qp_is_told_and_is_no_fault(tmp_path, engine, story):
    packets, events = STORIES[story]
    result = report("check", write(tmp_path / "a.pcap", packets), engine)
    (qp,) = result["qps"]
    quiet = dict.fromkeys(("gaps", "retransmits", "naks", "rnr_naks", "cnps"), 0)
    expect(qp, packets=len(packets), qp=packets[0].bth.dest_qp, **quiet | events)
    assert result["status"] == 0


def test_the_lists_are_bounded_and_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "MAX_FLOWS", 25)
    frames = [SEND.replace(dest_qp=qp) for qp in range(30)] + [SEND.replace(icrc=0)] * 150
    result = report("check", path := write(tmp_path / "a.pcap", frames))
    assert (len(result["qps"]), len(result["faults"]), result["icrc_bad"]) == (25, 100, 150)
    status, table, err = run("check", path)
    assert status == 1
    assert all(text in table for text in ("192.0.2.2", "and 5 more QPs", "bad ICRC", "and 130 more"))
    assert "first 25: 5" in err


@pytest.mark.parametrize("command", ["check", "replay"])
@engines
@pytest.mark.parametrize(
    "data", [b"", b"[bold]no capture at all\n", forms.pcap([]) + struct.pack("<4I", *[2**31] * 4)]
)
def test_unusable_files_get_one_line_and_status_2(tmp_path, command, engine, data):
    (path := tmp_path / "[red] a.pcap").write_bytes(data)
    status, out, err = run(command, path, "--engine", engine, "--json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert str(path) in err


def test_a_file_cut_short_gives_what_it_holds(tmp_path):
    (path := tmp_path / "a.pcap").write_bytes(forms.pcap([SEND.encode()] * 3)[:-9])
    result = report("check", path)
    expect(result, status=0, frames=2, icrc_ok=2, truncated=0)
    assert "cut short" in result["warnings"][0]


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_job_shows_a_bar_on_standard_error(tmp_path, monkeypatch, capsys, terminal):
    monkeypatch.setattr(reading.time, "monotonic", itertools.count(step=10).__next__)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert len(list(reading.read_frames(write(tmp_path / "a.pcap", [SEND.encode()] * 128), []))) == 128
    out, err = capsys.readouterr()
    assert (out, "100%" in err, "\x1b" in err) == ("", True, terminal)


@pytest.mark.parametrize("command", ["check", "replay"])
def test_waves_need_the_rtl_and_spare_the_capture(tmp_path, command):
    path = write(tmp_path / "a.pcap", [SEND])
    assert run(command, path, "--waves", tmp_path / "a.fst")[0] == 2
    assert run(command, path, "--engine", "rtl", "--waves", path)[0] == 2
    assert len(read(path)) == 1


def test_real_captures_are_good_and_the_engines_agree():
    paths = sorted(samples().glob("*/*.pcap"))
    total = 0
    for path in paths:
        result = report("check", path, "rtl")
        expect(result, status=0, icrc_ok=result["rdma"], vcrc_ok=result["rdma"] * path.name.startswith("ib_"))
        assert verdicts(result) == verdicts(report("check", path)), path
        total += result["rdma"]
    assert total > len(paths)


@pytest.mark.parametrize("name", ["ib_wireshark_sample", "rping_v4", "rc_pingpong_v6_5000"])
def test_tshark_counts_the_same_frames(name):
    rows = tshark(sample(name), "infiniband.bth.opcode")
    expect(report("check", sample(name)), frames=len(rows), rdma=sum(any(row.values()) for row in rows))


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("drop_send_middle", {"retransmits": 3, "naks": 1}),
        ("drop_read_response", {"retransmits": 3 + 13}),
        ("drop_atomic_ack", {"retransmits": 2}),
        ("rnr_nak", {"retransmits": 30, "naks": 5, "rnr_naks": 5}),
        ("roce2_v4_cx4_cnp", {"cnps": 1}),
        ("rping_v4", {}),
        ("read_bw_v4_5000", {}),
    ],
)
def test_real_losses_are_told(name, events):
    qps = report("check", sample(name))["qps"]
    totals = {key: sum(qp[key] for qp in qps) for key in ("gaps", "retransmits", "naks", "rnr_naks", "cnps")}
    assert {key: total for key, total in totals.items() if total} == events


@engines
@pytest.mark.parametrize(
    ("name", "savers"),
    [
        ("drop_send_middle", forms.ETHERNET | forms.IP),
        ("send_bw_v6_1025", forms.ETHERNET | forms.IP),
        ("roce2_v4_vlan_mellanox", forms.ETHERNET | forms.IP),
        ("roce1_mellanox", forms.ETHERNET),
        ("ib_wireshark_sample", forms.INFINIBAND),
    ],
    ids=["ipv4", "ipv6", "vlan", "v1", "infiniband"],
)
def test_every_form_of_a_real_capture_gives_the_same_counts(tmp_path, engine, name, savers):
    frames, original = [frame.data for frame in read(sample(name))], verdicts(report("check", sample(name)))
    for form, saver in savers.items():
        (path := tmp_path / form).write_bytes(saver(frames))
        assert verdicts(report("check", path, engine)) == original, form


@pytest.mark.parametrize("name", ["rping_v4", "ib_wireshark_sample"])
@pytest.mark.parametrize("form", ["pcapng", "nsecpcap"])
def test_wireshark_s_conversions_give_the_same_counts(tmp_path, name, form):
    wireshark("editcap", "-F", form, sample(name), tmp_path / form)
    assert verdicts(report("check", tmp_path / form)) == verdicts(report("check", sample(name)))


@engines
def test_pauses_and_marks_are_told(tmp_path, engine):
    whole_link = bytes.fromhex("0180c2000001 000000000002 8808 0001 0100").ljust(60, b"\0")
    pauses = [pause_frame(1, {3: 99, 4: 0}), pause_frame(1, {3: 7}), whole_link, pause_frame(1, {3: 1})[:20]]
    over_ipv6 = craft(Framing.ROCE_V2_IPV6, Op.SEND_ONLY).replace(ecn=3)
    path = write(tmp_path / "a.pcap", [*pauses, SEND.replace(ecn=2), SEND.replace(ecn=3, psn=2), over_ipv6])
    result = report("check", path, engine)
    expect(result, status=0, pfc_frames=2, pause_frames=1, ecn_marks=2)
    assert [qp["ecn_marks"] for qp in result["qps"]] == [1, 1]
    assert [tuple(row.values()) for row in result["pauses"]] == [
        ("00:00:00:00:00:01", 3, 2, 0, 99),
        ("00:00:00:00:00:01", 4, 0, 1, 0),
        ("00:00:00:00:00:02", None, 1, 0, 256),
    ]
    assert ["00:00:00:00:00:02", "all", "1", "0", "256"] in map(str.split, run("check", path)[1].splitlines())


def test_real_pause_frames_are_told():
    path = sample("eth_pause")
    times = [int(frame["macc.pause_time"]) for frame in tshark(path, "macc.pause_time")]
    result = report("check", path)
    expect(result, status=0, pause_frames=len(times), pfc_frames=0)
    assert [(row["resumes"], row["longest_quanta"]) for row in result["pauses"]] == [
        (times.count(0), max(times))
    ]
