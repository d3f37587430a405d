"""The switch's benchmark: its figures, and that it notices a switch that is wrong."""

from dataclasses import replace

import pytest

from verbena.models import golden
from verbena.models.golden.link.packets import is_link_packet
from verbena.models.spec.switch import switch_preset
from verbena.sim.bench.switch import SwitchPlan, describe, run
from verbena.sim.errors import InputError

NARROW = SwitchPlan(params=switch_preset("ib10"), iters=300)


def test_a_permutation_runs_at_line_rate():
    result = run(replace(NARROW, pattern="permutation"))
    assert (result.verified, result.packets) == (True, 1200)
    assert result.wire_fraction + result.flow_control_fraction == pytest.approx(1, abs=0.001)
    assert result.goodput_gbps == pytest.approx(8 * 256 / 284, rel=0.01)


def test_uniform_traffic_is_slower_and_repeats_with_its_seed():
    first, again, other = (run(replace(NARROW, seed=seed)).wire_fraction for seed in (1, 1, 2))
    assert first == again != other
    assert 0.8 < first < 0.995


def test_latency_does_not_grow_with_the_packet():
    short, long = (run(replace(NARROW, latency=True, iters=3, size=size)) for size in (1, 4096))
    assert 0 < short.latency_cycles <= 32
    assert 0 < long.latency_cycles <= 32


def test_a_short_run_and_the_model_give_no_rate():
    for plan, words in (
        (replace(NARROW, iters=8), "too short"),
        (replace(NARROW, engine="model"), "untimed"),
    ):
        result = run(plan)
        assert (result.verified, result.wire_fraction) == (True, None)
        assert words in describe(plan, result)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda out: out._replace(data=out.data[:-1] + b"??"), "not the next packet from LID"),
        (lambda out: out._replace(bad=True), "marked bad"),
        (lambda out: None, "have not come out"),
    ],
)
def test_a_wrong_switch_is_not_verified(monkeypatch, spoil, complaint):
    transmit = golden.Switch.transmit

    def faulty(self, port):
        out = transmit(self, port)
        return spoil(out) if out and port == 3 and not is_link_packet(out.data) else out

    monkeypatch.setattr(golden.Switch, "transmit", faulty)
    result = run(replace(NARROW, engine="model", iters=20))
    assert not result.verified
    assert complaint in result.error


@pytest.mark.parametrize(
    "option", [{"size": 0}, {"size": 4097}, {"iters": 0}, {"iters": 10**6}, {"pattern": "x"}]
)
def test_impossible_options_are_refused(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))} is"):
        SwitchPlan(**option)
