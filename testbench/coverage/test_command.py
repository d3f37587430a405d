"""The verdict, the records and the report, with made-up trials in place of the RTL."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from verbena.testbench.coverage import command, results, selection, store
from verbena.testbench.coverage.functional.plan import TABLES
from verbena.testbench.coverage.running import packed
from verbena.testbench.suite import trials

BLOCKS = 20
MODEL = "verbena_hca-0"
SOURCE = "with m.If(a < b): '<script>'\n" * BLOCKS
LEGEND = {
    "ways": [{"ways": [[[["a.py", line + 1, 0]], "block"] for line in range(BLOCKS)], "ports": [2]}],
    "registers": [],
    "lines": [["a.py", line + 1] for line in range(BLOCKS)],
    "points": [[0, "toggle", "probes.v", 2, "p0", BLOCKS]],
    "counters": 2 * BLOCKS,
}
BINS = [each for table in TABLES for each in table.bins()]
WANTED, EXCLUDED = ([sample for sample, reason in BINS if bool(reason) is kind] for kind in (False, True))
ONE, TWO = (
    f"hca/{name}-roce10" for name in ("a_gap_followed_by_many_packets_draws_one_nak", "mixed_traffic")
)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """`bench.outcomes` says what each trial does, and `bench.ran` lists those that the last command ran."""

    def run(name):
        bench.ran.append(name)
        outcome = {"samples": [], "blocks": 0, "error": None} | bench.outcomes[name]
        if isinstance(outcome["error"], BaseException):
            raise outcome["error"]
        raised = {MODEL: packed(np.arange(2 * BLOCKS) < 2 * outcome["blocks"])}
        return outcome | {"seconds": 0, "raised": raised}, {MODEL: LEGEND}

    def main():
        bench.ran = []
        return command.main(
            ["--out", str(tmp_path), "--preset", "roce10", "--test", "|".join(bench.outcomes)]
        )

    bench = SimpleNamespace(
        main=main, out=tmp_path, outcomes={ONE: {"samples": WANTED, "blocks": 19}, TWO: {}}
    )
    monkeypatch.setattr(command, "run", run)
    monkeypatch.setattr(command, "workers", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(results, "rtl_sources", lambda: {"a.py": SOURCE})
    return bench


def test_a_run_that_meets_the_goals_passes_and_its_page_is_inert(bench, capsys):
    assert bench.main() == 0
    assert "95.0% of 20" in capsys.readouterr().out
    written = json.loads((bench.out / "coverage.json").read_text())
    assert (written["version"], written["totals"]["line"]) == (1, {"hit": 19, "total": 20})
    page = (bench.out / "index.html").read_text()
    assert 'href="#a.py:20"' in page
    assert 'href="#a.py:19"' not in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({ONE: {"samples": WANTED[1:], "blocks": 19}}, "neither hit nor excluded: 1."),
        ({ONE: {"samples": WANTED, "blocks": 18}}, "Line coverage is 90.0%"),
        ({TWO: {"samples": EXCLUDED[:1]}}, "Excluded bins that were hit: 1."),
        ({TWO: {"samples": [("events", "UNHEARD_OF")]}}, "Samples that fit no bin: 1."),
        ({TWO: {"error": "<boom>", "blocks": 20, "samples": EXCLUDED}}, "Trials that failed: 1."),
    ],
)
def test_each_missed_goal_alone_fails_the_run(bench, changes, fault):
    bench.outcomes |= changes
    assert bench.main() == 1
    (found,) = json.loads((bench.out / "coverage.json").read_text())["faults"]
    assert fault in found
    assert fault in (bench.out / "index.html").read_text()


@pytest.mark.parametrize(("error", "status"), [("boom", 1), (KeyboardInterrupt(), 130)])
def test_a_rerun_does_only_what_is_missing_or_stale(bench, monkeypatch, error, status):
    first, second = (str(trial) for trial in selection.chosen(f"{ONE}|{TWO}", ["roce10"]))
    good = bench.outcomes[second]
    bench.outcomes[second] = {"error": error}
    assert bench.main() == status
    bench.outcomes[second] = good
    assert bench.main() == 0
    assert second in bench.ran
    assert status == 130 or first not in bench.ran
    assert (bench.main(), bench.ran) == (0, [])
    (bench.out / "records" / f"{first}.json").write_text("{")
    assert (bench.main(), bench.ran) == (0, [first])
    monkeypatch.setattr(store, "_bench_key", lambda: "another RTL")
    assert (bench.main(), bench.ran) == (0, [first, second])


@pytest.mark.parametrize(
    "arguments", [["--test", "("], ["--test", "no such case"], ["--preset", "x"], ["--jobs", "0"]]
)
def test_bad_options_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        command.main(arguments)


def test_the_usual_selection_names_only_cases_that_exist():
    assert selection.LONG - set(map(selection.case_of, trials())) == set()
    wide = [trial for trial in selection.chosen() if trial.build == "roce100"]
    assert {trial.function.__module__.rpartition(".")[2] for trial in wide} == set(selection.WIDE)
