"""IPoIB between interfaces, and against packets that scapy builds."""

import random
from ipaddress import ip_address

import pytest
from scapy.layers.inet import ICMP, IP, UDP, IPOption_NOP
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest, ICMPv6ND_NA, ICMPv6ND_NS, IPv6

from verbena.models.spec.mad import Attribute, Method
from verbena.sim import Testbed, WaitError, verbs
from verbena.sim.errors import InputError
from verbena.sim.ipoib import IPoIB
from verbena.sim.ipoib.outbox import HANDLES
from verbena.sim.net.interface import BACKLOG
from verbena.sim.subnet.manager import SubnetManager, client, join_group
from verbena.testbench.sim.ipoib.subnets import ARP, BROADCAST, IPV4, IPV6, QKEY, Stranger, Subnet

US, THEM, US6, THEM6 = "10.0.0.1", "10.0.0.2", "fd00::1", "fd00::2"


def interfaces(subnet, **options):
    return [IPoIB(node, f"10.0.0.{n}", f"fd00::{n}", **options) for n, node in enumerate(subnet.nodes, 1)]


def arp(operation, mac, sender, to_mac, to, kind="0020 0800 14 04"):
    ends = mac + ip_address(sender).packed + to_mac + ip_address(to).packed
    return ARP + bytes.fromhex(kind) + operation.to_bytes(2) + ends


def mac_of(interface):
    return bytes.fromhex(interface.mac.replace(":", ""))


@pytest.fixture
def met():
    """An interface, and a stranger whose IPv4 address it has learnt."""
    subnet = Subnet()
    us, them = IPoIB(subnet.nodes[0], US, US6), Stranger(subnet, subnet.nodes[1])
    assert them.exchange(us, arp(1, them.mac, THEM, bytes(20), US)) == [
        arp(2, mac_of(us), US, them.mac, THEM)
    ]
    return us, them


def test_packets_arrive_whole_and_in_order_and_a_group_gets_one_copy_each():
    a, b, c = interfaces(Subnet(hosts=3, mtu=1024))
    assert a.mtu == 1020
    packets = [bytes(IP(src=US, dst=THEM) / UDP() / (bytes([n]) * n)) for n in range(70)]
    packets += [bytes(IPv6(src=US6, dst=THEM6) / UDP() / bytes(1020 - 48))]
    to_all = [bytes(IP(src=US, dst="255.255.255.255") / UDP()), bytes(IPv6(src=US6, dst="ff02::1") / UDP())]
    for packet in packets + to_all:
        a.send(packet)
    assert [b.recv() for _ in packets + to_all] == packets + to_all
    assert [c.recv() for _ in to_all] == to_all
    assert not any(each.received or each.drops for each in (a, b, c))
    assert (a.resolve(THEM), a.resolve(THEM6), a.resolve(US)) == (b.mac, b.mac, a.mac)
    assert a.ping(US) >= 0
    assert a.ping(THEM, 992) > a.ping(THEM, 0) > 0


def test_the_broadcast_groups_record_gives_the_qkey_the_sl_and_the_mlid():
    subnet = Subnet()
    join_group(subnet.nodes[0], "ff12::1")
    group = join_group(subnet.nodes[0], BROADCAST, qkey=0x1234, sl=1)
    (a, _), tap = interfaces(subnet), subnet.nodes[0].wire.tap()
    a.ping(THEM), a.ping(THEM6)
    packets = [packet for packet in tap.packets if packet.bth.dest_qp > 1]
    assert {packet.deth.qkey for packet in packets} == {0x1234}
    to_groups = [(packet.lrh.dlid, packet.lrh.sl) for packet in packets if packet.lrh.lnh == 3]
    assert (to_groups[0], to_groups[1][1], group.mlid) == ((group.mlid, 1), 1, 0xC001)


def test_the_broadcast_groups_mtu_holds_even_if_the_links_take_more():
    subnet = Subnet()
    node, record = (
        subnet.nodes[1],
        {"join_state": 1, "qkey": QKEY, "pkey": 0xFFFF, "mtu": 3, "mtu_selector": 2},
    )
    record |= {"mgid": int(ip_address(BROADCAST)), "port_gid": int(ip_address(node.gid))}
    client._call(
        node, Method.SET, Attribute.MC_MEMBER_RECORD, record | {"sl": 0, "tclass": 0, "flow_label": 0}, ""
    )
    us, them = IPoIB(subnet.nodes[0], US, US6), Stranger(subnet, node)
    them.exchange(us, *(IPV4 + bytes(IP(src=THEM, dst=US) / bytes(size)) for size in (1000, 1001)))
    assert (us.mtu, len(us.received), us.drops) == (1020, 1, {"too_long": 1})


def test_a_path_is_asked_for_once_until_it_is_forgotten():
    subnet = Subnet()
    (_, b), tap = interfaces(subnet), subnet.nodes[1].wire.tap(sender=subnet.nodes[1])
    for _ in range(2):
        b.ping(US), b.ping(US)
        b.forget()
    kinds = ["path" if packet.bth.dest_qp == 1 else packet.payload[:4] for packet in tap.packets]
    assert kinds == [ARP, "path", IPV4, IPV4] * 2


def test_partitions_are_links_of_their_own():
    subnet = Subnet()
    for node in subnet.nodes:
        node.set_pkeys([0xFFFF, 0x8001])
    a, _ = interfaces(subnet, pkey=0x8001)
    IPoIB(subnet.nodes[1], "10.0.0.9")
    tap = subnet.nodes[0].wire.tap()
    a.ping(THEM)
    packets = [packet for packet in tap.packets if packet.bth.dest_qp > 1]
    assert {packet.bth.pkey for packet in packets} == {0x8001}
    assert str(ip_address(packets[0].grh.dgid)) == "ff12:401b:8001::ffff:ffff"
    with pytest.raises(WaitError, match="nobody answered"):
        a.ping("10.0.0.9")


def test_more_neighbours_than_address_handles():
    subnet = Subnet(hosts=HANDLES + 2)
    first, *others = interfaces(subnet)
    before = len(list(subnet.nodes[0]._ahs))
    for _ in range(2):
        for n in range(len(others)):
            first.send(IP(src=US, dst=f"10.0.0.{n + 2}") / UDP())
    for n, other in enumerate(others):
        assert [IP(other.recv()).dst for _ in range(2)] == [f"10.0.0.{n + 2}"] * 2
    assert len(list(subnet.nodes[0]._ahs)) == before + HANDLES


def test_it_outlasts_its_manager():
    subnet = Subnet(hosts=3, priority=1)
    standby = SubnetManager(subnet.nodes[2])
    standby.wait_until_up()
    a, b, _ = interfaces(subnet)
    b.ping("10.0.0.3")
    subnet.manager.kill()
    standby.wait_until_up()
    subnet.tb.run(500_000)  # The old trees have gone by now.
    assert min(b.ping(US), a.ping("fd00::3")) > 0
    tap = subnet.nodes[1].wire.tap(sender=subnet.nodes[1])
    b.ping("10.0.0.3")
    assert sum(packet.bth.dest_qp == 1 for packet in tap.packets) == 1


def test_lost_questions_are_repeated_and_a_lost_echo_is_an_error():
    subnet = Subnet()
    (a, _), wire = interfaces(subnet), subnet.nodes[0].wire
    lost = wire.drop(lambda packet: packet.payload[:4] == ARP, count=3)
    a.ping(THEM)
    assert lost.hits == 3
    wire.drop(lambda packet: packet.payload[:4] == IPV4)
    with pytest.raises(WaitError, match=r"10\.0\.0\.2 has not answered the ping"):
        a.ping(THEM)
    a.ping(THEM)


def test_what_cannot_be_sent_is_refused_with_its_cause():
    subnet = Subnet(mtu=2048)
    a, tap = IPoIB(subnet.nodes[0], US, US6), subnet.nodes[0].wire.tap()
    for error, text, call in [
        (WaitError, "4 ARP requests for 10.0.0.2, and nobody answered", lambda: a.ping(THEM)),
        (WaitError, "nobody listens for solicitations of fd00::2", lambda: a.ping(THEM6)),
        (WaitError, "4 neighbour solicitations", lambda: a.ping("fd01::1")),
        (InputError, "2045 bytes, and the MTU .* is 2044", lambda: a.send(IP(src=US) / bytes(2025))),
        (InputError, "MTU of 2044, is 2017; it must be from 0 to 2016", lambda: a.ping(US, 2017)),
        (InputError, "neither IPv4's header nor IPv6's", lambda: a.send(b"")),
        (InputError, "checksum is wrong", lambda: a.send(IP(src=US, chksum=1))),
        (InputError, "not the address of one host", lambda: a.ping("255.255.255.255")),
        (InputError, "refused .* ff12:401b:ffff::fb", lambda: a.send(IP(src=US, dst="224.0.0.251"))),
        (InputError, "same IP version", lambda: IPoIB(subnet.nodes[1], THEM).ping(US6)),
        (InputError, "at least one IP address", lambda: IPoIB(subnet.nodes[1])),
        (InputError, "not an IPv4 or IPv6 address", lambda: IPoIB(subnet.nodes[1], "10.0.0.2/24")),
        (InputError, "not in the partition table", lambda: IPoIB(subnet.nodes[1], THEM, pkey=0x8002)),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert [packet.payload[:4] for packet in tap.packets if packet.bth.dest_qp > 1] == [ARP] * 4 + [IPV6] * 4
    a.ping(US)


def test_it_needs_infiniband_and_a_living_manager():
    for preset, text in (("roce10", "not a node on InfiniBand"), ("ib10", "no subnet manager has set up")):
        with pytest.raises(InputError, match=text):
            IPoIB(Testbed("model", preset).back_to_back()[0], US)
    subnet = Subnet()
    _, b = interfaces(subnet)
    subnet.manager.kill()
    held = len(list(subnet.nodes[1]._qps))
    with pytest.raises(WaitError, match=f"join of {BROADCAST}, and the subnet administrator did not answer"):
        IPoIB(subnet.nodes[1], "10.0.0.9")
    assert len(list(subnet.nodes[1]._qps)) == held
    with pytest.raises(WaitError, match="nobody answered"):
        b.ping(US)  # Its peer cannot get the path for an answer.
    subnet.tb.close()
    with pytest.raises(verbs.VerbsError, match="closed"):
        b.ping(US)


def test_it_echoes_what_scapy_sends(met):
    us, them = met
    request = IP(src=THEM, dst=US, options=[IPOption_NOP()] * 4) / ICMP(id=7, seq=9) / b"odd"
    reply = IP(src=US, dst=THEM, id=0, flags="DF") / ICMP(type=0, id=7, seq=9) / b"odd"
    assert them.exchange(us, IPV4 + bytes(request) + b"pad") == [IPV4 + bytes(reply)]

    there, back = IPv6(src=THEM6, dst=US6, hlim=255), IPv6(src=US6, dst=THEM6, hlim=255)
    question = there / ICMPv6ND_NS(tgt=US6) / (b"\1\3\0\0" + them.mac)
    answer = back / ICMPv6ND_NA(tgt=US6, R=0, S=1, O=1) / (b"\2\3\0\0" + mac_of(us))
    assert them.exchange(us, IPV6 + bytes(question)) == [IPV6 + bytes(answer)]
    assert them.exchange(us, IPV6 + bytes(there / ICMPv6ND_NS(tgt=US6))) == [IPV6 + bytes(answer)]
    reply = IPv6(src=US6, dst=THEM6) / ICMPv6EchoReply(id=7, data=b"odd")
    assert them.exchange(us, IPV6 + bytes(there / ICMPv6EchoRequest(id=7, data=b"odd"))) == [
        IPV6 + bytes(reply)
    ]


def test_what_is_not_for_the_interface_itself_is_the_users(met):
    us, them = met
    packets = [
        bytes(IP(src=THEM, dst="10.0.0.3") / ICMP()),
        bytes(IP(src=THEM, dst=US) / ICMP(type=0)),
        bytes(IP(src=THEM, dst=US, flags="MF") / ICMP()),
    ]
    assert (
        them.exchange(us, arp(1, them.mac, THEM, bytes(20), "10.0.0.3"), *(IPV4 + p for p in packets)) == []
    )
    assert (list(us.received), us.drops) == (packets, {})


def test_bad_datagrams_are_counted_and_never_answered(met):
    us, them = met
    ip, ip6 = IP(src=THEM, dst=US), IPv6(src=THEM6, dst=US6, hlim=255)
    malformed = [
        b"",
        IPV4,
        arp(1, them.mac, THEM, bytes(20), US)[:-1],
        arp(3, them.mac, THEM, bytes(20), US),
        arp(1, them.mac, THEM, bytes(20), US, kind="0001 0800 14 04"),
        arp(1, b"\0\0\0\1" + them.mac[4:], THEM, bytes(20), US),
        arp(1, them.mac[:4] + ip_address(BROADCAST).packed, THEM, bytes(20), US),
        IPV6 + bytes(ip / ICMP()),
        IPV4 + bytes(ip / ICMP(chksum=1)),
        IPV4 + bytes(ip / ICMP())[:-1],
        IPV4 + bytes(IP(src=THEM, dst=US, proto=1) / b"\x08\0\xf7\xff"),
        IPV4 + bytes(IP(src=THEM, dst=US, chksum=1) / ICMP()),
        IPV4 + bytes(IP(src="255.255.255.255", dst=US) / ICMP()),
        IPV6 + bytes(ip6 / ICMPv6EchoRequest(cksum=1)),
        IPV6 + bytes(ip6 / ICMPv6ND_NS(tgt=US6) / (b"\1\4\0\0" + them.mac)),
    ]
    assert them.exchange(us, *malformed, b"\x88\xb5\0\0other") == []
    assert (list(us.received), us.drops) == ([], {"malformed": len(malformed), "not_ip": 1})


def test_floods_and_unreachable_senders_are_counted(met):
    us, them = met
    them.exchange(us, *[IPV4 + bytes(IP(src=THEM, dst=US) / UDP())] * (BACKLOG + 2))
    assert (len(us.received), us.drops) == (BACKLOG, {"overflow": 2})
    echo = IPV4 + bytes(IP(src="10.0.0.3", dst=US) / ICMP())
    from_nowhere = arp(1, them.mac[:-1] + b"\x99", "10.0.0.4", bytes(20), US)
    questions = them.exchange(us, echo, echo, from_nowhere, ns=800_000)
    assert questions == [arp(1, mac_of(us), US, bytes(20), "10.0.0.3")] * 4
    assert us.drops == {"overflow": 2, "unreachable": 3}


def test_it_survives_random_damage(met):
    (us, them), choose = met, random.Random(0)
    question = IPv6(src=THEM6, dst=US6, hlim=255) / ICMPv6ND_NS(tgt=US6) / (b"\1\3\0\0" + them.mac)
    echo = IPV4 + bytes(IP(src=THEM, dst=US) / ICMP())
    for good in (arp(1, them.mac, "10.0.0.3", bytes(20), US), echo, IPV6 + bytes(question)):
        for _ in range(40):
            damaged = bytearray(good[: choose.choice([None, choose.randrange(1, len(good))])])
            damaged[choose.randrange(len(damaged))] = choose.randrange(256)
            them.exchange(us, bytes(damaged), ns=0)
    them.exchange(us)
    assert any(IP(each[4:])[ICMP].type == 0 for each in them.exchange(us, echo) if each[:4] == IPV4)
    assert us.drops["malformed"] > 60
