"""The paths that address handles and connected QPs hold, on either link layer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from verbena.models.spec import registers
from verbena.models.spec.port import FIRST_MULTICAST_LID
from verbena.sim.verbs.addresses import gid_number, is_ipv4, mac_number, port_gid
from verbena.sim.verbs.objects import require_ethernet, require_infiniband
from verbena.sim.verbs.priorities import PriorityMaps
from verbena.sim.verbs.types import AHAttr, VerbsError, checked

if TYPE_CHECKING:
    from verbena.sim.verbs.adapter import Adapter

_UNSET = AHAttr()
_GLOBAL = ("traffic_class", "hop_limit", "flow_label", "sgid_index")


def checked_path(node: Adapter, attr: AHAttr, *, connected: bool = False) -> dict[str, int]:
    """The fields of a path, but for those that `next_hop` and `source_port` give on Ethernet."""
    if not isinstance(attr, AHAttr):
        raise VerbsError(f"ah_attr is {attr!r}; it must be an AHAttr")
    return _infiniband_path(node, attr, connected) if node.params.infiniband else _ethernet_path(node, attr)


def next_hop(node: Adapter, attr: AHAttr) -> int:
    """The MAC address for a path that has been checked. Time passes if the network must be asked."""
    if attr.dmac is not None:
        return mac_number(attr.dmac)
    dgid = str(attr.dgid)
    return node._known_mac(gid_number(dgid)) or mac_number(node._neighbour(dgid, attr.sgid_index))


def priority(node: Adapter, path: dict[str, int], maps: PriorityMaps) -> int:
    """That of an Ethernet path's packets. A QP with no path has that of DSCP 0."""
    source = node._gids[path["sgid_index"]] if path else None
    tagged = source is not None and source.vlan is not None
    return maps.priority(path.get("traffic_class", 0), path["pcp"] if tagged else None)


def source_port(entropy: int) -> int:
    return 0xC000 | entropy % 0x3FFF


def _ethernet_path(node: Adapter, attr: AHAttr) -> dict[str, int]:
    for name in _given(attr, ("dlid", "sl", "src_path_bits")):
        require_infiniband(node.params, name)
    if attr.dgid is None:
        raise VerbsError("on Ethernet an AHAttr needs dgid, the peer's IP address")
    source, gid = node._gid("sgid_index", attr.sgid_index), gid_number(attr.dgid)
    if source.version == 2 and is_ipv4(gid) != is_ipv4(source.gid):
        raise VerbsError(
            f"dgid {attr.dgid} is of another IP version than GID entry {attr.sgid_index}, {source}"
        )
    if attr.dmac is not None:
        mac_number(attr.dmac)
    path = _numbers(attr, (*_GLOBAL, *_given(attr, ("udp_sport", "pcp"))))
    return {"dest_gid": gid, "pcp": path["traffic_class"] >> 5} | path


def _infiniband_path(node: Adapter, attr: AHAttr, connected: bool) -> dict[str, int]:
    for name in _given(attr, ("dmac", "udp_sport", "pcp")):
        require_ethernet(node.params, name)
    gid = None if attr.dgid is None else port_gid(node.params, attr.dgid)
    if attr.dlid is None:
        raise VerbsError("on InfiniBand an AHAttr needs dlid, the peer's LID")
    path = _numbers(attr, ("dlid", "sl"))
    path["path_bits"] = checked("src_path_bits", attr.src_path_bits, 0, registers.HANDLE["path_bits"].mask)
    if not path["dlid"]:
        raise VerbsError("dlid is 0, which is what a port has before it is given a LID")
    if connected:
        node._assigned_lid()
        if path["dlid"] >= FIRST_MULTICAST_LID:
            raise VerbsError(f"dlid is {attr.dlid:#x}; RC and UC need a unicast LID, below 0xc000")
    if gid is None:
        for name in _given(attr, _GLOBAL):
            raise VerbsError(f"{name} is for a GRH, and a path without dgid has none")
        return path
    node._gid("sgid_index", attr.sgid_index)
    return path | _numbers(attr, _GLOBAL) | {"is_global": 1, "dest_gid": gid}


def _given(attr: AHAttr, names: Iterable[str]) -> list[str]:
    return [name for name in names if getattr(attr, name) != getattr(_UNSET, name)]


def _numbers(attr: AHAttr, names: Iterable[str]) -> dict[str, int]:
    return {name: checked(name, getattr(attr, name), 0, registers.HANDLE[name].mask) for name in names}
