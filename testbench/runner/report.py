"""What a regression tells people, and the JUnit file for CI."""

import re
import shlex
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from verbena.sim.cli.common import print_table
from verbena.testbench.runner.simulator import Result, Verdict

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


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
    root = ElementTree.Element("testsuites", name="verbena")
    for (group, build), own in _by_bench(results).items():
        counts = Counter(result.verdict for result in own)
        suite = ElementTree.SubElement(
            root,
            "testsuite",
            name=f"{group}@{build}",
            tests=str(len(own)),
            failures=str(counts[Verdict.FAILED]),
            errors="0",
            skipped=str(counts[Verdict.SKIPPED]),
            time=f"{sum(result.seconds for result in own):.3f}",
        )
        properties = ElementTree.SubElement(suite, "properties")
        ElementTree.SubElement(properties, "property", name="seed", value=str(seed))
        for result in own:
            record = ElementTree.SubElement(
                suite,
                "testcase",
                classname=suite.get("name"),
                name=result.case.test.name,
                time=f"{result.seconds:.3f}",
            )
            if result.verdict == Verdict.FAILED:
                text = _NOT_XML.sub("?", failure_text(result, seed))
                ElementTree.SubElement(record, "failure", message=rerun_command(result, seed)).text = text
            elif result.verdict == Verdict.SKIPPED:
                ElementTree.SubElement(record, "skipped")
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
