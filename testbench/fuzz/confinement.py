"""Keeps a reader inside one folder, whatever files its input names."""

import builtins
import errno
import io
import os
from contextlib import chdir, contextmanager


@contextmanager
def confined(folder):
    """Makes `folder` the working one. To open anything outside it fails as if it were forbidden."""
    inside, real_open = os.path.realpath(folder) + os.sep, io.open

    def guarded(file, *arguments, **options):
        if not (os.path.realpath(file) + os.sep).startswith(inside):
            raise PermissionError(errno.EACCES, "it is outside the fuzzer's folder", os.fspath(file))
        return real_open(file, *arguments, **options)

    io.open = builtins.open = guarded
    try:
        with chdir(folder):
            yield
    finally:
        io.open = builtins.open = real_open
