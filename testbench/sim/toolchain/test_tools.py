import pytest

from verbena.sim.toolchain import cache, tools

WANTED = tools.Requirement("mill", oldest="5.036", pinned="5.052")


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def script(text):
        (tmp_path / "mill").write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "mill").chmod(0o755)

    return script


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("echo Mill 5.036 2025-04-27", "5.036"),
        ("echo Mill 10.002", "10.002"),
        ("echo Mill 5.006 2023-01-22", None),
        ("echo needs libc 9.9; exit 1", None),
    ],
)
def test_a_tool_on_path_must_work_and_be_new_enough(install, text, version):
    install(text)
    found = tools.find(WANTED)
    assert (found and found.version) == version


def test_path_is_preferred_to_the_cache_only_if_it_suits(install):
    prefix = cache.cached("tools", WANTED.entry, lambda folder: None)
    install("echo 5.040")
    assert tools.find(WANTED).prefix is None
    assert tools.find(tools.Requirement("mill", "5.036", "5.052", needs=("c++",))).prefix == prefix
    install("echo 5.006")
    assert tools.find(WANTED).env["PATH"].startswith(str(prefix / "bin"))
