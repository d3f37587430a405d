"""A sending QP's rate over time, against DCQCN in floating point on the same CNPs and packets.

The published byte counters would put hyper increase millions of cycles away, so these cases shorten them and
change nothing else. The rate machine's own bench has the settings whole.
No byte-counter period ends close to a CNP or to the start of hyper increase, where the order would matter.
"""

from bisect import bisect_right
from dataclasses import replace
from itertools import pairwise

from verbena.models import golden
from verbena.models.spec import congestion as c
from verbena.models.spec.codes import QpState
from verbena.sim.dcb import Dcqcn, set_dcqcn
from verbena.testbench.hca.cases.ethernet.support import UC, cnp_for, cost, ethernet_case, packets_in, taken
from verbena.testbench.hdl.congestion.phases import phase, phases_of

TOLERANCE = 0.02
_MTU = 1024
_SAMPLES, _WINDOWS = 150, 4


class Reference:
    """The model's rate as a function of the cycle, in bytes a cycle."""

    def __init__(self, node, cnps, packets, end):
        registers = (c.LINE_RATE, *c.DCQCN_REGISTERS)
        model = golden.Dcqcn.of({each.name: each.record.encode(**node.port.read(each)) for each in registers})
        line, changes, self.phases = node.port.read(c.LINE_RATE)["rate"], [], set()
        for cycle, size in sorted([*((cycle, 0) for cycle in cnps), *packets, (end, 1)]):
            changes += model.send(cycle, size) if size else model.notify(cycle)
            self.phases.add(phase(model))
        self._cycles = [cycle for cycle, _ in changes]
        self._rates = [(rate or line) / (1 << c.RATE_FRACTION_BITS) for _, rate in changes]
        self.is_paced = bool(model.rate)

    def steps(self, start, end):
        """Pairs of a rate and how long it lasts."""
        first, last = (bisect_right(self._cycles, cycle) for cycle in (start, end))
        edges = [start, *self._cycles[first:last], end]
        return [(self._rates[max(first + n - 1, 0)], b - a) for n, (a, b) in enumerate(pairwise(edges))]


def follows(rig, name, byte_counter, cnps_us, end_us):
    """Returns the last rate that the QP reports."""
    settings = replace(Dcqcn.named(name, rig.params.link_gbps), byte_counter=byte_counter)
    set_dcqcn(rig.a, settings)
    end, peer = rig.raw(size=1 << 20, qp_type=UC, path_mtu=_MTU)
    mhz, start_ns, cnps, samples = rig.params.clock_mhz, rig.tb.now_ns, [], []

    def cycle(ns):
        return (ns - start_ns) * mhz / 1000

    looks = [end_us * (n + 0.5) / _SAMPLES for n in range(_SAMPLES)]
    for us in sorted([*cnps_us, *looks]):
        rig.tb.run(max(start_ns + 1000 * us - rig.tb.now_ns, 0))
        if us in cnps_us:
            cnps.append(cycle(rig.tb.now_ns))
            peer.wire.send(cnp_for(peer))
            if len(cnps) == 1:
                end.write(len(end.data))
        else:
            at, gbps = cycle(rig.tb.now_ns), end.qp.query().rate_gbps
            samples.append((at, (gbps or rig.params.link_gbps) * 125 / mhz))
    last = cycle(rig.tb.now_ns)
    packets = [(cycle(ns), cost(packet)) for ns, packet in packets_in(taken(peer.wire))]
    for event in rig.scoreboards[rig.a].rates(end.qp.qp_num) if rig.scoreboards else ():
        assert event.model is not None, f"the scoreboard has not compared {event}"
    end.qp.modify(QpState.ERR)

    reference, dearest = Reference(rig.a, cnps, packets, last), _MTU + c.PACKET_OVERHEAD_BYTES
    assert reference.phases >= phases_of(settings)
    assert reference.is_paced == bool(gbps)
    # The RTL counts a packet when it is issued, and the reference when it is seen.
    lag = rig.quiet_ns * mhz / 1000 / 2
    for at, rate in samples:
        near = [due for due, _ in reference.steps(at - lag - dearest / rate, at + lag + dearest / rate)]
        assert any(abs(rate / due - 1) <= TOLERANCE for due in near), f"cycle {at}: {rate} is none of {near}"
    for start, stop in pairwise(cnps[-1] + (last - cnps[-1]) * n / _WINDOWS for n in range(_WINDOWS + 1)):
        due = sum(rate * cycles for rate, cycles in reference.steps(start, stop))
        sent = sum(size for at, size in packets if start <= at < stop)
        assert abs(sent - due) <= TOLERANCE * due + dearest, f"from cycle {start}: {sent} bytes, not {due}"
    return gbps


@ethernet_case(bus={"stall": 0})
def the_rate_follows_dcqcn_with_the_settings_of_the_paper(rig):
    """This one goes on until pacing has ended, so the MAC must take the line's rate."""
    assert follows(rig, "paper", 34_000, (0, 50, 100), 1160) is None


@ethernet_case
def the_rate_follows_dcqcn_with_the_settings_of_mellanox(rig):
    follows(rig, "mellanox", 23_000, (0, 2, 85, 90, 190, 195, 200), 900)


@ethernet_case
def the_rate_follows_dcqcn_with_the_default_settings(rig):
    follows(rig, "default", 60_000, (0, 20, 40, 80, 100, 120, 160, 180), 600)
