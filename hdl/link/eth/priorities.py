"""A frame's priority, and the lane that it takes."""

from typing import Any

from amaranth.hdl import Mux, Value
from amaranth.lib import data

from verbena.hdl.records import struct
from verbena.models.spec.ethernet import PRIORITIES
from verbena.models.spec.headers import IPV4


def classes(lanes: int) -> data.StructLayout:
    """What the port's registers say of priorities."""
    return struct(
        lossless=PRIORITIES,
        by_pcp=1,
        other=range(PRIORITIES),
        by_dscp=data.ArrayLayout(range(PRIORITIES), 1 << IPV4["dscp"].width),
        lanes=data.ArrayLayout(range(max(lanes, 2)), PRIORITIES),  # an array's elements need a bit
    )


def priority_of(settings: data.View, frame: Any) -> Value:
    by_tag = Mux(frame.vlan, frame.pcp, settings.other)
    return Mux(frame.has_dscp & ~settings.by_pcp, settings.by_dscp[frame.dscp], by_tag)
