"""What the device and its port say of themselves."""

import ctypes
from importlib import metadata

from verbena.models.spec import mad_subnet, registers, rings
from verbena.models.spec.opcodes import MAX_MESSAGE_BYTES
from verbena.models.spec.port import PortState
from verbena.models.spec.presets import MAX_MTU
from verbena.sim.exec import abi
from verbena.sim.exec.abi import Ibv
from verbena.sim.exec.program import Program
from verbena.sim.node import Node
from verbena.sim.subnet.port_info import nearest_rate
from verbena.sim.verbs.addresses import eui64
from verbena.sim.verbs.mr import MAX_REGION_PAGES
from verbena.sim.verbs.types import checked

_PAGE_BYTES = 1 << rings.PAGE_SHIFTS[0]
_RING_ENTRIES = 1 << rings.MAX_RING_LOG
_SPEEDS = ("SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR")
"""By their bits in `active_speed`."""
_GID_TYPES = {None: Ibv.GID_TYPE_IB, 1: Ibv.GID_TYPE_ROCE_V1, 2: Ibv.GID_TYPE_ROCE_V2}


def check_port(number: int) -> None:
    checked("port_num", number, abi.PORT, abi.PORT)


def query_device(program: Program, result: int) -> None:
    node, params = program.node, program.node.params
    guid = node.guid if params.infiniband else eui64(node._mac)
    attr = abi.DeviceAttr(
        fw_ver=metadata.version("verbena").encode(),
        node_guid=guid,
        sys_image_guid=guid,
        hw_ver=registers.MAP_VERSION,
        device_cap_flags=Ibv.DEVICE_SYS_IMAGE_GUID | Ibv.DEVICE_RC_RNR_NAK_GEN,
        phys_port_cnt=1,
        max_pkeys=len(_pkeys(node)),
        max_pd=node._pds._size,
        max_mr=params.regions,
        max_mr_size=MAX_REGION_PAGES * _PAGE_BYTES,
        page_size_cap=_PAGE_BYTES,
        max_qp=params.qps - len(node._qps._spared),
        max_cq=params.cqs,
        max_srq=params.srqs,
        max_ah=params.handles,
        max_res_rd_atom=params.qps * rings.MAX_READ_DEPTH,
        atomic_cap=Ibv.ATOMIC_HCA if params.atomics else 0,
        **dict.fromkeys(("max_qp_wr", "max_cqe", "max_srq_wr"), _RING_ENTRIES),
        **dict.fromkeys(("max_sge", "max_sge_rd", "max_srq_sge"), rings.MAX_SGE),
        **dict.fromkeys(("max_qp_rd_atom", "max_qp_init_rd_atom"), rings.MAX_READ_DEPTH),
        **dict.fromkeys(
            ("max_mcast_grp", "max_mcast_qp_attach", "max_total_mcast_qp_attach"), params.attachments
        ),
    )
    program.store(result, attr)


def query_port(program: Program, port: int, result: int) -> None:
    check_port(port)
    node, params = program.node, program.node.params
    rate = nearest_rate(params.link_gbps)
    attr = abi.PortAttr(
        phys_state=mad_subnet.PhysicalState.LINK_UP,
        max_mtu=mad_subnet.MTU_CODES[MAX_MTU],
        active_mtu=mad_subnet.MTU_CODES[MAX_MTU],
        max_msg_sz=MAX_MESSAGE_BYTES,
        gid_tbl_len=params.gids,
        pkey_tbl_len=len(_pkeys(node)),
        active_width=mad_subnet.WIDTH_CODES[rate.width],
        active_speed=1 << _SPEEDS.index(rate.speed) if rate.speed in _SPEEDS else 0,
    )
    attr.bad_pkey_cntr, attr.qkey_viol_cntr = node.counters("rx_pkey_error", "rx_qkey_error").values()
    if params.infiniband:
        attr.link_layer, attr.state = Ibv.LINK_LAYER_INFINIBAND, node.port.state
        attr.lid, attr.lmc, attr.max_vl_num = node.lid, node.lmc, mad_subnet.VL_CODES[params.lanes]
    else:
        attr.link_layer, attr.state = Ibv.LINK_LAYER_ETHERNET, PortState.ACTIVE
        attr.flags, attr.max_vl_num = Ibv.QPF_GRH_REQUIRED, mad_subnet.VL_CODES[1]
    program.store(result, attr)


def query_gid(program: Program, port: int, index: int, result: int, flags: int, size: int) -> bool:
    """False if the entry is empty."""
    check_port(port)
    checked("flags", flags, 0, 0)
    checked("entry_size", size, ctypes.sizeof(abi.GidEntry), 1 << 16)
    entry = abi.GidEntry(gid_index=index, port_num=port)
    if found := program.node.query_gid(index):
        entry.gid[:], entry.gid_type = found.gid.to_bytes(16, "big"), _GID_TYPES[found.version]
    program.store(result, entry)
    return found is not None


def query_pkey(program: Program, port: int, index: int, result: int) -> None:
    check_port(port)
    keys = _pkeys(program.node)
    program.store(result, keys[checked("index", index, 0, len(keys) - 1)].to_bytes(2, "big"))


def _pkeys(node: Node) -> tuple[int, ...]:
    return node.pkeys if node.params.infiniband else (registers.P_KEY.reset(),)
