"""One command's part: it takes a host, runs a program there, and gives the host back."""

import ctypes
import os
import resource
import select
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from verbena.sim.errors import InputError, ToolError
from verbena.sim.exec import abi, rendezvous
from verbena.sim.exec.rendezvous import Message, Wishes
from verbena.sim.toolchain.cache import progress

GRACE_S = 5
"""How long a program may outlive the simulator. One that polls memory calls no verb that could fail."""

_ATTEMPTS = 20
_PATIENCE_S = 10
_WATCH_S = 0.25
_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80
_FORWARDED = {
    getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")
}


class Lease:
    """A host of a fabric, held until `end`, or until this process dies."""

    def __init__(self, fabric: str, wishes: Wishes) -> None:
        self._fabric, self._path = fabric, rendezvous.socket_path(fabric)
        self._lost = False
        self._connection, answer = self._join(asdict(wishes))
        if "error" in answer:
            self._await_hang_up()
            raise InputError(answer["error"])
        self._ticket = answer["ticket"]

    def environment(self, library: Path) -> dict[str, str]:
        """That of a program on this host."""
        # The user's own libraries go first, as sanitisers and wrappers of verbs need.
        preload = " ".join(filter(None, [os.environ.get("LD_PRELOAD"), str(library)]))
        place = {abi.SOCKET_VARIABLE: str(self._path), abi.TICKET_VARIABLE: self._ticket}
        return os.environ | place | {"LD_PRELOAD": preload}

    def run(self, arguments: Sequence[str], library: Path) -> int:
        """Runs a program to its end, and gives its exit status, or minus the signal that killed it."""
        env = self.environment(library)
        prctl, parent, awaited = ctypes.CDLL(None).prctl, os.getpid(), {*_FORWARDED, signal.SIGCHLD}
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the status is lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        try:
            process = subprocess.Popen(arguments, env=env, close_fds=False, preexec_fn=prepare)  # noqa: PLW1509
            self._attend(process, awaited)
            while signal.sigtimedwait(awaited, 0):  # These were meant for the program.
                pass
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return process.returncode

    def end(self) -> Message | None:
        """Gives the report, unless the simulator has died. Any capture is then complete."""
        if self._lost:
            return None
        rendezvous.send(self._connection, {})
        answer = rendezvous.receive(self._connection)
        self._await_hang_up()
        if answer is None or "error" in answer:
            self._mourn(answer)
            return None
        return answer

    def _join(self, wishes: Message) -> tuple[socket.socket, Message]:
        for _ in range(_ATTEMPTS):
            connection, started = rendezvous.knock(self._path, wishes)
            if not started and not select.select([connection], [], [], _PATIENCE_S)[0]:
                progress(f"waiting for the simulator of the fabric {self._fabric}, which may be compiling")
            if answer := rendezvous.receive(connection):
                return connection, answer
            # The simulator was ending just then, unless it is our own that has failed.
            connection.close()
            if started:
                raise ToolError(f"the simulator ended as it started, with status {started.wait()}")
        raise ToolError(f"the simulator at {self._path} keeps hanging up")

    def _attend(self, process: subprocess.Popen[bytes], awaited: set[signal.Signals]) -> None:
        deadline = None
        while process.poll() is None:
            # What a terminal sends has reached the program too, but for a hang-up of the session's leader.
            got = signal.sigtimedwait(awaited, _WATCH_S)
            if (
                got
                and got.si_signo in _FORWARDED
                and (got.si_code != _SI_KERNEL or got.si_signo == signal.SIGHUP)
            ):
                process.send_signal(got.si_signo)
            if not self._lost and select.select([self._connection], [], [], 0)[0]:
                self._mourn(rendezvous.receive(self._connection))
                deadline = time.monotonic() + GRACE_S
            if deadline and time.monotonic() > deadline:
                progress(f"the program has outlived the simulator by {GRACE_S} s, and is sent SIGTERM")
                process.terminate()
                deadline = None

    def _mourn(self, last_words: Message | None) -> None:
        self._lost = True
        progress(last_words["error"] if last_words else "the simulator has died")

    def _await_hang_up(self) -> None:
        """If this was the last command, that comes when the simulator has gone."""
        with self._connection:
            rendezvous.receive(self._connection)


def die_of(number: int) -> NoReturn:
    """Ends this process as the program ended, so that a shell sees the same."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The program's core is the one to keep.
    with suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    raise SystemExit(128 + number)
