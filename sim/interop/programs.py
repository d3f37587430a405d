"""Finds OpenSM and the diagnostics, and runs them on a node of a testbed."""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from verbena.sim.errors import ToolError

if TYPE_CHECKING:
    from verbena.sim.interop.ibsim import Server
    from verbena.sim.node import Node

LIBRARY = "libumad2sim.so"
PACKAGES = {
    "opensm": "opensm",
    **dict.fromkeys(("ibnetdiscover", "iblinkinfo", "perfquery"), "infiniband-diags"),
    LIBRARY: "libumad2sim0",
}
"""Debian's package for each thing that is needed."""

_LIBRARY_FOLDERS = ("usr/lib*/*/umad2sim", "usr/lib*/umad2sim", "usr/local/lib*/umad2sim")
_PR_SET_PDEATHSIG = 1
_EXIT_NS = 50_000


class ProgramError(Exception):
    """A program failed, or did not do in time what was waited for."""


def find(name: str) -> Path | None:
    if name == LIBRARY:
        return next(
            (path for folder in _LIBRARY_FOLDERS for path in Path("/").glob(f"{folder}/{name}")), None
        )
    # Debian keeps these off the PATH of a user who is not root.
    found = shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin")
    return Path(found).absolute() if found else None


def remedy(*names: str) -> str:
    return f"run `sudo apt install {' '.join(dict.fromkeys(PACKAGES[name] for name in names))}`"


def check_installed() -> None:
    if sys.platform != "linux":
        raise ToolError("OpenSM and libumad2sim need Linux")
    if missing := [name for name in PACKAGES if not find(name)]:
        raise ToolError(f"{', '.join(missing)} not found; {remedy(*missing)}")


def dying_with_parent() -> Callable[[], object]:
    """A `preexec_fn`. Even if this process is killed, the program does not outlive it."""
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)


class Programs:
    """Runs each in `scratch`, where the library makes its mock of sysfs, and keeps its output in `out`."""

    def __init__(self, server: Server, scratch: Path, out: Path, timeout_ns: float) -> None:
        self._server, self._scratch, self._out, self._timeout_ns = server, scratch, out, timeout_ns

    @contextmanager
    def running(self, node: Node, output: str, name: str, *args: object) -> Iterator[subprocess.Popen[bytes]]:
        """The program runs until the block ends. Both of its streams go to the file `output`."""
        # IBSIM_SERVER_NAME, for one, would send the library to another host.
        env = {
            key: value for key, value in os.environ.items() if not key.startswith(("IBSIM_", "SIM_", "OSM_"))
        }
        env |= {"LD_PRELOAD": str(find(LIBRARY)), "IBSIM_SOCKNAME": self._server.name, "SIM_HOST": node.name}
        env |= dict.fromkeys(("OSM_CACHE_DIR", "OSM_TMP_DIR"), str(self._scratch))
        with (self._out / output).open("wb") as file:
            process = subprocess.Popen(
                [str(find(name)), *map(str, args)],
                cwd=self._scratch,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                preexec_fn=dying_with_parent(),  # noqa: PLW1509
            )
        try:
            yield process
            process.terminate()
            self._serve_until(lambda: process.poll() is not None, _EXIT_NS)
        finally:
            process.kill()
            process.wait()

    def run(self, node: Node, output: str, name: str, *args: object) -> str:
        """Runs a program to its end, and returns what it wrote."""
        with self.running(node, output, name, *args) as process:
            self.wait(lambda: process.poll() is not None, f"{name} has not ended")
        if process.returncode:
            raise ProgramError(f"{name} ended with status {process.returncode}; see {output}")
        return (self._out / output).read_text(errors="replace")

    def wait(self, done: Callable[[], object], otherwise: str) -> None:
        """Serves the programs until `done()`. The limit is simulated time, so that any engine can meet it."""
        if not self._serve_until(done, self._timeout_ns):
            raise ProgramError(f"{otherwise} after {self._timeout_ns / 1000:g} us of simulated time")

    def _serve_until(self, done: Callable[[], object], limit_ns: float) -> bool:
        deadline_ns = self._server.testbed.now_ns + limit_ns
        while not done():
            if self._server.testbed.now_ns > deadline_ns:
                return False
            self._server.step()
        return True
