import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verbena.models.spec.opcodes import Operation
from verbena.models.wire import DecodeError, Framing, Link, Verdict, decode, inspect
from verbena.testbench.models.wire.crafted import FLOW_CONTROL, craft, link_of

PACKETS = {framing: craft(framing, Operation.WRITE_ONLY) for framing in Framing}
LOCAL, GLOBAL, V1, V4, V6 = PACKETS.values()

# By byte of the frame, the bits that the ICRC leaves out, written from the standard's figures.
_MACS = dict.fromkeys(range(12), 0xFF)
UNCOVERED = {
    Framing.IB_LOCAL: {0: 0xF0, 12: 0xFF},
    Framing.IB_GLOBAL: {**dict.fromkeys((0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15, 52), 0xFF), 8: 0x0F},
    Framing.ROCE_V1: _MACS | {**dict.fromkeys((15, 16, 17, 21, 58), 0xFF), 14: 0x0F},
    Framing.ROCE_V2_IPV4: _MACS | dict.fromkeys((15, 22, 24, 25, 40, 41, 46), 0xFF),
    Framing.ROCE_V2_IPV6: _MACS | {**dict.fromkeys((15, 16, 17, 21, 60, 61, 66), 0xFF), 14: 0x0F},
}


@pytest.mark.parametrize("framing", Framing)
def test_each_flipped_bit_is_caught_unless_it_may_change_on_the_way(framing):
    good, link = PACKETS[framing].encode(), link_of(framing)
    icrc_end = len(good) - 2 * (link is Link.INFINIBAND)
    for at in range(len(good)):
        for bit in range(8):
            frame = bytearray(good)
            frame[at] ^= 1 << bit
            found = inspect(frame, link)
            if found.packet is None or found.packet.framing is not framing:
                assert found.verdict is not Verdict.GOOD
                continue
            uncovered = at >= icrc_end or bool(UNCOVERED[framing].get(at, 0) >> bit & 1)
            assert found.icrc_ok == uncovered, (at, bit)
            assert found.vcrc_ok is (False if link is Link.INFINIBAND else None)


@pytest.mark.parametrize(
    ("packet", "verdict", "reason"),
    [
        (V4.replace(eth_ethertype=0x0806), Verdict.NOT_RDMA, ""),
        (V4.replace(protocol=6), Verdict.NOT_RDMA, ""),
        (V4.replace(dport=53), Verdict.NOT_RDMA, ""),
        (V6.replace(dport=53), Verdict.NOT_RDMA, ""),
        (V6.replace(next_header=44), Verdict.NOT_RDMA, ""),
        (V4.replace(ihl=6, dport=53), Verdict.MALFORMED, "6 words"),
        (V4.replace(fragment=1, dport=53), Verdict.MALFORMED, "fragment"),
        (V4.replace(mf=1), Verdict.MALFORMED, "fragment"),
        (V4.replace(version=5), Verdict.MALFORMED, "version"),
        (V6.replace(version=4), Verdict.MALFORMED, "version"),
        (V1.replace(version=4), Verdict.MALFORMED, "version"),
        (V4.replace(udp_length=44), Verdict.MALFORMED, "UDP length is 44"),
        (V4.replace(ipv4_length=67, udp_length=47), Verdict.MALFORMED, "whole number"),
        (V4.replace(ipv4_length=72, udp_length=52), Verdict.MALFORMED, "4 bytes beyond"),
        (V4.replace(ipv4_length=0), Verdict.MALFORMED, "inside its UDP"),
        (V4.replace(ipv4_length=52, udp_length=32), Verdict.MALFORMED, "inside its RETH"),
        (V4.replace(payload=b"", pad=1), Verdict.MALFORMED, "no room"),
        (V4.replace(payload=bytes(4152)), Verdict.MALFORMED, "4226 bytes"),
        (V4.replace(payload=bytes(4148)), Verdict.GOOD, ""),
        (V4.replace(opcode=0xC0), Verdict.GOOD, ""),
        (V4.replace(ipv4_checksum=1, icrc=0), Verdict.IP_CHECKSUM, ""),
        (V4.replace(icrc=0), Verdict.ICRC, ""),
        (LOCAL.replace(pkt_len=100), Verdict.MALFORMED, "LRH length"),
        (LOCAL.replace(pkt_len=1), Verdict.MALFORMED, "inside its BTH"),
        (GLOBAL.replace(grh_length=36), Verdict.MALFORMED, "GRH length is 36"),
        (LOCAL.replace(icrc=0, vcrc=0), Verdict.VCRC, ""),
        (LOCAL.replace(icrc=0), Verdict.ICRC, ""),
        (FLOW_CONTROL.replace(lpcrc=0), Verdict.VCRC, ""),
    ],
)
def test_the_first_check_that_fails_gives_the_verdict(packet, verdict, reason):
    found = inspect(packet.encode(), Link.ETHERNET if "eth" in packet else Link.INFINIBAND)
    assert found.verdict is verdict
    assert reason in found.reason


@pytest.mark.parametrize("framing", Framing)
def test_bytes_after_the_length_are_ignored_and_missing_ones_are_not(framing):
    frame, link = PACKETS[framing].encode(), link_of(framing)
    assert inspect(frame + b"filler!", link) == inspect(frame, link)
    assert all(inspect(frame[:size], link).verdict is not Verdict.GOOD for size in range(len(frame)))


def test_decode_says_why_it_cannot():
    with pytest.raises(DecodeError, match="not RDMA"):
        decode(bytes(60))
    with pytest.raises(DecodeError, match="malformed: it is an IP fragment"):
        decode(V4.replace(mf=1).encode())


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.sampled_from(Framing), st.dictionaries(st.integers(0, 49), st.integers(0, 255), max_size=4))
def test_whatever_decodes_encodes_to_a_good_packet(framing, damage):
    frame = bytearray(PACKETS[framing].encode())
    for at, value in damage.items():
        frame[at] = value
    found = inspect(frame, link_of(framing))
    assert (found.packet is None) == (found.verdict in (Verdict.NOT_RDMA, Verdict.MALFORMED))
    if found.packet is not None:
        assert inspect(found.packet.encode(), link_of(framing)).verdict is Verdict.GOOD
