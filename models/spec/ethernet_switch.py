"""The switch's register map on Ethernet. Each port has a page, as on InfiniBand."""

from verbena.models.spec import ethernet
from verbena.models.spec.ethernet import MAX_LANES
from verbena.models.spec.register import register
from verbena.models.spec.registers import TICK
from verbena.models.spec.switch import ID, MAP_VERSION, STATUS

LINK_LOCAL = 0x0180_C200_0000
"""With any last four bits, an address that no switch forwards."""
NO_MARKING = 0xFFFF
SLOPE_BITS = 24

FORWARDING_COUNTERS: dict[str, str] = {
    # Each frame that arrives, MAC control frames aside, raises exactly one of the first seven.
    "rx_errors": "Frames that were marked bad, or had fewer than 14 bytes or more than 4,224.",
    "rx_ttl_expired": "Packets to be routed whose TTL or hop limit was below 2.",
    "rx_unflooded": "Frames of a lossless priority that would have been flooded.",
    "rx_no_route": "Packets that no route matched, and frames that would only go back the way they came.",
    "rx_lossy_drops": "Frames of a lossy priority whose lane was at its limit.",
    "rx_overflows": "Frames that found the buffer full.",
    "rx_forwarded": "Frames stored for one or more outputs.",
    "tx_ecn_marks": "Packets that this port marked.",
    "tx_storm_drops": "Frames that this port discarded in a pause storm.",
}

# fmt: off
BUILD = register(
    "BUILD", 0x004, "ro", "How this switch was built.",
    ("version", 8, f"Of this register map: {MAP_VERSION}."),
    ("ports", 5, "The number of ports, beside port 0."),
    ("lanes", 4, "The number of lanes."),
    ("width_log", 4, "log2 of the datapath's width in bits."),
    (None, 10),
    ("infiniband", 1, "0."),
)
TABLES = register(
    "TABLES", 0x00C, "ro", "More of how it was built.",
    ("stations_log", 4, "log2 of the MAC table's entries."),
    ("routes_log", 4, "log2 of the number of IP routes."),
    ("hops_log", 4, "log2 of the number of next hops."),
    ("buffer_log", 5, "log2 of the blocks in each input's buffer."),
)
FORWARDING = register(
    "FORWARDING", 0x020, "rw", "Settings of the whole switch.",
    ("mixer", 16, "The ECMP hash's multiplier, whose lowest bit counts as 1. Resets to 0x9e37."),
    ("flood_lossless", 1, "Frames of lossless priorities are flooded like any other."), mixer=0x9E37,
)
STATION = register(
    "STATION", 0x024, "wo", "Sets the MAC table's entry for the address in `KEY`. After reset all are empty.",
    ("port", 8, "Any number that is not a port's empties it."),
)
IP_ROUTE = register(
    "IP_ROUTE", 0x028, "wo", "Sets a route to the prefix in `KEY`. After reset none is in use.",
    ("index", 8, "Ignored if it is beyond the table."),
    ("length", 8, "The prefix's bits."),
    ("first", 8, "Its first next hop."),
    ("count", 5, "How many it has. 0 takes it out of use."),
    ("ipv4", 1, "Else it is for IPv6."),
)
NEXT_HOP = register(
    "NEXT_HOP", 0x02C, "wo", "Sets a next hop to the MAC address in `KEY`. After reset none has a port.",
    ("index", 8, "Ignored if it is beyond the table."),
    ("port", 8, "Any number that is not a port's means none."),
)
KEY = register(
    "KEY", 0x030, "rw", "An address as a number, lowest word first.", ("word", 32), count=4,
)
PORT_MODE = register(
    "PORT_MODE", 0xA00, "rw", "How the port forwards.",
    ("learns", 1, "The sources of its frames go into the MAC table. Resets to 1."), learns=1,
)
ECN_LEVELS = register(
    "ECN_LEVELS", 0xA20, "rw", "For each lane, where marking acts, in blocks. Both reset to 0xffff.",
    ("low", 16, "Kmin. 0xffff marks nothing."),
    ("high", 16, "Kmax."), count=MAX_LANES, low=NO_MARKING, high=NO_MARKING,
)
ECN_SLOPE = register(
    "ECN_SLOPE", 0xA40, "rw", "For each lane, how the chance of a mark rises between them.",
    ("per_block", SLOPE_BITS, f"Pmax / (Kmax - Kmin), times 2**{SLOPE_BITS}."), count=MAX_LANES,
)
LANE_QUEUED = register(
    "LANE_QUEUED", 0xA60, "ro", "For each lane, what waits for this port at all inputs.", ("blocks", 32),
    count=MAX_LANES,
)
FORWARDING_COUNTER = register(
    "FORWARDING_COUNTER", 0xB00, "ro", "More of its counters. They start at 0 and wrap.", ("value", 32),
    count=len(FORWARDING_COUNTERS),
)
# fmt: on

REGISTERS = (ID, BUILD, STATUS, TABLES, TICK, FORWARDING, STATION, IP_ROUTE, NEXT_HOP, KEY)
PORT_REGISTERS = (*ethernet.REGISTERS, PORT_MODE, ECN_LEVELS, ECN_SLOPE, LANE_QUEUED, FORWARDING_COUNTER)
"""These repeat in every port's page."""
