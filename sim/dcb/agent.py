"""LLDP and DCBX as firmware, over a node's netdev or a switch's port 0."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast
from weakref import WeakSet

from verbena.sim.dcb import dcbx
from verbena.sim.dcb.checks import real
from verbena.sim.dcb.classes import Classes
from verbena.sim.dcb.ports import LosslessWarning, Setting, apply, ethernet_port, given, plan
from verbena.sim.dcb.thresholds import Thresholds
from verbena.sim.errors import InputError
from verbena.sim.ethernet import EthernetPort, EthernetSwitch
from verbena.sim.net import lldp
from verbena.sim.net.lldp import Advertisement
from verbena.sim.node import Node
from verbena.sim.page import whole

if TYPE_CHECKING:
    from verbena.sim.testbed import Testbed

_HOLD = 4
"""An advertisement lasts for so many intervals."""
_LONGEST_INTERVAL_NS = 3600e9
_COUNTERS = ("tx_frames", "rx_frames", "rx_bad_frames", "rx_bad_tlvs", "expiries")
_running: WeakSet[Node | EthernetSwitch] = WeakSet()


class LldpPort:
    """One port's side of the exchange."""

    def __init__(self, agent: Lldp, port: EthernetPort, send: Callable[[bytes], bool]) -> None:
        self._agent, self._port, self._send = agent, port, send
        self.neighbour: Advertisement | None = None
        """What was last heard, until its time runs out."""
        self.thresholds: Thresholds | None = None
        """What DCBX has written, or None while the port has its own classes."""
        self.mismatches: tuple[str, ...] = ()
        self.counters = dict.fromkeys(_COUNTERS, 0)
        self._own = given.get(port)
        self._inbox: deque[bytes] = deque()
        self._said: Advertisement | None = None
        self._warned: tuple[str, ...] = ()
        self._expiry_ns = self._repeat_ns = math.inf
        self._up = self._owed = False

    def __repr__(self) -> str:
        return f"LLDP on {self._port}"

    @property
    def classes(self) -> Classes:
        """Those in force."""
        if self.thresholds:
            return self.thresholds.classes
        return (self._own.classes if self._own else self._untouched()).fitted(self._lanes)

    @property
    def _lanes(self) -> int:
        return self._port.owner.params.lanes

    def _untouched(self) -> Classes:
        """Those of a port that has been given none."""
        lanes = range(self._lanes if isinstance(self._port.owner, Node) else 0)
        return Classes(lossless=(), lanes={lane: lane for lane in lanes})

    def _poll(self, now_ns: float) -> None:
        before, wire, own = self.neighbour, self._port.wire, given.get(self._port)
        while self._inbox:
            self._hear(self._inbox.popleft(), now_ns)
        if self.neighbour and now_ns >= self._expiry_ns:
            self.counters["expiries"] += 1
            self.neighbour = None
        if changed := own is not self._own:  # `set_classes` has written over anything that was taken.
            self._own, self.thresholds = own, None
        if changed or self.neighbour != before:
            self._settle()
            self._owed |= self._advertisement() != self._said
        was_up, self._up = self._up, bool(wire and wire.up)
        self._owed |= not was_up or now_ns >= self._repeat_ns
        if self._owed and self._up and self._say(self._advertisement()):
            self._owed, self._repeat_ns = False, self._agent._wake(now_ns + self._agent._interval_ns)

    def _hear(self, frame: bytes, now_ns: float) -> None:
        heard, malformed = lldp.parse(frame)
        self.counters["rx_frames" if heard else "rx_bad_frames"] += 1
        self.counters["rx_bad_tlvs"] += malformed
        if not heard:
            return
        old = self.neighbour
        known = old is not None and (old.chassis, old.port) == (heard.chassis, heard.port)
        if heard.ttl_s:
            self.neighbour, self._expiry_ns = heard, self._agent._wake(now_ns + heard.ttl_s * 1e9)
            self._owed |= not known  # A newcomer should not wait a whole interval.
        elif known:
            self.neighbour = None

    def _settle(self) -> None:
        """Takes what the neighbour says or goes back to its own, and finds what they disagree on."""
        theirs, own = self.neighbour, self._own or Setting(Classes(lossless=()))
        if theirs and self._agent.willing:
            classes = dcbx.taken(own.classes, self._port.mac, theirs, self._lanes)
        else:
            classes = own.classes
        if classes is not own.classes:
            thresholds = plan(self._port, own._replace(classes=classes))
            if thresholds != self.thresholds:
                apply(self._port, thresholds)
            self.thresholds = thresholds
        elif self.thresholds:
            self.thresholds = None
            apply(self._port, plan(self._port, own._replace(classes=self.classes)))
        self.mismatches = tuple(dcbx.mismatches(self.classes, theirs, self._lanes)) if theirs else ()
        self._warn()

    def _warn(self) -> None:
        """Once for each cause. A willing neighbour is about to mend any mismatch itself."""
        theirs, messages = self.neighbour, self.thresholds.warnings if self.thresholds else ()
        if theirs and theirs.pfc and not theirs.pfc.willing and theirs.pfc.lossless != self.classes.lossless:
            messages += (f"{self._port} disagrees with its neighbour: {self.mismatches[0]}",)
        warned, self._warned = self._warned, messages
        for message in messages:
            if message not in warned:
                warnings.warn(message, LosslessWarning, stacklevel=1)

    def _identity(self, ttl_s: int) -> Advertisement:
        port, owner = self._port, self._port.owner
        chassis = owner.mac if isinstance(owner, Node) else owner.port(0).mac
        return Advertisement(mac=port.mac, chassis=chassis, port=port.mac, ttl_s=ttl_s)

    def _advertisement(self) -> Advertisement:
        identity = self._identity(math.ceil(_HOLD * self._agent._interval_ns / 1e9))
        identity = replace(identity, name=self._port.owner.name)
        return dcbx.advertised(identity, self.classes, self._lanes, self._agent.willing)

    def _say(self, advertisement: Advertisement) -> bool:
        if sent := self._send(lldp.encode(advertisement)):
            self._said = advertisement
            self.counters["tx_frames"] += 1
        return sent

    def _stop(self) -> None:
        if self._up:
            self._say(self._identity(ttl_s=0))
        self.neighbour = None
        self._settle()


class Lldp:
    """A device's agent. It works whenever the testbed runs."""

    def __init__(self, device: Node | EthernetSwitch, willing: bool, interval_ns: float) -> None:
        self.willing, self._interval_ns = willing, interval_ns
        self._device, self._testbed = device, cast("Testbed", device._clock)
        self._stopped = False
        if isinstance(device, Node):
            netdev = device.start_netdev()
            self._ports = {1: LldpPort(self, ethernet_port(device), netdev._offer)}
            netdev._claimants.append(lambda frame: self._claims(frame, 1))
        else:
            self._ports = {
                port.number: LldpPort(self, port, partial(_send_by, device, port.number))
                for port in device.ports
            }
            keep = device.device.on_packet
            device.device.on_packet = lambda frame, port: (
                None if self._claims(frame, port) else keep(frame, port)
            )
        self._testbed._firmware(self._poll)

    def __repr__(self) -> str:
        return f"LLDP on {self._device}"

    def port(self, number: int = 1) -> LldpPort:
        return self._ports[whole(f"a port of {self._device}", number, 1, len(self._ports))]

    def stop(self) -> None:
        """Tells the neighbours to forget this device, and gives each port its own classes back."""
        if not self._stopped:
            self._testbed._check_open()
            self._poll()
            self._stopped = True
            _running.discard(self._device)
            for port in self._ports.values():
                port._stop()

    def _claims(self, frame: bytes, number: int) -> bool:
        """This runs as an interrupt, so the work is left to `_poll`."""
        if claimed := not self._stopped and number in self._ports and lldp.is_lldp(frame):
            self._ports[number]._inbox.append(frame)
            self._wake(0)
        return claimed

    def _poll(self) -> None:
        for port in () if self._stopped else self._ports.values():
            port._poll(self._testbed.now_ns)

    def _wake(self, time_ns: float) -> float:
        self._testbed._at(time_ns, lambda: None)
        return time_ns


def start_lldp(
    device: Node | EthernetSwitch, *, willing: bool | None = None, interval_ns: float = 30e9
) -> Lldp:
    """Advertises the classes of each port. By default a node is willing to take its neighbour's instead."""
    if not isinstance(device, Node | EthernetSwitch) or device.params.infiniband:
        raise InputError(f"{device!r} is not a node or a switch on Ethernet")
    if device in _running:
        raise InputError(f"{device} already runs LLDP; stop that first")
    if willing not in (None, False, True):
        raise InputError(f"willing is {willing!r}; it must be True or False")
    interval_ns = real("interval_ns", interval_ns, 1000, _LONGEST_INTERVAL_NS)
    agent = Lldp(device, isinstance(device, Node) if willing is None else bool(willing), interval_ns)
    _running.add(device)
    return agent


def _send_by(switch: EthernetSwitch, port: int, frame: bytes) -> bool:
    switch.send(frame, port)
    return True
