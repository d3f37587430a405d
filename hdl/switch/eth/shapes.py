"""The Ethernet switch's parameters, as its parts see them, and what it keeps with a frame."""

from amaranth.lib import data

from verbena.hdl.link.eth.port import PortShape
from verbena.hdl.records import struct
from verbena.hdl.switch.layouts import CoreShape
from verbena.models.spec.switch import SwitchParameters


def label(params: SwitchParameters) -> data.StructLayout:
    """What an output needs for its changes to a frame. `ecn` is 0 unless the frame has a whole IP header."""
    return struct(routed=1, hop=range(params.hops), vlan=1, ipv4=1, ecn=2)


def note(params: SwitchParameters) -> data.StructLayout:
    return struct(lane=range(params.lanes), outputs=params.ports + 1, label=label(params))


def core_shape(params: SwitchParameters) -> CoreShape:
    return CoreShape(params.width, params.ports + 1, params.lanes, params.buffer_kib, label(params).size)


def port_shape(params: SwitchParameters) -> PortShape:
    return PortShape(params.width, params.lanes, params.buffer_kib, params.clock_mhz, params.link_gbps)
