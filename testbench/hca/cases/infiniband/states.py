"""Port states, the VLs in use, and the neighbour's MTU."""

from verbena.models.spec import port
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import FlowOp
from verbena.sim import verbs
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.frames import still_works
from verbena.testbench.hca.cases.infiniband.support import (
    ACTIVE,
    ARMED,
    DOWN,
    INIT,
    Neighbour,
    credits_kept,
    enters,
    kept_off_the_wire,
    link_drops,
    qp0,
    restart,
    smp,
    updates,
    window,
    write_now,
)
from verbena.testbench.hca.cases.services import UC, UD, every_operation, is_unharmed, neighbours
from verbena.testbench.hca.cases.support import READ, WRITE, count, counting, events, row
from verbena.testbench.hca.cases.ud import delivers

PORT_ERR = [(verbs.EventType.PORT_ERR, None)]
LONGEST_CREDIT = 66


def carries_only_vl15_out(rig, management, data):
    with kept_off_the_wire(rig, data):
        data.end.send(4)
        data.end.succeed()
    management.end.send(4)
    assert management.recv().lrh.vl == port.MANAGEMENT_VL
    management.end.succeed()


@case(presets=IB_NARROW)
def a_port_is_moved_from_init_to_armed_to_active_and_in_no_other_way(rig):
    def stays(state):
        for target in set(range(8)) - {state + 1 if state in (INIT, ARMED) else None}:
            write_now(rig.a, port.PORT_MOVE, state=target)
            with row(f"{state.name} to {target}"):
                assert rig.a.port.state is state

    stays(DOWN)
    rig.tb.open_wire(rig.a, activate=False)
    for state in (INIT, ARMED):
        stays(state)
        write_now(rig.a, port.PORT_MOVE, state=state + 1)
    stays(ACTIVE)
    assert not events(rig.a)


@case(presets=IB_BOTH, cocotb=IB_NARROW)
def init_carries_only_vl15_and_armed_waits_for_a_good_data_packet(rig):
    rig.tb.open_wire(rig.a, activate=False)
    (_, management), (_, data), (_, reliable) = qp0(rig), rig.raw(qp_type=UC), rig.raw()
    packet = reliable.writing(0, b"data")
    link_drops(rig, reliable, "port_rcv_inactive", [packet, packet.replace(lver=1)])
    for state in (INIT, ARMED):
        with row(state.name):
            delivers(management, smp(management))
            carries_only_vl15_out(rig, management, data)
            assert rig.a.port.state is state
        write_now(rig.a, port.PORT_MOVE, state=ARMED)
    link_drops(rig, reliable, "port_rcv_errors", [packet.replace(vcrc=packet.fields()["vcrc"] ^ 1)])
    link_drops(rig, reliable, "port_rcv_remote_physical_errors", [packet], bad=True)
    assert rig.a.port.state is ARMED
    still_works(reliable)
    assert rig.a.port.state is ACTIVE


@case(presets=IB_NARROW)
def a_port_that_is_down_discards_all_and_still_loops_back(rig):
    every_operation(*neighbours(rig))
    rig.tb.open_wire(rig.a).cut()
    enters(rig, DOWN)
    for end, peer in (qp0(rig), rig.raw(qp_type=UC)):
        with kept_off_the_wire(rig, peer):
            end.send(4)
            end.succeed()
    with counting(rig.a.port, flow_control_sent=0, port_xmit_discards=0):
        every_operation(*neighbours(rig))
        rig.tb.run(2 * port.REPEAT_NS)


@case(presets=IB_BOTH, cocotb=IB_NARROW)
def a_disabled_port_takes_the_link_down_and_comes_back_in_init(rig):
    end, peer = rig.raw()
    still_works(peer)
    with counting(rig.a.port, link_downed=1):
        rig.a.port.configure(disabled=1)
        rig.tb.run(rig.quiet_ns / 2)
        assert (rig.a.port.state, peer.wire.up, events(rig.a)) == (DOWN, False, PORT_ERR)
        rig.a.port.configure(disabled=0)
        enters(rig, INIT)
    rig.a.port.activate()
    still_works(peer, 1)
    is_unharmed(end)


@case(presets=IB_NARROW)
def each_change_of_state_is_told_on_every_vl_with_operand_1_only_in_init(rig):
    far = Neighbour(rig, activate=False)
    for change, op in (
        (lambda: rig.a.port.move(ARMED), FlowOp.NORMAL),
        (lambda: rig.a.port.move(ACTIVE), FlowOp.NORMAL),
        (lambda: restart(rig), FlowOp.INIT),
    ):
        rig.tb.run(port.UPDATE_NS)
        far.tap.frames.clear()
        change()
        rig.tb.run(port.UPDATE_NS)
        told = {each.vl: (each.op, each.fctbs, each.fccl) for each in updates(far.tap)}
        assert told == dict.fromkeys(range(rig.params.lanes), (op, 0, window(rig)))


@case(presets=IB_NARROW)
def going_down_forgets_the_credits_of_both_directions(rig):
    far = Neighbour(rig, [0])
    end, peer = rig.raw(wire=far)
    still_works(peer)
    assert far.latest(0).fccl == window(rig) + 1
    restart(rig)
    rig.a.port.activate()
    assert (far.latest(0).fctbs, far.latest(0).fccl) == (0, window(rig))
    end.write(4)
    peer.hears_nothing()
    far.grant(0, LONGEST_CREDIT)
    peer.hears("WRITE_ONLY 0")


@case(presets=IB_NARROW)
def packets_that_wait_for_credit_are_discarded_when_the_link_falls(rig):
    far = Neighbour(rig)
    end, peer = rig.raw(qp_type=UC, wire=far, path_mtu=256)
    with kept_off_the_wire(rig, peer, packets=9):
        end.send(9 * 256)
        peer.hears_nothing()
        assert not end.cq.pending
        far.wire.cut()
        end.succeed()


@case(presets=IB_BOTH)
def a_link_that_falls_and_returns_under_traffic_loses_no_message_and_no_credit(rig):
    size, cuts = 512 * rig.params.beat_bytes, 4
    with credits_kept(rig), counting(rig.a.port, link_downed=cuts):
        for number in range(cuts):
            ends = rig.pair(3 * size, lane=number % 2, path_mtu=1024, timeout=3, is_global=number > 1)
            for end in ends:
                end.qp.post_send([end.wr(WRITE, size, to=size), end.wr(READ, size, at=2 * size)])
            before = count(rig.b, "rcvd_pkts")
            rig.tb.run_until(lambda before=before: count(rig.b, "rcvd_pkts") > before)
            rig.tb.run(rig.cycles_ns(rig.random.randrange(200)))
            rig.wire.cut()
            rig.tb.run(rig.random.randrange(3000))
            rig.wire.mend()
            for node in rig.random.sample([rig.a, rig.b], 2):
                assert events(node) == PORT_ERR
                node.port.activate()
            for end in ends:
                end.succeed(2)
            for end in ends:
                end.holds((size, end.peer.data[:size]), (2 * size, end.peer.data[:size]))
    assert count(rig.a, "retransmitted_pkts")


@case(presets=IB_NARROW, tick=8)
def a_link_that_stays_down_uses_up_the_retries(rig):
    a, _ = rig.pair(retry_cnt=2)
    rig.wire.cut()
    enters(rig, DOWN)
    with counting(rig.a.port, port_xmit_discards=3):
        a.write(4)
        assert a.statuses() == [WcStatus.RETRY_EXC_ERR]


@case(presets=IB_BOTH)
def the_vls_in_use_share_the_buffer_and_any_odd_number_means_all(rig):
    far, built = Neighbour(rig), rig.params.lanes
    for asked in (1, 2, 3, 4, 8, 15, 0):
        vls = min(asked, built) if asked in (1, 2, 4, 8) else built
        restart(rig, vls=asked)
        rig.tb.run(port.UPDATE_NS)
        far.tap.frames.clear()
        rig.a.port.activate()
        rig.tb.run(port.UPDATE_NS)
        with row(asked):
            assert rig.a.port.vls == vls
            told = {each.vl: each.fccl for each in updates(far.tap)}
            assert told == dict.fromkeys(range(vls), window(rig, vls))


@case(presets=IB_BOTH)
def a_vl_that_is_not_in_use_carries_nothing_and_the_number_is_taken_only_until_armed(rig):
    far = Neighbour(rig, activate=False)
    rig.a.port.configure(vls=1)
    rig.a.port.activate()
    rig.a.port.configure(vls=2)
    assert rig.a.port.vls == 1
    with counting(rig.a.port, flow_control_received=1, flow_control_errors=0):
        far.grant(0)
        far.grant(1)
        end, peer = rig.raw(wire=far, lane=1)
        link_drops(rig, peer, "port_rcv_errors", [peer.writing(0, b"data")])
    with kept_off_the_wire(rig, peer):
        end.write(4)
    still_works(rig.raw(wire=far)[1])

    restart(rig)
    rig.a.port.activate()
    far.grant(1)
    still_works(peer)


@case(presets=IB_BOTH)
def a_packet_may_be_126_bytes_longer_than_the_neighbours_mtu(rig):
    end, peer = rig.raw(qp_type=UD)
    overhead = len(smp(peer, b"").encode())
    for code in range(8):
        rig.a.port.configure(mtu=code)
        longest = min(MTU_BYTES.get(code, 4096) + port.MAX_OVERHEAD_BYTES - overhead, 4096)
        with row(code):
            end.send(longest)
            assert len(peer.recv().payload) == longest
            end.succeed()
            if longest < 4096:
                with kept_off_the_wire(rig, peer):
                    end.send(longest + 1)
                    end.succeed()
    is_unharmed(end)
