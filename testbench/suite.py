"""Every directed case on the RTL under the native harness, as pytest, coverage and mutation runs play it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from verbena.sim.host.bus import HostBus
from verbena.testbench.hca import case as hca_cases
from verbena.testbench.hca import rig as hca_rig
from verbena.testbench.streamer import cases as streamer_cases
from verbena.testbench.streamer import rig as streamer_rig
from verbena.testbench.switch import case as switch_cases

HCA_BUS = {"latency_ns": 400, "stall": 0.1, "reorder": True}


def hca_on_rtl(case, build, **options):
    """The rig for a case. `options` are the testbed's."""
    params, bus = hca_cases.BUILDS[build], HostBus(**HCA_BUS | case.bus)
    settings = {"tick": case.tick, "watched": case.watched, "bus": bus, "random_start": True}
    return hca_rig.rigged("rtl", params, rtl="ab", **settings, **options)


def switch_on_rtl(case, build, **options):
    return switch_cases.rigged("rtl", build, random_start=True, **options)


def streamer_on_rtl(case, build, **options):
    return streamer_rig.rigged("rtl", build, case, bus=HostBus(stall=0.05), random_start=True, **options)


@dataclass(frozen=True)
class Trial:
    """One case at one build."""

    design: str
    """One of "hca", "switch" and "streamer"."""
    build: str
    name: str
    function: Callable
    rigged: Callable[..., AbstractContextManager]

    def __str__(self):
        return f"{self.design}/{self.name}-{self.build}"

    def run(self, seed=1):
        with self.rigged(seed=seed) as rig:
            self.function(rig)


def trials():
    kinds = [
        ("hca", hca_cases.all_cases(), lambda case: (*case.presets, *case.twins), hca_on_rtl),
        ("switch", switch_cases.all_cases(), lambda case: case.presets, switch_on_rtl),
        ("streamer", streamer_cases.all_cases(), lambda case: streamer_rig.PRESETS, streamer_on_rtl),
    ]
    return [
        Trial(design, build, case.name, case.function, partial(rigged, case, build))
        for design, cases, builds, rigged in kinds
        for case in cases
        for build in builds(case)
    ]
