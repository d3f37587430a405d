"""DCQCN's setting "default"."""

from typing import Any


def tuned(gbps: float) -> dict[str, Any]:
    """Fields of `Dcqcn`. They are for 100 Gb/s, and a slower link does the same in slow motion."""
    slower = 100 / gbps
    return {
        "kmin": 30_000,
        "kmax": 300_000,
        "pmax": 0.2,
        "cnp_interval_ns": 8_000 * slower,
        "g": 1 / 16,
        "initial_alpha": 1.0,
        "alpha_timer_ns": 10_000 * slower,
        "rate_timer_ns": 15_000 * slower,
        "byte_counter": 1_000_000,
        "fast_recovery_steps": 3,
        "additive_gbps": 0.5 / slower,
        "hyper_gbps": 1.0 / slower,
        "min_gbps": 0.1 / slower,
        "burst_bytes": 16_384,
    }
