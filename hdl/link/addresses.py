"""The port's own addresses, and the way to a peer."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib import data

from verbena.models.spec.headers import Framing
from verbena.models.spec.port import FIRST_MULTICAST_LID, PERMISSIVE_LID
from verbena.models.spec.presets import Parameters
from verbena.models.spec.registers import P_KEY

IPV4_BITS = 32
IPV4_MAPPED = 0xFFFF << IPV4_BITS
PATH_BITS = 7


def identity(params: Parameters) -> data.StructLayout:
    """What the registers say of the port, its GIDs aside."""
    if not params.infiniband:
        return data.StructLayout({"mac": 48})
    tables = {"sl_to_vl": data.ArrayLayout(4, 16), "p_keys": data.ArrayLayout(16, P_KEY.count)}
    return data.StructLayout({"base": 16, "lmc": 3, **tables})


def gid_bits(params: Parameters) -> int:
    """With IPv4 alone, the rest of a GID is not kept."""
    return 128 if len(params.framings) > 1 else IPV4_BITS


def gid_table(params: Parameters) -> data.ArrayLayout:
    entry = {"valid": 1, "framing": Framing, "tagged": 1, "vid": 12, "gid": gid_bits(params)}
    return data.ArrayLayout(data.StructLayout(entry), params.gids)


def path(params: Parameters) -> dict[str, Any]:
    network = {"traffic_class": 8, "hop_limit": 8, "flow_label": 20}
    gids = {"sgid_index": range(params.gids), "dest_gid": gid_bits(params)}
    if params.infiniband:
        return {**network, **gids, "dlid": 16, "sl": 4, "is_global": 1, "path_bits": PATH_BITS}
    return {**network, **gids, "udp_sport": 16, "pcp": 3, "dest_mac": 48}


def origin(params: Parameters) -> dict[str, Any]:
    """What a datagram's completion tells of its LRH."""
    return {"slid": 16, "sl": 4, "path_bits": PATH_BITS, "ipv6": 1} if params.infiniband else {}


def as_gid(params: Parameters, framing: Value, ipv4: Value, gid: Value) -> Value:
    """An address of either kind, in the form that GIDs are compared in."""
    mapped = Const(IPV4_MAPPED, 128) | ipv4[:IPV4_BITS]
    return Mux(framing == Framing.ROCE_V2_IPV4, mapped, gid)[: gid_bits(params)]


def holders(gids: data.View, gid: Value) -> Value:
    """A bit for each entry that has this address."""
    return Cat(entry.gid == gid for entry in gids)


def is_group(mac: Value) -> Value:
    return mac[40]


def is_multicast(lid: Value) -> Value:
    return (lid >= FIRST_MULTICAST_LID) & (lid != PERMISSIVE_LID)


def path_mask(own: data.View) -> Value:
    """The low bits in which the port's LIDs differ."""
    return Cat(own.lmc > bit for bit in range(PATH_BITS))


def is_own_lid(own: data.View, lid: Value) -> Value:
    differing = lid ^ own.base
    return own.base.any() & ~Cat(differing[:PATH_BITS] & ~path_mask(own), differing[PATH_BITS:]).any()


def same_partition(one: Value, other: Value) -> Value:
    return (one[:15] == other[:15]) & other[:15].any()


def p_keys_match(one: Value, other: Value) -> Value:
    """Two limited members may not talk."""
    return same_partition(one, other) & (one[15] | other[15])
