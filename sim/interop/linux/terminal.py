"""A shell in the guest."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from verbena.sim.interop.programs import ProgramError

Wait = Callable[[Callable[[], object], str], None]
"""Lets the guest run until a condition holds, or raises `ProgramError` with the text."""

_STATUS_MARK = "\x1e"
_INTERRUPT, _END_OF_FILE = b"\x03", b"\x04"


class Terminal:
    """Runs one command at a time. All that passes is copied to `log`."""

    def __init__(self, name: str, outgoing: bytearray, log: TextIO, wait: Wait) -> None:
        self._name, self._outgoing, self._log, self.wait = name, outgoing, log, wait
        self._program = "the shell"
        self._lines: deque[str] = deque()
        self.status: int | None = None
        """The last command's, once it has ended."""

    def run(self, command: str) -> list[str]:
        """The output of a command that must succeed."""
        with self.running(command):
            return self.finish()

    @contextmanager
    def running(self, command: str, *, preempt: bool = True) -> Iterator[None]:
        """The command is interrupted if it is still running when the block ends.

        Without `preempt`, each of its threads keeps the guest's one processor until it waits.
        """
        if self.status is None:
            raise ProgramError(f"{self._program} is still running in the guest")
        self._program, self.status = command.split()[0], None
        self._lines.clear()
        self.write(command if preempt else f"chrt --fifo 1 {command}")
        try:
            yield
        except Exception:
            with suppress(ProgramError):  # The first failure is the one to tell of.
                self._interrupt()
            raise
        self._interrupt()

    def write(self, line: str) -> None:
        self._log.write(f"{self._name}< {line}\n")
        self._outgoing += f"{line}\n".encode()

    def close_input(self) -> None:
        self._outgoing += _END_OF_FILE

    def read(self) -> str:
        """The command's next line."""
        self.wait(lambda: self._lines or self.status is not None, f"{self._program} has not answered")
        self.check()
        if not self._lines:
            raise ProgramError(f"{self._program} has ended too soon")
        return self._lines.popleft()

    def finish(self) -> list[str]:
        """Waits for the command to succeed, and returns the lines that have not been read."""
        self.wait(lambda: self.status is not None, f"{self._program} has not ended")
        self.check()
        return list(self._lines)

    def check(self) -> None:
        """Raises if the command has failed."""
        if self.status:
            last = self._lines[-1] if self._lines else "no output"
            raise ProgramError(f"{self._program} ended with status {self.status}: {last}")

    def _interrupt(self) -> None:
        if self.status is None:
            self._outgoing += _INTERRUPT
            self.wait(lambda: self.status is not None, f"{self._program} ignores Ctrl-C")

    def _take(self, incoming: bytearray) -> None:
        """Removes the whole lines."""
        *lines, incoming[:] = incoming.split(b"\n")
        for line in lines:
            text, mark, status = line.decode(errors="replace").partition(_STATUS_MARK)
            if text:
                self._log.write(f"{self._name}> {text}\n")
                self._lines.append(text)
            if mark:
                self.status = int(status)
