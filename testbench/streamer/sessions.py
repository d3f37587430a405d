"""Connecting, disconnecting, and servers that vanish."""

import pytest

from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import Operation
from verbena.sim.errors import InputError
from verbena.sim.streamer import Server
from verbena.testbench.streamer.rig import case


@case(cocotb=True)
def frames_wait_for_a_server(rig):
    numbers = rig.offer(300, 5)
    rig.testbed.run(1000)
    assert (rig.streamer.connected, rig.streamer.counters()["frames"]) == (False, 0)
    rig.serve()
    assert rig.streamer.connected
    rig.take(numbers)


@case(cocotb=True, push_back=False)
def or_are_dropped(rig):
    rig.offer(300, 5)
    rig.serve()
    rig.take(rig.offer(7))
    rig.counts(delivered=1, dropped=2)
    rig.server.disconnect()
    rig.offer(9)
    rig.counts(delivered=1, dropped=3)
    status = rig.server.status()
    assert status.items() >= (rig.streamer.counters() | {"session": 0, "failure": 0}).items()


@case(cocotb=True)
def a_new_session_loses_what_was_waiting(rig):
    rig.serve(ring_bytes=512, message_bytes=256)
    rig.offer(*[256] * 5)
    rig.testbed.run(4000)
    rig.server.connect(sends=True)
    rig.take(rig.offer(1, 5000))
    rig.counts(delivered=4, lost=3)


@case()
def a_frame_under_way_is_dropped(rig):
    rig.serve(ring_bytes=8192)
    rig.offer(2 * rig.buffer_bytes)
    numbers = rig.offer(10)
    rig.pass_time(wire_bytes=2 * rig.buffer_bytes)
    rig.server.connect()
    rig.take(numbers)
    rig.counts(delivered=1, dropped=1)


@case()
def sessions_change_at_any_moment(rig):
    """Whatever is under way, every frame is counted once, and what comes is whole and in order."""
    rig.serve()
    newest = -1
    for _ in range(30):
        rig.offer(*(rig.random.randrange(9000) for _ in range(6)))
        rig.testbed.run(rig.random.uniform(0, 3) * 1e5 / rig.testbed.params.link_gbps)
        if rig.random.random() < 0.3:
            rig.server.disconnect()
        message = 1 << rig.random.randrange(8, 14)
        ring = message << rig.random.randrange(1, 4)
        rig.server.connect(ring_bytes=ring, message_bytes=message, sends=rig.random.random() < 0.5)
        (last,) = rig.offer(1)
        while newest != last:
            number, data = rig.server.recv()
            assert (number > newest, data) == (True, rig.frames[number])
            newest = number
    rig.settle()
    counts = rig.streamer.counters()
    assert counts["delivered"] + counts["dropped"] + counts["lost"] == counts["frames"] == len(rig.frames)
    assert counts["lost"]


@case()
def a_server_that_vanishes_is_given_up(rig):
    rig.serve(timeout=1)
    rig.take(rig.offer(100))
    rig.counts(delivered=1)
    rig.server.vanish()
    rig.offer(100, 5000)
    rig.counts(delivered=1, lost=2)
    assert not rig.streamer.connected
    assert rig.server.status()["failure"] == WcStatus.RETRY_EXC_ERR
    rig.server.connect()
    rig.take(rig.offer(100))


@case()
def even_while_no_frames_come(rig):
    rig.serve(timeout=1)
    rig.testbed.run(1.1e6)
    assert [each.bth.opcode for each in rig.tap.packets] == [Operation.READ_REQUEST]
    assert rig.streamer.connected
    rig.server.vanish()
    rig.testbed.run_until(lambda: not rig.streamer.connected, timeout_ns=1.2e6)
    rig.counts()


@case()
def a_refused_write_ends_the_session(rig):
    rig.serve()
    rig.wire.rewrite(lambda packet: packet.replace(rkey=packet.reth.rkey ^ 1 << 31), sender=rig.streamer)
    rig.offer(100)
    rig.counts(lost=1)
    assert rig.server.status()["failure"] == WcStatus.REM_ACCESS_ERR


@case()
def a_mistake_in_the_terms_leaves_the_session_alone(rig):
    rig.serve()
    for name, value in (
        ("timeout", 0),
        ("message_bytes", rig.buffer_bytes),
        ("ring_bytes", 4096),
        ("mtu", 1500),
    ):
        with pytest.raises(InputError, match=f"{name} is {value}"):
            rig.server.connect(**{name: value})
    rig.take(rig.offer(100))


def two_servers(rig):
    testbed, switch = rig.testbed, rig.testbed.add_switch(model=True)
    nodes = [testbed.add_node(model=True, ip=f"10.0.0.{number}") for number in (1, 2)]
    for end, port in zip((rig.streamer, *nodes), switch.ports, strict=False):
        testbed.connect(end, port)
    return [Server(node, rig.streamer) for node in nodes]


@case()
def one_server_at_a_time(rig):
    rig.server, other = two_servers(rig)
    rig.server.connect()
    for request in (other.connect, other.disconnect):
        with pytest.raises(InputError, match="BUSY"):
            request()
    rig.take(rig.offer(100))
    rig.server.disconnect()
    other.connect()
    rig.server = other
    rig.take(rig.offer(100))


@case(peer_ip="10.0.0.2")
def only_the_peer_may_connect(rig):
    stranger, rig.server = two_servers(rig)
    with pytest.raises(InputError, match="FORBIDDEN"):
        stranger.connect()
    assert stranger.status()["session"] == 0
    rig.server.connect()
    with pytest.raises(InputError, match="FORBIDDEN"):
        stranger.disconnect()
    rig.take(rig.offer(100))
