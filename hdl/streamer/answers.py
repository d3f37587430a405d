"""The headers of what the streamer answers, and of its answers."""

from collections.abc import Mapping

from amaranth.hdl import Cat, Mux, Value
from amaranth.lib import data

from verbena.hdl.link.eth.envelope import fold
from verbena.hdl.link.framing import read
from verbena.hdl.records import assemble, layout_of
from verbena.hdl.streamer.catcher import NETWORK, TRANSPORT, Kind
from verbena.hdl.streamer.script import HOP_LIMIT
from verbena.models.spec import neighbours as n
from verbena.models.spec.headers import ETH, IPV4, UDP
from verbena.models.spec.streamer import MAGIC, REPLY, REQUEST

PAYLOAD = TRANSPORT + UDP.size
"""Where a ping's or a datagram's starts. An ARP message ends there."""
HEAD_BYTES = PAYLOAD + REQUEST.size
_PLAIN = {"version": 4, "ihl": IPV4.size // 4, "mf": 0, "fragment": 0}


def _has(header: data.View, fields: Mapping[str, int]) -> Value:
    return Cat(header[name] == value for name, value in fields.items()).all()


class Question:
    """The first `HEAD_BYTES` of a frame that the catcher has passed, read in all three ways."""

    def __init__(self, head: Value) -> None:
        self.eth, self.arp, self.ip = read(ETH, head), read(n.ARP, head, NETWORK), read(IPV4, head, NETWORK)
        self.echo, self.udp = read(n.ECHO, head, TRANSPORT), read(UDP, head, TRANSPORT)
        self.request = layout_of(REQUEST)(head[8 * PAYLOAD :])

    def rules(self, own: data.View, size: Value) -> dict[Kind, Value]:
        """A bit for each that a sound frame of `size` bytes keeps, checksums aside."""
        eth, ip = self.eth, self.ip
        direct, from_one = eth.dst == own.mac, ~eth.src[40]
        packet = Cat(from_one, direct, _has(ip, _PLAIN), ip.length + NETWORK <= size)
        return {
            Kind.ARP: Cat(
                from_one,
                direct | (eth.dst == n.BROADCAST),
                size >= PAYLOAD,
                _has(self.arp, n.ARP_FOR_IPV4 | {"operation": n.ARP_REQUEST}),
            ),
            Kind.PING: Cat(packet, ip.length >= PAYLOAD - NETWORK, self.echo.code == 0),
            Kind.CALL: Cat(
                packet,
                ip.length >= HEAD_BYTES - NETWORK,
                self.udp.length + IPV4.size == ip.length,
                self.request.magic == MAGIC,
            ),
        }

    def answer(self, own: data.View, kind: Value, reply: Value) -> Value:
        """With 0 for the IP checksum. A ping's answer goes on with its own payload, from `PAYLOAD`."""
        ip, udp, asker, pings = self.ip, self.udp, self.arp, kind == Kind.PING
        ends = {
            "sender_mac": own.mac,
            "sender": own.ip,
            "target_mac": asker.sender_mac,
            "target": asker.sender,
        }
        arp = assemble(n.ARP, **n.ARP_FOR_IPV4, operation=n.ARP_REPLY, **ends)

        length = Mux(pings, ip.length, IPV4.size + UDP.size + REPLY.size)
        back = {"dscp": ip.dscp, "protocol": ip.protocol, "src": own.ip, "dst": ip.src}
        network = assemble(IPV4, **_PLAIN, **back, length=length, df=1, ttl=HOP_LIMIT)
        checksum = fold(self.echo.checksum + (n.ECHO_REQUEST << 8))  # Only the type has changed.
        echo = assemble(n.ECHO, checksum=checksum, id=self.echo.id, sequence=self.echo.sequence)
        datagram = assemble(UDP, sport=udp.dport, dport=udp.sport, length=UDP.size + REPLY.size)

        link = assemble(ETH, dst=self.eth.src, src=own.mac, ethertype=self.eth.ethertype)
        return Cat(link, Mux(kind == Kind.ARP, arp, Cat(network, Mux(pings, echo, datagram))), reply)
