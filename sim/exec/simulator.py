"""The process that runs a fabric and serves its commands and their programs. It ends with the last command.

It trusts none of them: whatever a connection sends, it is answered or dropped, and never waited for.
"""

import json
import os
import resource
import secrets
import selectors
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.sim.exec import abi, calls, rendezvous
from verbena.sim.exec.fabric import Fabric, Host
from verbena.sim.exec.program import Program

REACTION_S = 0.001
"""The clock waits so long for a program's next move, so that its thinking takes no simulated time."""
TURN_S = 0.02
"""But it goes on after this, whatever programs do."""

_DESCRIPTORS = 2


class Simulator:
    def __init__(self, path: Path, listener: socket.socket) -> None:
        self._path, self._listener = path, listener
        self._selector = selectors.DefaultSelector()
        self._fabric: Fabric | None = None
        self._hosts: dict[socket.socket, Host] = {}
        self._programs: dict[socket.socket, Program] = {}
        self._tickets: dict[int, Host] = {}
        self._last: socket.socket | None = None
        """A last command, kept open so that it can see this process end."""

    def start(self) -> None:
        """Serves the command that started this process, whose message is there already."""
        if connection := self._accept():
            self._hear(connection)
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)

    def run(self) -> None:
        while self._fabric and self._hosts:
            sleep_s = self._fabric.step()
            if sum(host.publish() for host in self._hosts.values()):
                sleep_s = REACTION_S
            self._serve(sleep_s)

    def close(self) -> None:
        # The name goes first. Once the listener has closed, it may be a new simulator's.
        self._path.unlink(missing_ok=True)
        self._listener.close()
        if self._fabric:
            self._fabric.testbed.close()

    def confess(self, error: Exception) -> None:
        log = self._path.with_suffix(".log")
        log.write_text("".join(traceback.format_exception(error)))
        for connection in self._hosts:
            rendezvous.send(connection, {"error": f"the simulator has failed: {error} (see {log})"})

    def _serve(self, sleep_s: float | None) -> None:
        ready, deadline = self._selector.select(sleep_s), time.monotonic() + TURN_S
        while ready:
            for key, _ in ready:
                if key.fileobj is self._listener:
                    self._accept()
                elif key.data.fileno() >= 0:
                    self._hear(key.data)
            ready = self._selector.select(REACTION_S) if self._hosts and time.monotonic() < deadline else []

    def _accept(self) -> socket.socket | None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            if rendezvous.is_own(connection):
                connection.setblocking(False)
                self._selector.register(connection, selectors.EVENT_READ, connection)
                return connection
            connection.close()
        return None

    def _hear(self, connection: socket.socket) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(connection, rendezvous.MESSAGE_BYTES, _DESCRIPTORS)
        except OSError:
            data, descriptors = b"", []
        try:
            if connection in self._hosts:
                self._leave(connection)
            elif len(data) == abi.REQUEST.size:
                self._call(connection, abi.REQUEST.unpack(data), descriptors)
            elif connection in self._programs:
                self._drop(connection)
            else:
                self._join(connection, data)
        finally:
            for descriptor in descriptors:  # Those that were not taken.
                os.close(descriptor)

    def _join(self, connection: socket.socket, data: bytes) -> None:
        try:
            wishes = rendezvous.Wishes(**json.loads(data))
            self._fabric = self._fabric or Fabric(self._path.stem, wishes)
            host = self._fabric.admit(wishes)
        except (ValueError, TypeError, RecursionError, ToolError, OSError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
            rendezvous.send(connection, {"error": cause})
            self._drop(connection)
            return
        # A process that outlives its command must not turn up on a host that is by then another's.
        ticket = secrets.randbits(64)
        self._hosts[connection] = self._tickets[ticket] = host
        rendezvous.send(connection, {"ticket": str(ticket)})

    def _leave(self, connection: socket.socket) -> None:
        host = self._hosts[connection]
        for other in [other for other, program in self._programs.items() if program.host is host]:
            self._drop(other)
        self._tickets = {ticket: each for ticket, each in self._tickets.items() if each is not host}
        host.fabric.dismiss(host)
        rendezvous.send(connection, host.report())
        del self._hosts[connection]
        if not self._hosts:
            self._last = connection.dup()
        self._drop(connection)

    def _call(self, connection: socket.socket, words: tuple[int, ...], descriptors: list[int]) -> None:
        verb, *arguments = words
        if program := self._programs.get(connection):
            result = calls.serve(program, verb, arguments, descriptors)
        elif verb == abi.Verb.ATTACH and arguments[0] in self._tickets and len(descriptors) == _DESCRIPTORS:
            self._programs[connection], result = Program(self._tickets[arguments[0]], *descriptors), 0
            descriptors.clear()
        else:
            self._drop(connection)
            return
        try:
            connection.send(abi.REPLY.pack(result))
        except OSError:
            self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()
        if program := self._programs.pop(connection, None):
            program.close()


def _detach() -> None:
    """Until now, a build's progress went to the first command's terminal, and its Ctrl-C ended the build."""
    os.setsid()
    os.chdir("/")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def main(path: str, listener: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So captures are finished.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    simulator = Simulator(Path(path), socket.socket(fileno=int(listener)))
    try:
        simulator.start()
        _detach()
        simulator.run()
    except Exception as error:
        simulator.confess(error)
        raise
    finally:
        simulator.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
