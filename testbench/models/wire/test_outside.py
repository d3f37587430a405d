"""The wire library against real packets, published examples, scapy and tshark."""

from collections import Counter

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from verbena.models.spec.opcodes import OPCODES, Operation, Service
from verbena.models.wire import CaptureWriter, Framing, Link, Verdict, inspect
from verbena.testbench.models.wire.crafted import FLOW_CONTROL, RAW, RAW_IPV6, craft, link_of
from verbena.testbench.models.wire.outside import read, samples, tshark

TSHARK_FIELDS = {
    "lrh_vl": "lrh.vl",
    "lrh_sl": "lrh.sl",
    "lrh_dlid": "lrh.dlid",
    "lrh_slid": "lrh.slid",
    "lrh_pkt_len": "lrh.pktlen",
    "grh_tclass": "grh.tclass",
    "grh_flow_label": "grh.flowlabel",
    "grh_length": "grh.paylen",
    "grh_hop_limit": "grh.hoplmt",
    "bth_opcode": "bth.opcode",
    "bth_pad": "bth.padcnt",
    "bth_pkey": "bth.p_key",
    "bth_dest_qp": "bth.destqp",
    "bth_psn": "bth.psn",
    "deth_qkey": "deth.q_key",
    "deth_src_qp": "deth.srcqp",
    "reth_va": "reth.va",
    "reth_rkey": "reth.r_key",
    "reth_dma_len": "reth.dmalen",
    "atomic_eth_swap_add": "atomiceth.swapdt",
    "atomic_eth_compare": "atomiceth.cmpdt",
    "atomic_ack_eth_original": "atomicacketh.origremdt",
    "aeth_syndrome": "aeth.syndrome",
    "aeth_msn": "aeth.msn",
}


def test_every_real_packet_is_good_and_encodes_to_the_same_bytes():
    seen = Counter()
    for path in samples().glob("*/*.pcap"):
        for frame in read(path):
            found = inspect(frame.data, frame.link)
            if found.verdict is not Verdict.NOT_RDMA:
                assert (found.verdict, found.packet.encode()) == (Verdict.GOOD, frame.data), path
                seen[found.packet.framing] += 1
    assert set(seen) == set(Framing)


@pytest.mark.parametrize("name", ["ib_local", "ib_global", "ib_link", "roce2_v6"])
def test_published_examples(name):
    lines = (samples() / "public/published_vectors.txt").read_text().splitlines()
    frame = bytes.fromhex(dict(line.split() for line in lines if not line.startswith("#"))[name])
    link = Link.INFINIBAND
    if name == "roce2_v6":
        frame, link = bytes(12) + b"\x86\xdd" + frame, Link.ETHERNET
    found = inspect(frame, link)
    assert (found.verdict, found.packet.encode()) == (Verdict.GOOD, frame)


@pytest.mark.parametrize("framing", [Framing.ROCE_V2_IPV4, Framing.ROCE_V2_IPV6])
@pytest.mark.parametrize("vlan", [False, True])
def test_scapy_works_out_the_same_icrc_and_checksums(framing, vlan):
    for size in range(9):
        packet = craft(framing, Operation.WRITE_ONLY_IMM, size, vlan=vlan)
        theirs = Ether(packet.encode())
        assert (theirs[BTH].psn, theirs[BTH].dqpn) == (packet.bth.psn, packet.bth.dest_qp)
        theirs[BTH].icrc = None
        if IP in theirs:
            theirs[IP].chksum = None
        assert bytes(theirs) == packet.encode()

        theirs = Ether(bytes(theirs))
        theirs[UDP].chksum = None
        with_checksum = bytes(theirs)
        assert inspect(with_checksum).packet.replace(psn=packet.bth.psn).encode() == with_checksum


@pytest.mark.parametrize(("link", "suffix"), [(Link.ETHERNET, "pcapng"), (Link.INFINIBAND, "pcap")])
def test_tshark_reads_the_same_fields_and_times(tmp_path, link, suffix):
    known = [
        code
        for code, opcode in OPCODES.items()
        if opcode.service in (Service.RC, Service.UC, Service.UD) and code & 0x1F < Operation.FLUSH
    ]
    packets = [craft(framing, code, 61) for framing in Framing if link_of(framing) is link for code in known]
    times = [1_700_000_000_123_456_789 + 7 * n for n in range(len(packets))]
    with CaptureWriter(path := tmp_path / f"crafted.{suffix}", link) as writer:
        for packet, time_ns in zip(packets, times, strict=True):
            writer.write(packet.encode(), time_ns)
    rows = tshark(path, "frame.time_epoch", *(f"infiniband.{field}" for field in TSHARK_FIELDS.values()))
    assert [int(row["frame.time_epoch"].replace(".", "")) for row in rows] == times
    for packet, row in zip(packets, rows, strict=True):
        ours = {name: value for name, value in packet.fields().items() if name in TSHARK_FIELDS}
        assert {name: int(row[f"infiniband.{TSHARK_FIELDS[name]}"], 0) for name in ours} == ours, packet


def test_tshark_reads_both_kinds_of_raw_datagram(tmp_path):
    with CaptureWriter(path := tmp_path / "raw.pcap", Link.INFINIBAND) as writer:
        for packet in (RAW, RAW_IPV6):
            writer.write(packet.encode())
    raw, ipv6 = tshark(path, "infiniband.rwh.etype", "ipv6.nxt", "ipv6.plen")
    assert int(raw["infiniband.rwh.etype"], 0) == 0x88B5
    assert (ipv6["ipv6.nxt"], ipv6["ipv6.plen"]) == ("59", "3")


def test_tshark_reads_flow_control_packets_and_calls_none_malformed(tmp_path):
    values = [(fctbs, fctbs % 15, fctbs * 37 % 4096) for fctbs in range(4096)]
    with CaptureWriter(path := tmp_path / "link.pcap", Link.INFINIBAND) as writer:
        for fctbs, vl, fccl in values:
            writer.write(FLOW_CONTROL.replace(op=fctbs // 4 % 2, fctbs=fctbs, vl=vl, fccl=fccl).encode())
    rows = tshark(path, "_ws.malformed", *(f"infiniband_link.{field}" for field in ("fctbs", "vl", "fccl")))
    assert not any(row.pop("_ws.malformed") for row in rows)
    assert [tuple(int(value, 0) for value in row.values()) for row in rows] == values
