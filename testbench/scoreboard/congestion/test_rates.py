"""The follower must pass a pacer that visits in rounds and rounds its rates, and refuse a wrong one."""

import random

import pytest

from verbena.testbench.models.golden.test_congestion import algorithm
from verbena.testbench.scoreboard import MismatchError
from verbena.testbench.scoreboard.congestion import RateFollower

ROUND, PACKET, AHEAD = 48, 1000, 8
USUAL = {
    "ALPHA": {"gain": 0x1000, "initial": 0xC000},
    "ALPHA_TIMER": {"cycles": 700},
    "BYTES": {"bytes": 30_000},
    "ADDITIVE": {"rate": 1000},
    "HYPER": {"rate": 3000},
}
VARIANTS = {
    "by cut": {},
    "periodic": {"ALPHA_TIMER": {"cycles": 250, "periodic": 1}, "CUT": {"cycles": 400, "clamp": 0}},
    "a short alpha timer": {"ALPHA": {"gain": 0x400}, "ALPHA_TIMER": {"cycles": 55, "periodic": 1}},
    "at the floor": {"FLOOR": {"rate": 50_000}, "TIMER": {"threshold": 3}, "BYTES": {"bytes": 5000}},
}


def follow(settings, seed=0, **faults):
    """The pacer counts its packets a few before they show. `faults` are settings that it alone has."""
    merged = {name: settings.get(name, {}) | faults.get(name, {}) for name in settings | faults}
    pacer, follower = algorithm(**merged), RateFollower(algorithm(**settings), AHEAD * PACKET)
    chance, credit, hidden = random.Random(seed), 0, 0
    for cycle in range(0, 120_000, ROUND):
        notified = cycle % 40_000 < 15_000 and chance.random() < 0.03
        if notified:
            pacer.take_cnp(cycle)
        if pacer.rate and (pacer.visit(cycle) or notified):
            follower.event(cycle, notified, int(pacer.rate), ROUND)
        credit += pacer.rate / 100
        if credit > PACKET:
            credit, pacer.counted, hidden = credit - PACKET, pacer.counted + PACKET, hidden + 1
        while hidden > chance.randrange(AHEAD):
            follower.sent(PACKET)
            hidden -= 1
        follower.catch_up(cycle, ROUND)
    return follower.history


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_true_pacer_passes(variant, seed):
    history = follow(USUAL | VARIANTS[variant], seed)
    assert sum(each.notified for each in history) > 10
    assert [each.rate for each in history] == pytest.approx([each.model for each in history], rel=0.02)


@pytest.mark.parametrize(
    "fault",
    [
        {"CUT": {"shift": 2}},
        {"CUT": {"clamp": 0}},
        {"CUT": {"cycles": 2000}},
        {"ALPHA": {"gain": 0x2000}},
        {"ALPHA": {"initial": 0xB000}},
        {"ALPHA_TIMER": {"cycles": 1400}},
        {"TIMER": {"cycles": 800}},
        {"TIMER": {"cycles": 1200}},
        {"TIMER": {"threshold": 3}},
        {"BYTES": {"bytes": 10_000}},
        {"BYTES": {"bytes": 10**6}},
        {"ADDITIVE": {"rate": 2000}},
        {"HYPER": {"rate": 1000}},
        {"FLOOR": {"rate": 30_000}},
    ],
    ids=str,
)
def test_a_pacer_with_any_other_setting_is_caught(fault):
    with pytest.raises(MismatchError, match="DCQCN's"):
        follow(USUAL, **fault)


def test_a_rate_needs_a_cnp():
    with pytest.raises(MismatchError, match="paced without a CNP"):
        RateFollower(algorithm()).event(0, False, 1000, ROUND)
