"""Runs `verbena exec`, or programs on hosts that the test itself holds, and leaves no process behind."""

import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest

from verbena.sim.exec import launcher, library, rendezvous
from verbena.testbench.sim.processes import children

PATIENCE_S = 300
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}

needs_library = pytest.mark.skipif(
    not library.find(library.HEADER), reason=f"no {library.HEADER}; {library.remedy(*library.NEEDS)}"
)

built = cache(library.build)


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def finish(process, given=None):
    """Its exit status, standard output and standard error."""
    out, err = process.communicate(given, timeout=PATIENCE_S)
    return process.returncode, out, err


def succeed(*processes):
    results = [finish(process) for process in processes]
    assert [status for status, _, _ in results] == [0] * len(results), results
    return [out for _, out, _ in results], [err for _, _, err in results]


def simulator_pid(fabric):
    """That of one which this process has started."""
    path = bytes(rendezvous.socket_path(fabric))
    (pid,) = (pid for pid in children() if path in Path(f"/proc/{pid}/cmdline").read_bytes())
    return pid


def connect(fabric):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(PATIENCE_S)
    connection.connect(str(rendezvous.socket_path(fabric)))
    return connection


class Terminals:
    def __init__(self):
        self._processes, self._leases = [], []

    def command(self, *arguments, **options):
        return self._start([sys.executable, "-m", "verbena.sim.cli", "exec", *arguments], options)

    def host(self, fabric="default", **wishes):
        self._leases.append(launcher.Lease(fabric, rendezvous.Wishes(**wishes)))
        return self._leases[-1]

    def give_back(self, host):
        self._leases.remove(host)
        return host.end()

    def program(self, host, *arguments, **options):
        return self._start(arguments, {"env": host.environment(built())} | options)

    def pair(self, hosts, program, scene, gid_index=0):
        """The two ends of a scene of pair.c."""
        first, second = socket.socketpair()
        with first, second:
            return [
                self.program(host, program, scene, role, gid_index, stdin=end)
                for host, role, end in zip(hosts, ("first", "second"), (first, second), strict=True)
            ]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                stream.close()
        for host in self._leases[::-1]:
            self.give_back(host)

    def _start(self, arguments, options):
        self._processes.append(subprocess.Popen(list(map(str, arguments)), **PIPES | options))
        return self._processes[-1]
