"""Where a user's commands find their simulator, and how they speak to it."""

import fcntl
import json
import os
import re
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from verbena.sim.errors import InputError

MESSAGE_BYTES = 1 << 16
Message = dict[str, Any]

_LONGEST_PATH = 107
_CREDENTIALS = struct.Struct("iII")


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """A command's first message. An option that it was not given is None, and follows the fabric."""

    installation: str = str(Path(__file__).parents[2])
    preset: str | None = None
    set: str | None = None
    """As in `atomics=0,qps=256`."""
    engine: str | None = None
    hosts: int | None = None
    seed: int | None = None
    waves: str | None = None
    pcap: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if not isinstance(getattr(self, field.name), field.type):  # type: ignore[arg-type]
                raise InputError(f"{field.name} must be {field.type}")


def socket_path(fabric: str) -> Path:
    """In a folder that only this user can enter."""
    if not re.fullmatch(r"\w[\w.-]*", fabric, re.ASCII):
        raise InputError(f"--fabric {fabric!r}: a name has only letters, digits, '_', '.' and '-'")
    parent = Path(os.environ.get("XDG_RUNTIME_DIR", ""))
    if not (parent.is_absolute() and os.access(parent, os.W_OK)):
        parent = Path(tempfile.gettempdir())
    folder = parent / f"verbena-{os.geteuid()}"
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise InputError(f"{folder} must be a folder of your own with mode 700; or set XDG_RUNTIME_DIR")
    path = folder / f"{fabric}.socket"
    if len(os.fsencode(path)) > _LONGEST_PATH:
        raise InputError(f"{path} is too long for a socket; shorten --fabric or XDG_RUNTIME_DIR")
    return path


def is_own(connection: socket.socket) -> bool:
    """Whether the other end is this user's."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def send(connection: socket.socket, message: Message) -> None:
    """If the other end has gone, the next `receive` shows it."""
    with suppress(OSError):
        connection.send(json.dumps(message).encode())


def receive(connection: socket.socket) -> Message | None:
    """None once the other end has gone."""
    with suppress(ConnectionError):
        if data := connection.recv(MESSAGE_BYTES):
            return dict(json.loads(data))
    return None


def knock(path: Path, message: Message) -> tuple[socket.socket, subprocess.Popen[bytes] | None]:
    """Sends a first message to the simulator at `path`. If one had to be started, also gives its process."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Of two commands at once, the second finds the first one's socket, and waits in its backlog.
        fcntl.flock(folder, fcntl.LOCK_EX)
        try:
            connection.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return connection, _start(path, connection, message)
        if not is_own(connection):
            raise InputError(f"another user is listening at {path}")
        send(connection, message)
        return connection, None
    finally:
        os.close(folder)


def _start(path: Path, connection: socket.socket, message: Message) -> subprocess.Popen[bytes]:
    path.unlink(missing_ok=True)  # A simulator that was killed leaves its socket.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(path))
        listener.listen(socket.SOMAXCONN)
        connection.connect(str(path))
        send(connection, message)
        # It inherits the mask, so a Ctrl-C during its imports waits until it can end without a traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.simulator", str(path), str(listener.fileno())],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
