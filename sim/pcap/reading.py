"""Reads a capture for a command: with a progress bar, and with refusals that the command line understands."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from verbena.models.wire import CaptureError, CaptureReader, Frame
from verbena.sim.errors import InputError

_QUIET_S = 1.0
"""A job that ends sooner shows nothing."""
_LOG_INTERVAL_S = 5.0
_BAR_COLUMNS = 30


class ProgressBar:
    """A bar on standard error: live on a terminal, and otherwise a line every few seconds."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total = label, total
        self._due = time.monotonic() + _QUIET_S
        self._live: Progress | None = None

    def update(self, done: int) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        if not sys.stderr.isatty():
            self._due = now + _LOG_INTERVAL_S
            print(f"{self._label} {self._text(done)}", file=sys.stderr, flush=True)
            return
        if self._live is None:
            columns = TextColumn(self._label), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
            self._live = Progress(*columns, console=Console(stderr=True), transient=True)
            self._live.add_task(self._label, total=self._total)
            self._live.start()
        self._due = now + 0.1
        self._live.update(self._live.task_ids[0], completed=done)

    def _text(self, done: int) -> str:
        if not self._total:
            return f"{done:,} bytes"
        share = min(done / self._total, 1)
        return f"[{'#' * round(share * _BAR_COLUMNS):.<{_BAR_COLUMNS}}] {share:4.0%}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live is not None:
            self._live.stop()


def read_frames(path: Path, warnings: list[str]) -> Iterator[Frame]:
    """The capture's frames. Once they are all out, the reader's warnings are added to `warnings`."""
    try:
        with CaptureReader(path) as reader, ProgressBar("reading", reader.size) as bar:
            for frame in reader:
                if frame.number % 64 == 0:
                    bar.update(reader.position)
                yield frame
            warnings += reader.warnings
    except CaptureError as error:
        raise InputError(str(error)) from None
