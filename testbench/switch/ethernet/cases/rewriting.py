"""What routing and marking do to a packet, by scapy's account."""

from itertools import product

from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from verbena.models.spec import ethernet_switch as s
from verbena.models.spec.congestion import CE
from verbena.models.wire import ip_checksum
from verbena.models.wire.parse import network_layer
from verbena.testbench.switch.case import case
from verbena.testbench.switch.ethernet.frames import LARGEST, ip_field

BOTH = ("10.1.2.3", "fd00::3")


def as_scapy_sends(frame, *, by=None, marked=False):
    """A packet that has been routed to the end `by`, or marked, with its checksum made from scratch."""
    packet = Ether(frame)
    if by:
        packet.dst, packet.src = by.hop[1], by.port.mac
    if IP in packet:
        ip = packet[IP]
        ip.ttl, ip.tos, ip.chksum = ip.ttl - bool(by), ip.tos | CE * marked, None
    else:
        ip = packet[IPv6]
        ip.hlim, ip.tc = ip.hlim - bool(by), ip.tc | CE * marked
    return bytes(packet)


def routed_to_b(rig):
    a, b = rig.plug_in(2)
    for address in BOTH:
        rig.switch.route(address, [b.hop])
    return a, b


def through_a_deep_queue(rig, a, b, frames):
    """What they are as they leave, when every one that can be is marked."""
    b.port.write(s.ECN_LEVELS, 0, low=0, high=0)
    b.stop(0)
    a.send(*frames)
    behind = a.stream(b, 2, LARGEST)
    rig.settle()
    b.go()
    got = b.take()
    assert got[len(frames) :] == behind
    return got[: len(frames)]


@case(wide=True, cocotb=True)
def a_routed_packet_has_new_addresses_and_one_hop_less(rig):
    a, b = routed_to_b(rig)
    kinds = product(BOTH, (None, 5), (2, 64, 128, 255))
    sent = a.send(*(a.frame(to, pcp=pcp, ttl=ttl, ecn=rig.random.randrange(4)) for to, pcp, ttl in kinds))
    rig.settle()
    assert b.take() == [as_scapy_sends(frame, by=b) for frame in sent]


@case
def only_routing_minds_a_ttl_below_2(rig):
    a, b = routed_to_b(rig)
    for to, pcp, ttl in product((*BOTH, "11.0.0.1", "fe00::1"), (None, 5), (0, 1)):
        a.stream(to, 1, pcp=pcp, ttl=ttl)
    bridged = a.stream(b, 1, ttl=0) + a.stream(b, 1, ttl=1)
    rig.settle()
    assert a.drops() == {"expired": 16}
    assert b.take() == bridged


@case(wide=True)
def only_ecn_capable_packets_are_marked_bridged_or_routed(rig):
    a, b = routed_to_b(rig)
    sent, wanted = [], []
    for to, pcp, ecn, routed in product(BOTH, (None, 5), range(4), (False, True)):
        frame = a.frame(to, pcp=pcp, ecn=ecn)
        sent.append(frame if routed else b.mac.to_bytes(6) + frame[6:])
        wanted.append(as_scapy_sends(sent[-1], by=b if routed else None, marked=ecn > 0))
    assert through_a_deep_queue(rig, a, b, sent) == wanted
    assert b.port.counters("tx_ecn_marks") == {"tx_ecn_marks": len(sent) // 2}


def with_checksum(end, checksum, **fields):
    """A packet for which this is the right one."""
    unnumbered = ip_field(end.frame(BOTH[0], id=0, **fields), "checksum")
    frame = end.frame(BOTH[0], id=(unnumbered - checksum) % 0xFFFF, **fields)
    assert ip_field(frame, "checksum") == checksum
    return frame


@case(wide=True)
def checksums_are_right_at_every_carry(rig):
    a, b = routed_to_b(rig)
    edges = (0, 1, 2, 3, 0xFF, 0x100, *range(0xFEFD, 0xFF04), 0xFFFD, 0xFFFE)
    sent = [
        with_checksum(a, edge, ecn=ecn, pcp=pcp) for edge, ecn, pcp in product(edges, range(3), (None, 5))
    ]
    wanted = [as_scapy_sends(frame, by=b, marked=ip_field(frame, "ecn") > 0) for frame in sent]
    assert through_a_deep_queue(rig, a, b, sent) == wanted


@case
def a_wrong_checksum_stays_as_wrong(rig):
    def error(frame):
        return ip_checksum(frame[network_layer(frame)[1] :][:20])

    a, b = routed_to_b(rig)
    sent = [a.frame(BOTH[0], checksum=rig.random.getrandbits(16), ecn=ecn % 3) for ecn in range(12)]
    assert list(map(error, through_a_deep_queue(rig, a, b, sent))) == list(map(error, sent))
