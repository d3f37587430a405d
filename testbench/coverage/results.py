"""Merges the trials' records into what coverage.json holds, and judges that."""

from collections import Counter, defaultdict
from importlib import import_module

from verbena.sim.toolchain.sources import source_files
from verbena.testbench.coverage.code.builder import HDL
from verbena.testbench.coverage.code.probes import BLOCK
from verbena.testbench.coverage.code.tally import ModelTally, source_ways
from verbena.testbench.coverage.functional.plan import TABLES
from verbena.testbench.coverage.running import unpacked

VERSION = 1
LINE_GOAL_PERCENT = 95

HIT, MISSED, EXCLUDED, FORBIDDEN = "hit", "missed", "excluded", "forbidden"
"""What a bin can be. A FORBIDDEN one is excluded, and was hit all the same."""

_TOPS = ("verbena.hdl.hca", "verbena.hdl.switch.top", "verbena.hdl.streamer.top")


def rtl_sources():
    """The text of each file that the HCA, a switch or the streamer is made from."""
    files = {file.resolve() for top in _TOPS for file in source_files(import_module(top).__name__)}
    return {
        file.relative_to(HDL).as_posix(): file.read_text() for file in sorted(files) if HDL in file.parents
    }


def merged(records, legend_of, sources):
    """`records` are by the trials' names. One that failed counts for nothing."""
    failed = {name: record["error"] for name, record in records.items() if record["error"]}
    passed = sorted((record["seconds"], name) for name, record in records.items() if name not in failed)
    samplers, takers, models, labels = defaultdict(list), defaultdict(list), {}, defaultdict(Counter)
    for _, name in passed:  # So each example is the quickest trial.
        for sample in records[name]["samples"]:
            samplers[tuple(sample)].append(name)
        taken = set()
        for model, counters in records[name]["raised"].items():
            tally = models[model] = models.get(model) or ModelTally(legend_of(model))
            taken |= tally.add(unpacked(counters, tally.legend["counters"]))
            labels[model][
                f"{model.partition('-')[0].removeprefix('verbena_')} {name.rpartition('-')[2]}"
            ] += 1
        for way in taken:
            takers[way].append(name)
    tables = [_table(table, samplers) for table in TABLES]
    builds = [_build(labels[model].most_common(1)[0][0], tally) for model, tally in models.items()]
    results = {
        "version": VERSION,
        "passed": len(passed),
        "failed": failed,
        "seconds": round(sum(record["seconds"] for record in records.values())),
        "tables": tables,
        "unplanned": sorted(samplers.keys() - {sample for table in TABLES for sample, _ in table.bins()}),
        "ways": source_ways(models.values(), takers, sources),
        "builds": sorted(builds, key=lambda build: (build["name"], -build["trials"])),
    }
    results["totals"] = _totals(results)
    return results | {"faults": list(_faults(results))}


def share(ways):
    return {"hit": sum(way["trials"] > 0 for way in ways), "total": len(ways)}


def blocks(ways):
    return [way for way in ways if way["kind"] == BLOCK]


def summed(shares):
    return {key: sum(each[key] for each in shares) for key in ("hit", "total")}


def _table(table, samplers):
    bins = []
    for sample, reason in table.bins():
        trials = samplers.get(sample, [])
        state = (FORBIDDEN if trials else EXCLUDED) if reason else HIT if trials else MISSED
        found = {"trials": len(trials), "example": trials[0] if trials else None}
        bins.append({"words": sample[1:], "state": state, "reason": reason} | found)
    described = {"name": table.name, "title": table.title, "remark": table.remark, "down": table.down}
    return described | {"axes": [list(axis) for axis in table.axes], "counts": _counts(bins), "bins": bins}


def _counts(bins):
    return {
        state: sum(each["state"] == state for each in bins) for state in (HIT, MISSED, EXCLUDED, FORBIDDEN)
    }


def _build(name, tally):
    registers = list(tally.registers())
    return {
        "name": name,
        "trials": tally.trials,
        "line": tally.points("line"),
        "branch": tally.points("branch"),
        "toggle": summed(registers),
        "registers": registers,
    }


def _totals(results):
    return {
        "bins": _counts([each for table in results["tables"] for each in table["bins"]]),
        "line": share(blocks(results["ways"])),
        "branch": share(results["ways"]),
        "toggle": summed([build["toggle"] for build in results["builds"]]),
    }


def _faults(results):
    bins, line = results["totals"]["bins"], results["totals"]["line"]
    counts = {
        "Trials that failed": len(results["failed"]),
        "Bins that are neither hit nor excluded": bins[MISSED],
        "Excluded bins that were hit": bins[FORBIDDEN],
        "Samples that fit no bin": len(results["unplanned"]),
    }
    yield from (f"{what}: {count:,}." for what, count in counts.items() if count)
    if 100 * line["hit"] < LINE_GOAL_PERCENT * line["total"]:
        yield f"Line coverage is {percent(line)}, which is under {LINE_GOAL_PERCENT}%."


def percent(share):
    """Rounded down, so that only all is 100%."""
    return f"{1000 * share['hit'] // share['total'] / 10:.1f}%" if share["total"] else "\N{EN DASH}"
