"""Help, refusals and `verbena doctor`."""

import json
from types import SimpleNamespace

import pytest

from verbena.sim.cli import COMMANDS, main, waiting
from verbena.sim.cli.common import print_table


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    assert main([name, "--help"]) == 0
    assert f"Usage: verbena {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("synthesise", "No such command"),
        ("generate router", "'router' is not one of"),
        ("generate switch --preset roce100 --set routes=3", "routes is 3"),
        ("generate switch --set ports=17", "ports is 17"),
        ("generate switch --set qps=4", "no parameter 'qps'"),
        ("generate hca --preset ib10 --set lanes=3", "lanes is 3"),
        ("generate hca --preset ib1", "no preset 'ib1'"),
        ("generate hca --set width", "NAME=VALUE"),
        ("generate hca --set width=96", "width is 96"),
        ("generate hca --set atomics=2", "atomics is '2'; it must be 1 or 0"),
        ("generate hca --set requester=0 --set responder=off", "both off"),
        ("generate hca -o file/below", "file/below: Not a directory"),
        ("synth hca --target ice40", "'ice40' is not one of"),
        ("synth router", "no design 'router'"),
        ("synth switch --preset roce1", "no preset 'roce1'"),
        ("synth verbena.hdl.nothing:Here", "No module named"),
        ("synth verbena.hdl.stream.fifo:Fifo", "needs 'shape'"),
    ],
)
def test_unusable_input_gets_one_line_and_status_2(line, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_cells_are_text_and_not_markup(capsys):
    print_table(["[b]name"], [["[red]x[/] :smile:"]], title="[/]")
    out = capsys.readouterr().out
    assert all(text in out for text in ("[b]name", "[red]x[/] :smile:"))


def test_the_time_left_is_guessed_only_once_progress_has_been_seen(capsys, monkeypatch):
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=iter([0, 30, 40]).__next__))
    with waiting.Meter() as meter:
        meter.tell(0.1, "after a long set-up")
        meter.tell(0.2, "later")
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith("set-up, 10% done")
    assert second.endswith("later, 20% done, about 0:01:20 left")


def test_doctor_tells_how_to_get_what_is_missing_and_fetches_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path / "cache"))
    assert main(["doctor", "--json"]) == 0
    tools = {tool["name"]: tool for tool in json.loads(capsys.readouterr().out)["tools"]}
    assert "fetched on first use" in tools["verilator"]["remedy"]
    assert "fetched on first use" in tools["SymbiYosys"]["remedy"]
    assert tools["amaranth"]["remedy"] is None
    assert not (tmp_path / "cache").exists()
