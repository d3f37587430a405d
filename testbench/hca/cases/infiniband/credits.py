"""The link's credits: how they are counted, told, obeyed and recovered."""

from itertools import pairwise

from verbena.models.spec import port
from verbena.models.spec.codes import WrOpcode
from verbena.models.spec.opcodes import MTU_BYTES
from verbena.models.spec.port import BLOCK_BYTES, LINK_PACKET_BYTES, MANAGEMENT_VL, REPEAT_NS
from verbena.sim import verbs
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.frames import flipped, still_works
from verbena.testbench.hca.cases.infiniband.support import (
    CREDITS,
    PLENTY,
    Neighbour,
    blocks,
    credits_kept,
    flow_control,
    qp0,
    raw_datagram,
    restart,
    smp,
    updates,
    window,
)
from verbena.testbench.hca.cases.services import RAW, UC
from verbena.testbench.hca.cases.support import MTU, count, counting, payloads, row
from verbena.testbench.hca.cases.ud import delivers

SLOW_HOST = {"write_latency_ns": 8000, "latency_ns": 100}
"""The receive pipeline is then far slower than the link."""


@case(presets=IB_BOTH)
def a_vl_sends_while_its_credits_cover_the_neighbours_longest_packet(rig):
    far = Neighbour(rig)
    end, peer = rig.raw(qp_type=UC, wire=far)
    sent = 0
    for code, mtu in MTU_BYTES.items():
        longest = blocks(bytes(mtu + port.MAX_OVERHEAD_BYTES))
        far.grant(0, sent)
        rig.a.port.configure(mtu=code)
        far.grant(0, sent + longest - 1)
        peer.hears_nothing()
        with row(mtu):
            for _ in range(3):
                end.send(100)
            peer.hears_nothing()
            for packets in (1, 2):
                far.grant(0, sent + longest + 2 * packets - 1)
                heard = peer.drain()
                assert len(heard) == packets
                sent += blocks(*heard)
            end.succeed(3)


@case(presets=IB_BOTH, cocotb=IB_NARROW)
def only_a_good_flow_control_packet_gives_credit_and_only_to_its_own_vl(rig):
    far = Neighbour(rig)
    end, peer = rig.raw(wire=far, lane=1)
    end.write(4)
    good = flow_control(1, PLENTY)
    spoilt = [flipped(good.encode(), bit) for bit in range(8 * LINK_PACKET_BYTES)]
    spoilt += [good.replace(op=op) for op in range(2, 16)]
    with counting(
        rig.a.port, flow_control_errors=len(spoilt) + 1, flow_control_received=1, port_rcv_errors=0
    ):
        for frame in spoilt:
            far.send(frame)
        far.send(good, bad=True)
        for vl in (0, *range(rig.params.lanes, MANAGEMENT_VL + 1)):
            far.grant(vl)
        peer.hears_nothing()
    far.grant(1, op=port.FlowOp.INIT)
    peer.hears("WRITE_ONLY 0")


@case(presets=IB_BOTH)
def a_packet_takes_a_block_for_every_64_bytes_or_part_with_its_vcrc(rig):
    far = Neighbour(rig, [1])
    end, peer = rig.raw(qp_type=UC, wire=far, lane=1)
    total = 0
    for length, due in ((46, 1), (62, 1), (66, 2), (126, 2), (130, 3), (4138, 65)):
        size, total = length - len(peer.writing(0).encode()), total + due
        end.write(size)
        assert len(far.recv().data) == length
        peer.write(0, bytes(size))
        told = far.latest(1)
        assert (told.fctbs, told.fccl) == (total, window(rig) + total), f"after {length} bytes, {told}"
    rig.tb.run(REPEAT_NS)
    assert (far.latest(0).fctbs, far.latest(0).fccl) == (0, window(rig))


@case(presets=IB_BOTH)
def stored_packets_count_whatever_becomes_of_them_and_fctbs_makes_up_for_the_rest(rig):
    far = Neighbour(rig)
    _, peer = rig.raw(wire=far)
    packet = peer.writing(0, bytes(100))
    stored = [packet.replace(**{name: 1}) for name in ("vcrc", "icrc", "dlid", "dest_qp")]
    for frame in (*stored, packet.replace(lver=1)):
        far.send(frame)
    far.send(packet, bad=True)
    assert far.latest(0).fccl == window(rig) + blocks(packet, *stored)
    for fctbs in (blocks(packet) * 6, 3000, CREDITS - 1, 7):
        far.grant(0, fctbs=fctbs)
        assert far.latest(0).fccl == (window(rig) + fctbs) % CREDITS
    still_works(peer)


@case(presets=IB_BOTH, model=False)
def flow_control_is_repeated_on_an_idle_link_and_follows_a_busy_one_closely(rig):
    far = Neighbour(rig)
    rig.tb.run(port.UPDATE_NS)
    far.tap.frames.clear()
    rig.tb.run(3.5 * REPEAT_NS)
    for vl in range(rig.params.lanes):
        times = [frame.time_ns for frame in far.tap.frames if frame.data[2] >> 4 == vl]
        assert len(times) >= 3
        assert all(abs(later - earlier - REPEAT_NS) < 100 for earlier, later in pairwise(times))

    _, peer = rig.raw(qp_type=UC, wire=far)
    far.tap.frames.clear()
    packets, step = [peer.writing(0, bytes(MTU))] * (window(rig) // 5), min(max(window(rig) // 16, 8), 64)
    for packet in packets:
        far.send(packet)
    peer.hears_nothing()
    limits = [window(rig), *(each.fccl for each in updates(far.tap, 0))]
    assert limits[-1] == window(rig) + blocks(*packets)
    assert max(later - earlier for earlier, later in pairwise(limits)) < step + blocks(*packets[:2])


@case(presets=IB_BOTH)
def the_12_bit_credit_counters_wrap_and_no_credit_leaks(rig):
    size = (CREDITS + 500) * BLOCK_BYTES
    ends = rig.pair(2 * size, lane=1, timeout=0)
    with credits_kept(rig) as taps:
        for end in ends:
            end.write(size, to=size)
        for end in ends:
            end.succeed()
    for end, tap in zip(ends, taps, strict=True):
        end.holds((size, end.peer.data[:size]))
        assert updates(tap, 1)[-1].fctbs == blocks(*(p for p in tap.packets if "lrh" in p)) - CREDITS


@case(presets=IB_NARROW)
def a_limit_that_has_wrapped_before_the_count_still_stops_the_vl(rig):
    far, size, longest = Neighbour(rig), 4096, 66
    end, peer = rig.raw(64 * size, qp_type=UC, wire=far)
    end.send(64 * size)
    sent = 0
    for packets in (30, 30, 3, 1):
        far.grant(0, sent + 65 * (packets - 1) + longest + 64)
        sent += blocks(*(peer.recv() for _ in range(packets)))
        peer.hears_nothing()
    assert sent > CREDITS


@case(presets=IB_BOTH)
def lost_flow_control_packets_only_delay_the_sender_and_no_credit_leaks(rig):
    size = (window(rig) + 200) * BLOCK_BYTES
    a, b = rig.pair(size, qp_type=UC)
    b.receive()
    with credits_kept(rig):
        rig.tb.run(port.UPDATE_NS)
        silence = rig.wire.drop(sender=rig.b, count=None, link_packets=True)
        a.send(size)
        rig.tb.run(2 * 8 * size / rig.params.link_gbps + rig.quiet_ns)
        assert window(rig) - 66 < 65 * count(rig.b, "rcvd_pkts") <= window(rig)
        assert silence.hits
        # The sender has stopped and the limit has ceased to move, so only a repeat can free it.
        silence.remove()
        a.succeed()
        b.succeed()
    b.holds((0, a.data))


@case(presets=IB_BOTH)
def more_data_packets_are_lost_than_there_are_credits_and_no_credit_leaks(rig):
    packets = window(rig) // 65 + 2
    a, b = rig.pair(4096 * packets, qp_type=UC, lane=1)
    with credits_kept(rig):
        for fault in (rig.wire.drop, rig.wire.corrupt):
            rule = fault(sender=rig.a, count=packets)
            a.write(len(a.data))
            a.succeed()
            rig.tb.run_until(lambda rule=rule: rule.hits == packets)
        rig.tb.run(rig.quiet_ns)
        b.untouched()
        b.receive()
        a.send(len(a.data))
        b.succeed()
    b.holds((0, a.data))


@case(presets=IB_BOTH)
def a_vl_without_credit_stalls_neither_another_vl_nor_vl15(rig):
    """The starved VL has more to send than its lane can buffer, as requests and as responses."""
    size, lanes = 1024 * rig.params.tx_buffer_kib + 5000, rig.params.lanes
    far = Neighbour(rig)
    management = qp0(rig, wire=far)[1]
    for starved in (0, lanes - 1):
        sent = [updates(far.tap, vl)[-1].fctbs if updates(far.tap, vl) else 0 for vl in range(lanes)]
        for vl in range(lanes):
            far.grant(vl, sent[vl] + (100 if vl == starved else PLENTY))
        end, peer = rig.raw(size, wire=far, lane=starved)
        end.write(size)
        peer.read(0, size)
        heard = [peer.recv()]
        peer.hears_nothing()
        for vl in set(range(lanes)) - {starved}:
            other, its_peer = rig.raw(wire=far, lane=vl)
            other.write(5000)
            assert payloads(its_peer.hears("WRITE_FIRST 0", "WRITE_LAST 1")) == bytes(other.data[:5000])
            its_peer.ack(1)
            other.succeed()
            still_works(its_peer)
        delivers(management, smp(management))
        management.end.send(256)
        assert [packet.lrh.vl for packet in management.drain()] == [MANAGEMENT_VL]
        management.end.succeed()

        while len(heard) < 2 * -(-size // 4096):
            far.grant(starved, sent[starved] + blocks(*heard) + PLENTY)
            heard += [peer.recv(), *peer.drain()]
        for family in ("WRITE", "READ"):
            assert payloads(p for p in heard if family in p.opcode.name) == bytes(end.data)
        rig.tb.run(REPEAT_NS + port.UPDATE_NS)


@case(presets=IB_NARROW, tick=8)
def a_wait_for_credit_of_many_ack_timeouts_costs_no_retry(rig):
    far = Neighbour(rig)
    end, peer = rig.raw(wire=far, timeout=6, retry_cnt=0)
    end.write(4)
    rig.tb.run(rig.cycles_ns(10 * 8 * 4 << 6))
    far.grant(0)
    peer.hears("WRITE_ONLY 0")
    peer.ack(0)
    end.succeed()


def flood(rig, far, blocks_of):
    """Sends the shortest packets there are, at the line rate. Returns their QP and their messages by VL."""
    total = sum(blocks_of.values())
    end, _ = rig.raw(4 * total, total, qp_type=RAW, wire=far)
    rig.a.steer_raw(end.qp)
    end.qp.post_recv([verbs.RecvWR([end.mr.sge(4 * n, 4)], wr_id=n) for n in range(total)])
    end.qp.query()
    messages = {vl: [bytes(rig.noise(4)) for _ in range(number)] for vl, number in blocks_of.items()}
    for vl, its in messages.items():
        for message in its:
            far.send(raw_datagram(rig, message, vl=vl, sl=vl))
    return end, messages


@case(presets=IB_BOTH, bus=SLOW_HOST)
def a_receive_buffer_filled_with_the_shortest_packets_keeps_its_promise(rig):
    far, vls = Neighbour(rig), range(rig.params.lanes)
    end, peer = qp0(rig, wire=far)
    for _ in range(port.MANAGEMENT_BLOCKS):
        end.receive()
    promised = {vl: window(rig) for vl in vls}
    with counting(rig.a.port, excessive_buffer_overrun_errors=0, VL15_dropped=0):
        raw, messages = flood(rig, far, promised)
        for _ in range(port.MANAGEMENT_BLOCKS):
            far.send(smp(peer))
        done = raw.succeed(sum(promised.values()))
        end.succeed(port.MANAGEMENT_BLOCKS)
    for vl in vls:
        assert [bytes(raw.data[4 * wc.wr_id :][:4]) for wc in done if wc.sl == vl] == messages[vl]
        assert far.latest(vl).fccl == 2 * window(rig)


@case(presets=IB_NARROW, model=False, bus=SLOW_HOST)
def a_neighbour_that_overruns_one_vl_loses_packets_on_that_vl_alone(rig):
    far, sent = Neighbour(rig), {0: 2 * window(rig), 1: window(rig)}
    end, messages = flood(rig, far, sent)
    far.drain(rig.quiet_ns)
    lost = count(rig.a.port, "excessive_buffer_overrun_errors")
    assert 0 < lost == count(rig.a, "rx_buffer_overflow") <= window(rig)
    done = end.succeed(sum(sent.values()) - lost)
    found = [[bytes(end.data[4 * wc.wr_id :][:4]) for wc in done if wc.sl == vl] for vl in sent]
    assert found[0][: window(rig)] == messages[0][: window(rig)]
    assert found[1] == messages[1]
    far.grant(0, fctbs=sent[0])
    assert far.latest(0).fccl == sent[0] + window(rig)


@case(presets=IB_NARROW, model=False, bus=SLOW_HOST)
def no_credit_is_promised_while_a_vl_that_has_gone_out_of_use_holds_packets(rig):
    far = Neighbour(rig)
    end, _ = flood(rig, far, {1: window(rig)})
    far.drain(port.UPDATE_NS)
    restart(rig, vls=1)
    rig.a.port.activate()
    rig.tb.run(port.UPDATE_NS)
    assert updates(far.tap, 0)[-1].fccl == 0
    end.succeed(window(rig))
    assert far.latest(0).fccl == window(rig, 1)


@case(presets=IB_BOTH, bus=SLOW_HOST)
def credits_let_a_slow_host_hold_its_sender_back_without_loss(rig):
    messages = window(rig)  # of two blocks each
    a, b = rig.pair(64 * messages, messages, qp_type=UC)
    b.receive(0)
    with counting(rig.b, rx_buffer_overflow=0, rx_write_requests=messages):
        wrs = [a.wr(WrOpcode.RDMA_WRITE, 64, 64 * n, 64 * n, send_flags=0) for n in range(messages)]
        wrs[-1].opcode = WrOpcode.RDMA_WRITE_WITH_IMM
        a.qp.post_send(wrs)
        b.succeed()
    b.holds((0, a.data))
