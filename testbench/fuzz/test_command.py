"""The fuzzer's own parts. None of this needs Atheris."""

import subprocess
from dataclasses import replace

import pytest

from verbena.sim.errors import InputError, ToolError
from verbena.sim.scenario.loading import load
from verbena.testbench.fuzz import command, search, texts
from verbena.testbench.fuzz.confinement import confined
from verbena.testbench.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", ["../other.txt", "{root}/other.txt", "link.txt", "../own-too/other.txt"])
def test_an_input_cannot_have_a_file_outside_the_folder_opened(name, tmp_path):
    for folder in (tmp_path, tmp_path / "own-too"):
        folder.mkdir(exist_ok=True)
        (folder / "other.txt").write_text(texts.FLOWS[0])
    (own := tmp_path / "own").mkdir()
    (own / "link.txt").symlink_to(tmp_path / "other.txt")
    (own / "s.toml").write_text(f"{texts.STAR}[[traffic]]\nfile = '{name.format(root=tmp_path)}'")
    with confined(own), pytest.raises(InputError, match="outside the fuzzer's folder"):
        load("s.toml")
    assert len(load(str(own / "s.toml")).flows) == 2


def test_a_finding_is_repeated(tmp_path, monkeypatch, capsys):
    (tmp_path / "finding").write_bytes(b"0 0\n")
    arguments = ["--test", "sizes", "--repeat", str(tmp_path / "finding")]
    assert command.main(arguments) == 0
    assert "refused" in capsys.readouterr().out
    monkeypatch.setitem(TARGETS, "sizes", replace(TARGETS["sizes"], examine=lambda data, _: data[9]))
    assert command.main(arguments) == 1
    assert "IndexError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--test", "packets"], "no target matches 'packets'; choose from packet, capture"),
        (["--seconds", "0"], "--seconds is 0"),
        (["--seed", "-1"], "--seed is -1"),
        (["--test", "packet", "--repeat", "missing"], "No such file"),
        (["--repeat", __file__], "--repeat needs --test"),
    ],
    ids=["target", "seconds", "seed", "file", "repeat"],
)
def test_a_bad_option_is_refused(words, cause, capsys):
    assert command.main(words) == 2
    assert cause in capsys.readouterr().err


def test_it_says_so_if_atheris_cannot_be_had(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path))
    monkeypatch.setattr(search, "find_spec", lambda name: None)
    monkeypatch.setattr(
        search.Tool, "run", lambda *_: subprocess.CompletedProcess([], 1, "ERROR: no network")
    )
    assert command.main(["--out", str(tmp_path)]) == 2
    assert "could not fetch atheris (ERROR: no network)" in capsys.readouterr().err


def test_a_fuzzer_that_dies_is_not_taken_for_a_clean_run(tmp_path):
    (log := tmp_path / "log").write_text("#2\tINITED cov: 5 ft: 6\n#90\tNEW    cov: 7 ft: 9\n")
    for status in (0, -9):
        with pytest.raises(ToolError, match="no result"):
            search.outcome(log, status)
    log.write_text(log.read_text() + "stat::number_of_executed_units: 99\n")
    assert search.outcome(log, 0) == search.Outcome(99, 7, None)
    log.write_text(log.read_text() + f"artifact_prefix=''; Test unit written to {tmp_path / 'crash'}\n")
    assert search.outcome(log, 77).finding == tmp_path / "crash"
