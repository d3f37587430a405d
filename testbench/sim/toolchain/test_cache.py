import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from verbena.sim.errors import ToolError
from verbena.sim.toolchain import cache


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VERBENA_CACHE", str(tmp_path))


def test_an_entry_that_many_want_at_once_is_made_once():
    made = []

    def make(folder):
        made.append(folder)
        time.sleep(0.1)
        (folder / "product").write_text("whole")

    def use(_):
        return (cache.cached("kind", "name", make) / "product").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(4))) == ["whole"] * 4
    assert len(made) == 1


def test_a_failed_entry_is_started_afresh():
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached("kind", "name", fail)
    assert cache.lookup("kind", "name") is None
    assert not (cache.cached("kind", "name", lambda folder: None) / "half").exists()


def test_only_entries_that_are_both_surplus_and_old_are_pruned(monkeypatch):
    def use(name):
        return cache.cached("kind", name, lambda folder: None)

    for name in ("stale", "revived"):
        os.utime(use(name), (0, 0))
    use("revived")
    monkeypatch.setattr(cache, "KEEP_ENTRIES", 1)
    use("new")
    assert [name for name in ("stale", "revived", "new") if cache.lookup("kind", name)] == ["revived", "new"]


def test_an_unusable_cache_is_named(tmp_path):
    (tmp_path / "kind").touch()
    with pytest.raises(ToolError, match="set VERBENA_CACHE"):
        cache.cached("kind", "name", lambda folder: None)
