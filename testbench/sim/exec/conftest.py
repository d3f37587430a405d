import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from verbena.testbench.sim.exec.terminals import Terminals, built, until


@pytest.fixture(scope="module", autouse=True)
def runtime_folder():
    """Keeps the tests off the user's own fabrics. pytest's folders are too deep for a socket."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", folder)
        yield Path(folder)
        until(lambda: not list(Path(folder).glob("*/*.socket")))


@pytest.fixture(scope="module", autouse=True)
def compiled_library():
    """So that no test sees the compiler's progress among its output."""
    built()


@pytest.fixture(scope="module")
def first_host():
    """Holds host 1 of the fabric ENGINE-PRESET.

    A simulator is dear to start, so tests share them. Each thus also shows that the last has left no harm.
    """
    with closing(Terminals()) as holder:
        yield cache(lambda engine, preset: holder.host(f"{engine}-{preset}", engine=engine, preset=preset))


@pytest.fixture
def hosts(first_host, terminals):
    """Gives both hosts of such a fabric. The second is the test's own."""
    return lambda engine="model", preset="roce10", **wishes: [
        first_host(engine, preset),
        terminals.host(f"{engine}-{preset}", **wishes),
    ]


@pytest.fixture
def terminals():
    with closing(Terminals()) as made:
        yield made


def compiled(name, folder):
    flags = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread"]
    source = Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", *flags, "-o", folder / name, source, "-libverbs", "-ldl"], check=True)
    return folder / name


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    return compiled("alone", tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    return compiled("pair", tmp_path_factory.mktemp("pair"))
