"""What the core's inputs and outputs tell each other. A mask of ports has bit n for port n."""

from dataclasses import dataclass
from typing import Any

from amaranth.lib import data

from verbena.hdl.link.pool import PAGE_BYTES
from verbena.hdl.records import struct
from verbena.models.spec.presets import MAX_FRAME_BYTES

WORD_BITS = (MAX_FRAME_BYTES // 4).bit_length()


@dataclass(frozen=True)
class CoreShape:
    """`ports` and `lanes` count all, whatever the personality uses them for."""

    width: int
    ports: int
    lanes: int
    buffer_kib: int

    @property
    def pages(self) -> int:
        return self.buffer_kib * 1024 // PAGE_BYTES

    @property
    def beat_bytes(self) -> int:
        return self.width // 8


def beat(shape: CoreShape) -> dict[str, Any]:
    """`top` is the last byte that it holds. `bad` counts on a last beat."""
    return {"data": shape.width, "top": range(shape.beat_bytes), "last": 1, "bad": 1}


def packet(shape: CoreShape) -> dict[str, Any]:
    """A packet in a buffer, by its first page. It has at most `words` whole words, and part of one."""
    return {"page": range(shape.pages), "words": WORD_BITS}


def queue(shape: CoreShape) -> dict[str, Any]:
    return {"port": range(shape.ports), "lane": range(shape.lanes)}


def offer(shape: CoreShape) -> data.StructLayout:
    """From an input, to every output."""
    return struct(
        backlog=data.ArrayLayout(shape.lanes, shape.ports),  # the queues that hold a packet
        free=1,  # it could start another packet as soon as a match would take
        accepts=shape.ports,
        partner=shape.ports,  # the output that it last accepted
        words=WORD_BITS,  # of that packet, in the cycle after
        reads=shape.ports,  # a beat for this output, which follows in the next cycle
        ends=1,  # and it is the last
    )


def bid(shape: CoreShape) -> data.StructLayout:
    """From an output, to every input."""
    return struct(
        grant=shape.ports,
        lane=range(shape.lanes),
        turn=shape.ports,  # the input that may send now
    )
