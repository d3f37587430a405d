"""Lays the results out for the report. All markup is the template's."""

from collections import defaultdict
from itertools import groupby, product
from math import prod
from operator import itemgetter

from verbena.sim.report.page import environment
from verbena.testbench.coverage.code.probes import BLOCK, FALSE, SKIPPED, TRUE
from verbena.testbench.coverage.results import (
    FORBIDDEN,
    LINE_GOAL_PERCENT,
    MISSED,
    blocks,
    percent,
    share,
    summed,
)

_MISSES = {BLOCK: "never entered", SKIPPED: "never skipped", TRUE: "Mux never true", FALSE: "Mux never false"}


def render(results, sources):
    """`results` is what coverage.json holds, and `sources` has each file's text."""
    templates = environment(__package__)
    templates.filters |= {"percent": percent, "commas": "{:,}".format}
    ways = {file: list(group) for file, group in groupby(results["ways"], itemgetter("file"))}
    files = [_file(name, text, ways[name]) for name, text in sources.items() if name in ways]
    holes = [line | {"file": file["name"]} for file in files for line in file["lines"] if line["misses"]]
    return templates.get_template("coverage.html").render(
        results=results,
        goal=LINE_GOAL_PERCENT,
        bad_bins=[
            each | {"table": table}
            for table in results["tables"]
            for each in table["bins"]
            if each["state"] in (MISSED, FORBIDDEN)
        ],
        block_holes=[hole for hole in holes if hole["state"] == "missed"],
        branch_holes=[hole for hole in holes if hole["state"] == "partly"],
        grids=[_grid(table) for table in results["tables"]],
        files=files,
        builds=[build | {"stages": _stages(build["registers"])} for build in results["builds"]],
    )


def _grid(table):
    """A table's bins in rows. Its reasons are numbered, and a second axis across has a heading of its own."""
    down, across = table["axes"][: table["down"]], table["axes"][table["down"] :]
    width, bins = prod(map(len, across)), table["bins"]
    return table | {
        "groups": across[0] if len(across) == 2 else [],
        "columns": across[-1] if across else ["trials"],
        "rows": [
            (" ".join(words), bins[n * width : (n + 1) * width]) for n, words in enumerate(product(*down))
        ],
        "reasons": list(dict.fromkeys(each["reason"] for each in bins if each["reason"])),
    }


def _file(name, text, ways):
    by_line = defaultdict(list)
    for way in ways:
        by_line[way["line"]].append(way)
    lines = [_line(number, line, by_line[number]) for number, line in enumerate(text.splitlines(), 1)]
    return {"name": name, "line": share(blocks(ways)), "branch": share(ways), "lines": lines}


def _line(number, text, ways):
    missed = [way for way in ways if not way["trials"]]
    rarest = min((way for way in ways if way["trials"]), key=itemgetter("trials"), default=None)
    return {
        "number": number,
        "text": text,
        "state": "missed" if blocks(missed) else "partly" if missed else "hit" if ways else "",
        "share": share(ways),
        "rarest": rarest,
        "misses": list(dict.fromkeys(map(_miss, missed))),
    }


def _miss(way):
    if not way["built"]:
        return "in no build of this run"
    return _MISSES[way["kind"]] + (f" at {way['via'][-1]}" if way["via"] else "")


def _stages(registers):
    """The registers by the top module's part that they are in, with the names of those that never change."""
    stages = defaultdict(list)
    for register in registers:
        stage, _, inside = register["module"].partition(".")
        stages[stage or "(top)"].append(register | {"name": f"{inside}.{register['name']}".lstrip(".")})
    return [
        {"name": name, "toggle": summed(found), "still": sorted({r["name"] for r in found if not r["hit"]})}
        for name, found in sorted(stages.items())
    ]
