"""Each operation, in both roles."""

from verbena.models.spec.codes import WcOpcode
from verbena.models.spec.opcodes import Operation
from verbena.testbench.hca.case import BOTH, case

SIZES = (0, 61, 256, 700)


@case(cocotb=BOTH)
def one_write(rig):
    a, b = rig.pair()
    a.write(300, at=5, to=9, wr_id=7)
    (wc,) = a.succeed()
    assert (wc.wr_id, wc.opcode) == (7, WcOpcode.RDMA_WRITE)
    assert bytes(b.data[9:309]) == bytes(a.data[5:305])


def both_ways(rig):
    a, b = rig.pair(path_mtu=256)
    return (a, b), (b, a)


@case(cocotb=BOTH)
def writes(rig):
    for source, sink in both_ways(rig):
        expected = sink.data.copy()
        for number, size in enumerate(SIZES):
            at, to = 1001 * number, 2003 * number
            source.write(size, at, to)
            expected[to : to + size] = source.data[at : at + size]
        sink.receive(0)
        source.write(300, 0, 9000, imm_data=0x01020304)
        expected[9000:9300] = source.data[:300]
        source.succeed(len(SIZES) + 1)
        (wc,) = sink.succeed()
        assert (wc.opcode, wc.byte_len, wc.imm_data) == (WcOpcode.RECV_RDMA_WITH_IMM, 300, 0x01020304)
        assert bytes(sink.data) == bytes(expected)


@case(cocotb=BOTH)
def sends(rig):
    for source, sink in both_ways(rig):
        expected = sink.data.copy()
        for number, size in enumerate(SIZES):
            at, to = 1001 * number, 2003 * number
            sink.receive(1000, to, wr_id=number)
            source.send(size, at, **({"imm_data": number} if number % 2 else {}))
            expected[to : to + size] = source.data[at : at + size]
        source.succeed(len(SIZES))
        received = [(wc.wr_id, wc.byte_len, wc.imm_data) for wc in sink.succeed(len(SIZES))]
        assert received == [(n, size, n if n % 2 else None) for n, size in enumerate(SIZES)]
        assert bytes(sink.data) == bytes(expected)


@case(cocotb=BOTH)
def reads(rig):
    for sink, source in both_ways(rig):
        expected = sink.data.copy()
        for number, size in enumerate(SIZES):
            at, to = 1001 * number, 2003 * number
            sink.read(size, at, to)
            expected[at : at + size] = source.data[to : to + size]
        assert [wc.byte_len for wc in sink.succeed(len(SIZES))] == list(SIZES)
        assert bytes(sink.data) == bytes(expected)


@case(cocotb=["roce10"])
def a_raw_write_is_acknowledged(rig):
    end, peer = rig.raw(psn=40)
    peer.send(Operation.WRITE_ONLY, 40, ack_req=1, payload=b"hello", **peer.reth(5, at=3))
    (ack,) = peer.drain()
    assert (ack.bth.opcode, ack.bth.psn, ack.aeth.syndrome, ack.aeth.msn) == (Operation.ACKNOWLEDGE, 40, 0, 1)
    assert bytes(end.data[3:8]) == b"hello"
