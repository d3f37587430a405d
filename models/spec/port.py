"""An InfiniBand port, of an HCA or a switch: its numbers, counters and registers."""

from enum import IntEnum

from verbena.models.spec.register import register

SLS = 16
MANAGEMENT_VL = 15
PERMISSIVE_LID = 0xFFFF
FIRST_MULTICAST_LID = 0xC000

BLOCK_BYTES = 64
"""The unit of credits and of arbitration weights."""
CREDIT_BITS = 12
MAX_CREDITS = 2048
MAX_OVERHEAD_BYTES = 126
"""What a packet may have beyond its MTU, from the LRH to the VCRC."""
MIN_PACKET_WORDS = 3
LINK_PACKET_BYTES = 6
DELIMITER_BYTES = 2
"""The symbols that start and end each packet on the wire."""

MANAGEMENT_BLOCKS = 20
"""VL15's share of a receive buffer: four SMPs."""
SPARE_BLOCKS = 4
"""Promised to nobody, since a block that was freed takes a few cycles to be usable."""

UPDATE_NS = 1024
"""A credit limit that has changed waits no longer than this to be due."""
REPEAT_NS = 16 * UPDATE_NS
"""Each VL's flow-control packet is due this often. At EDR the standard's 65,536 symbol times are 21 us."""

HIGH_LIMIT_BLOCKS = 64
"""The unit of `high_limit`."""
NO_HIGH_LIMIT = 255
DEFAULT_WEIGHT = 64


class PortState(IntEnum):
    DOWN = 1
    INIT = 2
    ARMED = 3
    ACTIVE = 4


class FlowOp(IntEnum):
    NORMAL = 0
    INIT = 1


def window(buffer_kib: int, vls: int, management_blocks: int = MANAGEMENT_BLOCKS) -> int:
    """The blocks of a receive buffer that each of `vls` data VLs has."""
    return min((buffer_kib * 1024 // BLOCK_BYTES - management_blocks - SPARE_BLOCKS) // vls, MAX_CREDITS)


def arbitration_entries(lanes: int) -> int:
    """The length of each arbitration table."""
    return 8 if lanes <= 8 else 16


PORT_COUNTERS: dict[str, str] = {
    # Each data packet that arrives raises one of the first six, unless the port is down.
    "port_rcv_inactive": "Packets on a data VL that came while the port was in Init.",
    "port_rcv_errors": "Packets with a bad LRH, length or VCRC. In an HCA, also those that count as "
    "`rx_malformed`, `rx_icrc_error` or `rx_wrong_address`.",
    "excessive_buffer_overrun_errors": "Packets that came without credit.",
    "VL15_dropped": "Packets that found no room in VL15's buffer.",
    "port_rcv_remote_physical_errors": "Packets that came marked bad.",
    "port_rcv_packets": "Packets that passed the link layer's checks.",
    "port_rcv_data": "Their words of four bytes, from the LRH to the ICRC.",
    "port_rcv_switch_relay_errors": "In a switch, packets from this port with no route, or with no VL.",
    "port_xmit_packets": "Packets sent, link packets aside.",
    "port_xmit_data": "Their words, as their LRHs give them.",
    "port_xmit_discards": "Packets discarded for the port's state or MTU, or for their VL or lifetime.",
    "port_xmit_constraint_errors": "Packets that an HCA kept off the wire for their P_Key.",
    "port_xmit_wait": "Cycles in which a packet waited for credit and nothing was sent. 0 in the model.",
    "link_downed": "Times the port went down.",
    "flow_control_sent": "Flow-control packets sent.",
    "flow_control_received": "Flow-control packets obeyed.",
    "flow_control_errors": "Link packets that were marked bad or had a bad length, LPCRC or operand.",
}
"""In register order. Names are those of Linux where the standard has the counter."""

# fmt: off
PORT_STATUS = register(
    "PORT_STATUS", 0x800, "ro", "The InfiniBand port's state.",
    ("state", 3, "A `PortState`."),
    (None, 1),
    ("vls", 4, "The data VLs that are in use."),
)
PORT_MOVE = register(
    "PORT_MOVE", 0x804, "wo", "Moves the port from Init to Armed, or from Armed to Active, and no other way.",
    ("state", 3, "The `PortState` to move to."),
)
PORT_CONTROL = register(
    "PORT_CONTROL", 0x808, "rw", "What the subnet manager sets.",
    ("disabled", 1, "Lowers `link_enable`, and holds the port down."),
    (None, 3),
    ("vls", 4, "The data VLs to use: 1, 2, 4 or 8, and any other number means all. Taken in Down and Init."),
    ("mtu", 3, "The code of the neighbour's MTU, 1 to 4. Any other means 4,096."),
    (None, 5),
    ("high_limit", 8, "The high table's turn, in units of 4 KiB. 0 means one packet, and 255 no limit."),
)
_ENTRY = (("vl", 4, "A data VL."), (None, 4), ("weight", 8, "Its turn, in blocks. 0 skips the entry."))
ARBITRATE_LOW = register(
    "ARBITRATE_LOW", 0x840, "wo",
    f"The low-priority table. It resets to each data VL once, with weight {DEFAULT_WEIGHT}. "
    "A port with up to 8 data VLs has 8 entries.", *_ENTRY, count=16,
)
ARBITRATE_HIGH = register("ARBITRATE_HIGH", 0x880, "wo", "The high-priority table.", *_ENTRY, count=16)
PORT_COUNTER = register(
    "PORT_COUNTER", 0x900, "ro", "The port's counters. They start at 0 and wrap.", ("value", 32),
    count=len(PORT_COUNTERS),
)
# fmt: on

REGISTERS = (PORT_STATUS, PORT_MOVE, PORT_CONTROL, ARBITRATE_LOW, ARBITRATE_HIGH, PORT_COUNTER)
