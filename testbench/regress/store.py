"""A regression's folder: a note of each run that has passed, the results, and the short cases."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

from verbena import hdl, models, sim, testbench
from verbena.sim.toolchain.cache import digest
from verbena.testbench import junit
from verbena.testbench.regress.runs import OUT, Result

FORMAT, VERSION = "verbena-regress", 1
_SOURCES = {".py", ".cpp", ".h", ".json", ".toml", ".v"}


@cache
def code_digest():
    """Of everything that a verdict depends on. It is the same for a checkout and a wheel made from it."""
    roots = [Path(package.__file__).parent for package in (hdl, models, sim, testbench)]
    files = (path for root in roots for path in sorted(root.rglob("*")) if path.suffix in _SOURCES)
    return digest(*map(Path.read_bytes, files))


class Store:
    def __init__(self, path):
        self.path = path
        (path / "passed").mkdir(parents=True, exist_ok=True)

    def _note(self, run):
        return self.path / "passed" / f"{run}-{digest(repr(replace(run, out=OUT)), code_digest())}.json"

    def find(self, run):
        """Its result, if it has passed on this very code. A run that is to write waves is always done."""
        try:
            note = json.loads(self._note(run).read_bytes())
            if note["version"] == VERSION and not run.waves:
                return Result(True, str(note["text"]), int(note["cycles"]), float(note["seconds"]))
        except (OSError, ValueError, LookupError, TypeError):
            pass
        return None

    def keep(self, run, result):
        if result.passed:
            note = {
                "version": VERSION,
                "text": result.text,
                "cycles": result.cycles,
                "seconds": result.seconds,
            }
            self._note(run).write_text(json.dumps(note) + "\n")

    def keep_case(self, run, files):
        folder = self.path / "cases" / str(run)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, data in files.items():
            (folder / name).write_bytes(data)
        return folder

    def finish(self, runs, results):
        """A run without a result was not done."""
        rows, entries = [], []
        for run in runs:
            result = results.get(run)
            usual = "@".join(filter(None, (run.test, run.preset))), f"seed {run.seed}"
            row = {"test": run.test, "preset": run.preset, "seed": run.seed, "command": run.command}
            if not result:
                rows.append(row | {"verdict": "not done"})
                entries.append(junit.Entry(*usual, 0, "error", "it was not done"))
                continue
            figures = {"cycles": result.cycles, "seconds": round(result.seconds, 3), "text": result.text}
            rows.append(row | {"verdict": "passed" if result.passed else "failed"} | figures)
            failure = () if result.passed else ("failure", run.command, result.text)
            entries.append(junit.Entry(*usual, result.seconds, *failure))
        record = {"format": FORMAT, "version": VERSION, "code": code_digest(), "runs": rows}
        (self.path / "results.json").write_text(json.dumps(record, indent=1) + "\n")
        junit.write(entries, self.path / "results.xml", code=code_digest())
