"""Whether a listener can serve a REQ, and the path and the partition that the REQ names."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from verbena.models.spec.cm import MTU_INFO, Reason
from verbena.models.spec.ethernet import PRIORITIES
from verbena.models.spec.mad_subnet import MTU_CODES
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import FIRST_MULTICAST_LID, MANAGEMENT_VL, PERMISSIVE_LID
from verbena.sim.cm.messages import Received, caller
from verbena.sim.cm.passive import Offer
from verbena.sim.cm.routes import entry_of, port_mtu
from verbena.sim.cm.terms import PARTITION, SERVICES
from verbena.sim.verbs import AHAttr, QpType
from verbena.sim.verbs.addresses import gid_number, gid_text, group_mac, is_ipv4

if TYPE_CHECKING:
    from verbena.sim.node import Node

_QP_TYPES = {int(service): qp_type for qp_type, service in SERVICES.items()}


class RefusedError(Exception):
    def __init__(self, reason: Reason, info: bytes = b"") -> None:
        self.reason, self.info = reason, info


def screen(node: Node, request: Received, qp_type: QpType | None, path_mtu: int) -> Offer:
    """Raises `RefusedError` unless it can be served with a QP of that type, if any, and at most that MTU."""
    asked = _QP_TYPES.get(request["service"])
    if asked is None or qp_type not in (None, asked):
        raise RefusedError(Reason.INVALID_TRANSPORT_TYPE)
    most = min(path_mtu, port_mtu(node))
    if not 0 < MTU_BYTES.get(request["mtu"], 0) <= most:
        raise RefusedError(Reason.INVALID_MTU, MTU_INFO.pack(mtu=MTU_CODES[most]))
    path = _infiniband_path(node, request) if node.params.infiniband else _ethernet_path(node, request)
    if not (peer := caller(request)):
        raise RefusedError(Reason.CONSUMER_DEFINED)  # To the standard, RDMA-CM is the consumer.
    return Offer(request, peer, asked, path, _pkey(node, request["pkey"]))


def _ethernet_path(node: Node, request: Received) -> AHAttr:
    """The REQ's own packet gives the RoCE version and the next hop, so both must name the same ends."""
    back = request.sender.path or AHAttr()
    own = node.query_gid(back.sgid_index)
    if not own or (request["remote_gid"], request["local_gid"]) != (own.gid, gid_number(str(back.dgid))):
        raise RefusedError(Reason.INVALID_GID)
    tagged = own.vlan is not None and request["sl"] < PRIORITIES
    return _with_route(replace(back, pcp=request["sl"] if tagged else None), request)


def _infiniband_path(node: Node, request: Received) -> AHAttr:
    sender, theirs = request.sender, request["local_gid"]
    back = sender.path or AHAttr()
    dlid, sl, own_lid = request["local_lid"], request["sl"], request["remote_lid"]
    # A REQ that has come through a router cannot know this subnet's LIDs.
    if dlid == PERMISSIVE_LID:
        dlid, sl = sender.lid, sender.sl
    if own_lid == PERMISSIVE_LID:
        own_lid = node.lid + back.src_path_bits
    if (index := entry_of(node, request["remote_gid"])) is None or is_ipv4(theirs) or group_mac(theirs):
        raise RefusedError(Reason.INVALID_GID)
    if not (0 < dlid < FIRST_MULTICAST_LID and node._has_lid(own_lid)):
        raise RefusedError(Reason.INVALID_LID)
    if node.sl_to_vl[sl] == MANAGEMENT_VL:
        raise RefusedError(Reason.INVALID_SL)
    path = AHAttr(dlid=dlid, sl=sl, src_path_bits=own_lid - node.lid)
    if request["subnet_local"] and back.dgid is None:
        return path
    return _with_route(replace(path, dgid=gid_text(theirs), sgid_index=index), request)


def _with_route(path: AHAttr, request: Received) -> AHAttr:
    hop_limit = request["hop_limit"] or AHAttr.hop_limit
    return replace(
        path, traffic_class=request["traffic_class"], flow_label=request["flow_label"], hop_limit=hop_limit
    )


def _pkey(node: Node, theirs: int) -> int:
    """The node's best key that agrees with the peer's. On Ethernet it is a full member of any partition."""
    keys = node.pkeys if node.params.infiniband else (theirs | PARTITION + 1,)
    agreeing = [
        key for key in keys if key & PARTITION == theirs & PARTITION != 0 and key | theirs > PARTITION
    ]
    if not agreeing:
        raise RefusedError(Reason.UNSUPPORTED)
    return max(agreeing)
