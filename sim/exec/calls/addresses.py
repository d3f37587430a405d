"""Paths, address handles and multicast groups."""

from dataclasses import replace
from typing import Any

from verbena.models.spec import headers, rings
from verbena.sim import verbs
from verbena.sim.exec import abi
from verbena.sim.exec.calls.device import check_port
from verbena.sim.exec.program import Program, Qp
from verbena.sim.verbs import Framing, VerbsError
from verbena.sim.verbs.addresses import IPV4_MAPPED, gid_number, gid_text
from verbena.sim.verbs.ah import way_back


def path(program: Program, attr: Any) -> verbs.AHAttr:
    """From an `ibv_ah_attr`. Fields that mean nothing on the link layer are ignored."""
    check_port(attr.port_num)
    grh, result = attr.grh, verbs.AHAttr()
    if attr.is_global:
        route = {
            name: getattr(grh, name) for name in ("sgid_index", "traffic_class", "flow_label", "hop_limit")
        }
        result = verbs.AHAttr(dgid=_address(grh.dgid), **route)
    if program.node.params.infiniband:
        return replace(result, dlid=attr.dlid, sl=attr.sl, src_path_bits=attr.src_path_bits)
    if result.dgid is None:
        raise VerbsError("on RoCE a path needs is_global and a GID; the pingpong programs take `-g 0`")
    hop_limit = grh.hop_limit or verbs.AHAttr.hop_limit
    return replace(result, dmac=program.host.fabric.neighbour(result.dgid), hop_limit=hop_limit)


def create_ah(program: Program, new: int, pd: int, attr: int) -> None:
    ah = verbs.AH(program.get(pd, verbs.PD), path(program, program.load(abi.AhAttr, attr)))
    program.add(new, ah, ah.context)


def init_ah_from_wc(program: Program, port: int, completion: int, grh: int, result: int) -> None:
    check_port(port)
    given = program.load(abi.Wc, completion)
    area = program.read(grh, rings.GRH_AREA_BYTES) if given.wc_flags & abi.Ibv.WC_GRH else b""
    wc = verbs.WC(
        wr_id=0,
        status=verbs.WcStatus.SUCCESS,
        opcode=verbs.WcOpcode.RECV,
        byte_len=0,
        imm_data=None,
        qp_num=0,
    )
    if program.node.params.infiniband:
        wc.framing = Framing.IB_GLOBAL if area else Framing.IB_LOCAL
        wc.slid, wc.sl, wc.dlid_path_bits = given.slid, given.sl, given.dlid_path_bits
    elif area:
        wc.framing = _roce_framing(program, area)
    back = way_back(program.node, wc, area)
    attr = abi.AhAttr(dlid=back.dlid or 0, sl=back.sl, src_path_bits=back.src_path_bits, port_num=port)
    if back.dgid:
        dgid = abi.Gid(*gid_number(back.dgid).to_bytes(16, "big"))
        attr.grh = abi.GlobalRoute(dgid, back.flow_label, back.sgid_index, back.hop_limit, back.traffic_class)
        attr.is_global = 1
    program.store(result, attr)


def multicast(program: Program, qp: int, gid: int, attach: int) -> None:
    member, group = program.get(qp, Qp), _address(program.load(abi.Gid, gid))
    (member.attach_mcast if attach else member.detach_mcast)(group)


def _address(gid: Any) -> str:
    return gid_text(int.from_bytes(gid, "big"))


def _roce_framing(program: Program, area: bytes) -> Framing:
    """An `ibv_wc` does not tell, and the bytes before an IPv4 header are whatever the buffer held."""
    ipv4 = headers.IPV4.unpack(area[-headers.IPV4.size :])
    is_udp = (ipv4["version"], ipv4["protocol"]) == (4, headers.IP_PROTOCOL_UDP)
    if is_udp and program.node._known_mac(IPV4_MAPPED | ipv4["dst"]):
        return Framing.ROCE_V2_IPV4
    is_grh = headers.IPV6.unpack(area)["next_header"] == headers.GRH_NEXT_HEADER_BTH
    return Framing.ROCE_V1 if is_grh else Framing.ROCE_V2_IPV6
