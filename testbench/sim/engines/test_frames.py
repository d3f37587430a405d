"""The HCA's own frames, of every opcode and framing, as scapy and tshark judge them."""

import zlib
from itertools import product
from typing import NamedTuple

import pytest
from scapy.contrib.roce import BTH, GRH
from scapy.layers.inet import IP
from scapy.layers.l2 import Dot1Q
from scapy.utils import rdpcap

from verbena.models.spec.opcodes import OPCODES, Family, Nak, Service
from verbena.sim import Testbed, verbs
from verbena.sim.verbs import WrOpcode
from verbena.testbench.models.wire.outside import tshark

SPOKEN = {
    code
    for code, opcode in OPCODES.items()
    if opcode.service in (Service.RC, Service.UC, Service.UD) and opcode.family is not Family.OTHER
}
MTU, SIZES = 256, (22, 603)
WORD, ADDEND, SWAPPED, IMMEDIATE, QKEY = (
    0x0102030405060708,
    0x1111,
    0xFEDCBA9876543210,
    0xA1B2C3D4,
    0x51525354,
)
KEY, VLAN, PCP, TRAFFIC_CLASS, HOPS = 0x61626364, 1234, 5, 0x1A, 33


class Network(NamedTuple):
    version: int
    addresses: tuple[str, str]
    group: str
    fields: tuple[str, str, str, str]
    """tshark's names for the source, the destination, the traffic class and the hop limit."""


NETWORKS = {
    "ipv4": Network(2, ("192.0.2.1", "192.0.2.2"), "239.1.2.3", ("ip.src", "ip.dst", "ip.dsfield", "ip.ttl")),
    "ipv6": Network(
        2, ("2001:db8::1", "2001:db8::2"), "ff0e::7", ("ipv6.src", "ipv6.dst", "ipv6.tclass", "ipv6.hlim")
    ),
    "v1": Network(
        1,
        ("fe80::1", "fe80::2"),
        "ff0e::7",
        tuple(f"infiniband.grh.{f}" for f in ("sgid", "dgid", "tclass", "hoplmt")),
    ),
}


class Side:
    def __init__(self, node, network, address, vlan):
        self.node, self.address = node, address
        self.gid = node.add_gid(address, version=network.version, vlan=vlan)
        self.pd, self.cq = verbs.PD(node), verbs.CQ(node)
        self.region, self.inbox = verbs.MR(self.pd, 1024), verbs.MR(self.pd, 1024)

    def path(self, address, mac=None):
        marks = {"traffic_class": TRAFFIC_CLASS, "hop_limit": HOPS, "pcp": PCP}
        return verbs.AHAttr(dgid=address, dmac=mac, sgid_index=self.gid, **marks)

    def bring_up(self, qp, **attrs):
        qp.modify(verbs.QpState.INIT, path_mtu=MTU, qkey=QKEY, **attrs)
        qp.modify(verbs.QpState.RTR)
        qp.modify(verbs.QpState.RTS)


def pair(a, b, qp_type):
    near, far = (verbs.QP(side.pd, side.cq, qp_type=qp_type) for side in (a, b))
    for side, qp, peer, peer_qp in ((a, near, b, far), (b, far, a, near)):
        way = {"ah_attr": side.path(peer.address, peer.node.mac), "dest_qp_num": peer_qp.qp_num}
        side.bring_up(qp, **{} if qp_type is verbs.QpType.UD else way)
    far.post_recv([verbs.RecvWR([b.inbox.sge()])] * 16)
    return near, far


def converse(a, b, group):
    def do(qp, opcode, size, **fields):
        place = {"remote_addr": b.region.addr, "rkey": b.region.rkey, "imm_data": IMMEDIATE}
        qp.post_send(verbs.SendWR(opcode, [a.inbox.sge(0, size)], **place | fields))
        assert a.cq.wait()[0].status is verbs.WcStatus.SUCCESS

    (rc, _), (uc, _), (ud, listener) = (pair(a, b, verbs.QpType[name]) for name in ("RC", "UC", "UD"))
    sends = (WrOpcode.SEND, WrOpcode.SEND_WITH_IMM)
    a.node.wire.drop(lambda packet: not packet.opcode.last)  # for a sequence NAK
    for qp, opcode, size in product(
        (rc, uc), (WrOpcode.RDMA_WRITE, WrOpcode.RDMA_WRITE_WITH_IMM, *sends), SIZES
    ):
        do(qp, opcode, size)
    b.cq.wait(12)
    for size in SIZES:
        do(rc, WrOpcode.RDMA_READ, size)
        with verbs.MR(b.pd, 1, key=KEY, invalidatable=True):
            do(rc, WrOpcode.SEND_WITH_INV, size, invalidate_rkey=KEY)
    b.region.array[:8].view("<u8")[0] = WORD
    do(rc, WrOpcode.ATOMIC_FETCH_AND_ADD, 8, compare_add=ADDEND)
    do(rc, WrOpcode.ATOMIC_CMP_AND_SWP, 8, compare_add=WORD + ADDEND, swap=SWAPPED)
    ways = (a.path(b.address, b.node.mac), listener.qp_num), (a.path(group), verbs.MULTICAST_QPN)
    for opcode, (path, number) in product(sends, ways):
        do(ud, opcode, SIZES[0], ah=verbs.AH(a.pd, path), remote_qpn=number, remote_qkey=QKEY)


@pytest.fixture(
    scope="module",
    params=product(("model", "rtl"), NETWORKS, (None, VLAN)),
    ids=lambda param: "-".join(map(str, filter(None, param))),
)
def capture(request, tmp_path_factory):
    engine, name, vlan = request.param
    network, path = NETWORKS[name], tmp_path_factory.mktemp("frames") / "all.pcap"
    with Testbed(engine) as testbed:
        nodes = testbed.back_to_back()
        nodes[0].wire.tap(path)
        sides = [
            Side(node, network, address, vlan) for node, address in zip(nodes, network.addresses, strict=True)
        ]
        converse(*sides, network.group)
        testbed.run(5000)
    return path, network, vlan


def v1_icrc(grh):
    """scapy knows these headers, but works out an ICRC only over UDP."""
    masked = grh.copy()
    masked.tclass, masked.flowlabel, masked.hoplmt = 0xFF, 0xFFFFF, 0xFF
    masked[BTH].fecn, masked[BTH].becn, masked[BTH].resv6 = 1, 1, 0x3F
    return int.from_bytes(zlib.crc32(b"\xff" * 8 + bytes(masked)[:-4]).to_bytes(4, "little"))


def test_scapy_agrees_with_every_icrc_and_checksum(capture):
    path, network, vlan = capture
    opcodes = set()
    for packet in rdpcap(str(path)):
        if network.version == 1:
            grh = GRH(bytes((packet[Dot1Q] if vlan else packet).payload))
            bth = grh[BTH]
            assert bth.icrc == v1_icrc(grh)
        else:
            sent, bth = bytes(packet), packet[BTH]
            bth.icrc = None
            if IP in packet:
                packet[IP].chksum = None
            assert bytes(packet) == sent
        opcodes.add(bth.opcode)
    assert opcodes == SPOKEN


OPERANDS = {
    "infiniband.atomiceth.swapdt": {ADDEND, SWAPPED},
    "infiniband.atomiceth.cmpdt": {0, WORD + ADDEND},
    "infiniband.atomicacketh.origremdt": {WORD, WORD + ADDEND},
    "infiniband.deth.q_key": {QKEY},
    "infiniband.aeth.syndrome.error_code": {Nak.PSN_SEQUENCE},
}
RAW_OPERANDS = {"infiniband.immdt": IMMEDIATE, "infiniband.ieth": KEY}


def test_tshark_finds_nothing_malformed_and_reads_what_was_asked_for(capture):
    path, network, vlan = capture
    tag = ("vlan.id", "vlan.priority")
    rows = tshark(
        path, "_ws.malformed", "infiniband.bth.opcode", *network.fields, *tag, *OPERANDS, *RAW_OPERANDS
    )
    assert {int(row["infiniband.bth.opcode"]) for row in rows} == SPOKEN
    assert {row["_ws.malformed"] for row in rows} == {""}
    source, destination, traffic_class, hops = network.fields
    a, b = network.addresses
    assert {(row[source], row[destination]) for row in rows} == {(a, b), (b, a), (a, network.group)}
    assert {(int(row[traffic_class], 0), int(row[hops])) for row in rows} == {(TRAFFIC_CLASS, HOPS)}
    assert {tuple(row[field] for field in tag) for row in rows} == {
        (str(VLAN), str(PCP)) if vlan else ("", "")
    }
    for field, values in OPERANDS.items():
        assert {int(row[field], 0) for row in rows if row[field]} == values, field
    for field, value in RAW_OPERANDS.items():
        assert {row[field] for row in rows} == {"", f"{value:08x}"}, field
