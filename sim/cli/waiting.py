"""For a command that takes long: its progress, and Ctrl-C."""

import signal
import threading
import time
from datetime import timedelta
from math import inf
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress

from verbena.sim import toolchain
from verbena.sim.scenario.units import time_text

LINE_EVERY_S = 10
_LONGEST_GUESS_S = 10**6


class Meter:
    """A bar with the time left on a terminal, and elsewhere a line now and then."""

    def __enter__(self) -> Self:
        console = Console(stderr=True)
        self._bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("setting up", total=None)
        self._first: tuple[float, float] | None = None
        self._told_s = time.monotonic()
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, share: float, now_ns: float) -> None:
        self.tell(share, f"at {time_text(now_ns)}")

    def tell(self, share: float, text: str) -> None:
        now_s = time.monotonic()
        self._first = first_s, first_share = self._first or (now_s, share)
        self._bar.update(self._task, total=1, completed=share, description=text)
        if self._bar.disable and now_s >= self._told_s + LINE_EVERY_S:
            left_s = (now_s - first_s) * (1 - share) / (share - first_share) if share > first_share else inf
            left = f", about {timedelta(seconds=round(left_s))} left" if left_s < _LONGEST_GUESS_S else ""
            toolchain.progress(f"{text}, {share:.0%} done{left}")
            self._told_s = now_s


class Interruption:
    """Tells whether Ctrl-C was pressed. Until it is first asked, and a second time, Ctrl-C acts as usual."""

    def __init__(self) -> None:
        self._asked = self._pressed = False
        self._usual: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = signal.signal(signal.SIGINT, self._press)
        return self

    def __exit__(self, *_: object) -> None:
        if self._usual is not None:
            signal.signal(signal.SIGINT, self._usual)

    def __call__(self) -> bool:
        self._asked = True
        return self._pressed

    def _press(self, *_: object) -> None:
        if self._pressed or not self._asked:
            raise KeyboardInterrupt
        self._pressed = True
