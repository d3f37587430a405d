"""The MAC table, flooding, and the frames that are for the switch itself."""

from itertools import pairwise, permutations

from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.ethernet import MAC_CONTROL
from verbena.models.wire import pause_frame
from verbena.sim.verbs.addresses import mac_text
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.frames import BROADCAST, LARGEST, PLAIN, V4, V6
from verbena.testbench.switch.ethernet.stations import LEARNING_CYCLES

STRANGER = 0x06_00_00_00_00_00
GROUP = 0x01_00_5E_00_00_01


def reached(rig, source, to, **fields):
    """Sends one frame, and gives the ports that it leaves by, unchanged."""
    sent = source.stream(to, 1, **fields)
    rig.settle()
    got = {end.number: end.take() for end in (rig.host, *rig.peers)}
    assert all(frames in ([], sent) for frames in got.values())
    return [number for number, frames in got.items() if frames]


def all_but(rig, source):
    return [peer.number for peer in rig.peers if peer is not source]


@case(wide=True)
def every_station_reaches_every_other(rig):
    ends = [rig.host, *rig.plug_all()]
    sent = {(a, b): a.stream(b, 2, rig.random.randint(60, 130)) for a, b in permutations(ends, 2)}
    rig.settle()
    for b in ends:
        by_source = sorted(b.take(), key=lambda frame: frame[6:12])
        assert by_source == [frame for a in ends if a is not b for frame in sent[a, b]]


@case(cocotb=True)
def a_source_is_learnt_and_may_move(rig):
    a, b, c, *_ = rig.plug_all()
    assert reached(rig, a, STRANGER) == all_but(rig, a)
    for home in (b, c, rig.host):
        assert reached(rig, home, a, src=STRANGER) == [a.number]
        assert reached(rig, a, STRANGER) == [home.number]


@case
def a_frame_that_goes_nowhere_still_teaches(rig):
    a, b, *_ = rig.plug_all()
    assert reached(rig, b, "10.0.0.1", src=STRANGER) == []
    assert b.drops() == {"no_route": 1}
    assert reached(rig, a, STRANGER) == [b.number]


@case
def errors_control_frames_and_groups_teach_nothing(rig):
    a, b, *_ = rig.plug_all()
    b.send(b.frame(a, src=STRANGER), bad=True)
    b.send(b.frame(a, LARGEST + 1, src=STRANGER), b.frame(a, 13, src=STRANGER), pause_frame(STRANGER, {0: 0}))
    assert reached(rig, b, a, src=GROUP) == [a.number]
    assert b.drops() == {"errors": 3}
    assert reached(rig, a, STRANGER) == all_but(rig, a)
    assert reached(rig, a, GROUP) == [0, *all_but(rig, a)]


@case
def a_port_that_does_not_learn_leaves_an_entry_alone(rig):
    a, b, c, *_ = rig.plug_all()
    b.port.write(s.PORT_MODE, learns=0)
    for source in (STRANGER, c.mac):
        assert reached(rig, b, a, src=source) == [a.number]
    assert reached(rig, a, STRANGER) == all_but(rig, a)
    assert reached(rig, a, c) == [c.number]


@case(wide=True)
def all_ports_learn_at_once_and_fill_the_table(rig):
    peers, host = rig.plug_all(), rig.host
    host.port.write(s.PORT_MODE, learns=0)
    homes = {STRANGER + low: peers[low % len(peers)] for low in range(rig.params.stations)}
    for mac, peer in homes.items():
        peer.stream(s.LINK_LOCAL, 1, 60, src=mac)
        if peer is peers[-1]:
            rig.tb.run(rig.cycles_ns(LEARNING_CYCLES + 1))
    rig.settle()
    assert len(host.take()) == len(homes)
    sent = {mac: host.stream(mac, 1, 60)[0] for mac in homes}
    rig.settle()
    for peer in peers:
        assert peer.take() == [sent[mac] for mac in homes if homes[mac] is peer]


@case
def the_last_address_written_has_the_place(rig):
    a, b, c, *_ = rig.plug_all()
    bits = rig.params.stations.bit_length() - 1
    for shift in range(bits, 40, bits):
        rival = STRANGER ^ 2 ^ 2 << shift
        rig.switch.station(mac_text(STRANGER), b.number)
        assert [reached(rig, a, mac) for mac in (STRANGER, rival)] == [[b.number], all_but(rig, a)]
        reached(rig, c, a, src=rival)
        assert [reached(rig, a, mac) for mac in (STRANGER, rival)] == [all_but(rig, a), [c.number]]


@case
def an_entry_lasts_until_it_is_emptied(rig):
    a, b, *_ = rig.plug_all()
    rig.switch.set_tick(1)
    for nowhere in (rig.params.ports + 1, 0x80 | b.number, 0xFF):
        rig.switch.station(mac_text(GROUP), b.number)
        rig.tb.run(rig.cycles_ns(1000))
        assert reached(rig, a, GROUP) == [b.number]
        rig.write_entry(s.STATION, GROUP, port=nowhere)
        assert reached(rig, a, GROUP) == [0, *all_but(rig, a)]


@case(wide=True)
def only_groups_are_flooded_to_port_0(rig):
    for source in (*rig.plug_all(), rig.host):
        others = all_but(rig, source)
        for unknown in (0, STRANGER, rig.peers[source.number - 2].gateway):
            assert reached(rig, source, unknown) == others
        for group in (GROUP, BROADCAST):
            assert reached(rig, source, group) == [0] * (source is not rig.host) + others


@case
def a_lossless_priority_is_flooded_only_if_told(rig):
    a, b, *_ = rig.plug_all()
    a.make_lossless(0)
    assert reached(rig, a, STRANGER) == reached(rig, a, BROADCAST) == []
    assert a.drops() == {"unflooded": 2}
    assert reached(rig, a, b) == [b.number]
    assert reached(rig, a, s.LINK_LOCAL) == [0]
    assert reached(rig, a, STRANGER, dscp=0) == all_but(rig, a), "a lossy priority in the same lane"
    rig.switch.configure(flood_lossless=True)
    assert reached(rig, a, STRANGER) == all_but(rig, a)


@case
def a_flooded_frame_is_stored_once_until_its_last_copy_leaves(rig):
    a, *others, last = rig.plug_all()
    last.stop(0)
    sent = a.stream(STRANGER, 3, 640)
    rig.settle()
    assert [peer.take() for peer in (*others, last)] == [sent] * len(others) + [[]]
    assert (a.port.held(0), last.port.queued(0)) == (30, 30)
    last.go()
    assert last.take() == sent
    starts = [peer.arrived[0].time_ns for peer in others]
    assert all(lower <= higher for lower, higher in pairwise(starts))


@case
def nothing_goes_back_the_way_it_came(rig):
    a, *_ = rig.plug_all()
    assert (
        reached(rig, a, a) == reached(rig, rig.host, rig.host) == reached(rig, rig.host, s.LINK_LOCAL) == []
    )
    assert (a.drops(), rig.host.drops()) == ({"no_route": 1}, {"no_route": 2})


@case
def link_local_frames_go_to_port_0_whatever_the_table_says(rig):
    a, b, *_ = rig.plug_all()
    for low in range(16):
        rig.switch.station(mac_text(s.LINK_LOCAL + low), b.number)
        assert reached(rig, a, s.LINK_LOCAL + low, kind=(PLAIN, V4)[low % 2]) == [0]
    for beyond in (0x10, 0x100, 1 << 24):
        assert reached(rig, a, s.LINK_LOCAL + beyond) == [0, *all_but(rig, a)]


@case
def what_is_for_the_port_and_has_no_ip_header_goes_to_port_0(rig):
    a, b = rig.plug_in(2)
    rig.switch.station(mac_text(a.gateway), b.number)
    for prefix in ("0.0.0.0/0", "::/0"):
        rig.switch.route(prefix, [b.hop])
    sent = a.stream(a.gateway, 1, kind=0x0806) + a.stream(a.gateway, 1, kind=0x8100, pcp=0)
    for kind, whole in ((V4, 34), (V6, 54)):
        sent += a.stream(a.gateway, 1, whole - 1, kind=kind) + a.stream(
            a.gateway, 1, whole + 3, kind=kind, pcp=0
        )
    rig.settle()
    assert rig.host.take_tagged() == [(frame, a.number) for frame in sent]


@case
def mac_control_frames_are_neither_forwarded_nor_errors(rig):
    a, b = rig.plug_in(2)
    for to in (b, BROADCAST, s.LINK_LOCAL + 1, a.gateway):
        for size in (14, 60, LARGEST + 1):
            a.send(a.frame(to, size, kind=MAC_CONTROL), bad=size == 60)
    tagged = a.stream(b, 1, kind=MAC_CONTROL, pcp=0)
    rig.settle()
    assert b.take() == tagged
    assert a.port.counters("rx_frames", "rx_forwarded") == {"rx_frames": 13, "rx_forwarded": 1}
