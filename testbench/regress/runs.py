"""The kinds of run. Each takes a `Run` and a function to tell its progress to, and returns what it did."""

import re
import time
import traceback
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

from verbena.models.spec.codes import QpType, WrOpcode
from verbena.sim.errors import ToolError
from verbena.sim.host.bus import HostBus
from verbena.sim.toolchain import progress
from verbena.testbench import hostile
from verbena.testbench.hca.case import BUILDS
from verbena.testbench.hca.rig import rigged
from verbena.testbench.regress.largest import write_largest
from verbena.testbench.regress.plays import Hostile, Traffic, cycles_of
from verbena.testbench.regress.published import EXPERIMENTS, SEEDS
from verbena.testbench.regress.scenarios import CHECKS, Runner
from verbena.testbench.traffic import OPERATIONS, Recipe

OUT = Path("build/regress")
SOAK_MESSAGES, RANDOM_MESSAGES, RANDOM_CYCLES, LARGEST_BYTES = 1_000_000, 400, 50_000, 1 << 31
_PROGRESS_SECONDS = 60
_DETAILS = re.compile(r"0x[0-9a-f]+|[\d,.]+|node \w+")


@dataclass(frozen=True)
class Run:
    """A setting that is None is not given, or means nothing to this kind of run."""

    test: str
    seed: int
    preset: str | None = None
    messages: int | None = None
    qps: int | None = None
    cycles: int | None = None
    bytes: int | None = None
    count: int | None = None
    scoreboard: int | None = None
    engine: str = "rtl"
    waves: bool = False
    out: Path = OUT

    def __str__(self):
        return "-".join(filter(None, (self.test, self.preset, str(self.seed))))

    @property
    def command(self):
        settings = {each.name: getattr(self, each.name) for each in fields(self)[:-3]}
        settings["seeds"] = 1 if self.test in SEEDED else None
        words = (f"{name.upper()}={value}" for name, value in settings.items() if value is not None)
        return " ".join(["make regress", *words])

    def waves_file(self):
        if self.waves:
            self.out.mkdir(parents=True, exist_ok=True)
        return self.out / f"{self}.fst" if self.waves else None


@dataclass(frozen=True)
class Result:
    passed: bool
    text: str
    """What it did, or else how it failed."""
    cycles: int = 0
    seconds: float = 0
    signature: str | None = None
    play: Traffic | Hostile | None = None
    """What failed, if that can be shrunk."""


def signature(error):
    """The same for failures that are alike: the check that raised it, and its words without their numbers."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    words = _DETAILS.sub("", str(error).partition("\n")[0])
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {words}"


def perform(run):
    start = told = time.monotonic()

    def tell(fraction):
        nonlocal told
        if (now := time.monotonic()) > told + _PROGRESS_SECONDS:
            told = now
            progress(f"{run}: {fraction:.1%} after {now - start:.0f} s")

    try:
        done, cycles = RUNS[run.test](run, tell)
    except ToolError:
        raise
    except Exception as error:
        text, play = traceback.format_exc(-4), getattr(error, "play", None)
        return Result(False, text, 0, time.monotonic() - start, signature(error), play)
    return Result(True, done, cycles, time.monotonic() - start)


def _played(play, run, tell):
    try:
        return play.play(tell, waves=run.waves_file())
    except Exception as error:
        error.play = play
        raise


def random_traffic(run, tell):
    """A run that ends too soon is done again with twice the messages."""
    fixed = {"messages": run.messages or RANDOM_MESSAGES} | ({"connections": run.qps} if run.qps else {})
    play = Traffic.drawn(run.seed, fixed, preset=run.preset, engine=run.engine, watched=run.scoreboard != 0)
    least = run.cycles or (0 if run.messages else RANDOM_CYCLES)
    while (outcome := _played(play, run, tell))[1] < least:
        play = replace(play, recipe=replace(play.recipe, messages=2 * play.recipe.messages))
    return outcome


def hostile_input(run, tell):
    count = run.count or hostile.DEFAULT_COUNTS[run.test]
    return _played(Hostile(bench=run.test, preset=run.preset, seed=run.seed, count=count), run, tell)


def largest(run, tell):
    length, rtl = run.bytes or LARGEST_BYTES, "ab" if run.engine == "rtl" else ""
    settings = {"seed": run.seed, "waves": run.waves_file(), "random_start": True}
    with rigged(run.engine, BUILDS[run.preset], rtl=rtl, watched=False, **settings) as rig:
        write_largest(rig, length, tell)
        return f"one message of {length:,} B", cycles_of(rig)


def soak(run, tell):
    connections = run.qps or BUILDS[run.preset].qps
    recipe = Recipe(
        connections=connections,
        messages=run.messages or SOAK_MESSAGES,
        window=min(1024, 8 * connections),
        typical=1560,
        largest=16_384,
        services={QpType.RC: 1},
        # Each invalidation is followed by a command, during which the host posts nothing.
        operations=OPERATIONS | dict.fromkeys([WrOpcode.LOCAL_INV, WrOpcode.SEND_WITH_INV], 0.05),
        shared=0.1,
        loopback=0,
        late=0.02,
        pauses=0.0002,
        remakes=0,
        faults=0.002,
        timeout=6,
        poll_ns=1000,
    )
    bus = HostBus(stall=0.02, reorder=True, latency_ns=500)
    settings = {"engine": run.engine, "watched": False, "capacity": True}
    play = Traffic(preset=run.preset, seed=run.seed, recipe=recipe, bus=bus, **settings)
    return play.play(tell, waves=run.waves_file())


def scenario(built_in, check, run, tell):
    runner = Runner(built_in, run.engine, seed=run.seed, out=run.out / run.test)
    done = check(runner)
    cycles = (
        (each.setup_ns + each.duration_ns) * each.parameters["hca"]["clock_mhz"] / 1000
        for each in runner.runs
    )
    return done, round(sum(cycles))


def published(run, tell):
    """The fabric engine has no cycles."""
    return EXPERIMENTS[run.test](range(run.seed, run.seed + SEEDS)), 0


RUNS = {"random": random_traffic} | dict.fromkeys(hostile.BENCHES, hostile_input)
SEEDED = {"random": 50} | dict.fromkeys(hostile.BENCHES, 10)
"""The runs that are done with many seeds, and with how many by default."""
RUNS |= {"largest": largest, "soak": soak}
RUNS |= {name: partial(scenario, *CHECKS[name]) for name in CHECKS}
RUNS |= dict.fromkeys(EXPERIMENTS, published)

SETTINGS = dict.fromkeys(hostile.BENCHES, ("count",)) | {
    "random": ("messages", "qps", "cycles", "scoreboard"),
    "largest": ("bytes",),
    "soak": ("messages", "qps"),
}
"""Those that each run on two HCAs takes, besides its preset."""
