"""To see that a run leaves no program behind."""

import os
from pathlib import Path


def state(pid):
    """The fields of /proc/PID/stat from the state on, or None once the process has ended."""
    fields = _fields(pid)
    return fields if fields and fields[0] != "Z" else None


def children(pid=None):
    """Those of any of its threads, even one that has been joined and is still ending. Zombies count."""
    every = [int(each.name) for each in Path("/proc").glob("[0-9]*")]
    return {each for each in every if (fields := _fields(each)) and int(fields[1]) == (pid or os.getpid())}


def _fields(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
