"""DCQCN's settings in real units, and the registers that they come to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from verbena.models.spec import congestion
from verbena.models.spec.register import Register
from verbena.sim.dcb.checks import real
from verbena.sim.dcb.ports import check_marking
from verbena.sim.dcb.tuned import tuned
from verbena.sim.errors import InputError
from verbena.sim.node import Node
from verbena.sim.page import whole
from verbena.sim.verbs.objects import require_ethernet

_ONE = 1 << 16
"""Of the fractions in DCQCN_ALPHA."""

_MELLANOX: dict[str, Any] = {
    "cnp_interval_ns": 4_000,
    "g": 5 / 1024,
    "initial_alpha": 1023 / 1024,
    "alpha_timer_ns": 1_000,
    "periodic_alpha": True,
    "cut_interval_ns": 4_000,
    "clamp_target": False,
    "rate_timer_ns": 300_000,
    "byte_counter": 32767 * 64,
    "fast_recovery_steps": 1,
    "additive_gbps": 0.005,
    "hyper_gbps": 0.05,
}


@dataclass(frozen=True, kw_only=True)
class Dcqcn:
    """The defaults are those of Zhu et al., SIGCOMM 2015. Change some with `dataclasses.replace`."""

    # The congestion point, for `set_ecn`
    kmin: int = 5_000
    kmax: int = 200_000
    pmax: float = 0.01
    # The notification point
    cnp_interval_ns: float = 50_000
    cnp_dscp: int = 48
    cnp_priority: int = 6
    # The reaction point
    g: float = 1 / 256
    initial_alpha: float = 1.0
    alpha_timer_ns: float = 55_000
    periodic_alpha: bool = False
    """Alpha rises at the end of a period that had a CNP, not at each cut."""
    cut_interval_ns: float = 0
    cut_shift: int = 1
    """A cut takes alpha / 2**cut_shift of the rate."""
    clamp_target: bool = True
    """Every cut sets the target, not only the first since an increase."""
    rate_timer_ns: float = 55_000
    byte_counter: int = 10_000_000
    fast_recovery_steps: int = 5
    additive_gbps: float = 0.04
    hyper_gbps: float = 0.2
    min_gbps: float = 0.001
    burst_bytes: int = 32_768

    def __post_init__(self) -> None:
        check_marking(self.kmin, self.kmax, self.pmax)

    @classmethod
    def named(cls, name: str = "default", gbps: float = 100) -> Dcqcn:
        """Only "default" depends on the link's rate. The others are as published."""
        settings = {"default": tuned(real("gbps", gbps, 0.001, 10_000)), "paper": {}, "mellanox": _MELLANOX}
        if name not in list(settings):
            raise InputError(f"there is no DCQCN setting {name!r}; choose from {', '.join(settings)}")
        return cls(**settings[name])

    def _registers(self, clock_mhz: float) -> dict[Register, dict[str, int]]:
        """The two that turn it on come last."""
        per_ns, per_gbps = clock_mhz / 1000, 125 / clock_mhz * (1 << congestion.RATE_FRACTION_BITS)

        def scaled(name: str, scale: float, low: int) -> int:
            """All times and rates have 24 bits."""
            return round(real(name, getattr(self, name), low / scale, 0xFFFFFF / scale) * scale)

        def fraction(name: str) -> int:
            return min(round(real(name, getattr(self, name), 0, 1) * _ONE), _ONE - 1)

        def count(name: str, register: Register, field: str, low: int = 0) -> dict[str, int]:
            return {field: whole(name, getattr(self, name), low, register.record[field].mask)}

        c = congestion
        return {
            c.DCQCN_ALPHA: {"gain": fraction("g"), "initial": fraction("initial_alpha")},
            c.DCQCN_ALPHA_TIMER: {"cycles": scaled("alpha_timer_ns", per_ns, 1)}
            | count("periodic_alpha", c.DCQCN_ALPHA_TIMER, "periodic"),
            c.DCQCN_CUT: {"cycles": scaled("cut_interval_ns", per_ns, 0)}
            | count("cut_shift", c.DCQCN_CUT, "shift")
            | count("clamp_target", c.DCQCN_CUT, "clamp"),
            c.DCQCN_TIMER: {"cycles": scaled("rate_timer_ns", per_ns, 1)}
            | count("fast_recovery_steps", c.DCQCN_TIMER, "threshold"),
            c.DCQCN_BYTES: count("byte_counter", c.DCQCN_BYTES, "bytes", 1),
            c.DCQCN_ADDITIVE: {"rate": scaled("additive_gbps", per_gbps, 0)},
            c.DCQCN_HYPER: {"rate": scaled("hyper_gbps", per_gbps, 0)},
            c.DCQCN_FLOOR: {"rate": scaled("min_gbps", per_gbps, 1)},
            c.NOTIFY_INTERVAL: {"cycles": scaled("cnp_interval_ns", per_ns, 0)},
            c.NOTIFY: {"enabled": 1}
            | count("cnp_priority", c.NOTIFY, "priority")
            | count("cnp_dscp", c.NOTIFY, "dscp"),
            c.PACER: {"enabled": 1} | count("burst_bytes", c.PACER, "burst", 1),
        }


def set_dcqcn(node: Node, settings: Dcqcn | None) -> None:
    """Makes a node a notification point and a reaction point, or with None neither."""
    if not isinstance(node, Node):
        raise InputError(f"{node!r} is not a node; a switch's part in DCQCN is set_ecn")
    if not isinstance(settings, Dcqcn | None):
        raise InputError(
            f'settings is {settings!r}; it must be None or a Dcqcn, such as Dcqcn.named("paper")'
        )
    node._check_open()
    require_ethernet(node.params, "DCQCN")
    if settings is None:
        for register in (congestion.NOTIFY, congestion.PACER) if node.params.controls_congestion else ():
            node._write_now(register, **node.driver.read(register) | {"enabled": 0})
    elif not node.params.controls_congestion:
        raise InputError(
            f"DCQCN is not built into {node}: its parameter congestion is {node.params.congestion!r}"
        )
    else:
        for register, fields in settings._registers(node.params.clock_mhz).items():
            # Another algorithm has its own registers at those offsets.
            if node.params.congestion == "dcqcn" or register not in congestion.DCQCN_REGISTERS:
                node._write_now(register, **fields)
    node._set_ecn_capable(settings is not None)
