"""What ibnetdiscover, iblinkinfo and perfquery print, as values."""

import re
from typing import NamedTuple

from verbena.models.spec.rates import LinkRate

COUNTERS = {
    "LinkDownedCounter": "link_downed",
    "PortRcvErrors": "port_rcv_errors",
    "PortRcvRemotePhysicalErrors": "port_rcv_remote_physical_errors",
    "PortRcvSwitchRelayErrors": "port_rcv_switch_relay_errors",
    "PortXmitDiscards": "port_xmit_discards",
    "PortXmitConstraintErrors": "port_xmit_constraint_errors",
    "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    "VL15Dropped": "VL15_dropped",
    "PortXmitWait": "port_xmit_wait",
}
EXTENDED_COUNTERS = {
    "PortXmitData": "port_xmit_data",
    "PortRcvData": "port_rcv_data",
    "PortXmitPkts": "port_xmit_packets",
    "PortRcvPkts": "port_rcv_packets",
}
"""perfquery's names for those that `-x` shows. Without it, it shows these too."""

_SPEEDS = {"2.5": "SDR", "5.0": "DDR", "10.0": "QDR", "14.0625": "FDR", "25.78125": "EDR", "53.125": "HDR"}
_DEVICE = re.compile(r'(?:Switch|Ca)\s+\d+ "[SH]-(\w+)"\s+# "(.*?)"(?: base port 0 lid (\d+))?')
_LINK = re.compile(r'\[(\d+)\].*?"[SH]-(\w+)"\[(\d+)\].*?# (?:lid (\d+) lmc \d+ )?"(.*?)" lid (\d+) (\w+)')
_LINE = re.compile(
    r'0x(\w+) " *(.*?)" +(\d+) +(\d+)\[ *\] ==\( *(?:(\d+)X +([\d.]+) Gbps +)?(\w+)/ *(\w+)\)==>'
    r'(?: +0x(\w+) +(\d+) +(\d+)\[ *\] "(.*?)")?'
)


class End(NamedTuple):
    name: str
    guid: int
    lid: int
    port: int


class Link(NamedTuple):
    """A port's, as seen from that port. One that is down has no far end and no rate."""

    near: End
    far: End | None = None
    rate: LinkRate | None = None


def discovered(text: str) -> set[Link]:
    """From ibnetdiscover."""
    links, device = set(), None
    for line in text.splitlines():
        device = _DEVICE.match(line) or device
        if device and (link := _LINK.match(line)):
            port, guid, far_port, lid, name, far_lid, rate = link.groups()
            near = End(device[2], int(device[1], 16), int(lid or device[3]), int(port))
            links.add(Link(near, End(name, int(guid, 16), int(far_lid), int(far_port)), LinkRate.named(rate)))
    return links


def link_states(text: str) -> set[tuple[Link, str]]:
    """From `iblinkinfo --line`: each port's link, and its state in capitals."""
    states = set()
    for line in _LINE.finditer(text):
        guid, name, lid, port, width, gbps, state, _, far_guid, far_lid, far_port, far_name = line.groups()
        far = End(far_name, int(far_guid, 16), int(far_lid), int(far_port)) if far_guid else None
        rate = LinkRate(_SPEEDS.get(gbps, gbps), int(width)) if width else None
        states.add((Link(End(name, int(guid, 16), int(lid), int(port)), far, rate), state.upper()))
    return states


def counters(text: str) -> dict[str, int]:
    """From perfquery, by the names of the port's counters."""
    names = COUNTERS | EXTENDED_COUNTERS
    shown = re.findall(r"^(\w+):\.+(\d+)$", text, re.MULTILINE)
    return {names[label]: int(value) for label, value in shown if label in names}
