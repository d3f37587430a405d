"""Misuse raises an error that names its cause, and changes nothing."""

import numpy as np
import pytest

from verbena.models.spec import registers
from verbena.models.spec.presets import preset
from verbena.sim import DeviceError, Testbed, verbs
from verbena.sim.verbs import Access, AHAttr, QpState, QpType, RecvWR, SendFlags, SendWR, VerbsError, WrOpcode
from verbena.testbench.sim.pair import SMALL, Pair, ready

INIT, RTR, RTS, SQD = QpState.INIT, QpState.RTR, QpState.RTS, QpState.SQD
PATH = {"dgid": "10.0.0.2", "dmac": "02:00:00:00:00:02"}


class Stage(Pair):
    """A pair with one object of every kind on `a`, and QPs in several states."""

    def __init__(self):
        super().__init__(Testbed(preset=SMALL), {"max_send_sge": 2, "max_inline_data": 8}, psn=0)
        a, self.node, self.sge = self.a, self.a.node, self.a.mr.sge(0, 8)
        self.srq, self.ah = verbs.SRQ(a.pd, 16), verbs.AH(a.pd, AHAttr(**PATH))
        self.reset, self.init = a.another(), a.another(srq=self.srq)
        self.init.modify(INIT)
        self.uc, _ = self.another(QpType.UC)
        self.ud, self.raw = ready(a.another(QpType.UD)), ready(a.another(QpType.RAW_PACKET))
        self.context = self.node.open_context()
        self.foreign_pd = verbs.PD(self.context)
        self.foreign_ah = verbs.AH(self.foreign_pd, AHAttr(**PATH))
        self.closed_ah = verbs.AH(a.pd, AHAttr(**PATH))
        self.closed_ah.close()

    def post(self, *wr, **fields):
        """Behind a good request, which must not be posted either."""
        self.a.qp.post_send([self.write(), SendWR(*wr, **fields)])

    def new_ah(self, **fields):
        verbs.AH(self.a.pd, AHAttr(**PATH | fields))


STATES = {
    "is in INIT, and post_send needs RTS": lambda p: p.init.post_send(p.write()),
    "is in RESET, and post_recv needs INIT": lambda p: p.reset.post_recv(RecvWR()),
    "cannot move from RESET to RTS": lambda p: p.reset.modify(RTS),
    "cannot move from INIT to SQD": lambda p: p.init.modify(SQD),
    "cannot move from RTS to SQE": lambda p: p.a.qp.modify(QpState.SQE),
    "qp_state is 9": lambda p: p.a.qp.modify(9),
    "RTR needs ah_attr": lambda p: p.init.modify(RTR),
    "connect needs RESET or INIT": lambda p: verbs.connect(p.reset, p.b.qp),
    "two RC or two UC QPs, not RC and UC": lambda p: verbs.connect(p.reset, p.uc),
    "not UD and UD": lambda p: verbs.connect(p.ud, p.ud),
    "connect sets sq_psn itself": lambda p: verbs.connect(p.reset, p.init, sq_psn=1),
}

ATTRIBUTES = {
    "no attribute 'mtu'": lambda p: p.a.qp.modify(RTS, mtu=256),
    "no attribute 'sq_draining'": lambda p: p.a.qp.modify(SQD, sq_draining=True),
    "ERR takes no attributes": lambda p: p.a.qp.modify(QpState.ERR, timeout=1),
    "path_mtu is 1500": lambda p: p.a.qp.modify(RTS, path_mtu=1500),
    "path_mtu cannot change": lambda p: p.a.qp.modify(RTS, path_mtu=256),
    "retry_cnt is 8; it must be from 0 to 7": lambda p: p.a.qp.modify(RTS, retry_cnt=8),
    "timeout is 1.5; it must be a whole number": lambda p: verbs.connect(p.reset, p.init, timeout=1.5),
    "max_rd_atomic is 65": lambda p: p.a.qp.modify(RTS, max_rd_atomic=65),
    "qkey is -1": lambda p: p.ud.modify(RTS, qkey=-1),
    "lane is 2": lambda p: p.a.qp.modify(RTS, lane=2),
    "the lane cannot change": lambda p: p.a.qp.modify(RTS, lane=1),
    "sq_psn cannot change": lambda p: p.a.qp.modify(RTS, sq_psn=1),
    "rq_psn cannot change": lambda p: p.a.qp.modify(RTS, rq_psn=1),
    "is UD, which has no peer": lambda p: p.ud.modify(RTS, dest_qp_num=5),
    "it must be an AHAttr": lambda p: p.init.modify(RTR, ah_attr="10.0.0.2", dest_qp_num=5),
    # No ARP goes out for a move that is refused anyway.
    "pkey is 65536": lambda p: p.init.modify(RTR, ah_attr=AHAttr(dgid="10.0.0.2"), dest_qp_num=5, pkey=65536),
}

ADDRESSES = {
    "'1:2' is not a MAC address": lambda p: p.tb.add_node(mac="1:2"),
    "'far' is not an IPv4 or IPv6 address": lambda p: p.tb.add_node(ip="far"),
    "'near' is not a MAC address": lambda p: p.new_ah(dmac="near"),
    "flow_label is 1048576": lambda p: p.new_ah(flow_label=1 << 20),
    "pcp is 8": lambda p: p.new_ah(pcp=8),
    "sgid_index is 4; it must be from 0 to 3": lambda p: p.new_ah(sgid_index=4),
    "GID entry 1 of node0 is empty": lambda p: p.new_ah(sgid_index=1),
    "GID entry 2 of node0 is empty": lambda p: p.node.del_gid(2),
    "of another IP version than GID entry 0": lambda p: p.new_ah(dgid="fd00::2"),
    "is already GID entry 0": lambda p: p.node.add_gid("::ffff:10.0.0.1"),
    "version is 3": lambda p: p.node.add_gid("10.0.0.9", version=3),
    "vlan is 4095": lambda p: p.node.add_gid("10.0.0.9", vlan=4095),
    "cannot be a port's own address": lambda p: p.node.add_gid("ff02::1"),
    "10.0.0.2 is not a multicast address": lambda p: p.ud.attach_mcast("10.0.0.2"),
    "only UD has multicast": lambda p: p.uc.attach_mcast("239.0.0.1"),
    "is not attached to 239.0.0.1": lambda p: p.ud.detach_mcast("239.0.0.1"),
    "steer_raw needs RAW_PACKET": lambda p: p.node.steer_raw(p.ud),
    "is not on node1": lambda p: p.b.node.steer_raw(p.raw),
    "is not a UD receive": lambda p: verbs.AH.from_wc(p.a.pd, None, bytes(40)),
}

REQUESTS = {
    "send queue of QP .* room for 16 of its 16 work requests, not 17": lambda p: p.a.qp.post_send(
        [p.write()] * 17
    ),
    "receive queue of QP .* room for 16": lambda p: p.a.qp.post_recv([RecvWR()] * 17),
    "SRQ 0 of node0 has room for 16": lambda p: p.srq.post_recv([RecvWR()] * 17),
    "takes its receives from SRQ 0": lambda p: p.init.post_recv(RecvWR()),
    "takes a SendWR": lambda p: p.a.qp.post_send(RecvWR()),
    "takes a RecvWR": lambda p: p.srq.post_recv(None),
    "opcode 8 is not a WrOpcode": lambda p: p.post(8),
    "UC has no RDMA_READ": lambda p: p.uc.post_send(SendWR(WrOpcode.RDMA_READ)),
    "UD has no RDMA_WRITE": lambda p: p.ud.post_send(p.write(ah=p.ah)),
    "RAW_PACKET has no SEND_WITH_IMM": lambda p: p.raw.post_send(SendWR(WrOpcode.SEND_WITH_IMM)),
    "send_flags 0x10": lambda p: p.post(send_flags=16),
    "rkey is -1": lambda p: p.post(rkey=-1),
    "3 entries, and max_send_sge is 2": lambda p: p.post(sg_list=[p.sge] * 3),
    "2 entries, and max_send_sge is 1": lambda p: p.uc.post_send(SendWR(sg_list=[p.sge] * 2)),
    "5 entries, and a receive takes at most 4": lambda p: p.srq.post_recv(RecvWR([p.sge] * 5)),
    "ATOMIC_FETCH_AND_ADD takes no list": lambda p: p.post(WrOpcode.ATOMIC_FETCH_AND_ADD, [p.sge] * 2),
    "list of SGEs": lambda p: p.post(sg_list=p.sge),
    "unless a send is INLINE": lambda p: p.post(sg_list=[b"bytes"]),
    "9 bytes inline, and max_inline_data is 8": lambda p: p.post(
        sg_list=[p.sge, b"!"], send_flags=SendFlags.INLINE
    ),
    "max_inline_data is 0": lambda p: p.uc.post_send(SendWR(sg_list=[b"!"], send_flags=SendFlags.INLINE)),
    "RDMA_READ cannot be INLINE": lambda p: p.post(WrOpcode.RDMA_READ, send_flags=SendFlags.INLINE),
    "is in no region of PD 0": lambda p: p.post(
        sg_list=[verbs.SGE(p.sge.addr + 8190, 4, p.sge.lkey)], send_flags=SendFlags.INLINE
    ),
    "a UD send needs ah": lambda p: p.ud.post_send(SendWR()),
    "AH 2 of node0 is closed": lambda p: p.ud.post_send(SendWR(ah=p.closed_ah)),
    "qpn is 16777216": lambda p: p.ud.post_send(SendWR(ah=p.ah, remote_qpn=1 << 24)),
}

OBJECTS = {
    "length is 8193": lambda p: p.a.mr.sge(0, 8193),
    "need LOCAL_WRITE": lambda p: verbs.MR(p.a.pd, 1, Access.REMOTE_WRITE),
    "read-only": lambda p: verbs.MR(p.a.pd, b"fixed"),
    "C-contiguous": lambda p: verbs.MR(p.a.pd, np.zeros(8)[::2]),
    "the length of a region": lambda p: verbs.MR(p.a.pd, 2**47),
    "addr is": lambda p: verbs.MR(p.a.pd, 2, addr=2**64 - 1),
    "page_size is 8192": lambda p: verbs.MR(p.a.pd, 1, page_size=8192),
    "for memory regions, and .* is using it": lambda p: verbs.MR(p.a.pd, 1, key=p.a.mr.lkey ^ 1 << 31),
    "for QPs, and .* is using it": lambda p: p.a.another(qp_num=p.a.qp.qp_num ^ 1 << 23),
    "cqe is 32769": lambda p: verbs.CQ(p.node, 32769),
    "max_wr is 32769": lambda p: verbs.SRQ(p.a.pd, 32769),
    "srq_limit is 17": lambda p: p.srq.modify(srq_limit=17),
    "qp_type is 9": lambda p: p.a.another(9),
    "max_send_sge is 5": lambda p: p.a.another(max_send_sge=5),
    "max_inline_data is 65": lambda p: p.a.another(max_inline_data=65),
    "RAW_PACKET QP cannot use an SRQ": lambda p: p.a.another(QpType.RAW_PACKET, srq=p.srq),
    "node0 was given where a verbs.PD is needed": lambda p: verbs.QP(p.node, p.a.cq),
    "on different nodes": lambda p: verbs.QP(p.a.pd, p.b.cq),
    "CQ 0 of node0 and PD 1 of context 1 of node0 are in different contexts": lambda p: verbs.QP(
        p.foreign_pd, p.a.cq
    ),
    "AH 1 of context 1 .* in different contexts": lambda p: p.ud.post_send(SendWR(ah=p.foreign_ah)),
    "CQ 0 of node0 is still used by QP": lambda p: p.a.cq.close(),
    "SRQ 0 of node0 is still used by QP": lambda p: p.srq.close(),
    "PD 0 of node0 is still used": lambda p: p.a.pd.close(),
    "PD 1 of context 1 of node0 is still used by AH": lambda p: p.foreign_pd.close(),
    "context 1 of node0 is still used by PD": lambda p: p.context.close(),
    "lasts until its testbed is closed": lambda p: p.node.close(),
    "no counter 'drops'": lambda p: p.node.counters("drops"),
    "ticks is 65536": lambda p: p.node.moderate_irq(1, 65536),
}

MISUSE = STATES | ATTRIBUTES | ADDRESSES | REQUESTS | OBJECTS


def orders(node):
    """The list to which each later doorbell, setting and command is added, queries aside."""
    seen, write = [], node.driver.write

    def spy(register, *args, **fields):
        if register is not registers.MAILBOX and fields.get("command") != registers.Command.QUERY_QP:
            seen.append((register.name, fields))
        write(register, *args, **fields)

    node.driver.write = spy
    return seen


def contents(node):
    """All that the driver holds."""
    tables = (node._pds, node._mrs, node._cqs, node._qps, node._srqs, node._ahs)
    qps = [(qp.query(), qp.sq.head, qp.rq.head) for qp in node._qps]
    return [*map(list, (*tables, node._gids, node._attachments, node._contexts, node.memory._mappings)), qps]


def refused(node, misuse, cause):
    before, given = contents(node), orders(node)
    with pytest.raises(VerbsError, match=cause):
        misuse()
    assert (given, contents(node)) == ([], before)


@pytest.mark.parametrize("cause", MISUSE)
def test_misuse_names_its_cause_and_changes_nothing(cause):
    p = Stage()
    refused(p.node, lambda: MISUSE[cause](p), cause)
    assert len(p.tb.nodes) == 2
    p.transfer(100)


def attach(p, n):
    p.ud.attach_mcast(f"239.0.0.{n}")
    return lambda: p.ud.detach_mcast(f"239.0.0.{n}")


def add_gid(p, n):
    index = p.node.add_gid(f"10.1.0.{n}")
    return lambda: p.node.del_gid(index)


# How many more fit on the stage, and what makes the nth and returns its undoing.
LIMITS = {
    "all 64 QPs .* parameter qps": (58, lambda p, n: p.a.another().close),
    "all 64 CQs .* parameter cqs": (63, lambda p, n: verbs.CQ(p.node).close),
    "all 64 memory regions .* parameter regions": (63, lambda p, n: verbs.MR(p.a.pd, 1).close),
    "all 16 SRQs .* parameter srqs": (15, lambda p, n: verbs.SRQ(p.a.pd).close),
    "all 32 address handles .* parameter handles": (30, lambda p, n: verbs.AH(p.a.pd, AHAttr(**PATH)).close),
    "all 4 GID entries .* parameter gids": (3, add_gid),
    "all 16 multicast attachments .* parameter attachments": (16, attach),
    "all 128 contexts are in use$": (126, lambda p, n: p.node.open_context().close),
}


@pytest.mark.parametrize("cause", LIMITS)
def test_a_full_table_refuses_until_an_entry_is_given_back(cause):
    p, (room, make) = Stage(), LIMITS[cause]
    undo = [make(p, n) for n in range(room)]
    refused(p.node, lambda: make(p, room), cause)
    undo[1]()
    make(p, room)
    p.transfer(100)


NOT_BUILT = [
    ("requester", lambda p: p.a.qp.post_send(p.write())),
    ("requester", lambda p: p.a.node.netdev),
    ("responder", lambda p: p.a.qp.post_recv(RecvWR())),
    ("responder", lambda p: verbs.SRQ(p.a.pd)),
    ("responder", lambda p: p.a.node.steer_raw(p.a.qp)),
    ("responder", lambda p: verbs.AH(p.a.pd, AHAttr(dgid="10.0.0.2"))),
    ("atomics", lambda p: p.a.qp.post_send(SendWR(WrOpcode.ATOMIC_CMP_AND_SWP, [p.a.mr.sge(0, 8)]))),
    ("ud", lambda p: p.a.another(QpType.UD)),
    ("ud", lambda p: verbs.AH(p.a.pd, AHAttr(**PATH))),
    ("ipv6", lambda p: p.a.node.add_gid("fd00::1")),
    ("ipv6", lambda p: p.tb.add_node(ip="fd00::1")),
    ("roce_v1", lambda p: p.a.node.add_gid("fd00::1", version=1)),
]


@pytest.mark.parametrize(("parameter", "misuse"), NOT_BUILT)
def test_a_part_that_is_not_built_is_named_by_its_parameter(parameter, misuse):
    p = Pair(Testbed(preset=preset(SMALL, **{parameter: 0})))
    refused(p.a.node, lambda: misuse(p), f"needs the build parameter {parameter}, which is off")


@pytest.mark.parametrize(("parameter", "value"), [("qps", 32), ("gids", 8), ("lanes", 1), ("atomics", 0)])
def test_the_driver_notices_another_build(parameter, value):
    driver = Testbed(preset=SMALL).add_node().driver
    with pytest.raises(DeviceError, match=rf"built with {parameter}=\d+, not {value}"):
        driver.probe(preset(SMALL, **{parameter: value}))


def test_a_connect_that_one_end_refuses_moves_neither():
    p = Pair()
    near, far = p.a.another(), p.b.another()
    p.a.node.add_gid("fd00::1", version=1)
    p.b.node.add_gid("10.0.1.2")
    refused(p.a.node, lambda: verbs.connect(near, far, sgid_index=1), "of another IP version")


def test_nothing_outlives_its_testbed():
    p = Stage()
    p.tb.close()
    for misuse in (
        lambda: p.srq.post_recv(RecvWR()),
        lambda: p.node.add_gid("10.0.0.9"),
        lambda: verbs.CQ(p.context),
        p.a.mr.renew,
        p.a.cq.req_notify,
        p.node.get_cq_event,
        p.node.start_netdev,
    ):
        with pytest.raises(VerbsError, match="is closed"):
            misuse()
