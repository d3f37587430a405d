"""The user's cache: folders that are made once, even when several processes want one at the same moment."""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from verbena.sim.errors import ToolError

KEEP_ENTRIES = 64
KEEP_SECONDS = 24 * 3600
"""An entry is pruned once it is neither among the most recently used of its kind nor this young."""

_COMPLETE = ".complete"


def progress(message: str) -> None:
    """Tells the user what a wait is for."""
    sys.stderr.write(f"verbena: {message}\n")
    sys.stderr.flush()


def cache_root() -> Path:
    if chosen := os.environ.get("VERBENA_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verbena"


def digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:20]


def lookup(kind: str, name: str) -> Path | None:
    """The entry's folder, if it has been made."""
    folder = cache_root() / kind / name
    return folder if (folder / _COMPLETE).exists() else None


def cached(kind: str, name: str, make: Callable[[Path], None]) -> Path:
    """The entry's folder, which `make` fills if nobody has yet.

    It is filled in place, since tools record their own location. If `make` fails, the folder stays for its
    logs and is started afresh next time.
    """
    folder = cache_root() / kind / name
    if lookup(kind, name) is None:
        with _locked(folder):
            if lookup(kind, name) is None:
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                (folder / _COMPLETE).touch()
        _prune(folder.parent)
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(folder)
    return folder


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        file = _lock_file(folder).open("w")
    except OSError as error:
        raise ToolError(f"cannot write to {folder.parent}: {error.strerror}; set VERBENA_CACHE") from error
    with file:
        if not _try_lock(file):
            progress(f"waiting for another job to finish {folder.name}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _prune(parent: Path) -> None:
    with suppress(FileNotFoundError):  # Another process is pruning too.
        entries = sorted((path.stat().st_mtime, path) for path in parent.iterdir() if path.is_dir())
        for used, folder in entries[:-KEEP_ENTRIES]:
            if time.time() - used > KEEP_SECONDS:
                (folder / _COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                _lock_file(folder).unlink(missing_ok=True)
