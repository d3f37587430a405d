"""SL-to-VL mapping, and the lanes in which QPs wait."""

from itertools import groupby

from verbena.models.spec.codes import QpState
from verbena.models.spec.port import MANAGEMENT_VL
from verbena.sim import verbs
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.infiniband.support import Neighbour, credits_kept, kept_off_the_wire
from verbena.testbench.hca.cases.services import UC
from verbena.testbench.hca.cases.support import MTU, READ, SEND, WRITE, count, hold, payloads, release, row
from verbena.testbench.hca.cases.ud import ud

SLS = range(16)


def handles(end, peer):
    return [verbs.AH(end.pd, verbs.AHAttr(dlid=peer.LID, sl=sl)) for sl in SLS]


def waits_in(rig, peer, lane):
    """A send waits while this lane is held, and goes while all others are. Returns its VL."""
    hold(rig.a, lane)
    peer.end.send(4)
    peer.hears_nothing()
    hold(rig.a, *set(range(rig.params.all_lanes)) - {lane})
    vl = peer.recv().lrh.vl
    peer.end.succeed()
    release(rig.a)
    return vl


@case(presets=IB_BOTH)
def each_datagram_of_a_burst_takes_the_vl_of_its_own_handles_sl(rig):
    end, peer = ud(rig, depth=64)
    by_sl = handles(end, peer)
    for _ in range(2):
        rig.a.map_sls(vls := [rig.random.randrange(rig.params.lanes) for _ in SLS])
        order = rig.random.sample([*SLS] * 2, 2 * len(SLS))
        end.qp.post_send([end.wr(SEND, 9 * sl, ah=by_sl[sl]) for sl in order])
        found = [(packet.lrh.sl, packet.lrh.vl, packet.payload) for packet in peer.drain()]
        assert found == [(sl, vls[sl], bytes(end.data[: 9 * sl])) for sl in order]
        end.succeed(len(order))


@case(presets=IB_BOTH)
def an_sl_that_maps_to_vl15_or_to_a_vl_that_is_not_built_is_discarded_alone(rig):
    end, peer = ud(rig)
    rig.a.map_sls(SLS)
    end.qp.post_send([end.wr(SEND, 300, ah=handle) for handle in reversed(handles(end, peer))])
    assert [packet.lrh.vl for packet in peer.drain()] == [*reversed(range(rig.params.lanes))]
    end.succeed(len(SLS))
    assert count(rig.a.port, "port_xmit_discards") == len(SLS) - rig.params.lanes


@case(presets=IB_BOTH)
def the_vl_is_chosen_at_the_moment_of_sending(rig):
    end, peer = rig.raw(qp_type=UC, lane=1, path_mtu=MTU)
    hold(rig.a, 1)
    with kept_off_the_wire(rig, peer, packets=2):
        end.send(MTU + 1)
        peer.hears_nothing()
        rig.a.map_sls([0, MANAGEMENT_VL])
        release(rig.a)
    hold(rig.a, 1)
    end.send(MTU + 1)
    peer.hears_nothing()
    rig.a.map_sls([1, 0])
    release(rig.a)
    assert [(packet.lrh.sl, packet.lrh.vl) for packet in peer.drain()] == [(1, 0)] * 2


@case(presets=IB_BOTH)
def a_mapping_that_changes_in_mid_message_moves_the_rest_in_order(rig):
    size = 4096 * rig.params.beat_bytes
    end, peer = rig.raw(size, qp_type=UC, lane=1, path_mtu=128 * min(rig.params.beat_bytes, 32))
    end.send(size)
    heard = []
    for vl in (1, 0, 1):
        rig.a.map_sls([0, vl])
        while (heard := [*heard, peer.recv()])[-1].lrh.vl != vl:
            pass
    heard += peer.drain()
    assert [vl for vl, _ in groupby(packet.lrh.vl for packet in heard)] == [1, 0, 1]
    assert payloads(heard) == bytes(end.data)


@case(presets=IB_BOTH)
def rc_survives_mappings_that_change_all_the_time_and_no_credit_leaks(rig):
    size, choices = 1024 * rig.params.beat_bytes, [*range(rig.params.lanes)] * 3 + [MANAGEMENT_VL]
    ends = [end for sl in (0, 1) for end in rig.pair(3 * size, sl=sl, path_mtu=1024, timeout=4)]
    with credits_kept(rig):
        for end in ends:
            end.qp.post_send([end.wr(WRITE, size, to=size), end.wr(READ, size, at=2 * size)])
        for _ in range(20):
            rig.random.choice([rig.a, rig.b]).map_sls(rig.random.choices(choices, k=2))
            rig.tb.run(rig.cycles_ns(rig.random.randrange(300)))
        for node in (rig.a, rig.b):
            node.map_sls([1, 0])
        for end in ends:
            end.succeed(2)
    for end in ends:
        end.holds((size, end.peer.data[:size]), (2 * size, end.peer.data[:size]))


@case(presets=IB_BOTH)
def a_qp_keeps_its_lane_until_it_is_modified_while_not_sending(rig):
    last = rig.params.lanes - 1
    rig.a.map_sls([last])
    end, peer = rig.raw(qp_type=UC)
    assert waits_in(rig, peer, last) == last
    rig.a.map_sls([0])
    end.qp.modify(QpState.RTS)
    assert waits_in(rig, peer, last) == 0
    end.qp.modify(QpState.SQD)
    rig.tb.run_until(lambda: rig.a.irq)
    end.qp.modify(QpState.RTS)
    assert waits_in(rig, peer, 0) == 0


@case(presets=IB_NARROW)
def a_qp_whose_vl_is_not_built_waits_in_lane_0_and_qp0_in_a_lane_of_its_own(rig):
    for vl in (rig.params.lanes, MANAGEMENT_VL):
        rig.a.map_sls([vl])
        _, peer = rig.raw(qp_type=UC)
        rig.a.map_sls([1])
        with row(vl):
            assert waits_in(rig, peer, 0) == 1
    assert waits_in(rig, ud(rig, qp_num=0)[1], rig.params.lanes) == MANAGEMENT_VL


@case(presets=IB_BOTH)
def a_datagram_for_another_vl_than_its_lanes_needs_that_vls_credit_and_holds_up_its_lane(rig):
    far = Neighbour(rig, [0])
    end, peer = ud(rig, wire=far)
    by_sl = handles(end, peer)
    end.qp.post_send([end.wr(SEND, 4, ah=by_sl[sl]) for sl in (0, 1, 0)])
    assert [packet.lrh.vl for packet in peer.drain()] == [0]
    far.grant(1)
    assert [packet.lrh.vl for packet in peer.drain()] == [1, 0]
    end.succeed(3)
