"""Notes where in the source each block and each `Mux` of a design is written, while it is elaborated.

Amaranth keeps one line for each, and that is often inside an idiom such as `outbox`, which has dozens of
users. So this keeps the calls that led there. It reaches inside Amaranth, whose minor version is pinned.
"""

import contextlib
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from amaranth import tracer
from amaranth.hdl import Mux, _ast, _dsl

_IDIOMS = "stream/"


class Call(NamedTuple):
    file: str
    line: int
    instruction: int
    """Tells apart the calls of one line."""


class Place(tuple):
    """Amaranth's (file, line), and more."""

    calls: tuple[Call, ...]
    """From the line that it counts for, inwards through any idioms."""
    may_skip: bool
    """It is an `If` or an `Elif`, so its condition may be false."""


class Places:
    """Only the files below `root` count. `lines` has every (file, line) that led to a place."""

    def __init__(self, root):
        self._root, self._names = Path(root).resolve(), {}
        self.lines = set()

    @contextlib.contextmanager
    def noted(self):
        plain = _ast.SwitchValue.__init__

        def of_block(src_loc_at=0):
            opener = sys._getframe(1)
            may_skip = opener.f_code.co_name in ("If", "Elif")
            return self._place(tracer.get_src_loc(src_loc_at + 1), opener, may_skip)

        def of_value(value, test, cases, *, src_loc=None, src_loc_at=0):
            plain(value, test, cases, src_loc=src_loc, src_loc_at=src_loc_at + 1)
            if (maker := sys._getframe(1)).f_code is Mux.__code__:
                value.src_loc = self._place(value.src_loc, maker, may_skip=False)

        with (
            patch.object(_dsl, "tracer", SimpleNamespace(get_src_loc=of_block)),
            patch.object(_ast.SwitchValue, "__init__", of_value),
        ):
            yield

    def name(self, filename):
        """A file's path from the root, or None if it is not there."""
        if filename not in self._names:
            path = Path(filename).resolve()
            inside = path.is_relative_to(self._root)
            self._names[filename] = path.relative_to(self._root).as_posix() if inside else None
        return self._names[filename]

    def _place(self, src_loc, frame, may_skip):
        calls = []
        while frame:
            if file := self.name(frame.f_code.co_filename):
                self.lines.add((file, frame.f_lineno))
                # A context manager of the design's own opens its block on behalf of the `with` line.
                if not (may_skip and not calls and frame.f_back.f_code.co_filename == contextlib.__file__):
                    calls.append(Call(file, frame.f_lineno, frame.f_lasti))
                if frame.f_code.co_name == "elaborate":
                    break
            frame = frame.f_back
        if not calls:
            return src_loc
        home = next(
            depth
            for depth, call in enumerate(calls)
            if not call.file.startswith(_IDIOMS) or call.file == calls[-1].file
        )
        place = Place(src_loc)
        place.calls, place.may_skip = tuple(calls[home::-1]), may_skip
        return place
