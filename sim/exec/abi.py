"""What the library and the simulator agree on: the calls, and the layout of libibverbs' structures.

The library is compiled with assertions that these layouts are those of the installed header.
"""

import ctypes
import struct
from collections.abc import Iterator
from enum import IntEnum, IntFlag
from typing import Any

SOCKET_VARIABLE, TICKET_VARIABLE = "VERBENA_EXEC_SOCKET", "VERBENA_EXEC_TICKET"
PORT = 1

REQUEST_WORDS = 8
REQUEST = struct.Struct(f"{REQUEST_WORDS}Q")
"""A `Verb` and its arguments. An object is known by the address of its structure in the program."""
REPLY = struct.Struct("q")
"""A result, or minus an errno."""

Verb = IntEnum(
    "Verb",
    """ATTACH OPEN_DEVICE CLOSE_DEVICE QUERY_DEVICE QUERY_PORT QUERY_GID QUERY_PKEY DESTROY GET_EVENT
    ALLOC_PD REG_MR CREATE_CHANNEL CREATE_CQ POLL_CQ REQ_NOTIFY_CQ CREATE_SRQ MODIFY_SRQ QUERY_SRQ
    CREATE_QP MODIFY_QP QUERY_QP MULTICAST CREATE_AH INIT_AH_FROM_WC POST_SEND POST_RECV""",
)


class QpMask(IntFlag):
    STATE = 1 << 0
    CUR_STATE = 1 << 1
    EN_SQD_ASYNC_NOTIFY = 1 << 2
    ACCESS_FLAGS = 1 << 3
    PKEY_INDEX = 1 << 4
    PORT = 1 << 5
    QKEY = 1 << 6
    AV = 1 << 7
    PATH_MTU = 1 << 8
    TIMEOUT = 1 << 9
    RETRY_CNT = 1 << 10
    RNR_RETRY = 1 << 11
    RQ_PSN = 1 << 12
    MAX_QP_RD_ATOMIC = 1 << 13
    MIN_RNR_TIMER = 1 << 15
    SQ_PSN = 1 << 16
    MAX_DEST_RD_ATOMIC = 1 << 17
    DEST_QPN = 1 << 20


class Ibv(IntEnum):
    """Other constants, by their names less `IBV_`."""

    ACCESS_MW_BIND = 1 << 4
    ACCESS_ZERO_BASED = 1 << 5
    ACCESS_HUGETLB = 1 << 7
    ACCESS_OPTIONAL_RANGE = (1 << 30) - (1 << 20)
    ATOMIC_HCA = 1
    DEVICE_SYS_IMAGE_GUID = 1 << 11
    DEVICE_RC_RNR_NAK_GEN = 1 << 12
    GID_TYPE_IB = 0
    GID_TYPE_ROCE_V1 = 1
    GID_TYPE_ROCE_V2 = 2
    LINK_LAYER_INFINIBAND = 1
    LINK_LAYER_ETHERNET = 2
    QPF_GRH_REQUIRED = 1
    SRQ_LIMIT = 2
    WC_GRH = 1
    WC_WITH_IMM = 2
    WC_WITH_INV = 8


u8, u16, u32, u64 = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64
be64 = u64.__ctype_be__
pointer = u64
Gid = u8 * 16

_CHECKED: list[Any] = []


def _layout(name: str, *runs: tuple[Any, str], kind: type = ctypes.Structure) -> Any:
    """Each run is a type and the names of the fields that have it. One with no name is only a part."""
    fields = [(field, ctype) for ctype, names in runs for field in names.split()]
    layout = type(name or "part", (kind,), {"_fields_": fields})
    if name:
        _CHECKED.append(layout)
    return layout


# Fields that later versions of libibverbs added at the end are left out, since a program may lack them.
# fmt: off
DeviceAttr = _layout(
    "ibv_device_attr", (ctypes.c_char * 64, "fw_ver"), (be64, "node_guid sys_image_guid"),
    (u64, "max_mr_size page_size_cap"),
    (u32, "vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq"),
    (u32, "max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom"),
    (u32, "max_ee_init_rd_atom atomic_cap max_ee max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp"),
    (u32, "max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr"),
    (u32, "max_srq max_srq_wr max_srq_sge"), (u16, "max_pkeys"), (u8, "local_ca_ack_delay phys_port_cnt"),
)
PortAttr = _layout(
    "ibv_port_attr",
    (u32, "state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr"),
    (u16, "pkey_tbl_len lid sm_lid"),
    (u8, "lmc max_vl_num sm_sl subnet_timeout init_type_reply active_width active_speed phys_state"),
    (u8, "link_layer flags"),
)
GidEntry = _layout("ibv_gid_entry", (Gid, "gid"), (u32, "gid_index port_num gid_type ndev_ifindex"))
GlobalRoute = _layout(
    "ibv_global_route", (Gid, "dgid"), (u32, "flow_label"), (u8, "sgid_index hop_limit traffic_class")
)
AhAttr = _layout(
    "ibv_ah_attr", (GlobalRoute, "grh"), (u16, "dlid"),
    (u8, "sl src_path_bits static_rate is_global port_num"),
)
SrqAttr = _layout("ibv_srq_attr", (u32, "max_wr max_sge srq_limit"))
QpCap = _layout("ibv_qp_cap", (u32, "max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data"))
QpInitAttr = _layout(
    "ibv_qp_init_attr", (pointer, "qp_context send_cq recv_cq srq"), (QpCap, "cap"),
    (u32, "qp_type sq_sig_all"),
)
QpAttr = _layout(
    "ibv_qp_attr",
    (u32, "qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags"),
    (QpCap, "cap"), (AhAttr, "ah_attr alt_ah_attr"), (u16, "pkey_index alt_pkey_index"),
    (u8, "en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout"),
    (u8, "retry_cnt rnr_retry alt_port_num alt_timeout"),
)
Sge = _layout("ibv_sge", (u64, "addr"), (u32, "length lkey"))
RecvWr = _layout("ibv_recv_wr", (u64, "wr_id"), (pointer, "next sg_list"), (u32, "num_sge"))
_Remote = _layout(
    "",
    (_layout("", (u64, "remote_addr"), (u32, "rkey")), "rdma"),
    (_layout("", (u64, "remote_addr compare_add swap"), (u32, "rkey")), "atomic"),
    (_layout("", (pointer, "ah"), (u32, "remote_qpn remote_qkey")), "ud"),
    kind=ctypes.Union,
)
SendWr = _layout(
    "ibv_send_wr", (u64, "wr_id"), (pointer, "next sg_list"), (u32, "num_sge opcode send_flags imm_data"),
    (_Remote, "wr"),
)
Wc = _layout(
    "ibv_wc", (u64, "wr_id"), (u32, "status opcode vendor_err byte_len imm_data qp_num src_qp wc_flags"),
    (u16, "pkey_index slid"), (u8, "sl dlid_path_bits"),
)
AsyncEvent = _layout("ibv_async_event", (pointer, "element"), (u32, "event_type"))
# fmt: on


def header() -> str:
    """All this in C, to follow <infiniband/verbs.h>."""
    facts = [f"IBV_QP_{name} == {mask:d}" for name, mask in QpMask.__members__.items()]
    facts += [f"IBV_{name} == {value:d}" for name, value in Ibv.__members__.items()]
    for layout in _CHECKED:
        name = f"struct {layout.__name__}"
        facts.append(f"sizeof({name}) >= {ctypes.sizeof(layout)}")
        for path, offset, size in _places(layout):
            facts.append(f"offsetof({name}, {path}) == {offset} && sizeof((({name} *)0)->{path}) == {size}")
    lines = [
        f'#define SOCKET_VARIABLE "{SOCKET_VARIABLE}"',
        f'#define TICKET_VARIABLE "{TICKET_VARIABLE}"',
        f"enum {{ PORT = {PORT}, REQUEST_WORDS = {REQUEST_WORDS} }};",
        f"enum {{ {', '.join(f'{verb.name} = {verb.value}' for verb in Verb)} }};",
        *(f'_Static_assert({fact}, "libibverbs differs: {fact}");' for fact in facts),
    ]
    return "\n".join(lines) + "\n"


def _places(layout: Any) -> Iterator[tuple[str, int, int]]:
    """The path, offset and size of each field that has no fields itself."""
    for name, ctype in layout._fields_:
        place = getattr(layout, name)
        if hasattr(ctype, "_fields_"):
            yield from ((f"{name}.{path}", place.offset + at, size) for path, at, size in _places(ctype))
        else:
            yield name, place.offset, place.size
