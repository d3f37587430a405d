"""The frames of LLDP (IEEE 802.1AB), and the TLVs that DCBX (IEEE 802.1Qaz) puts in them."""

from enum import IntEnum

from verbena.models.spec.record import Record

NEAREST_BRIDGE = 0x0180_C200_000E
ETHERTYPE = 0x88CC
IEEE_802_1 = bytes.fromhex("0080c2")
"""The OUI with which each DCBX TLV starts."""
CHASSIS_IS_MAC, PORT_IS_MAC = 4, 3
"""Subtypes of the two identifiers."""
MAX_TEXT_BYTES = 255
TRAFFIC_CLASSES = 8


class TlvType(IntEnum):
    END = 0
    CHASSIS = 1
    PORT = 2
    TTL = 3
    SYSTEM_NAME = 5
    ORGANISATION = 127


class Subtype(IntEnum):
    ETS_CONFIGURATION = 9
    ETS_RECOMMENDATION = 10
    PFC = 11
    APPLICATIONS = 12


class Algorithm(IntEnum):
    STRICT = 0
    CREDIT_SHAPER = 1
    ETS = 2
    VENDOR = 255


class Selector(IntEnum):
    """What the number in an application's entry is."""

    ETHERTYPE = 1
    TCP_PORT = 2
    UDP_PORT = 3
    ANY_PORT = 4
    DSCP = 5


TLV = Record("TLV", ("type", 7), ("length", 9), order="big")

# fmt: off
ETS = Record(
    "ETS", ("willing", 1), ("credit_shaper", 1), (None, 3), ("most_classes", 3, "0 means 8."),
    ("classes", 32, "Four bits for each priority, 0 first."),
    ("percentages", 64, "A byte for each traffic class, 0 first."),
    ("algorithms", 64, "Likewise."),
    order="big", doc="A configuration, or with its first byte reserved a recommendation.",
)
PFC = Record(
    "PFC", ("willing", 1), ("macsec_bypass", 1), (None, 2),
    ("capability", 4, "How many traffic classes can be lossless."),
    ("enable", 8, "A bit for each priority."),
    order="big",
)
APPLICATION = Record(
    "APPLICATION", ("priority", 3), (None, 2), ("selector", 3), ("protocol", 16),
    order="big", doc="Any number of these follow a reserved byte.",
)
# fmt: on
