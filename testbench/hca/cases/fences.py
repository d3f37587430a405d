"""Work requests that wait for earlier READs and atomics."""

from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import Nak
from verbena.models.spec.opcodes import Operation as Op
from verbena.sim import verbs
from verbena.testbench.hca.case import NARROW, case
from verbena.testbench.hca.cases.support import (
    FLUSHED,
    MTU,
    SLOW_WRITES,
    payloads,
    raw_bystander,
    respond,
    train,
    word,
)

FENCED = {"send_flags": verbs.SendFlags.FENCE | verbs.SendFlags.SIGNALED}


@case(cocotb=NARROW, bus=SLOW_WRITES)
def a_fenced_send_carries_the_data_just_read_however_slowly_it_is_stored(rig):
    end, peer = rig.raw(path_mtu=MTU)
    data = bytes(rig.noise(MTU + 9))
    end.read(len(data), at=5, send_flags=0)
    end.send(len(data), at=5, **FENCED)
    end.fetch_add(1, at=1000, send_flags=0)
    end.write(8, at=1000, **FENCED)
    peer.hears("READ_REQUEST 0")
    respond(peer, 0, data)
    assert payloads(peer.hears(*train("SEND", 2, 2), "FETCH_ADD 4")) == data
    peer.atomic_ack(4, 77)
    assert peer.hears("WRITE_ONLY 5")[0].payload == word(77)


@case
def a_fence_waits_for_every_earlier_read_and_atomic_and_holds_up_only_its_qp(rig):
    end, peer = rig.raw(path_mtu=MTU)
    end.fetch_add(1)
    end.read(2 * MTU)
    end.write(0)
    end.read(4, **FENCED)
    end.write(0)
    peer.hears_only("FETCH_ADD 0", "READ_REQUEST 1", "WRITE_ONLY 3")
    with raw_bystander(rig):
        peer.atomic_ack(0, 0)
        peer.send(Op.READ_RESPONSE_FIRST, 1, payload=bytes(MTU))
        peer.hears_nothing()
    peer.send(Op.READ_RESPONSE_LAST, 2, payload=bytes(MTU))
    peer.hears_only("READ_REQUEST 4", "WRITE_ONLY 5")


@case
def a_fence_waits_for_no_write_or_send_and_for_no_later_read_when_it_is_sent_again(rig):
    end, peer = rig.raw(path_mtu=MTU)
    end.send(1, **FENCED)
    end.write(1)
    end.write(MTU + 1, **FENCED)
    end.read(1)
    due = ["SEND_ONLY 0", "WRITE_ONLY 1", *train("WRITE", 2, 2), "READ_REQUEST 4"]
    peer.hears(*due)
    for psn in range(4):
        peer.nak(psn, Nak.PSN_SEQUENCE)
        peer.hears(*due[psn:])


@case
def a_fence_outlasts_a_retry_and_is_flushed_unsent_if_the_read_fails(rig):
    end, peer = rig.raw()
    end.read(4)
    end.send(4, **FENCED)
    peer.hears("READ_REQUEST 0")
    peer.nak(0, Nak.PSN_SEQUENCE)
    peer.hears_only("READ_REQUEST 0")
    end.mr.dma.fail(reads=False)
    respond(peer, 0, b"data")
    assert end.statuses(2) == [WcStatus.GENERAL_ERR, FLUSHED]
    peer.hears_nothing()


@case(bus=SLOW_WRITES)
def fences_chain_copies_through_the_peers_memory(rig):
    a, b = rig.pair(path_mtu=MTU)
    size, data = 300, bytes(b.data[:300])
    for hop in range(5):
        a.read(size, at=size * hop, to=size * hop)
        a.write(size, at=size * hop, to=size * (hop + 1), **FENCED)
    a.succeed(10)
    a.holds((0, data * 5))
    b.holds((0, data * 6))
