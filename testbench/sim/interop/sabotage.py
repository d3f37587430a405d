"""Runs `verbena interop` on sound cases and on some that must fail."""

import json

from verbena.sim.cli import main
from verbena.testbench.sim.processes import children

AWKWARD_FOLDER = "a folder; $(with) signs, and a comma"


def only_the_faults_fail(capsys, arguments, sabotage, sound):
    """Each entry of `sabotage` ends with its reason. Returns what the command printed."""
    before = children()
    status = main(["interop", *arguments, "--json"])
    result = json.loads(capsys.readouterr().out)
    failures = {check["name"]: check["detail"] for check in result["checks"] if not check["passed"]}
    for name, (*_, reason) in sabotage.items():
        assert reason in (detail := failures.pop(name)), detail
    assert not failures, failures
    assert (status, result["passed"], result["failed"]) == (1, len(sound), len(sabotage))
    assert children() <= before
    return result
