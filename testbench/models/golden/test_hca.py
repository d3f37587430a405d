"""What only the model running alone does. The directed cases in testbench/hca cover the transport."""

from itertools import groupby

from verbena.models.spec import registers
from verbena.models.spec.codes import WcStatus
from verbena.models.spec.opcodes import Operation
from verbena.sim import verbs
from verbena.testbench.hca.rig import rigged


def model():
    return rigged("model", "roce100", rtl="")


def test_a_timer_fires_exactly_on_time_and_follows_the_prescaler():
    with model() as rig:
        end, peer = rig.raw(timeout=3, retry_cnt=0)
        rig.a.driver.write(registers.TICK, cycles=64)
        hca = rig.a.driver.device.core
        assert hca.next_timer_ns() is None
        end.write(1)
        assert hca.transmit() is not None
        assert hca.next_timer_ns() == (4096 << 3) // 4
        hca.advance(hca.next_timer_ns() - 1)
        assert not hca.irq
        hca.advance(1)
        assert hca.irq
        assert hca.next_timer_ns() is None
        assert end.statuses() == [WcStatus.RETRY_EXC_ERR]
        assert peer.drain() == []


def test_qps_take_turns_of_64_kib():
    with model() as rig:
        pairs = [rig.pair(size=1 << 17) for _ in range(2)]
        tap = rig.wire.tap(sender=rig.a)
        for a, _ in pairs:
            a.write(1 << 17)
        for a, _ in pairs:
            a.succeed()
        turns = groupby(packet.bth.dest_qp for packet in tap.packets)
        assert [len(list(packets)) for _, packets in turns] == [16] * 4


def test_no_more_than_half_of_the_psns_are_outstanding():
    with model() as rig:
        end, peer = rig.raw(path_mtu=256)
        huge = verbs.MR(end.pd, 1 << 31, page_size=1 << 21)
        end.qp.post_send(verbs.SendWR(verbs.WrOpcode.RDMA_READ, [huge.sge()]))
        end.write(1)
        assert [packet.bth.opcode for packet in peer.drain()] == [Operation.READ_REQUEST]
