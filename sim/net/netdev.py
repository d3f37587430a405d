"""The port as the host's network interface."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import SupportsBytes

from verbena.models.spec.headers import ETH
from verbena.models.spec.presets import MAX_MTU
from verbena.models.wire import Packet
from verbena.sim.errors import WaitError
from verbena.sim.host.driver import DeviceError
from verbena.sim.net import discovery
from verbena.sim.net.link import RawLink
from verbena.sim.verbs import GidEntry, VerbsError
from verbena.sim.verbs.adapter import Adapter, Clock
from verbena.sim.verbs.addresses import gid_number, is_ipv4, mac_number, mac_text
from verbena.sim.verbs.objects import require
from verbena.sim.wires import frame_bytes

BACKLOG = 256
NEIGHBOURS = 1024
REQUESTS = 4
LIFETIME_NS = 30e9
"""How long a neighbour's address is trusted."""

_Neighbour = tuple[int, int]
"""A VLAN, which is 0 for none, and a GID."""


class Netdev:
    """Sends and receives Ethernet frames, finds neighbours, and answers those who look for the port.

    `received` holds the frames that `recv` has not yet returned. `dropped` counts those that found it full.
    """

    def __init__(self, node: Adapter, clock: Clock) -> None:
        for side in ("requester", "responder"):
            require(node.params, side, "the netdev, which does ARP and ND for a path with no dmac,")
        self._node, self._clock, self._link = node, clock, RawLink(node)
        self.received: deque[bytes] = deque()
        self.dropped = 0
        self.retry_ns = 50_000.0
        """How long `resolve` waits for its first answer. Each later wait is twice the last."""
        self._cache: dict[_Neighbour, tuple[int, float]] = {}
        self._sought: list[_Neighbour] = []
        self._claimants: list[Callable[[bytes], bool]] = []
        """Firmware that may take a frame for itself. It must let no time pass."""

    def __repr__(self) -> str:
        return f"the netdev of {self._node}"

    def send(self, frame: Packet | SupportsBytes | bytes) -> None:
        """Queues a frame, without an FCS. Time passes only if the send ring is full."""
        data = frame_bytes(frame, ETH.size, MAX_MTU)
        self._check_up()
        if not self._link.can_send:
            self._clock._wait(lambda: self._link.can_send, lambda: f"the send ring of {self} is full", None)
        self._link.send(data)

    def recv(self, *, timeout_ns: float | None = None) -> bytes:
        """Runs the testbed until there is a frame that was not for ARP, ND or LLDP to deal with."""
        self._clock._wait(
            lambda: self.received or self._link.failure, lambda: f"{self} has had no frame", timeout_ns
        )
        if not self.received:
            self._check_up()
        return self.received.popleft()

    def resolve(self, address: str, sgid_index: int | None = None) -> str:
        """The MAC address of a host on the link of a GID entry: by default, the first of its IP version."""
        gid = gid_number(address)
        if (mac := self._node._known_mac(gid)) is None:
            source = self._source(address, sgid_index)
            mac = self._cached((source.vlan or 0, gid)) or self._ask(source, address)
        return mac_text(mac)

    def forget(self) -> None:
        """Empties the cache of neighbours."""
        self._cache.clear()

    def _serve(self) -> None:
        """The interrupt handler. It reads no register, so it may run in the middle of any verb."""
        for frame in self._link.poll():
            if (message := discovery.parse(frame)) and self._heed(message):
                continue
            if any(claims(frame) for claims in self._claimants):
                continue
            if len(self.received) < BACKLOG:
                self.received.append(frame)
            else:
                self.dropped += 1

    def _heed(self, message: discovery.Message) -> bool:
        """Learns and answers. False if the message is no concern of this port's."""
        vlan = message.vlan or 0
        own = next((e for e in self._entries() if (e.vlan or 0, e.gid) == (vlan, message.wanted)), None)
        sender = vlan, message.sender
        concerns = own is not None or sender in self._sought or sender in self._cache
        if concerns and not message.anonymous and (message.overrides or not self._cached(sender)):
            self._cache.pop(sender, None)
            self._cache[sender] = message.mac, self._clock.now_ns + LIFETIME_NS
            if len(self._cache) > NEIGHBOURS:
                del self._cache[next(iter(self._cache))]
        # With no room the answer is lost, as it might be on the wire, and the asker tries again.
        if own:
            self._offer(discovery.answer(mac_number(self._node.mac), own.gid, own.vlan, message))
        return concerns

    def _offer(self, frame: bytes) -> bool:
        """Sends a frame unless that would mean waiting for room."""
        if room := self._link.can_send:
            self._link.send(frame)
        return room

    def _ask(self, source: GidEntry, address: str) -> int:
        if self._node._raw_qp is not self._link.qp:
            raise VerbsError(
                f"{self} cannot resolve {address}: raw frames are steered to {self._node._raw_qp}"
            )
        gid, start = gid_number(address), self._clock.now_ns
        with closing(self._questions(source, gid, self.send)) as deadlines:
            for deadline in deadlines:
                while self._clock.now_ns < deadline:
                    self._clock._step()
                    if mac := self._cached((source.vlan or 0, gid)):
                        return mac
        raise WaitError(
            f"{self._node} sent {REQUESTS} {'ARP requests' if is_ipv4(gid) else 'neighbour solicitations'} "
            f"for {address} from {source} in {(self._clock.now_ns - start) / 1000:.0f} us, "
            "and nobody answered; give a dmac, or bring up the peer's netdev"
        )

    def _questions(
        self, source: GidEntry, gid: int, send: Callable[[bytes], object]
    ) -> Generator[float, None, None]:
        """Each step asks once, and gives the time for the next. Answers are cached until it is closed."""
        self._sought.append(neighbour := (source.vlan or 0, gid))
        try:
            for attempt in range(REQUESTS):
                send(discovery.question(mac_number(self._node.mac), source.gid, source.vlan, gid))
                yield self._clock.now_ns + self.retry_ns * 2**attempt
        finally:
            self._sought.remove(neighbour)

    def _source(self, address: str, sgid_index: int | None) -> GidEntry:
        ipv4 = is_ipv4(gid_number(address))
        entries = self._entries() if sgid_index is None else [self._node._gid("sgid_index", sgid_index)]
        for entry in entries:
            if is_ipv4(entry.gid) == ipv4:
                return entry
        which = "no GID entry" if sgid_index is None else f"no GID entry {sgid_index}"
        raise VerbsError(f"{self._node} has {which} of IPv{4 if ipv4 else 6} from which to ask for {address}")

    def _entries(self) -> Iterator[GidEntry]:
        return filter(None, map(self._node.query_gid, range(self._node.params.gids)))

    def _cached(self, neighbour: _Neighbour) -> int | None:
        mac, expiry_ns = self._cache.get(neighbour, (None, 0))
        return mac if self._clock.now_ns < expiry_ns else None

    def _check_up(self) -> None:
        self._link.qp._check_open()
        if self._link.failure:
            raise DeviceError(f"{self} is down: a work request failed with {self._link.failure.name}")
