"""SEND with invalidate, and LOCAL_INV."""

from functools import partial

from verbena.models.spec.codes import WcOpcode, WcStatus, WrOpcode
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.refusals import PSN, refuses, victim
from verbena.testbench.hca.cases.responses import completed
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    READ,
    SEND,
    SLOW_WRITES,
    WRITE,
    counting,
    outcomes,
    post,
    refusal,
    respond,
    row,
    stock,
)
from verbena.testbench.hca.cases.wqes import fails_in_its_turn
from verbena.testbench.hca.rig import gist


def lent(end, size=1024):
    """A zeroed region that may be invalidated."""
    return verbs.MR(end.pd, size, invalidatable=True)


def inside(region, at=0):
    return {"va": region.addr + at, "rkey": region.rkey}


def invalidate(end, key, **fields):
    end.qp.post_send(verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=key, **fields))


def is_usable(rig, region):
    """Whether a new QP of its PD may READ from it."""
    _, peer = rig.raw(8, pd=region.pd)
    peer.read(0, 1, **inside(region))
    return {"READ_RESPONSE_ONLY 0": True, "NAK REMOTE_ACCESS 0": False}[gist(peer.recv())]


def wrong_keys(rig):
    """Yields QPs, each with a key that it may not invalidate and the region that must survive the attempt."""
    for name, (options, wrong_bits) in {
        "not invalidatable": ({"invalidatable": False}, 0),
        "the wrong PD": ({"pd": verbs.PD(rig.a)}, 0),
        "the key's top bit": ({}, 1 << 31),
        "the key's first bit above the table": ({}, rig.params.regions),
        "deregistered": ({}, 0),
    }.items():
        end, peer = victim(rig)
        region = verbs.MR(**{"pd": end.pd, "buffer": 8, "invalidatable": True} | options)
        if name == "deregistered":
            region.close()
        yield name, peer, region.rkey ^ wrong_bits
        assert name == "deregistered" or is_usable(rig, region), name


@case
def a_send_carries_the_key_to_invalidate_in_its_last_packet(rig):
    end, peer = rig.raw(path_mtu=MTU)
    own = lent(end)
    flags = verbs.SendFlags.SIGNALED | verbs.SendFlags.SOLICITED
    end.qp.post_send(end.wr(WrOpcode.SEND_WITH_INV, MTU + 1, invalidate_rkey=0xF1020304, send_flags=flags))
    end.qp.post_send(end.wr(WrOpcode.SEND_WITH_INV, 0, invalidate_rkey=own.rkey))
    first, last, only = peer.hears("SEND_FIRST 0", "SEND_LAST_INVALIDATE 1", "SEND_ONLY_INVALIDATE 2")
    assert (last.ieth.rkey, only.ieth.rkey) == (0xF1020304, own.rkey)
    assert [packet.bth.se for packet in (first, last, only)] == [0, 1, 0]
    peer.ack(2)
    assert [(wc.opcode, wc.byte_len) for wc in end.succeed(2)] == [
        (WcOpcode.SEND, MTU + 1),
        (WcOpcode.SEND, 0),
    ]
    assert is_usable(rig, own)


@case(cocotb=NARROW, bus=SLOW_WRITES)
def a_write_just_before_an_invalidation_lands_and_one_just_behind_it_is_refused(rig):
    end, peer = rig.raw()
    region = lent(end, 12)
    stock(end, length=4)
    with refusal(rig, peer, Nak.REMOTE_ACCESS):
        peer.write(0, b"before", ack_req=0, **inside(region))
        peer.send(Op.SEND_ONLY_INVALIDATE, 1, payload=b"done", rkey=region.rkey)
        peer.write(2, b"behind", **inside(region, 6))
        (wc,) = end.succeed()
        assert bytes(region.array) == b"before" + bytes(6)
        assert peer.hears_only("NAK REMOTE_ACCESS 2")[0].aeth.msn == 2
    assert (wc.opcode, wc.byte_len, wc.invalidated_rkey, wc.imm_data) == (WcOpcode.RECV, 4, region.rkey, None)
    assert bytes(region.array) == b"before" + bytes(6)
    end.holds((0, b"done"))


@case
def whatever_is_just_behind_an_invalidation_finds_the_region_gone_on_any_qp(rig):
    for opcode, nak in (
        (Op.READ_REQUEST, Nak.REMOTE_ACCESS),
        (Op.FETCH_ADD, Nak.REMOTE_ACCESS),
        (Op.SEND_ONLY, Nak.REMOTE_OPERATION),
        (Op.SEND_ONLY_INVALIDATE, Nak.INVALID_REQUEST),
    ):
        end, peer = rig.raw()
        other, its_peer = rig.raw(pd=end.pd)
        region = lent(end)
        other.qp.post_recv(verbs.RecvWR([region.sge()]))
        stock(end)
        fields = {
            Op.READ_REQUEST: inside(region) | {"dma_len": 1},
            Op.FETCH_ADD: inside(region) | {"swap_add": 1},
            Op.SEND_ONLY: {"payload": b"late"},
            Op.SEND_ONLY_INVALIDATE: {"rkey": region.rkey},
        }[opcode]
        with row(opcode.name), refusal(rig, its_peer, nak):
            peer.send(Op.SEND_ONLY_INVALIDATE, 0, rkey=region.rkey)
            its_peer.send(opcode, 0, **fields)
            peer.hears_only(f"NAK {nak.name} 0")
            end.succeed()
        assert not region.array.any()


@case
def a_send_may_invalidate_its_own_buffer_and_its_duplicate_does_nothing(rig):
    end, peer = rig.raw(path_mtu=MTU)
    region, data = lent(end, MTU + 9), bytes(rig.noise(MTU + 9))
    end.qp.post_recv(verbs.RecvWR([region.sge()]))
    stock(end)
    peer.send(Op.SEND_FIRST, 0, payload=data[:MTU])
    for _ in range(2):
        peer.send(Op.SEND_LAST_INVALIDATE, 1, payload=data[MTU:], rkey=region.rkey, ack_req=1)
        peer.hears("ACK 1")
    peer.send(Op.SEND_ONLY, 2)
    assert [wc.invalidated_rkey for wc in end.succeed(2)] == [region.rkey, None]
    assert bytes(region.array) == data
    assert not is_usable(rig, region)
    region.renew()
    assert is_usable(rig, region)


@case
def a_refused_invalidation_is_an_invalid_request_after_its_payload_is_placed(rig):
    for name, peer, key in wrong_keys(rig):
        peer.end.receive()
        packet = peer.packet(Op.SEND_ONLY_INVALIDATE, PSN, payload=b"placed", rkey=key)
        with row(name):
            refuses(rig, peer, Nak.INVALID_REQUEST, packet, WcStatus.REM_INV_REQ_ERR, [(0, b"placed")])


@case
def a_send_that_is_not_placed_invalidates_nothing(rig):
    for receive, answer in (
        (lambda end: None, "RNR"),
        (lambda end: end.receive(3), "NAK INVALID_REQUEST"),
        (lambda end: end.qp.post_recv(verbs.RecvWR([verbs.SGE(0, 4, 0xBAD)])), "NAK REMOTE_OPERATION"),
    ):
        end, peer = rig.raw()
        region = lent(end)
        receive(end)
        with row(answer):
            peer.send(Op.SEND_ONLY_INVALIDATE, 0, payload=b"data", rkey=region.rkey)
            peer.hears(f"{answer} 0")
            assert is_usable(rig, region)


@case
def a_local_invalidation_waits_for_earlier_requests_and_takes_no_psn(rig):
    """So a retry still has its buffer, and does not run the invalidation a second time."""
    end, peer = rig.raw()
    region = lent(end)
    post(end, READ, region.sge(0, 4), wr_id=0)
    post(end, WRITE, region.sge(8, 4), wr_id=1)
    invalidate(end, region.rkey, wr_id=2)
    end.write(4, wr_id=3)
    peer.hears_only("READ_REQUEST 0", "WRITE_ONLY 1")
    respond(peer, 0, b"data")
    peer.nak(1, Nak.PSN_SEQUENCE)
    peer.hears("WRITE_ONLY 1")
    assert completed(end, peer) == [0]
    peer.ack(1)
    peer.hears("WRITE_ONLY 2")
    peer.nak(2, Nak.PSN_SEQUENCE)
    peer.hears("WRITE_ONLY 2")
    peer.ack(2)
    done = [(wc.wr_id, wc.opcode, wc.byte_len) for wc in end.succeed(3)]
    assert done == [(1, WcOpcode.RDMA_WRITE, 4), (2, WcOpcode.LOCAL_INV, 0), (3, WcOpcode.RDMA_WRITE, 4)]
    assert bytes(region.array[:4]) == b"data"
    assert not is_usable(rig, region)


@case
def the_request_behind_local_invalidations_finds_them_all_done(rig):
    end, peer = rig.raw()
    regions = [lent(end) for _ in range(10)]
    wrs = [
        verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=region.rkey, wr_id=number, send_flags=number % 2 * 2)
        for number, region in enumerate(regions)
    ]
    with counting(rig.a, sent_pkts=0, loopback_pkts=0):
        end.qp.post_send([*wrs, verbs.SendWR(SEND, [regions[-1].sge()], wr_id=10), end.wr(SEND, 0, wr_id=11)])
        due = [(number, WcStatus.SUCCESS) for number in range(1, 10, 2)]
        assert outcomes(end, 7) == [*due, (10, WcStatus.LOC_PROT_ERR), (11, FLUSHED)]
        peer.hears_nothing()
    assert not any(is_usable(rig, region) for region in regions)


@case
def a_refused_local_invalidation_is_a_protection_error(rig):
    for name, peer, key in wrong_keys(rig):
        with row(name):
            fails_in_its_turn(rig, peer, partial(invalidate, peer.end, key, wr_id=2), WcStatus.LOC_PROT_ERR)


@case
def the_hca_has_finished_with_a_region_when_its_invalidation_completes(rig):
    """Another QP is in the middle of a message. The pages are then unmapped, so a later access is stray."""
    size = 1 << 19
    for opcode in (WRITE, READ):
        for remotely in (False, True):
            a, b = rig.pair(size=size, timeout=0)
            near, far = rig.end(rig.a), rig.end(rig.b, pd=b.pd)
            rig.join(near, far)
            region = verbs.MR(b.pd, b.data, invalidatable=True)
            far.receive()
            a.qp.post_send(a.wr(opcode, size, remote_addr=region.addr, rkey=region.rkey))
            with row(f"{opcode.name}, {'remotely' if remotely else 'locally'}"):
                rig.tb.run_until(lambda a=a, b=b: bytes(a.data[:64]) == bytes(b.data[:64]))
                if remotely:
                    near.qp.post_send(near.wr(WrOpcode.SEND_WITH_INV, 0, invalidate_rkey=region.rkey))
                else:
                    invalidate(far, region.rkey)
                far.succeed()
                for mapping in (region.dma, region.page_list):
                    rig.b.memory.unmap(mapping)
                assert a.statuses() == [WcStatus.REM_ACCESS_ERR]


@case(presets=NARROW, bus={"latency_ns": 1000, "stall": 0, "reorder": False})
def a_local_inv_goes_on_whenever_the_last_ack_comes(rig):
    """The ACK sweeps past the moment at which the requester, with another QP waiting, sets it aside."""
    (other, its_peer), (end, peer) = rig.raw(), rig.raw()
    for number, delay in enumerate(range(100, 200, 2)):
        with row(f"{delay} cycles"), verbs.MR(end.pd, 8, invalidatable=True) as region:
            end.write(4)
            peer.hears(f"WRITE_ONLY {4 * number}")
            invalidation = verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=region.rkey)
            end.qp.post_send([invalidation, *[end.wr(WRITE, 4)] * 3])
            other.write(4)
            rig.tb.run(rig.cycles_ns(delay))
            peer.ack(4 * number)
            assert len(peer.drain()) == 4
            peer.ack(4 * number + 3)
            its_peer.ack(number)
            end.succeed(5)
            other.succeed()
