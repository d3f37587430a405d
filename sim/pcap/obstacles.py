"""Why a sound packet may still be one that cannot be replayed."""

from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import MULTICAST_QPN, Family, Service
from verbena.models.spec.port import MANAGEMENT_VL, PERMISSIVE_LID
from verbena.models.spec.presets import Parameters
from verbena.models.wire import Packet
from verbena.sim.pcap.addresses import FULL_MEMBER, Lid, Way
from verbena.sim.verbs.types import QP0, QP1

_OPTIONAL_FRAMINGS = {Framing.ROCE_V1: "RoCE v1", Framing.ROCE_V2_IPV6: "IPv6"}


def obstacle(packet: Packet, params: Parameters) -> str | None:
    if "lrh" in packet and not params.infiniband:
        return "they are InfiniBand, and this HCA is for Ethernet; use --preset ib100"
    if "lrh" not in packet and params.infiniband:
        return "they are RoCE, and this HCA is for InfiniBand; use --preset roce100"
    if "bth" not in packet:
        return "raw datagrams have no transport to test"
    if feature := _unsupported(packet, params):
        return f"the HCA does not support {feature}"
    way = Way.of(packet)
    if _is_misaddressed(packet, way) or (params.infiniband and _has_bad_local_route(packet)):
        return "no QP can have that address and number"
    if params.infiniband and packet.lrh.lver:
        return "their LVer is not 0"
    if params.infiniband and packet.bth.dest_qp != QP0 and not packet.bth.pkey & ~FULL_MEMBER:
        return "their P_Key names no partition"
    return None


def _unsupported(packet: Packet, params: Parameters) -> str | None:
    """The feature that the HCA lacks for this packet, if any."""
    framing, opcode = packet.framing, packet.opcode
    if framing in _OPTIONAL_FRAMINGS and framing not in params.framings:
        return f"{_OPTIONAL_FRAMINGS[framing]} in this build"
    if opcode is None:
        return "reserved opcodes"
    if opcode.service not in (Service.RC, Service.UC, Service.UD):
        return opcode.service.name
    if opcode.service is Service.UD and not params.ud:
        return "UD in this build"
    if opcode.family in (Family.ATOMIC, Family.ATOMIC_ACK) and not params.atomics:
        return "atomics in this build"
    return opcode.name if opcode.family is Family.OTHER else None


def _is_misaddressed(packet: Packet, way: Way) -> bool:
    """Whether no QP could be made to take it."""
    group = way.destination.is_multicast
    if group != (packet.bth.dest_qp == MULTICAST_QPN) or (group and "deth" not in packet):
        return True
    if way.sgid is None or way.dgid is None:
        return group
    only_ipv6 = way.framing in (Framing.ROCE_V2_IPV6, Framing.IB_GLOBAL)
    mapped = only_ipv6 and 4 in (way.sgid.version, way.dgid.version)
    return mapped or way.dgid.is_unspecified or way.dgid.is_multicast != group


def _has_bad_local_route(packet: Packet) -> bool:
    source, destination, qp = Lid(packet.lrh.slid), Lid(packet.lrh.dlid), packet.bth.dest_qp
    if (packet.lrh.vl == MANAGEMENT_VL) != (qp == QP0):
        return True
    if "deth" in packet:
        return not destination or (destination == PERMISSIVE_LID and qp != QP0)
    # An answer to the port's own LID would be looped back.
    return qp in (QP0, QP1) or source == destination or not (source.is_unicast and destination.is_unicast)
