"""LIDs and the LMC, the GRH, and the headers of the packets that leave."""

from dataclasses import replace

from verbena.models.spec import registers
from verbena.models.spec.codes import QpState
from verbena.models.spec.opcodes import Operation as Op
from verbena.models.wire import Packet
from verbena.sim import verbs
from verbena.sim.verbs.addresses import gid_number
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.frames import still_works
from verbena.testbench.hca.cases.infiniband.support import hca_drops, write_now
from verbena.testbench.hca.cases.multicast import members
from verbena.testbench.hca.cases.services import (
    GLOBAL,
    GRH,
    RC,
    UC,
    UD,
    datagram,
    every_operation,
    feed,
    speaking,
    ways,
)
from verbena.testbench.hca.cases.support import MTU, WIDE, admit, counting, row
from verbena.testbench.hca.cases.ud import delivers
from verbena.testbench.hca.ends import QKEY

SL, PKEY = 13, 0x9234
ROUTED = {"traffic_class": 0xA6, "hop_limit": 0x93, "flow_label": 0x9BCDE}


def fancy(path):
    return replace(path, sl=SL, src_path_bits=5, **ROUTED if path.dgid else {})


def outgoing(peer, opcode, psn, **fields):
    """The packet that the peer's QP must send by a `fancy` path."""
    node = peer.end.node
    fields |= {"vl": SL % node.params.lanes, "sl": SL, "dlid": peer.LID, "slid": node.lid + 5}
    if peer.path.dgid:
        fields |= {"sgid": node.query_gid(peer.path.sgid_index).gid, "dgid": gid_number(peer.ip)}
        fields |= {"tclass": 0xA6, "hop_limit": 0x93, "flow_label": 0x9BCDE, "next_header": 0x1B}
    return Packet.build(peer.framing, opcode, psn=psn, dest_qp=peer.QPN, pkey=PKEY, **fields).encode()


@case(presets=IB_BOTH, cocotb=IB_NARROW)
def requests_answers_and_datagrams_carry_every_field_of_their_path(rig):
    rig.a.set_lid(rig.a.lid, lmc=3)
    admit(rig.a, PKEY)
    for way in ways(rig):
        with speaking(way, rig.a) as index:
            end, peer = rig.raw(100, sgid_index=index, state=QpState.INIT)
            peer.path = fancy(peer.path)
            peer.connect(pkey=PKEY)
            end.write(5, remote_addr=0x0102030405060708, rkey=0xF1F2F3F4)
            data, target = end.data[:5], {"va": 0x0102030405060708, "rkey": 0xF1F2F3F4, "dma_len": 5}
            assert peer.wire.recv().data == outgoing(
                peer, Op.WRITE_ONLY, 0, ack_req=1, payload=data, **target
            )
            peer.read(0, 5, pkey=PKEY, dlid=rig.a.lid + 5)
            assert peer.wire.recv().data == outgoing(peer, Op.READ_RESPONSE_ONLY, 0, msn=1, payload=data)

            end, peer = rig.raw(100, qp_type=UD, sgid_index=index, pkey=PKEY)
            end.aim(fancy(peer.path), peer.QPN, QKEY)
            end.send(7, imm_data=9)
            fields = {"qkey": QKEY, "src_qp": end.qp.qp_num, "imm": 9, "payload": end.data[:7]}
            assert peer.wire.recv().data == outgoing(peer, 0x65, 0, **fields)


@case(presets=IB_BOTH)
def a_port_answers_to_the_lids_of_its_lmc_and_a_completion_says_which(rig):
    end, peer = rig.raw(qp_type=UD)
    base = rig.a.lid
    for lmc in range(8):
        rig.a.set_lid(base, lmc)
        last = (1 << lmc) - 1
        with row(lmc):
            astray = [datagram(peer, dlid=dlid) for dlid in (base - 1, base + last + 1)]
            hca_drops(rig, peer, "rx_wrong_address", astray)
            for bits in (0, last, rig.random.randint(0, last)):
                slid, sl = rig.random.randrange(1, 0xC000), rig.random.randrange(16)
                end.receive(GRH)
                feed(peer, [datagram(peer, dlid=base + bits, slid=slid, sl=sl)])
                (wc,) = end.succeed()
                assert (wc.slid, wc.sl, wc.dlid_path_bits) == (slid, sl, bits)
    end.untouched()


@case(presets=IB_NARROW)
def the_low_lmc_bits_of_the_slid_come_from_the_path_and_not_from_the_base(rig):
    end, peer = rig.raw(qp_type=UD)
    end.aim(replace(peer.path, src_path_bits=0x55), peer.QPN, QKEY)
    for lmc, slid in ((0, 0x12AA), (1, 0x12AB), (3, 0x12AD), (7, 0x12D5)):
        write_now(rig.a, registers.LID, base=0x12AA, lmc=lmc)
        end.send(0)
        with row(lmc):
            assert peer.recv().lrh.slid == slid
            end.succeed()
            delivers(peer, datagram(peer, b"data", dlid=slid))


@case(presets=IB_NARROW)
def a_connected_qp_takes_only_the_lid_of_its_own_path_bits(rig):
    rig.a.set_lid(base := rig.a.lid, lmc=2)
    for kind in (UC, RC):
        _, peer = rig.raw(qp_type=kind, state=QpState.INIT)
        peer.path = replace(peer.path, src_path_bits=0x7E)
        peer.connect()
        hca_drops(rig, peer, "rx_wrong_peer", [peer.writing(0, b"data", dlid=base + n) for n in (0, 1, 3)])
    peer.write(0, dlid=base + 2)
    assert peer.hears("ACK 0")[0].lrh.slid == base + 2


@case(presets=IB_NARROW)
def a_port_without_a_lid_takes_nothing_until_it_has_one(rig):
    _, peer = rig.raw()
    lid = rig.a.lid
    write_now(rig.a, registers.LID, base=0, lmc=2)
    hca_drops(rig, peer, "rx_wrong_address", [peer.writing(0, b"data", dlid=dlid) for dlid in (0, 1, lid)])
    rig.a.set_lid(lid)
    still_works(peer)


@case(presets=IB_BOTH)
def packets_for_any_of_the_ports_lids_loop_back_and_those_beside_them_do_not(rig):
    rig.a.set_lid(base := rig.a.lid, lmc=2)
    ends = [rig.end(rig.a, **WIDE) for _ in range(2)]
    for end, peer, ours, theirs in ((*ends, 1, 3), (*ends[::-1], 3, 1)):
        end.peer, path = peer, verbs.AHAttr(dlid=base + theirs, src_path_bits=ours, sl=1)
        end.bring_up(QpState.RTS, ah_attr=path, dest_qp_num=peer.qp.qp_num, path_mtu=MTU)
    end, peer = rig.raw(qp_type=UD)
    with counting(rig.a.port, port_xmit_packets=0, port_rcv_packets=0):
        every_operation(*ends)
        end.aim(verbs.AHAttr(dlid=base + 2, src_path_bits=1, sl=11), end.qp.qp_num, QKEY)
        end.receive()
        end.send(0, send_flags=0)
        (wc,) = end.succeed()
        assert (wc.slid, wc.sl, wc.dlid_path_bits) == (base + 1, 11, 2)
    for dlid in (base - 1, base + 4):
        end.aim(verbs.AHAttr(dlid=dlid), peer.QPN, QKEY)
        end.send(0)
        assert peer.recv().lrh.dlid == dlid


@case(presets=IB_NARROW)
def a_looped_datagram_has_its_whole_grh(rig):
    with speaking(GLOBAL, rig.a) as index:
        end = rig.end(rig.a, qp_type=UD)
        end.bring_up(QpState.RTS, qkey=QKEY)
        end.aim(replace(rig.path(rig.a, 0), sgid_index=index, **ROUTED), end.qp.qp_num, QKEY)
        end.receive(at=100)
        end.send(8, send_flags=0)
        assert end.succeed()[0].framing is GLOBAL.framing
        gids = {"sgid": rig.a.query_gid(index).gid, "dgid": rig.a.query_gid(0).gid}
        routed = {"tclass": 0xA6, "hop_limit": 0x93, "flow_label": 0x9BCDE}
        packet = Packet.build(GLOBAL.framing, 0x64, payload=end.data[:8], **gids | routed)
        end.holds((100, packet.encode()[8:][:GRH]), (100 + GRH, packet.payload))


@case(presets=IB_NARROW)
def a_send_to_qp_ffffff_is_looped_back_as_multicast_only_with_a_grh(rig):
    (end,), peer = members(rig, 1)
    for psn, (index, looped) in enumerate(((None, 0), (0, 1))):
        peer.use_gid(index)
        end.aim(peer.path, verbs.MULTICAST_QPN, QKEY)
        with counting(rig.a, sent_pkts=1, loopback_pkts=looped, rx_no_group=looped, rx_unknown_qp=0):
            end.send(4)
            peer.hears_only(f"UD_SEND_ONLY {psn}")


@case(presets=IB_NARROW)
def a_drained_qp_may_take_another_lid_sl_and_framing(rig):
    end, peer = rig.raw()
    old_way = peer.writing(0, b"old")
    end.qp.modify(QpState.SQD)
    rig.tb.run_until(lambda: rig.a.irq)
    peer.use_gid(0)
    end.qp.modify(QpState.SQD, ah_attr=replace(peer.path, dlid=0x777, sl=1))
    end.qp.modify(QpState.RTS)
    hca_drops(rig, peer, "rx_qp_wrong_version", [old_way])
    end.write(0)
    (request,) = peer.hears("WRITE_ONLY 0")
    peer.write(0, slid=0x777)
    for packet in (request, *peer.hears("ACK 0")):
        assert (packet.lrh.dlid, packet.lrh.sl, packet.lrh.vl, packet.framing) == (0x777, 1, 1, peer.framing)
