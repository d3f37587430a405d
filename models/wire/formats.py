"""The numbers of the pcap, pcapng and ERF formats."""

from enum import IntEnum

MAX_RECORD_BYTES = 1 << 18
"""The largest snap length of libpcap and Wireshark. A record that claims more is damaged."""
MAX_BLOCK_BYTES = 1 << 24
"""The same for a pcapng block, which may hold names, keys or comments instead of a frame."""
MAX_WRITTEN_BYTES = 65000
MAX_WRITTEN_NS = (1 << 32) * 10**9 - 1
"""pcap and ERF count seconds in 32 bits."""

PCAP_MICROSECONDS = 0xA1B2C3D4
PCAP_NANOSECONDS = 0xA1B23C4D
BYTE_ORDER_MAGIC = 0x1A2B3C4D
OPTION_TIME_RESOLUTION = 9
OPTION_TIME_OFFSET = 14

ERF_HEADER_BYTES = 16
ERF_VARYING_LENGTH = 0x04


class Block(IntEnum):
    INTERFACE = 1
    PACKET = 2
    SIMPLE_PACKET = 3
    ENHANCED_PACKET = 6
    SECTION = 0x0A0D0D0A


class LinkType(IntEnum):
    ETHERNET = 1
    RAW_BSD = 12
    RAW_OPENBSD = 14
    RAW = 101
    LINUX_COOKED = 113
    ERF = 197
    IPV4 = 228
    IPV6 = 229
    INFINIBAND = 247
    LINUX_COOKED_V2 = 276


class Erf(IntEnum):
    ETHERNET = 2
    COLOR_ETHERNET = 11
    DSM_COLOR_ETHERNET = 16
    COLOR_HASH_ETHERNET = 20
    INFINIBAND = 21
    IPV4 = 22
    IPV6 = 23
    INFINIBAND_LINK = 25
    META = 27
    PAD = 48
