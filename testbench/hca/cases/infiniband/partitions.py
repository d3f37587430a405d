"""The port's P_Keys, and the management QPs, which are partly exempt from them."""

from verbena.models.spec import registers
from verbena.models.spec.codes import QpState
from verbena.models.spec.port import MANAGEMENT_VL, PERMISSIVE_LID
from verbena.sim import verbs
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.infiniband.support import hca_drops, kept_off_the_wire, qp0, smp, write_now
from verbena.testbench.hca.cases.multicast import aim_at, groups, to_group
from verbena.testbench.hca.cases.services import UC, UD, datagram, every_operation, feed, neighbours
from verbena.testbench.hca.cases.support import counting, row
from verbena.testbench.hca.cases.ud import QP1_QKEY, delivers, ud
from verbena.testbench.hca.ends import QKEY

CONSTRAINED = "port_xmit_constraint_errors"
FULL, LIMITED = 0x8123, 0x0123


@case(presets=IB_BOTH)
def each_entry_of_the_partition_table_lets_its_packets_in_and_out(rig):
    keys = [0x8000 | 1 << 2 * place for place in range(registers.P_KEY.count)]
    rig.a.set_pkeys(keys)
    end, peer = ud(rig)
    for key in keys:
        end.qp.modify(QpState.RTS, pkey=key)
        with row(hex(key)):
            delivers(peer, datagram(peer, b"data", pkey=key))
            end.send(0)
            assert peer.recv().bth.pkey == key
            end.succeed()


@case(presets=IB_NARROW)
def a_packet_that_arrives_must_match_the_table_as_well_as_its_qp(rig):
    _, peer = ud(rig, pkey=FULL)
    for table, wrong, right in (
        ([0xFFFF], [FULL, LIMITED, 0xFFFF], []),
        ([FULL ^ 1, FULL ^ 0x4000], [FULL, LIMITED], []),
        ([0, LIMITED], [LIMITED], [FULL]),
        ([LIMITED, FULL], [], [FULL, LIMITED]),
    ):
        rig.a.set_pkeys(table)
        with row(table):
            hca_drops(rig, peer, "rx_pkey_error", [datagram(peer, pkey=key) for key in wrong])
            for key in right:
                delivers(peer, datagram(peer, b"data", pkey=key))


@case(presets=IB_BOTH)
def a_packet_that_leaves_may_claim_no_more_than_the_table_gives(rig):
    end, peer = ud(rig)
    for table, wrong, right in (
        ([0xFFFF], [FULL, LIMITED], [0xFFFF, 0x7FFF]),
        ([FULL ^ 1, FULL ^ 0x4000], [FULL, LIMITED, 0xFFFF], []),
        ([0, 0x8000, LIMITED], [FULL, 0, 0x8000], [LIMITED]),
    ):
        rig.a.set_pkeys(table)
        for key in wrong + right:
            end.qp.modify(QpState.RTS, pkey=key)
            with row((table, key)):
                if key in wrong:
                    with kept_off_the_wire(rig, peer, CONSTRAINED):
                        end.send(100)
                else:
                    end.send(100)
                    assert peer.recv().bth.pkey == key
                end.succeed()


@case(presets=IB_NARROW)
def a_limited_port_takes_a_request_for_a_qp_that_claims_more_but_does_not_answer(rig):
    rig.a.set_pkeys([LIMITED])
    end, peer = rig.raw(pkey=FULL)
    with kept_off_the_wire(rig, peer, CONSTRAINED):
        peer.write(0, b"data", pkey=FULL)
    end.holds((0, b"data"))
    rig.a.set_pkeys([FULL])
    peer.write(0, b"data", pkey=FULL)
    peer.hears("ACK 0")


@case(presets=IB_NARROW)
def a_wrong_p_key_is_counted_before_a_discard(rig):
    end, peer = rig.raw(qp_type=UC, pkey=FULL)
    rig.a.map_sls([MANAGEMENT_VL])
    for counter in (CONSTRAINED, "port_xmit_discards"):
        with kept_off_the_wire(rig, peer, counter):
            end.send(4)
            end.succeed()
        rig.a.set_pkeys([FULL])


@case(presets=IB_NARROW)
def a_limited_member_cannot_claim_full_membership_by_loopback(rig):
    a, b = neighbours(rig, qp_type=UC, pkey=FULL)
    rig.a.set_pkeys([LIMITED])
    with counting(rig.a, loopback_pkts=0, sent_pkts=1), counting(rig.a.port, **{CONSTRAINED: 1}):
        a.write(4)
        a.succeed()
        rig.tb.run(rig.quiet_ns)
    b.untouched()
    rig.a.set_pkeys([FULL])
    every_operation(a, b)


@case(presets=IB_NARROW)
def multicast_still_loops_back_if_it_is_discarded_but_not_with_a_wrong_p_key(rig):
    end, peer = ud(rig, pkey=FULL)
    end.qp.attach_mcast(groups(rig.a)[0].gid)
    aim_at(end)
    end.receive(at=100)
    rig.a.map_sls([MANAGEMENT_VL])
    for counter, key, looped in ((CONSTRAINED, LIMITED, 0), ("port_xmit_discards", FULL, 1)):
        rig.a.set_pkeys([key])
        with row(counter), counting(rig.a, loopback_pkts=looped), kept_off_the_wire(rig, peer, counter):
            end.send(4, send_flags=0)
        assert end.cq.pending == looped
    assert end.succeed()[0].src_qp == end.qp.qp_num


@case(presets=IB_BOTH)
def qp0_sends_on_vl15_whatever_its_sl_and_has_no_test_of_keys(rig):
    rig.a.set_pkeys([])
    rig.a.map_sls([1, MANAGEMENT_VL])
    end, peer = qp0(rig, pkey=FULL)
    for pkey, qkey in ((0xFFFF, 0), (0, 0xFFFFFFFF), (0x7FFF, 1)):
        delivers(peer, smp(peer, rig.noise(256), pkey=pkey, qkey=qkey))
    for sl in (0, 1):
        end.aim(verbs.AHAttr(dlid=peer.LID, sl=sl), 0, 0)
        end.send(256)
        packet = peer.recv()
        assert (packet.lrh.vl, packet.lrh.slid, packet.deth.src_qp) == (MANAGEMENT_VL, rig.a.lid, 0)
        assert packet.payload == bytes(end.data[:256])
        end.succeed()


@case(presets=IB_BOTH)
def vl15_is_for_qp0_alone_and_qp0_takes_no_other(rig):
    end, peer = qp0(rig)
    others = [ud(rig, qp_num=number)[0] for number in (1, 2 + rig.params.qps)]
    for each in (end, *others):
        each.receive()
    numbers = [*(other.qp.qp_num for other in others), rig.params.qps, 1 << 23]
    frames = [smp(peer, dest_qp=number) for number in numbers]
    hca_drops(rig, peer, "rx_malformed", frames + [smp(peer, vl=vl) for vl in range(rig.params.lanes)])
    hca_drops(rig, peer, "rx_bad_header", [smp(peer).replace(opcode=0x04)])
    assert not any(each.cq.pending for each in (end, *others))


@case(presets=IB_BOTH)
def qp0_alone_speaks_by_the_permissive_lid_and_needs_no_lid_for_it(rig):
    (end, peer), (other, its_peer) = qp0(rig), ud(rig)
    for each in (end, other):
        each.aim(verbs.AHAttr(dlid=PERMISSIVE_LID), 0, 0)
    hca_drops(rig, its_peer, "rx_wrong_address", [datagram(its_peer, dlid=PERMISSIVE_LID)])
    other.send(0)
    assert peer.recv().lrh.slid == rig.a.lid
    for base in (rig.a.lid, 0):
        write_now(rig.a, registers.LID, base=base)
        hca_drops(rig, peer, "rx_wrong_address", [smp(peer, dlid=dlid) for dlid in (0, 0xFFFE, 0x7FFF)])
        end.receive()
        feed(peer, [smp(peer, dlid=PERMISSIVE_LID, slid=PERMISSIVE_LID)])
        (wc,) = end.succeed()
        assert (wc.slid, wc.src_qp) == (PERMISSIVE_LID, 0)
        end.holds((40, b"smp!"))
        end.send(0)
        lrh = peer.recv().lrh
        assert (lrh.dlid, lrh.slid) == (PERMISSIVE_LID, PERMISSIVE_LID)
        end.succeed()


@case(presets=IB_NARROW)
def qp0_loops_back_while_the_port_is_down(rig):
    end = rig.end(rig.a, qp_type=UD, qp_num=0)
    end.bring_up(QpState.RTS)
    end.aim(rig.path(rig.a), 0, 0)
    for number in range(12):
        end.receive(296, 1000 + 300 * number)
        end.send(256, number, send_flags=0)
    end.succeed(12)
    end.holds(*((1040 + 300 * number, end.data[number:][:256]) for number in range(12)))


@case(presets=IB_NARROW)
def loopback_and_multicast_lead_neither_into_qp0_nor_out_of_it(rig):
    """Not even for a QP whose SL maps to 15, which loops back to others as usual."""
    (management, _), (other, peer) = qp0(rig), ud(rig, sgid_index=0)
    for end in (management, other):
        end.receive()
    for vl in (0, MANAGEMENT_VL):
        rig.a.map_sls([vl])
        for sender, target in ((management, other), (other, management)):
            sender.aim(rig.path(rig.a), target.qp.qp_num, QKEY)
            with row((vl, sender.qp)), counting(rig.a, loopback_pkts=1, rx_bad_header=1):
                sender.send(4, send_flags=0)
                peer.hears_nothing()
    management.qp.attach_mcast(groups(rig.a)[0].gid)
    hca_drops(rig, peer, "rx_bad_header", [to_group(peer)])
    assert not management.cq.pending + other.cq.pending
    other.send(4, remote_qpn=other.qp.qp_num, send_flags=0)
    other.succeed()


@case(presets=IB_BOTH)
def qp1_takes_any_partition_of_the_table_and_sends_by_its_sl(rig):
    rig.a.set_pkeys([0x7FFF, FULL])
    end, peer = ud(rig, qp_num=1, qkey=QP1_QKEY, pkey=0x7FFF, lane=1)
    for key in (0xFFFF, FULL, LIMITED):
        delivers(peer, datagram(peer, rig.noise(256), pkey=key))
    hca_drops(rig, peer, "rx_pkey_error", [datagram(peer, pkey=key) for key in (0x7FFF, FULL ^ 1, 0x8000)])
    hca_drops(rig, peer, "rx_qkey_error", [datagram(peer, qkey=0)])
    end.send(256)
    assert peer.recv().lrh.vl == 1
    end.qp.modify(QpState.RTS, pkey=0xFFFF)
    with kept_off_the_wire(rig, peer, CONSTRAINED):
        end.send(256)
