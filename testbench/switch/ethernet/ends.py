"""What a case has behind each port of an Ethernet switch."""

from ipaddress import ip_address
from typing import NamedTuple

from verbena.models.spec import ethernet as e
from verbena.models.wire import is_mac_control, pause_frame, pause_times
from verbena.sim.verbs.addresses import mac_number, mac_text
from verbena.testbench.switch.base import BaseEnd, BaseHost, BasePeer
from verbena.testbench.switch.ethernet import frames
from verbena.testbench.switch.ethernet.frames import PRIORITY_OF_LANE

FOR_LONG = 0xFFFF
"""Quanta that outlast any case."""
DROPS = {
    "errors": "rx_errors",
    "expired": "rx_ttl_expired",
    "unflooded": "rx_unflooded",
    "no_route": "rx_no_route",
    "lossy": "rx_lossy_drops",
    "overflows": "rx_overflows",
    "storm": "tx_storm_drops",
}
_FIRST_MAC = 0x02_00_00_00_00_40


class Pause(NamedTuple):
    time_ns: float
    times: dict


class End(BaseEnd):
    """Its `mac` is in the switch's table. `gateway` is the address of its port."""

    DROPS = DROPS

    def __init__(self, rig, number):
        super().__init__(rig, number)
        self.mac, self.gateway = _FIRST_MAC + number, mac_number(self.port.mac)
        self.hop = number, mac_text(self.mac)
        self.pauses = []
        """Every one that the switch has sent here."""
        self._heard = 0
        rig.switch.station(mac_text(self.mac), number)
        self.map_lanes({priority: lane for lane, priority in enumerate(PRIORITY_OF_LANE)})

    # Frames

    def frame(self, to, size=100, lane=0, *, src=None, **fields):
        """A new one, bridged to an end or a MAC address, or routed to an IP address that is text."""
        if isinstance(to, str):
            kind = frames.V4 if ip_address(to).version == 4 else frames.V6
            to, fields = self.gateway, {"kind": kind, "dst_ip": to} | fields
        fields = {"dscp": PRIORITY_OF_LANE[lane] << 3} | fields
        source = self.mac if src is None else src
        return frames.frame(self.rig.random, size, getattr(to, "mac", to), source, **fields)

    def stream(self, to, count, size=100, lane=0, **fields):
        """Sends new frames, and returns them."""
        return self.send(*(self.frame(to, size, lane, **fields) for _ in range(count)))

    # Its port's settings

    def map_lanes(self, lanes):
        self.port.write(e.LANE_MAP, lanes=sum(lane << 4 * priority for priority, lane in lanes.items()))

    def make_lossless(self, *lanes):
        self.port.write(e.PRIORITY, lossless=sum(1 << PRIORITY_OF_LANE[lane] for lane in lanes))

    def limit(self, lane, reserved, alpha=0):
        """`alpha` is the register's code."""
        self.port.write(e.LANE_BUFFER, lane, reserved=reserved, alpha=alpha)

    # Pauses

    def pause(self, times, *, bad=False):
        """Sends quanta by priority."""
        self.send(pause_frame(self.mac, times), bad=bad)

    def stop(self, *lanes):
        """Makes all that is for these lanes wait at its input, where the model and the RTL agree exactly."""
        self.make_lossless(*lanes)
        self.pause({PRIORITY_OF_LANE[lane]: FOR_LONG for lane in lanes})
        self.rig.settle()

    def go(self):
        """Resumes every priority, and lets the traffic settle."""
        self.pause(dict.fromkeys(range(e.PRIORITIES), 0))
        self.rig.settle()

    def hears(self):
        """The times in each pause frame that has come since the last call."""
        fresh, self._heard = self.pauses[self._heard :], len(self.pauses)
        return [pause.times for pause in fresh]

    def is_paused(self, priority):
        """By the last pause frame, which lists every priority that is."""
        return bool(self.pauses and self.pauses[-1].times.get(priority))


class Host(End, BaseHost):
    """It hears of pauses only when it takes frames."""

    def take_tagged(self):
        """The frames that have come since the last call, each with the port that it came in on."""
        fresh = super().take()
        self.pauses += [Pause(None, pause_times(data)) for data, _ in fresh if is_mac_control(data)]
        return [(data, source) for data, source in fresh if not is_mac_control(data)]

    def take(self):
        return [data for data, _ in self.take_tagged()]


class Peer(End, BasePeer):
    """It obeys no pause, but in `EthernetRig.pour`."""

    def __init__(self, rig, number, *, gbps=None):
        super().__init__(rig, number)
        self.wire = rig.tb.open_wire(self.port, gbps=gbps)
        self.wire._listen(self._see)

    def quanta_ns(self, quanta):
        return quanta * e.QUANTUM_BITS / self.wire.gbps

    def _see(self, sender, frame):
        if sender and is_mac_control(frame.data):
            self.pauses.append(Pause(frame.time_ns, pause_times(frame.data)))
        else:
            (self.arrived if sender else self.sent).append(frame)
            self.rig.moved += 1
