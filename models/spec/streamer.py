"""The streamer: its build parameters, and what passes between it and a server.

A server controls it by UDP. It sends a `REQUEST`, and the same again until a `REPLY` with its `sequence`
comes. Frames arrive on an RC QP as messages, each with an `IMMEDIATE`. The server:

1. Asks for DISCONNECT with `session` 0, so that no packet of an earlier session reaches its new QP.
2. Registers the ring, with room for one more message after it, and a word that is 0.
3. Takes a QP to RTR, with `max_dest_rd_atomic` at least 1, and posts receives. Each message takes one,
   even a WRITE. Without one the streamer tries again for ever.
4. Asks for CONNECT, and checks the reply's `session`.
5. For each completion, moves its place on by the message's blocks, and posts another receive. Once it has
   finished with the data, it stores that place in the word.
6. Asks for STATUS when nothing comes, and starts again if the session has ended.
"""

from dataclasses import dataclass
from enum import IntEnum

from verbena.models.spec import presets
from verbena.models.spec.headers import ROCE_UDP_PORT
from verbena.models.spec.limits import ParameterError, check_datapath, check_sizes, chosen
from verbena.models.spec.record import Record

MAGIC = 0x53425256
PROTOCOL_VERSION = 1
DEFAULT_PORT = 4790
QPN = 16
"""Of the streamer's one QP."""
BLOCK_LOG = 6
"""Places in the ring are counted in blocks of 64 bytes, from 0 at each CONNECT and modulo 2**32."""
MIN_MESSAGE_LOG = 8
MAX_RING_LOG = 32


class Verb(IntEnum):
    STATUS = 0
    """Only asks for a reply."""
    CONNECT = 1
    """Starts a session, and ends any other that the same address has. Its repeat does nothing."""
    DISCONNECT = 2
    """Ends the session named or, if `session` is 0, any that the same address has."""


class Mode(IntEnum):
    WRITE = 0
    """Each message is a WRITE at the ring's next block. It may run past the end, by under one message."""
    SEND = 1
    """Each is a SEND, and counts as the blocks of the longest message."""


class Verdict(IntEnum):
    OK = 0
    FORBIDDEN = 1
    """`peer_ip` names another address."""
    BUSY = 2
    """Another address has a session."""
    INVALID = 3
    """A field is out of range."""
    UNSUPPORTED = 4
    """The version or the verb is not known."""


COUNTERS = {
    "frames": "Frames that have come in whole. It is also the number of the next.",
    "delivered": "Those that the server's adapter has acknowledged.",
    "dropped": "Those that found no session or no room, at their start or part way.",
    "lost": "Those that were in the buffer when a session ended. Some may have arrived.",
}

REQUEST = Record(
    "REQUEST",
    ("magic", 32, f"{MAGIC:#x}."),
    ("version", 8, f"{PROTOCOL_VERSION}."),
    ("verb", 8, "A `Verb`."),
    ("sequence", 16, "Any number, which the reply repeats."),
    ("session", 32, "For CONNECT, a new number that is not 0. The fields after it are for CONNECT alone."),
    ("qpn", 24, "The server's QP, which is in RTR and allows a READ."),
    ("mtu", 8, "The path MTU's code, 1 to 5."),
    ("psn", 24, "The first PSN that it expects."),
    ("timeout", 8, "The ACK timeout's code, 1 to 31. Seven retries in vain end the session."),
    ("traffic_class", 8, "The DSCP and ECN of the streamer's packets."),
    ("lossless", 8, "A bit for each priority whose pauses it obeys."),
    ("mode", 8, "A `Mode`."),
    ("message_log", 8, "log2 of the longest message: at least 256 bytes, and at most half the buffer."),
    ("ring_log", 8, "log2 of the ring's bytes: at least two such messages, and at most 4 GiB."),
    (None, 56),
    ("ring_address", 64, "For WRITE."),
    ("consumed_address", 64, "Of a little-endian word of 32 bits: the blocks that the server has freed."),
    ("ring_key", 32, "The ring's R_Key."),
    ("consumed_key", 32, "That word's."),
    doc="A UDP datagram to the streamer. A longer one is taken too.",
)

REPLY = Record(
    "REPLY",
    ("magic", 32, "As in the request."),
    ("version", 8, "The streamer's."),
    ("verdict", 8, "A `Verdict`. Unless it is OK, nothing has changed."),
    ("sequence", 16, "The request's."),
    ("session", 32, "The one that is open now, or 0."),
    ("qpn", 24, "The streamer's QP."),
    ("buffer_log", 8, "log2 of its buffer's bytes."),
    ("failure", 8, "The `ibv_wc_status` that ended the last session, or 0 if a request did."),
    (None, 24),
    *((name, 32, doc) for name, doc in COUNTERS.items()),
    doc="The answer, once the request has taken effect. The counters start at reset, and wrap.",
)

IMMEDIATE = Record(
    "IMMEDIATE",
    ("number", 31, "The frame's. A new number before a `last` means that the frame so far was dropped."),
    ("last", 1, "The message ends its frame. Any other has the greatest length."),
    doc="Each message's immediate data, after `ntohl`. On the wire it is big-endian.",
)

DCQCN_SETTINGS = ("default", "paper", "mellanox", "none")


@dataclass(frozen=True)
class StreamerParameters:
    """Everything that is fixed when a streamer is generated."""

    width: int = 512
    """Bits in a beat, of frames and on the link."""
    clock_mhz: float = 250.0
    link_gbps: float = 100.0
    buffer_kib: int = 256
    """Data that has come in and is not yet acknowledged."""
    messages: int = 256
    """Entries that describe it."""
    udp_port: int = DEFAULT_PORT
    dcqcn: str = "default"
    """One of its named settings. "none" leaves it out."""

    def __post_init__(self) -> None:
        check_sizes(self, {"width": (64, 512), "buffer_kib": (8, 8192), "messages": (16, 8192)})
        check_datapath(self.width, self.clock_mhz, self.link_gbps)
        if not 0 < self.udp_port < 1 << 16 or self.udp_port == ROCE_UDP_PORT:
            raise ParameterError(f"udp_port is {self.udp_port}; it must be from 1 to 65535, and not RoCE's")
        if self.dcqcn not in DCQCN_SETTINGS:
            raise ParameterError(f"dcqcn is {self.dcqcn!r}; choose from {', '.join(DCQCN_SETTINGS)}")

    @property
    def infiniband(self) -> bool:
        return False

    @property
    def beat_bytes(self) -> int:
        return self.width // 8

    @property
    def buffer_log(self) -> int:
        return (self.buffer_kib << 10).bit_length() - 1

    @property
    def rows(self) -> int:
        """The buffer's beats."""
        return (self.buffer_kib << 10) // self.beat_bytes

    @property
    def hca(self) -> presets.Parameters:
        """The HCA inside: one QP that only asks, over IPv4, with its memory a few cycles away."""
        return presets.preset(
            "roce10",
            width=self.width,
            clock_mhz=self.clock_mhz,
            link_gbps=self.link_gbps,
            congestion="none" if self.dcqcn == "none" else "dcqcn",
            records=self.messages,
            lanes=1,
            rx_pool_kib=8 if self.width == 64 else 32,
            rx_staging_kib=8,
            page_lines=32,
            **dict.fromkeys(("qps", "cqs", "regions", "replies"), 4),
            **dict.fromkeys(("srqs", "gids", "handles", "attachments"), 2),
            **{name: name == "requester" for name in presets.FEATURES},
        )


STREAMER_PRESETS = {
    "roce100": StreamerParameters(),
    "roce10": StreamerParameters(width=64, clock_mhz=156.25, link_gbps=10.0, buffer_kib=64, messages=64),
}


def streamer_preset(name: str = presets.DEFAULT_PRESET, /, **overrides: float | str) -> StreamerParameters:
    if name in presets.PRESETS and name not in STREAMER_PRESETS:
        raise ParameterError(f"the streamer is for Ethernet; choose from {', '.join(STREAMER_PRESETS)}")
    return chosen(STREAMER_PRESETS, name, overrides)
