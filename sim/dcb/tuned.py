"""DCQCN's setting "default"."""

from typing import Any


def tuned(gbps: float) -> dict[str, Any]:
    """Fields of `Dcqcn`. They are for 100 Gb/s, and a slower link does the same in slow motion.

    Flows become fair through many small cuts, so CNPs come often and alpha stays low. The first cuts halve
    the rate and leave the target alone, which lets a burst drain without leaving the link idle afterwards.
    """
    slower = 100 / gbps
    return {
        "kmin": 8_000,
        "kmax": 160_000,
        "pmax": 0.75,
        "cnp_interval_ns": 2_000 * slower,
        "g": 1 / 64,
        "initial_alpha": 1.0,
        "alpha_timer_ns": 3_000 * slower,
        "clamp_target": False,
        "rate_timer_ns": 3_000 * slower,
        "byte_counter": 1_500_000,
        "fast_recovery_steps": 0,
        "additive_gbps": 0.5 / slower,
        "hyper_gbps": 0.2 / slower,
        "min_gbps": 0.1 / slower,
        "burst_bytes": 16_384,
    }
