"""`make formal` is too long for CI. These keep it from rotting meanwhile."""

import pytest

from verbena.testbench.formal.command import main
from verbena.testbench.formal.export import broken_source
from verbena.testbench.formal.proof import all_proofs


@pytest.mark.parametrize("proof", all_proofs().values(), ids=lambda proof: proof.name)
def test_each_fault_still_fits_its_block(proof):
    spec, source = broken_source(*proof.fault)
    assert compile(source, spec.origin, "exec")


def test_a_fault_that_does_not_is_refused():
    with pytest.raises(ValueError, match="0 times"):
        broken_source("stream.fifo", "no such text", "")


def test_an_unknown_proof_is_named(capsys):
    assert main(["--test", "fifo,fofi"]) == 2
    assert "no proof matches 'fofi'" in capsys.readouterr().err
