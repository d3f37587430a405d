"""What a bench declares, and what its tests can ask for inside the simulator."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from fnmatch import fnmatchcase

from cocotb.clock import Clock
from cocotb.triggers import ClockCycles

from verbena.models.spec import presets
from verbena.models.spec.streamer import StreamerParameters, streamer_preset
from verbena.models.spec.switch import SwitchParameters, switch_preset
from verbena.sim.toolchain import Design

Parameters = presets.Parameters | SwitchParameters | StreamerParameters

_PRESETS = {"hca": presets.preset, "switch": switch_preset, "streamer": streamer_preset}

_PARAMS_VARIABLE = "VERBENA_BENCH_PARAMS"


@dataclass(frozen=True)
class Bench:
    """One build, and which of the file's tests run on it. Equal designs share a build, across files too."""

    design: Callable[[Parameters], Design]
    preset: str = presets.DEFAULT_PRESET
    _: KW_ONLY
    name: str = ""
    """Tells this build from the file's others. The preset's name if empty."""
    of: str = "hca"
    """Whose the preset and the overrides are: an "hca", a "switch" or a "streamer"."""
    overrides: Mapping[str, float] = field(default_factory=dict)
    only: Sequence[str] = ("*",)
    skip: Sequence[str] = ()
    """Both are patterns for test names, as in the shell."""
    timeout: float = 300
    """The seconds after which one test counts as hung."""

    @property
    def params(self) -> Parameters:
        return _PRESETS[self.of](self.preset, **self.overrides)

    @property
    def environment(self) -> dict[str, str]:
        """What carries the parameters into the simulator's process."""
        return {_PARAMS_VARIABLE: json.dumps([self.of, asdict(self.params)])}

    def moves_to(self, preset: str) -> bool:
        """A bench stays on its link layer, and one with overrides on its own preset."""
        here, there = (presets.preset(name).infiniband for name in (self.preset, preset))
        return here == there and not self.overrides

    def runs(self, test: str) -> bool:
        return matches(test, self.only) and not matches(test, self.skip)


def matches(test: str, patterns: Sequence[str]) -> bool:
    """A parametrised test, `name/size=1`, also answers to its bare name."""
    return any(fnmatchcase(name, pattern) for name in (test, test.partition("/")[0]) for pattern in patterns)


def params() -> Parameters:
    """The parameters of the build that the running test is on."""
    of, values = json.loads(os.environ[_PARAMS_VARIABLE])
    return _PRESETS[of](presets.DEFAULT_PRESET, **values)


async def start(dut):
    """Starts the clock and takes the design through reset."""
    half_period = round(500_000 / params().clock_mhz)
    dut.rst.value = 1
    Clock(dut.clk, 2 * half_period, "ps", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
