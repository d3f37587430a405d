"""Short runs of the benches, and proof that their monitors can fail."""

import random
from collections import Counter
from contextlib import contextmanager

import pytest

from verbena.models.spec.codes import Access, WrOpcode
from verbena.models.wire import Framing, Link, Packet, Verdict, inspect
from verbena.sim import verbs
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.hostile import BENCHES, packets
from verbena.testbench.hostile.engine import monitored
from verbena.testbench.hostile.frames import Draft, Route, sealed
from verbena.testbench.hostile.leaks import LeakError
from verbena.testbench.hostile.monitor import StrayError
from verbena.testbench.hostile.mutations import Editor
from verbena.testbench.hostile.plots import ALL_RIGHTS, Plot, bystanders

COUNTS = {"packets": 400, "rings": 150, "bus-errors": 30, "resets": 2, "switch": 150}
QUICK = {
    *(("packets", "roce100"), ("packets", "ib10"), ("rings", "roce10"), ("bus-errors", "roce10")),
    *(("resets", "roce10"), ("resets", "ib10"), ("switch", "roce10"), ("switch", "ib10")),
}
RUNS = [
    pytest.param(name, build, marks=() if (name, build) in QUICK else pytest.mark.thorough)
    for name in BENCHES
    for build in ("roce10", "roce100", "ib10", "ib100", "tiny")
]


@pytest.mark.parametrize(("name", "build"), RUNS)
def test_bench(name, build):
    BENCHES[name](BUILDS[build], 1, COUNTS[name], lambda fraction: None)


def attack(seed, count):
    choose = random.Random(seed)
    with monitored(BUILDS["roce10"], choose, seed, None) as engine:
        return packets.attack(engine, choose, count), engine.cycles


def test_most_mutants_reach_the_transport():
    tally, _ = attack(1, 500)
    assert tally["transport"] > 250
    for counter in ("rx_malformed", "resp_invalid_request", "resp_remote_access_errors", "duplicate_request"):
        assert tally[counter]


def test_a_seed_repeats():
    assert attack(2, 40) == attack(2, 40)


@pytest.mark.parametrize("framing", list(Framing))
def test_a_mutant_that_is_well_formed_has_good_crcs(framing):
    choose, verdicts = random.Random(1), Counter()
    packet = Packet.build(framing, 0x0A, psn=5, dma_len=3, payload=b"abc")
    draft = Draft(
        Route(packet), {"opcode": 0x0A, "mig_req": 1, "pkey": 0xFFFF, "psn": 5, "dma_len": 3}, b"abc"
    )
    infiniband, edit = draft.route.infiniband, Editor(choose)
    assert sealed(draft.frame(), infiniband) == packet.encode()
    for _ in range(300):
        edit(draft, frame := draft.frame())
        found = inspect(sealed(frame, infiniband), Link.INFINIBAND if infiniband else Link.ETHERNET)
        whole = not (infiniband and found.packet) or len(found.packet.encode()) == len(frame)
        verdicts[found.verdict] += whole
    assert (
        {Verdict.GOOD, Verdict.MALFORMED}
        <= set(+verdicts)
        <= {Verdict.GOOD, Verdict.MALFORMED, Verdict.NOT_RDMA}
    )


@contextmanager
def faulty_hca():
    """A QP on an HCA that will do more than it may, since the monitor misses the commands given `unseen`."""
    with monitored(BUILDS["roce10"], random.Random(1), 1, None) as engine, engine.rigged(1, False) as rig:
        end, peer = rig.raw()

        @contextmanager
        def unseen():
            observer = engine.device.observer
            hear, observer.register_write = observer.register_write, lambda *_: None
            yield
            observer.register_write = hear

        yield rig, peer, Plot(end.mr), unseen


def widen(plot, before=0, after=0):
    plot.address, plot.length = plot.address - before, plot.length + before + after
    plot.register()


STRAYS = {
    "a byte before": (ALL_RIGHTS, lambda plot: widen(plot, before=1), "write", 0, "outside all"),
    "a byte after": (ALL_RIGHTS, lambda plot: widen(plot, after=1), "write", -1, "outside all"),
    "a beat after": (ALL_RIGHTS, lambda plot: widen(plot, after=8), "read", -1, "outside all"),
    "read-only": (Access.REMOTE_READ, Plot.register, "write", 0, "may not be written"),
    "local, written": (Access.LOCAL_WRITE, Plot.register, "write", 0, "no WQE has named"),
    "local, read": (Access.LOCAL_WRITE, Plot.register, "read", 0, "no WQE has named"),
    "deregistered": (None, Plot.register, "read", 0, "outside all"),
}


def stray(access, loosen, verb, at):
    with faulty_hca() as (rig, peer, plot, unseen):
        Plot(plot.mr, access or 0).register(valid=access is not None)
        with unseen():
            loosen(plot)
        target = {"va": plot.address + at % plot.length}
        peer.write(0, b"x", **target) if verb == "write" else peer.read(0, 1, **target)
        rig.tb.run(rig.quiet_ns)


@pytest.mark.parametrize("name", STRAYS)
def test_the_monitor_refuses(name):
    *how, message = STRAYS[name]
    with pytest.raises(StrayError, match=message):
        stray(*how)


def reach(bystander):
    """The HCA is made to think that a bystander is an open region of a QP's PD."""
    with faulty_hca() as (rig, peer, _, unseen):
        end = peer.end

        def invalidate(key):
            end.qp.post_send(verbs.SendWR(WrOpcode.LOCAL_INV, invalidate_rkey=key))
            end.succeed()

        plot = bystanders(rig, end.pd, invalidate)[bystander]
        with unseen():
            plot.mr.pd = end.pd
            Plot(plot.mr)
        peer.write(0, b"x", va=plot.address, rkey=plot.key)
        rig.tb.run(rig.quiet_ns)


@pytest.mark.parametrize(
    ("bystander", "message"),
    [("another PD's region", "without a QP"), ("an invalidated region", "outside all")],
)
def test_the_monitor_guards(bystander, message):
    with pytest.raises(StrayError, match=message):
        reach(bystander)


def leak():
    with faulty_hca() as (rig, peer, plot, _):
        plot.keep()
        peer.read(0, 8, va=plot.address)
        rig.tb.run(rig.quiet_ns)


def test_secret_bytes_on_the_wire_are_noticed():
    with pytest.raises(LeakError):
        leak()
