import random

import pytest

from verbena.models.spec.headers import Framing
from verbena.models.spec.opcodes import OPCODES
from verbena.models.wire import Link, Verdict, vcrc
from verbena.sim.inspector import Inspector
from verbena.testbench.hdl.link import frames
from verbena.testbench.hdl.link.expected import check_finding, link_of

SHAPES = frames.shapes(Framing)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(1)


def verdicts(link, batch):
    with Inspector(link) as inspector:
        findings = inspector.inspect(batch)
    return [check_finding(finding, frame, link) for finding, frame in zip(findings, batch, strict=True)]


@pytest.mark.parametrize(("framing", "vlan"), SHAPES)
def test_every_opcode_parses(framing, vlan):
    batch = [frames.packet(framing, vlan, code % 5, code).encode() for code in OPCODES]
    assert set(verdicts(link_of(framing), batch)) == {Verdict.GOOD}


@pytest.mark.parametrize(("framing", "vlan"), SHAPES)
def test_every_bit_is_covered_or_masked_as_in_the_model(framing, vlan):
    frame = frames.packet(framing, vlan, 70).encode()
    batch = [frames.flipped(frame, bit) for bit in range(8 * len(frame))]
    if link_of(framing) is Link.INFINIBAND:  # as after a switch, which makes a new VCRC
        batch = [each[:-2] + vcrc(each[:-2]).to_bytes(2, "little") for each in batch]
    assert {Verdict.GOOD, Verdict.ICRC, Verdict.MALFORMED} <= set(verdicts(link_of(framing), batch))


def test_batches_follow_each_other_and_bad_use_is_refused():
    frame = frames.packet(Framing.ROCE_V1).encode()
    with Inspector(Link.ETHERNET) as inspector:
        assert inspector.inspect([]) == []
        assert [found.verdict for found in inspector.inspect([frame.ljust(262144)])] == [Verdict.MALFORMED]
        with pytest.raises(ValueError, match="frame 1 is empty"):
            inspector.inspect([frame, b""])
        assert [found.verdict for found in inspector.inspect([frame])] == [Verdict.GOOD]
    with pytest.raises(ValueError, match="closed"):
        inspector.inspect([frame])


def test_unwritable_waves_are_refused_before_any_build(tmp_path):
    with pytest.raises(FileNotFoundError):
        Inspector(Link.ETHERNET, waves=tmp_path / "missing" / "waves.fst")
