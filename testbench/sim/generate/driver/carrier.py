"""Runs a C program as the host of a simulated node, by serving what board.c asks."""

import signal
import subprocess
import threading
from pathlib import Path
from unittest.mock import patch

import numpy as np

from verbena.sim import Node
from verbena.sim.generate.hca import driver_files
from verbena.sim.generate.header import hca_header
from verbena.sim.host.driver import Driver
from verbena.sim.wires import Wire

HERE = Path(__file__).parent
GUIDE = HERE.parents[3] / "docs/driver.md"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_LONGEST_S = 600


def write_sources(folder, params):
    """The C files of `verbena generate hca`."""
    for name, text in (driver_files() | {"verbena_hca.h": hca_header(params)}).items():
        (folder / name).write_text(text)


def compile_in(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def build(folder, params):
    """The programs `example` and `scenes`, with the sanitizers."""
    write_sources(folder, params)
    cc = ["cc", "-std=c99", "-I.", *STRICT, *SANITIZED]
    compile_in(folder, *cc, "-c", "verbena_driver.c", HERE / "board.c")
    scenes = [HERE / name for name in ("rig.c", "traffic.c", "rings.c", "refusals.c")]
    for program, sources in {"example": ["verbena_example.c"], "scenes": scenes}.items():
        compile_in(folder, *cc, "-o", program, *sources, "verbena_driver.o", "board.o")
    return folder


def add_bare_node(testbed):
    """A node as it leaves reset: the Python driver has not touched its registers."""
    with (
        patch.object(Driver, "probe"),
        patch.object(Driver, "write"),
        patch.object(Node, "_run"),
    ):
        return testbed.add_node()


def wire_to_peer(testbed, bare, peer, delay_ns=0):
    """Unlike `Testbed.connect`, it leaves the bare node's InfiniBand port to its own driver."""
    testbed._plug_in(Wire(testbed, bare.port, peer.port, delay_ns, None, None), activate=False)
    if testbed.params.infiniband:
        peer.set_lid(2)
        peer.port.activate()


class Program:
    """It gets on only inside `line` and `finish`, so the test may act as the peer between its lines."""

    def __init__(self, testbed, node, *command):
        self._testbed, self._node, self._blocks = testbed, node, []
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._watchdog = threading.Timer(_LONGEST_S, self._process.send_signal, [signal.SIGABRT])
        self._watchdog.start()

    def line(self):
        """Runs it to its next `board_print`. None means that it has ended."""
        while request := self._process.stdout.readline():
            verb, *numbers = request.decode().split()
            if verb == "print":
                return self._process.stdout.read(int(numbers[0])).decode()
            getattr(self, f"_{verb}")(*map(int, numbers))
        return None

    def finish(self):
        """Runs it to its end, which must be clean, and gives its remaining lines."""
        lines = list(iter(self.line, None))
        assert self._process.wait() == 0, lines
        assert self._node.memory.faults == []
        assert self._node.counters("bad_doorbell", "dma_error") == {"bad_doorbell": 0, "dma_error": 0}
        return lines

    def close(self):
        self._watchdog.cancel()
        with self._process:
            self._process.kill()

    def _answer(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def _read(self, offset):
        value = self._node.driver.device.read32(offset)
        self._testbed._sync()
        self._answer(b"%d\n" % value)

    def _write(self, offset, value):
        self._node.driver.device.write32(offset, value)

    def _allocate(self, size):
        self._blocks.append(block := self._node.memory.allocate(size))
        block.array[:] = 0xFF
        self._answer(b"%d\n" % block.bus_address())

    def _store(self, block, start, size):
        data = np.frombuffer(self._process.stdout.read(size), np.uint8)
        self._blocks[block].array[start : start + size] = data

    def _load(self, block, start, size):
        self._answer(self._blocks[block].array[start : start + size].tobytes())

    def _sleep(self, ns):
        self._testbed.run(ns)
