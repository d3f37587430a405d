"""PortCounters and PortCountersExtended."""

from collections import Counter

import pytest

from verbena.models.spec import mad as spec
from verbena.models.spec.mad import (
    PORT_COUNTERS,
    PORT_COUNTERS_EXTENDED,
    Attribute,
    Method,
    MgmtClass,
    Status,
)
from verbena.models.wire import Framing, Packet
from verbena.sim.subnet import Mad, Peer
from verbena.testbench.sim.pair import ENGINES
from verbena.testbench.sim.subnet.hand import B_LID, LEFT_LID, Chain

MAD_WORDS = 72


def query(net, lid, port, record=PORT_COUNTERS, clear=None, status=Status.OK):
    data = record.pack(port_select=port, counter_select=clear or 0)
    mad = Mad.of(MgmtClass.PERFORMANCE, Method.SET if clear else Method.GET, Attribute[record.name], data)
    answer = net.ask(mad, Peer(lid))
    assert answer.status == status
    return record.unpack(answer.data)


@pytest.mark.parametrize("engine", ENGINES)
def test_counters_are_true_and_each_is_cleared_alone(engine):
    net = Chain(engine).up()
    wire = net.tb.open_wire(net.left.port(2))
    lost = Packet.build(Framing.IB_LOCAL, 0x64, dlid=99, slid=9, payload=bytes(100))
    for packet in [lost] * 3 + [lost.replace(vcrc=0)] * 2:
        wire.send(packet)
    wire.drain()
    truth = {
        "port_rcv_packets": 3,
        "port_rcv_data": 99,
        "port_rcv_errors": 2,
        "port_rcv_switch_relay_errors": 3,
    }

    def raised(*args, **options):
        counts = query(net, LEFT_LID, 2, *args, **options)
        return {name: count for name, count in counts.items() if count and "select" not in name}

    assert raised() == truth
    assert raised(clear=1 << 3 | 1 << 15) == {"port_rcv_data": 99, "port_rcv_switch_relay_errors": 3}
    assert raised(PORT_COUNTERS_EXTENDED, clear=1 << 1) == {"port_rcv_packets": 3}
    wire.send(lost)
    wire.drain()
    assert raised(PORT_COUNTERS_EXTENDED) == {"port_rcv_packets": 4, "port_rcv_data": 33}
    assert raised()["port_rcv_packets"] == 1


def test_all_ports_are_summed_and_one_that_is_not_there_is_refused():
    net = Chain().up()
    total = query(net, LEFT_LID, spec.ALL_PORTS)["port_rcv_packets"]
    assert total == sum(port.counters()["port_rcv_packets"] for port in net.left.ports)
    query(net, LEFT_LID, 5, status=Status.BAD_VALUE)
    query(net, B_LID, 2, status=Status.BAD_VALUE)


def test_narrow_counters_saturate_and_extended_ones_outlast_the_registers():
    net = Chain().up()
    # It would take hours of traffic to wrap a register.
    counters, read = Counter(), net.b.port.counters
    net.b.port.counters = lambda *names: {
        name: (value + counters[name]) % (1 << 32) for name, value in read(*names).items()
    }
    start = query(net, B_LID, 1, PORT_COUNTERS_EXTENDED)["port_rcv_data"]
    counters["link_downed"] += 300
    for _ in range(3):
        counters["port_rcv_data"] += 3 << 30
        narrow = query(net, B_LID, 1)
    assert (narrow["link_downed"], narrow["port_rcv_data"]) == (0xFF, 0xFFFF_FFFF)
    assert query(net, B_LID, 1, PORT_COUNTERS_EXTENDED)["port_rcv_data"] == start + (9 << 30) + 4 * MAD_WORDS
    assert query(net, B_LID, 1, clear=0xFFFF)["link_downed"] == 0
