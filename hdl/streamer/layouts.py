"""What the streamer's blocks hand to each other, and the memory that the HCA believes it has."""

from enum import IntEnum
from typing import Any

from amaranth.hdl import Value
from amaranth.utils import exact_log2

from verbena.hdl.records import layout_of, struct
from verbena.models.spec.streamer import (
    BLOCK_LOG,
    COUNTERS,
    IMMEDIATE,
    MAX_RING_LOG,
    REQUEST,
    StreamerParameters,
)

COUNTER_BITS = 32
COUNTS = struct(dict.fromkeys(COUNTERS, COUNTER_BITS))
PLACE_BITS = 32
"""Of a count of blocks in the server's ring."""
OFFSET_BITS = MAX_RING_LOG - BLOCK_LOG

OWN = struct(mac=48, ip=32)
CALL = struct(mac=48, ip=32, request=layout_of(REQUEST))
"""A request, and who made it."""
TERMS = struct(
    {name: REQUEST[name].width for name in ("ring_address", "ring_key", "consumed_address", "consumed_key")},
    sends=1,
    message_log=5,
    ring_log=6,
)
"""What a session keeps of its request."""

SPACE_SHIFT = 24
KEY = 0x100
"""Of the one region. It is the buffer twice over, so that no message wraps."""


class Space(IntEnum):
    """The bits of a bus address from `SPACE_SHIFT` on."""

    BUFFER = 0
    SEND_RING = 1
    PAGE_LIST = 2
    CQ_RING = 3

    @property
    def address(self) -> int:
        return self << SPACE_SHIFT


def space_of(address: Value) -> Value:
    return address[SPACE_SHIFT:][:2]


def row_bits(params: StreamerParameters) -> int:
    return exact_log2(params.rows)


def message(params: StreamerParameters) -> dict[str, Any]:
    """It lies in the buffer from the end of the one before. Rows count modulo twice their number."""
    return {"end": row_bits(params) + 1, "length": params.buffer_log, "imm": layout_of(IMMEDIATE)}


def work(params: StreamerParameters) -> dict[str, Any]:
    """All that differs between WQEs. One that `asks` is the READ of what the server has freed."""
    fields = {name: shape for name, shape in message(params).items() if name != "end"}
    return {**fields, "row": row_bits(params), "offset": OFFSET_BITS, "asks": 1}


def entry(params: StreamerParameters) -> dict[str, Any]:
    """What the completion of a WQE settles."""
    return {"end": row_bits(params) + 1, "last": 1, "asks": 1}
