"""The requester waits while the answers to its requests pile up."""

from verbena.models.spec.port import BLOCK_BYTES
from verbena.sim.engines import wire_ns
from verbena.testbench.hca.cases.ethernet.support import ethernet_case
from verbena.testbench.hca.cases.services import message
from verbena.testbench.hca.cases.support import MTU

RESPONSES = 200


@ethernet_case(model=False, bus={"latency_ns": 50, "write_latency_ns": 20_000, "reorder": False})
def no_request_leaves_while_responses_fill_a_quarter_of_the_pool(rig):
    quarter, data = rig.params.rx_pool_kib * 1024 // BLOCK_BYTES // 4, rig.noise(RESPONSES * MTU)
    reader, source = rig.raw(size=len(data), path_mtu=MTU)
    writer, sink = rig.raw()
    reader.read(len(data))
    source.hears("READ_REQUEST 0")
    responses = iter(message(source, "READ_RESPONSE", 0, data))
    while rig.a.port.held(0) < quarter * 9 // 8:
        source.wire.send(next(responses))
        rig.tb.run(wire_ns(MTU, rig.params))
    writer.write(0)
    sink.hears("WRITE_ONLY 0")
    assert rig.a.port.held(0) <= quarter
    sink.ack(0)
    writer.succeed()
    for packet in responses:
        rig.tb.run_until(lambda: rig.a.port.held(0) < quarter)
        source.wire.send(packet)
    reader.succeed()
    reader.holds((0, data))
