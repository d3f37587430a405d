"""The parts of the link layer that other benches take as their reference, against figures worked by hand."""

from itertools import islice

import pytest

from verbena.models.golden import Partner
from verbena.models.golden.clock import Clock
from verbena.models.golden.link import Arbiter, CreditReceiver, CreditSender, LinkLayer
from verbena.models.golden.link.packets import flow_control, flow_control_of
from verbena.models.spec.port import PORT_CONTROL, PORT_MOVE, REPEAT_NS, UPDATE_NS, PortState
from verbena.testbench.models.golden.frames import damaged, packet


def order(arbiter, ready, blocks, count):
    def choices():
        while choice := arbiter.choose(ready):
            arbiter.charge(choice, blocks)
            yield choice.vl

    return list(islice(choices(), count))


def arbiter_with(low, high=(), high_limit=0):
    arbiter = Arbiter(4)
    for table, entries in ((arbiter.low, low), (arbiter.high, high)):
        table.entries[:] = [*entries, *[(0, 0)] * (8 - len(entries))]
    arbiter.high_limit = high_limit
    return arbiter


def test_weights_are_rounded_up_to_packets_and_the_debt_is_forgotten():
    arbiter = arbiter_with([(0, 21), (1, 0), (2, 1), (3, 20)])
    assert order(arbiter, {0, 1, 2, 3}, 10, 12) == [0, 0, 0, 2, 3, 3] * 2
    assert order(arbiter, {1}, 10, 1) == []


def test_an_entry_keeps_its_weight_only_until_another_of_its_table_sends():
    arbiter = arbiter_with([(0, 3), (1, 3)], high=[(2, 1)])
    turns = [{0, 1}, {2}, {0, 1}, {1}, *[{0, 1}] * 6]
    assert [order(arbiter, ready, 1, 1)[0] for ready in turns] == [0, 2, 0, 1, 1, 1, 0, 0, 0, 1]


@pytest.mark.parametrize(("limit", "due"), [(0, [1, 0] * 4), (1, [1, 1, 1, 0] * 2), (255, [1] * 8)])
def test_the_high_table_gives_way_at_its_limit(limit, due):
    assert order(arbiter_with([(0, 64)], [(1, 64)], limit), {0, 1}, 30, 8) == due


def test_credits_wrap_and_a_limit_that_is_behind_gives_none():
    sender = CreditSender()
    assert sender.credits == 0
    sender.send(4090)
    for sender.fccl, due in ((10, 16), (2042, 2048), (2043, 0), (4089, 0)):
        assert sender.credits == due


@pytest.mark.parametrize(("window", "step"), [(66, 8), (500, 31), (2048, 64)])
def test_an_update_is_urgent_after_a_sixteenth_of_the_buffer(window, step):
    receiver = CreditReceiver(window)
    assert receiver.advertise() == window
    receiver.store(step)
    assert not receiver.moved
    receiver.release(step - 1)
    assert (receiver.moved, receiver.moved_far) == (True, False)
    receiver.release(1)
    assert receiver.moved_far


def port_in(state, clock=None):
    link = LinkLayer(2, lambda vls: 140 // vls, clock or Clock())
    link.set_link(state > PortState.DOWN)
    for step in range(PortState.ARMED, state + 1):
        link.write(PORT_MOVE, 0, {"state": step})
    return link


def updates(link):
    fields = map(flow_control_of, iter(link.flow_control, None))
    return [(each.op, each.vl, each.fctbs, each.fccl) for each in fields]


@pytest.mark.parametrize(
    ("state", "frame", "bad", "blocks", "fault"),
    [
        (PortState.DOWN, packet(vl=15), False, 0, "down"),
        (PortState.INIT, packet(lver=1), False, 0, "port_rcv_inactive"),
        (PortState.INIT, packet(5, vl=15), False, 5, None),
        (PortState.ACTIVE, packet(vl=2), True, 0, "port_rcv_errors"),
        (PortState.ACTIVE, packet(pkt_len=2), False, 0, "port_rcv_errors"),
        (PortState.ACTIVE, packet(pkt_len=1056), False, 0, "port_rcv_errors"),
        (PortState.ACTIVE, packet()[:8], False, 0, "port_rcv_errors"),
        (PortState.ACTIVE, packet(21, vl=15), True, 0, "VL15_dropped"),
        (PortState.ACTIVE, damaged(packet(2)), True, 2, "port_rcv_remote_physical_errors"),
        (PortState.ACTIVE, damaged(packet(2)), False, 2, "port_rcv_errors"),
        (PortState.ACTIVE, packet(4)[:65], False, 2, "port_rcv_errors"),
        (PortState.ACTIVE, packet(4, pkt_len=16), False, 2, "port_rcv_errors"),
    ],
)
def test_the_first_check_that_fails_decides(state, frame, bad, blocks, fault):
    assert port_in(state).receive(frame, bad)[1:] == (blocks, fault)


def test_only_a_good_packet_on_a_data_vl_makes_an_armed_port_active():
    link = port_in(PortState.ARMED)
    link.receive(packet(vl=15))
    link.receive(damaged(packet()))
    assert link.state is PortState.ARMED
    link.receive(packet())
    assert link.state is PortState.ACTIVE


def test_fewer_vls_have_more_room_and_are_taken_only_in_down_and_init():
    link = port_in(PortState.ACTIVE)
    link.write(PORT_CONTROL, 0, link.control | {"vls": 1})
    assert updates(link) == [(0, 0, 0, 70), (0, 1, 0, 70)]
    link.set_link(False)
    link.set_link(True)
    assert updates(link) == [(1, 0, 0, 140)]


def test_a_small_move_is_a_timer_and_a_repeat_is_not():
    clock = Clock()
    link = port_in(PortState.ACTIVE, clock)
    updates(link)
    link.release(link.receive(packet(3, vl=1)))
    assert (updates(link), link.deadline_ns) == ([], UPDATE_NS)
    clock.now_ns = UPDATE_NS
    assert (updates(link), link.deadline_ns) == ([(0, 1, 0, 73)], None)
    clock.now_ns = 1000 * REPEAT_NS
    assert updates(link) == [(0, 0, 0, 70), (0, 1, 0, 73)]


def test_a_flow_control_packet_recovers_lost_credits_only_if_it_is_good():
    link, update = port_in(PortState.ACTIVE), flow_control(1, fctbs=4090, fccl=66)
    updates(link)
    for frame, bad in ((update, True), (damaged(update), False), (flow_control(1, 9, 66, op=2), False)):
        link.obey(frame, bad)
    assert (link.counters["flow_control_errors"], link.has_credit(1), updates(link)) == (3, False, [])
    link.obey(update)
    assert (link.has_credit(1), updates(link)) == (True, [(0, 1, 0, 64)])


def exchange(sender, receiver):
    """The packets that get across, once both ends have had time to say all that they have to."""
    frames = []
    for _ in range(10):
        frames += filter(None, map(receiver.receive, iter(sender.transmit, None)))
        for frame in iter(receiver.transmit, None):
            sender.receive(frame)
        for end in (sender, receiver):
            end.advance(UPDATE_NS)
    return frames


def test_a_partner_fills_a_held_vl_to_its_last_block_and_holds_up_no_other():
    sender, receiver = Partner(2), Partner(2, window=100)
    receiver.hold(0)
    for frame in [packet()] * 150 + [packet(vl=1)]:
        sender.send(frame)
    assert exchange(sender, receiver) == [packet()] * 100 + [packet(vl=1)]
    receiver.release(0)
    assert exchange(sender, receiver) == [packet()] * 50
    assert (sender.waiting, receiver.link.counters["port_rcv_packets"]) == (0, 151)
