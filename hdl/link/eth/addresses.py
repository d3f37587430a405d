"""The port's own addresses, and the way to a peer."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib import data

from verbena.models.spec.headers import Framing
from verbena.models.spec.presets import Parameters

IPV4_BITS = 32
IPV4_MAPPED = 0xFFFF << IPV4_BITS


def gid_bits(params: Parameters) -> int:
    """With IPv4 alone, the rest of a GID is not kept."""
    return 128 if len(params.framings) > 1 else IPV4_BITS


def gid_table(params: Parameters) -> data.ArrayLayout:
    entry = {"valid": 1, "framing": Framing, "tagged": 1, "vid": 12, "gid": gid_bits(params)}
    return data.ArrayLayout(data.StructLayout(entry), params.gids)


def path(params: Parameters) -> dict[str, Any]:
    return {
        "traffic_class": 8,
        "hop_limit": 8,
        "udp_sport": 16,
        "flow_label": 20,
        "pcp": 3,
        "sgid_index": range(params.gids),
        "dest_mac": 48,
        "dest_gid": gid_bits(params),
    }


def as_gid(params: Parameters, framing: Value, ipv4: Value, gid: Value) -> Value:
    """An address of either kind, in the form that GIDs are compared in."""
    mapped = Const(IPV4_MAPPED, 128) | ipv4[:IPV4_BITS]
    return Mux(framing == Framing.ROCE_V2_IPV4, mapped, gid)[: gid_bits(params)]


def holders(gids: data.View, gid: Value) -> Value:
    """A bit for each entry that has this address."""
    return Cat(entry.gid == gid for entry in gids)


def is_group(mac: Value) -> Value:
    return mac[40]
