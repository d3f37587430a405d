"""What the HCA reads and writes in host memory, payloads aside.

A ring is contiguous on the bus, starts on a 4 KiB boundary and has a power of two of entries. Its indices
count freely modulo 2**16; the low bits choose the slot.
"""

from verbena.models.spec.record import Record

INDEX_BITS = 16
RING_ALIGNMENT = 4096
MIN_RING_LOG = 4
MAX_RING_LOG = 15
SLOT_BYTES = 64
"""The stride of the send, receive and reply rings."""

MAX_READ_DEPTH = 64
REPLY_RING_LOG = 7
"""A reply ring holds a full depth of new READs behind a full depth of duplicates."""

PAGE_SHIFTS = (12, 21)
"""By a region's `huge` bit."""
PAGE_ENTRY_BYTES = 8
PAGE_LINE_BYTES = 64
"""A page list holds the bus address of each page. It is aligned to, and padded to, lines of this size."""

SEND_WQE = Record(
    "SEND_WQE",
    ("opcode", 8, "A `WrOpcode`."),
    ("signaled", 1, "Write a CQE even on success."),
    ("solicited", 1, "Set SE in the last packet of a SEND or of a WRITE with immediate data."),
    (None, 6),
    ("extensions", 8, "Further slots that belong to this WQE. Must be 0."),
    (None, 8),
    ("imm", 32, "Immediate data, as a number; it goes on the wire big-endian."),
    ("remote_address", 64, "For WRITE and READ."),
    ("rkey", 32, "For WRITE and READ."),
    (None, 224),
    ("address", 64, "The local buffer's virtual address."),
    ("length", 32, "Its bytes, at most 2**31."),
    ("lkey", 32, "Its region's key."),
    doc="One work request in a send ring.",
)

RECV_WQE = Record(
    "RECV_WQE",
    ("address", 64, "The buffer's virtual address."),
    ("length", 32, "Its bytes."),
    ("lkey", 32, "Its region's key."),
    doc="The start of a 64-byte slot in a receive ring. The rest of the slot is reserved.",
)

REPLY = Record(
    "REPLY",
    ("va", 64, "From the READ's RETH."),
    ("rkey", 32, "From the RETH."),
    ("length", 32, "From the RETH."),
    ("psn", 24, "Of the first response."),
    (None, 8),
    ("msn", 24, "For the responses' AETH."),
    (None, 72),
    doc="The start of a 64-byte slot in a reply ring: a READ that the responder owes. "
    "The driver only provides the memory.",
)

CQE = Record(
    "CQE",
    ("qpn", 24, "The QP."),
    ("status", 8, "A `WcStatus`. Unless it is SUCCESS, `opcode`, `with_imm`, `byte_len` and `imm` are 0."),
    ("index", 16, "The WQE's ring index. Earlier WQEs of that ring are finished too."),
    ("opcode", 8, "A `WcOpcode`."),
    ("receive", 1, "1 for the receive ring, 0 for the send ring."),
    ("with_imm", 1, "`imm` is valid. Only for receives."),
    (None, 6),
    ("byte_len", 32, "The message's length."),
    ("imm", 32, "Immediate data, or 0."),
    (None, 127),
    ("phase", 1, "1 on the first pass around the ring, then alternating. It is the last bit written."),
    doc="One completion in a CQ ring, which the driver zeroes before use.",
)
