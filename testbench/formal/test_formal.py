"""`make formal` is too long for CI. These keep it from rotting meanwhile."""

from itertools import product

import pytest
from amaranth.hdl import Fragment

from verbena.sim.dcb.thresholds import Link
from verbena.testbench.formal.command import main
from verbena.testbench.formal.export import broken_source
from verbena.testbench.formal.harness import Harness
from verbena.testbench.formal.proof import all_proofs
from verbena.testbench.formal.properties.pauses import most_gained


@pytest.mark.parametrize("proof", all_proofs().values(), ids=lambda proof: proof.name)
def test_each_fault_still_fits_its_block(proof):
    spec, source = broken_source(*proof.fault)
    assert compile(source, spec.origin, "exec")


def test_each_lemma_still_finds_its_registers():
    by_induction = {proof.build.func: proof for proof in all_proofs().values() if proof.method == "induction"}
    for proof in by_induction.values():
        proof.build(harness := Harness())
        Fragment.get(harness.m, None)


def test_the_drivers_headroom_covers_what_the_proofs_need_on_other_links_too():
    rates = (10, 156.25), (25, 390.625), (40, 250), (100, 250), (200, 250), (400, 400)
    for (gbps, clock_mhz), delay_ns, mtu in product(rates, range(0, 10_000, 485), (256, 1024, 4096)):
        link = Link(gbps, delay_ns, clock_mhz, mtu)
        assert most_gained(link) <= link.headroom_blocks, link


def test_a_fault_that_does_not_is_refused():
    with pytest.raises(ValueError, match="0 times"):
        broken_source("stream.fifo", "no such text", "")


def test_an_unknown_proof_is_named(capsys):
    assert main(["--test", "fifo,fofi"]) == 2
    assert "no proof matches 'fofi'" in capsys.readouterr().err
