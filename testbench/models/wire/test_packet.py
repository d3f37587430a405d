import copy
import doctest
import pickle
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from verbena.models import wire
from verbena.models.spec.opcodes import OPCODES, Operation
from verbena.models.wire import Framing, Link, Packet, Verdict, decode, difference, inspect
from verbena.testbench.models.wire.crafted import FLOW_CONTROL, RAW, RAW_IPV6, craft, link_of

V4 = Framing.ROCE_V2_IPV4
WRITE = craft(V4, Operation.WRITE_ONLY)


def test_the_package_s_example():
    assert doctest.testmod(wire) == (0, 5)


@pytest.mark.parametrize("framing", Framing)
def test_every_opcode_and_pad_survives_a_round_trip(framing):
    for opcode in OPCODES.values():
        for size in range(5):
            packet = craft(framing, opcode.code, size, vlan=size == 3 and link_of(framing) is Link.ETHERNET)
            found = inspect(packet.encode(), link_of(framing))
            assert (found.verdict, found.packet.framing, found.packet.opcode) == (
                Verdict.GOOD,
                framing,
                opcode,
            )
            assert (found.packet.fields(), found.packet.payload) == (packet.fields(), packet.payload)


@pytest.mark.parametrize("packet", [FLOW_CONTROL, RAW, RAW_IPV6], ids=["link", "raw", "ipv6"])
def test_packets_without_a_bth_have_no_icrc(packet):
    found = inspect(packet.encode(), Link.INFINIBAND)
    assert (found.verdict, found.icrc_ok, found.vcrc_ok) == (Verdict.GOOD, None, True)
    assert (found.packet, found.packet.payload, found.packet.framing) == (packet, packet.payload, None)


def test_crc_check_values():
    assert wire.vcrc(b"123456789") == 0x0A3D
    assert FLOW_CONTROL.encode().hex() == "010d521bf9c9"
    assert wire.ip_checksum(bytes.fromhex("0001f203f4f5f6f7")) == 0x220D
    assert [wire.ip_checksum(data) for data in (bytes(2), b"\xff\xff", b"\x01")] == [0xFFFF, 0, 0xFEFF]


def test_reserved_bits_and_pad_bytes_are_kept():
    frame = bytearray(WRITE.encode())
    frame[42 + 8] |= 0x55
    frame[-5] = 0x77
    again = decode(frame).encode()
    assert again[:-4] == frame[:-4]
    assert inspect(again).verdict is Verdict.GOOD


def test_a_new_payload_brings_new_lengths():
    fields = decode(WRITE.encode()).replace(payload=bytes(10)).fields()
    assert (fields["bth_pad"], fields["udp_length"], fields["ipv4_length"]) == (2, 52, 72)


def test_a_new_opcode_brings_its_headers_and_keeps_those_it_shares():
    packet = WRITE.replace(opcode=Operation.WRITE_ONLY_IMM, imm=7)
    assert (packet.reth, packet.immdt.imm) == (WRITE.reth, 7)
    assert "reth" not in packet.replace(opcode=Operation.SEND_ONLY)


def test_a_derived_field_that_is_named_stays():
    packet = WRITE.replace(udp_length=8, icrc=0x01020304).replace(psn=1, ipv4_src=IPv4Address("1.2.3.4"))
    frame = packet.encode()
    assert (frame[26:30], frame[38:40], frame[-4:]) == (b"\1\2\3\4", b"\0\x08", b"\4\3\2\1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"src": 1}, "say eth_src or ipv4_src"),
        ({"syndrome": 1}, "no field 'syndrome'"),
        ({"psn": 1 << 24}, "does not fit 24 bits"),
        ({"psn": -1}, "does not fit 24 bits"),
        ({"icrc": 1 << 32}, "does not fit 4 bytes"),
        ({"vcrc": 0}, "no field 'vcrc'"),
    ],
)
def test_bad_fields_are_refused_by_name(fields, message):
    with pytest.raises(ValueError, match=message):
        WRITE.replace(**fields)


def test_packets_are_values():
    assert {WRITE, copy.deepcopy(WRITE), pickle.loads(pickle.dumps(WRITE)), decode(WRITE.encode())} == {WRITE}
    assert WRITE.replace(payload=b"other") != WRITE
    assert not hasattr(WRITE, "aeth")
    assert not hasattr(WRITE.bth, "va")


def test_difference_names_fields_in_wire_order():
    ack = Packet.build(V4, Operation.ACKNOWLEDGE, psn=1)
    assert difference(ack, ack.encode()) == []
    assert difference(ack, ack.replace(syndrome=0x60, psn=2)) == [
        "bth_psn: expected 0x1, got 0x2",
        "aeth_syndrome: expected 0x0, got 0x60",
    ]
    assert difference(WRITE.replace(payload=b"abcd"), WRITE.replace(payload=b"abXd")) == [
        "payload from byte 2: expected 63 64, got 58 64"
    ]
    assert "bad ICRC" in difference(ack, ack.replace(icrc=0))[0]


@pytest.mark.parametrize("framing", Framing)
def test_difference_misses_no_bit(framing):
    frame = craft(framing, Operation.WRITE_ONLY).encode()
    for bit in range(8 * len(frame)):
        other = (int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))
        assert difference(frame, other, link_of(framing))


def test_the_manual_s_example(tmp_path, monkeypatch):
    manual = (Path(wire.__file__).parents[2] / "docs/captures.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert names["bad"].packet.bth.psn == 1
