"""The port's counters of traffic. Those of faults are checked where the faults are made."""

from verbena.models.spec.port import PORT_COUNTERS, UPDATE_NS
from verbena.testbench.hca.case import IB_BOTH, IB_NARROW, case
from verbena.testbench.hca.cases.infiniband.support import Neighbour, updates
from verbena.testbench.hca.cases.services import RC, UC, UD, every_operation
from verbena.testbench.hca.cases.support import WIDE, count, counting


@case(presets=IB_BOTH)
def the_counters_of_both_ports_agree_with_the_wire(rig):
    assert rig.a.port.counters() == dict.fromkeys(PORT_COUNTERS, 0)
    taps = {node: rig.wire.tap(sender=node) for node in (rig.a, rig.b)}
    for kind, index in ((RC, None), (UC, 0), (UD, None)):
        every_operation(*rig.pair(qp_type=kind, sgid_index=index, path_mtu=1024, **WIDE))
    rig.tb.run(rig.quiet_ns)
    for node, peer in ((rig.a, rig.b), (rig.b, rig.a)):
        due = dict.fromkeys(PORT_COUNTERS, 0)
        for way, packets in (("xmit", taps[node].packets), ("rcv", taps[peer].packets)):
            due[f"port_{way}_packets"] = len(packets)
            due[f"port_{way}_data"] = sum(len(packet.encode()) // 4 for packet in packets)
        found = node.port.counters()
        for timed in ("flow_control_sent", "flow_control_received", "port_xmit_wait"):
            del due[timed], found[timed]
        assert found == due


@case(presets=IB_NARROW)
def flow_control_packets_are_counted_apart_from_data(rig):
    far = Neighbour(rig)
    rig.tb.run(UPDATE_NS)
    far.tap.frames.clear()
    with counting(rig.a.port, flow_control_sent=3, flow_control_received=3, port_xmit_packets=0):
        for fctbs in (100, 200, 300):
            far.grant(1, fctbs=fctbs)
            rig.tb.run(2 * UPDATE_NS)
    assert len(updates(far.tap)) == 3
    assert rig.a.counters("rcvd_pkts", "rx_mac_error", "sent_pkts") == dict.fromkeys(
        ("rcvd_pkts", "rx_mac_error", "sent_pkts"), 0
    )


@case(presets=IB_BOTH, model=False)
def xmit_wait_counts_the_cycles_in_which_a_packet_lacks_credit(rig):
    far = Neighbour(rig)
    end, peer = rig.raw(wire=far)
    peer.hears_nothing()
    assert count(rig.a.port, "port_xmit_wait") == 0
    end.write(4)
    peer.hears_nothing()
    before = count(rig.a.port, "port_xmit_wait")
    rig.tb.run(rig.cycles_ns(2000))
    assert 1950 < count(rig.a.port, "port_xmit_wait") - before < 2050
    far.grant(0)
    peer.hears("WRITE_ONLY 0")
    with counting(rig.a.port, port_xmit_wait=0):
        peer.hears_nothing()
