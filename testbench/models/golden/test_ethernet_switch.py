"""What only the model Ethernet switch does. The cases in testbench/switch cover its forwarding."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verbena.models.golden import EthernetSwitch
from verbena.models.golden.ethernet_switch.ip import Ip
from verbena.models.spec import ethernet as e
from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.switch import port_address, switch_preset
from verbena.models.wire import Framing, Packet, Verdict, inspect, pause_frame

STATION = 0x0200_0000_0002
FRAME = Packet.build(Framing.ROCE_V2_IPV4, 4, eth_dst=STATION, eth_src=1 << 40, dscp=24, ecn=2).encode()


def put(switch, port, register, **fields):
    switch.write32(port_address(port, register), register.record.encode(**fields))


def towards_port_2(seed=0):
    switch = EthernetSwitch(switch_preset("roce100"), seed)
    switch.receive(2, (STATION.to_bytes(6) * 2).ljust(60, b"\0"))
    for port in range(9):
        switch.transmit(port)
    return switch


def marks(seed):
    switch = towards_port_2(seed)
    put(switch, 2, s.ECN_LEVELS, low=1000, high=2000)
    put(switch, 2, s.ECN_SLOPE, per_block=(1 << 24) // 2000)
    for _ in range(2500):
        switch.receive(1, FRAME)
    found = [inspect(switch.transmit(2).data) for _ in range(2500)]
    assert {each.verdict for each in found} == {Verdict.GOOD}
    return [each.packet.ipv4.ecn == 3 for each in reversed(found)]


def test_marks_follow_the_queue_behind_a_packet_and_the_seed():
    by_queue = marks("a")
    assert not any(by_queue[:1001])
    assert sum(by_queue[1001:2001]) == pytest.approx(250, abs=50)
    assert all(by_queue[2001:])
    assert by_queue == marks("a") != marks("b")


def test_a_storm_frees_the_input_that_waited_for_it():
    switch = towards_port_2()
    for port in (1, 2):
        put(switch, port, e.PRIORITY, lossless=1 << 3)
    put(switch, 1, e.LANE_BUFFER, reserved=2)
    put(switch, 2, e.STORM_AFTER, ticks=5)
    switch.receive(2, pause_frame(0, {3: 0xFFFF}))
    for _ in range(2):
        switch.receive(1, FRAME)
    assert (switch.transmit(2), switch.transmit(1).data) == (None, pause_frame(0, {3: 0xFFFF}))
    assert switch.next_timer_ns() == 5 * 1024
    switch.advance(5 * 1024)
    assert (switch.transmit(2), switch.transmit(1).data) == (None, pause_frame(0, {3: 0}))
    assert switch.ports[2].counters["tx_storm_drops"] == 2


@given(st.sampled_from([0, 0xFEFF, 0xFF00, 0xFFFF]) | st.integers(0, 0xFFFF), st.booleans())
def test_a_checksum_is_adjusted_as_in_rfc_1624(checksum, marked):
    frame = FRAME[:24] + checksum.to_bytes(2) + FRAME[26:]
    routed = Ip.of(frame).rewritten(frame, routed=True, marked=marked)
    total = checksum ^ 0xFFFF
    for at in (14, 22):
        total += (int.from_bytes(frame[at : at + 2]) ^ 0xFFFF) + int.from_bytes(routed[at : at + 2])
    while total >> 16:
        total = (total >> 16) + (total & 0xFFFF)
    assert (routed[15] & 3, routed[22], int.from_bytes(routed[24:26])) == (2 + marked, 63, total ^ 0xFFFF)
