"""A node's IP interface on one partition."""

import itertools
from collections import Counter
from collections.abc import Coroutine
from contextlib import ExitStack, closing
from typing import Any, SupportsBytes, TypeVar, cast

from verbena.models.spec import ipoib
from verbena.models.spec.headers import IPV4, IPV6, EtherType, Framing
from verbena.models.spec.neighbours import (
    ECHO,
    ECHO_REPLY,
    ECHO_REPLY_V6,
    ECHO_REQUEST,
    ECHO_REQUEST_V6,
    ETHERTYPE_ARP,
)
from verbena.models.spec.opcodes import MTU_BYTES, MULTICAST_QPN
from verbena.sim.errors import InputError, WaitError
from verbena.sim.ipoib.outbox import Outbox
from verbena.sim.ipoib.paths import Paths
from verbena.sim.ipoib.searches import Searches
from verbena.sim.net.discovery import ND_TYPES, Discovery, Message, Outgoing, solicited_node
from verbena.sim.net.interface import BACKLOG, Interface, questions_for
from verbena.sim.net.ip import ALL_NODES, EVERYBODY, IpPacket, is_group, is_host
from verbena.sim.net.link import Link
from verbena.sim.node import Node
from verbena.sim.subnet.manager.client import DeniedError
from verbena.sim.subnet.manager.tasks import Future, spawn
from verbena.sim.testbed import Testbed
from verbena.sim.verbs import QpType
from verbena.sim.verbs.addresses import gid_number, gid_text, is_ipv4
from verbena.sim.verbs.types import QP1, checked
from verbena.sim.wires import frame_bytes

T = TypeVar("T")

_ECHOES = {EtherType.IPV4: (ECHO_REQUEST, ECHO_REPLY), EtherType.IPV6: (ECHO_REQUEST_V6, ECHO_REPLY_V6)}


def _is_host(mac: int) -> bool:
    address = ipoib.ADDRESS.decode(mac)
    return QP1 < address["qpn"] < MULTICAST_QPN and is_host(address["gid"]) and not is_ipv4(address["gid"])


_DISCOVERY = Discovery(ipoib.ARP_HARDWARE, ipoib.ADDRESS.size, _is_host)


class IPoIB(Interface):
    """Joins the broadcast group, and from then on answers ARP, neighbour discovery and pings.

    `mtu` is the largest IP packet. `drops` counts by cause what was lost with no caller to tell.
    """

    def __init__(self, node: Node, *addresses: str, pkey: int = 0xFFFF) -> None:
        self._paths = Paths(node, checked("pkey", pkey, 1, 0xFFFF))
        if pkey not in node.pkeys:
            raise InputError(f"the key {pkey:#x} is not in the partition table of {node}; see set_pkeys")
        if not addresses:
            raise InputError("an IPoIB interface needs at least one IP address")
        self._own = [_host_address(address) for address in addresses]
        self._node, self._testbed = node, cast(Testbed, node._clock)
        self.drops: Counter[str] = Counter()
        self._neighbours = Searches(self._search)
        self._answered: dict[int, Future[None]] = {}
        self._pings: dict[IpPacket, Future[float]] = {}
        """By the reply that each expects."""
        self._sequence, self._in_background = itertools.count(1), 0

        super().__init__(Link(node, QpType.UD), self._testbed)
        with ExitStack() as undo:
            undo.callback(self._link.close)
            self._join(pkey)
            undo.pop_all()
        self.mtu = MTU_BYTES[self._paths.broadcast["mtu"]] - ipoib.HEADER.size
        self._mac = ipoib.ADDRESS.encode(qpn=self._link.qp.qp_num, gid=gid_number(node.gid))
        self._outbox = Outbox(self._link, self._paths.broadcast["qkey"])
        self._testbed._firmware(self._poll)

    def __repr__(self) -> str:
        return f"the IPoIB interface of {self._node}"

    @property
    def mac(self) -> str:
        """Its 20-byte address: flags, its QP's number and its port's GID."""
        return _mac_text(self._mac)

    def send(self, packet: SupportsBytes | bytes) -> None:
        """Sends an IPv4 or IPv6 packet to the address in its header, and waits until it is posted."""
        data = frame_bytes(packet, 0, 1 << 32)
        if len(data) > self.mtu:
            raise InputError(f"the packet has {len(data)} bytes, and the MTU of {self} is {self.mtu}")
        try:
            ip = IpPacket.decode(data)
        except ValueError as error:
            raise InputError(f"{self} takes only IP packets: {error}") from None
        self._run(self._transmit(Outgoing(ip.ethertype, data, ip.destination)))

    def ping(self, address: str, size: int = 56, *, timeout_ns: float | None = None) -> float:
        """Sends one echo request with `size` bytes of data, and gives the nanoseconds until its reply."""
        there = _host_address(address)
        here, version = self._source(there), EtherType.IPV4 if is_ipv4(there) else EtherType.IPV6
        most = self.mtu - (IPV4 if is_ipv4(there) else IPV6).size - ECHO.size
        data = bytes(n % 256 for n in range(checked(f"size, at an MTU of {self.mtu},", size, 0, most)))
        numbers = {"id": self._link.qp.qp_num & 0xFFFF, "sequence": next(self._sequence) & 0xFFFF}
        request, reply = (ECHO.pack(type=kind, **numbers) + data for kind in _ECHOES[version])
        expected = IpPacket.icmp(there, here, reply)
        self._pings[expected] = arrival = Future[float]()
        try:
            self.send(IpPacket.icmp(here, there, request).encode())
            start_ns = self._clock.now_ns
            self._clock._wait(
                lambda: arrival.done, lambda: f"{address} has not answered the ping", timeout_ns
            )
        finally:
            del self._pings[expected]
        return arrival.result() - start_ns

    def resolve(self, address: str) -> str:
        """The 20-byte address of a host on the link."""
        return _mac_text(self._run(self._find(_host_address(address))))

    def forget(self) -> None:
        """Empties the caches of neighbours and of the paths to them."""
        super().forget()
        self._paths.forget()

    def _join(self, pkey: int) -> None:
        groups = [each for gid in self._own if not is_ipv4(gid) for each in (ALL_NODES, solicited_node(gid))]
        mgids = [self._paths.mgid(group) for group in dict.fromkeys([EVERYBODY, *groups])]
        for mgid in mgids:
            self._link.qp.attach_mcast(gid_text(mgid))
        self._testbed._keep_alive(lambda: bool(self._neighbours or self._paths.searches))
        self._run(self._paths.join_broadcast(), timeout_ns=float("inf"))
        for mgid in mgids[1:]:
            self._run(self._paths.join(mgid), timeout_ns=float("inf"))
        self._link.start(pkey=pkey, qkey=self._paths.broadcast["qkey"], sl=self._paths.broadcast["sl"])

    def _run(self, work: Coroutine[Any, Any, T], timeout_ns: float | None = None) -> T:
        """For the user, who waits."""
        with closing(work):
            self._check_up()
            task = spawn(work)
            self._clock._wait(lambda: task.done, lambda: f"{self} cannot send", timeout_ns)
        return task.result()

    def _post(self, out: Outgoing) -> None:
        """For the interface itself, which must not wait."""
        if self._in_background >= BACKLOG:
            self.drops["overflow"] += 1
            return
        self._in_background += 1
        spawn(self._transmit(out)).when_done(self._posted)

    def _posted(self, task: Future[None]) -> None:
        self._in_background -= 1
        try:
            task.result()
        except (InputError, WaitError):
            self.drops["unreachable"] += 1

    async def _transmit(self, out: Outgoing) -> None:
        if is_group(out.to):
            to = {"qpn": MULTICAST_QPN, "gid": self._paths.mgid(out.to)}
        else:
            to = ipoib.ADDRESS.decode(out.mac or await self._find(out.to))
        path = await self._paths.find(to["gid"])
        await self._outbox.put(ipoib.HEADER.pack(ethertype=out.ethertype) + out.packet, path, to["qpn"])

    async def _find(self, gid: int) -> int:
        return self._mac if gid in self._own else self._cached((0, gid)) or await self._neighbours.find(gid)

    async def _search(self, gid: int) -> int:
        question = _DISCOVERY.question(self._mac, self._source(gid), gid)
        try:
            await self._paths.find(self._paths.mgid(question.to))
        except DeniedError as refusal:
            raise WaitError(f"nobody listens for solicitations of {gid_text(gid)}: {refusal}") from None
        with closing(self._tries((0, gid), lambda: self._post(question))) as deadlines:
            for deadline in deadlines:
                self._answered[gid] = answered = Future[None]()
                self._testbed._at(deadline, answered.finish)
                await answered
                del self._answered[gid]
                if mac := self._cached((0, gid)):
                    return mac
        raise WaitError(f"{self._node} sent {questions_for(gid)} for {gid_text(gid)}, and nobody answered")

    def _source(self, gid: int) -> int:
        """The address of its own that has the longest prefix in common with another."""
        if not (own := [each for each in self._own if is_ipv4(each) == is_ipv4(gid)]):
            raise InputError(f"{self} has no address of the same IP version as {gid_text(gid)}")
        return min(own, key=lambda each: (each ^ gid).bit_length())

    def _poll(self) -> None:
        itself = Framing.IB_GLOBAL, self._node.lid, self._link.qp.qp_num
        for datagram, wc in self._link.poll():
            # The HCA gives a group's members a copy of what they send to it.
            if (wc.framing, wc.slid, wc.src_qp) != itself and (cause := self._take(datagram)):
                self.drops[cause] += 1
        self._outbox.flush()

    def _take(self, datagram: bytes) -> str | None:
        """The cause, if it is dropped."""
        if len(datagram) < ipoib.HEADER.size:
            return "malformed"
        ethertype, packet = ipoib.HEADER.unpack(datagram)["ethertype"], datagram[ipoib.HEADER.size :]
        if ethertype not in (ETHERTYPE_ARP, *_ECHOES):
            return "not_ip"
        if len(packet) > self.mtu:
            return "too_long"
        if message := _DISCOVERY.parse(ethertype, packet):
            self._heed(message)
            return None
        try:
            ip = IpPacket.decode(packet)
        except ValueError:
            return "malformed"
        if ip.ethertype != ethertype or (ethertype == EtherType.IPV6 and ip.icmp_type in ND_TYPES):
            return "malformed"
        if ip.icmp_type in _ECHOES[ip.ethertype] and ip.destination in self._own:
            if len(ip.payload) < ECHO.size or ip.icmp_checksum or not is_host(ip.source):
                return "malformed"
            if self._echo(ip):
                return None
        return None if self._keep(packet) else "overflow"

    def _heed(self, message: Message) -> None:
        self._learn(message, asked=message.wanted in self._own)
        if message.wanted in self._own:
            self._post(_DISCOVERY.answer(self._mac, message.wanted, message))
        if message.sender in self._answered and self._cached((0, message.sender)):
            self._answered[message.sender].finish()

    def _echo(self, ip: IpPacket) -> bool:
        """Answers a request, or ends the ping that a reply is for. False if there is none."""
        request, reply = _ECHOES[ip.ethertype]
        if ip.icmp_type == request:
            answer = IpPacket.icmp(ip.destination, ip.source, bytes([reply, 0, 0, 0]) + ip.payload[4:])
            self._post(Outgoing(ip.ethertype, answer.encode(), ip.source))
            return True
        if ping := self._pings.get(IpPacket(ip.source, ip.destination, ip.protocol, ip.payload)):
            ping.finish(self._clock.now_ns)
        return ping is not None


def _host_address(address: str) -> int:
    if not is_host(gid := gid_number(address)):
        raise InputError(f"{address} is not the address of one host")
    return gid


def _mac_text(mac: int) -> str:
    return mac.to_bytes(ipoib.ADDRESS.size).hex(":")
