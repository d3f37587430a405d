"""The constrained-random bench, with marks, pacing and pauses on top of all else."""

from verbena.models.spec import congestion as c
from verbena.models.spec import ethernet as e
from verbena.sim.dcb import Dcqcn, set_dcqcn
from verbena.testbench.hca.cases.ethernet.support import classify, ethernet_case, limit
from verbena.testbench.hca.cases.support import count
from verbena.testbench.traffic import Bench, Recipe


def is_capable(packet):
    ip = packet.headers.get("ipv4") or packet.headers.get("ipv6")
    return ip is not None and ip.ecn == c.ECT


@ethernet_case
def mixed_traffic_with_marks_pauses_and_loss(rig):
    """Every packet has priority 0, so a pause stops the QPs of one lane and those of the others go on."""
    choose, gbps, period_ns = rig.random, rig.params.link_gbps, rig.cycles_ns(1000)
    settings = Dcqcn(
        cnp_interval_ns=period_ns / 4,
        g=1 / 16,
        alpha_timer_ns=period_ns,
        rate_timer_ns=period_ns,
        fast_recovery_steps=2,
        additive_gbps=gbps / 10,
        min_gbps=gbps / 16,
        burst_bytes=choose.choice([500, 8192]),
    )
    rig.wire.rewrite(lambda packet: packet.replace(ecn=c.CE), is_capable, chance=0.2, count=None)
    for node in (rig.a, rig.b):
        set_dcqcn(node, settings)
        classify(node, {6: choose.randrange(rig.params.lanes)}, lossless=(0,))
        limit(node, 0, 8)
        node.port.write(e.PAUSE_TIME, quanta=200, refresh=100)
        for lane in range(rig.params.lanes):
            node.port.write(e.LANE_SHARE, lane, weight=choose.randint(1, 100))
    recipe = Recipe(connections=6, messages=150, typical=1200, faults=0.01, remakes=0.03, timeout=6)
    tally = Bench(rig, recipe).run()
    assert tally.counters["rp_cnp_handled"]
    assert rig.a.engine == "model" or count(rig.a.port, "rx_pause"), "only the RTL's buffer fills by itself"
