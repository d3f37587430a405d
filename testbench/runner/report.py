"""What a regression tells people, and the JUnit file for CI."""

import shlex
from collections import Counter, defaultdict
from pathlib import Path

from verbena.sim.cli.common import print_table
from verbena.testbench import junit
from verbena.testbench.runner.simulator import Result, Verdict


def rerun_command(result: Result, seed: int) -> str:
    case = result.case
    return f"make sim TEST={shlex.quote(case.id)} PRESET={case.bench.preset} SEED={seed} WAVES=1"


def failure_text(result: Result, seed: int) -> str:
    lines = [result.message, f"  seed   {seed}", f"  rerun  {rerun_command(result, seed)}"]
    if result.log:
        lines.append(f"  log    {result.log}")
    return "\n".join(lines)


def _by_bench(results: list[Result]) -> dict[tuple[str, str], list[Result]]:
    benches = defaultdict(list)
    for result in results:
        benches[result.case.group, result.case.build].append(result)
    return benches


def _totals(results: list[Result]) -> list[object]:
    counts = Counter(result.verdict for result in results)
    cycles = sum(result.simulated_ns * result.case.bench.params.clock_mhz / 1000 for result in results)
    seconds = sum(result.seconds for result in results)
    return [*(counts[verdict] for verdict in Verdict), f"{cycles:,.0f}", f"{seconds:.0f}"]


def print_summary(results: list[Result], seed: int) -> None:
    for result in results:
        if result.verdict == Verdict.FAILED:
            print(f"\nFAILED {result.case.id}\n{failure_text(result, seed)}")
    print()
    rows = [[*bench, *_totals(own)] for bench, own in _by_bench(results).items()]
    columns = ["bench", "build", *(f">{verdict}" for verdict in Verdict), ">cycles", ">seconds"]
    print_table(columns, [*rows, ["all", "", *_totals(results)]])
    for result in results:
        if result.waves:
            print(f"waves: {result.waves}")


def write_junit(results: list[Result], seed: int, path: Path) -> None:
    def entry(result: Result) -> junit.Entry:
        case = result.case
        usual = f"{case.group}@{case.build}", case.test.name, result.seconds
        if result.verdict == Verdict.FAILED:
            return junit.Entry(*usual, "failure", rerun_command(result, seed), failure_text(result, seed))
        return junit.Entry(*usual, "skipped" if result.verdict == Verdict.SKIPPED else None)

    junit.write(map(entry, results), path, seed=seed)
