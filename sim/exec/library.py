"""Compiles the preloaded library into the cache, against the libibverbs that is installed."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.sim.exec import abi
from verbena.sim.toolchain.cache import cached, digest, progress

COMPILER, HEADER = "cc", "infiniband/verbs.h"
NEEDS = {COMPILER: "gcc libc6-dev", HEADER: "libibverbs-dev"}
"""Debian's packages for each thing that is needed."""

_FOLDER = Path(__file__).parent
_PRODUCT = "libverbena-exec.so"
_FLAGS = ("-D_GNU_SOURCE", "-O2", "-fPIC", "-shared", "-pthread", "-Wl,-Bsymbolic")
_WARNINGS = ("-Wall", "-Wextra", "-Wno-unused-parameter")

_HARMLESS = re.compile(r"\w+_str|ibv_rate_to_\w+|ibv_static_providers")
"""These touch no object and no device, so the real library may serve them."""
_CM_ENTRANCES = {
    **dict.fromkeys(("rdma_create_event_channel", "rdma_get_devices"), "NULL"),
    **dict.fromkeys(("rdma_create_id", "rdma_create_ep", "rdma_getaddrinfo", "rsocket"), "-1"),
}
"""The rest of librdmacm needs what one of these returns."""


def find(name: str) -> Path | None:
    """Where one of `NEEDS` is. A header cannot be found without the compiler."""
    if not (compiler := shutil.which(COMPILER)):
        return None
    if name == COMPILER:
        return Path(compiler)
    listing = _compile("-M", "-include", name, "-x", "c", "/dev/null").stdout
    return Path(found[0]) if (found := re.search(rf"/\S*/{re.escape(name)}", listing)) else None


def remedy(*names: str) -> str:
    return f"run `sudo apt install {' '.join(NEEDS[name] for name in names)}`"


def build() -> Path:
    if sys.platform != "linux" or sys.maxsize < 1 << 32:
        raise ToolError("verbena exec needs 64-bit Linux")
    if not (path := find(COMPILER)):
        raise ToolError(f"the C compiler {COMPILER} was not found; {remedy(*NEEDS)}")
    if not (header := find(HEADER)):
        raise ToolError(f"{HEADER} was not found; {remedy(HEADER)}")
    files = {name: (_FOLDER / name).read_text() for name in ("preload.c", "channel.h", "objects.h")}
    files |= {"abi.h": abi.header(), "refusals.c": _refusals(header)}
    arguments = (*_FLAGS, *_WARNINGS, "-o", _PRODUCT, "preload.c", "refusals.c")

    def make(folder: Path) -> None:
        progress("compiling the verbs library")
        for name, text in files.items():
            (folder / name).write_text(text)
        result = _compile(*arguments, cwd=folder)
        (log := folder / "build.log").write_text(result.stderr)
        if result.returncode:
            cause = next((line for line in result.stderr.splitlines() if "error" in line), "")
            raise ToolError(f"the build failed: {cause} (see {log})")

    key = digest(str(path), header.read_bytes(), *arguments, *files.values())
    product = cached("builds", f"exec-{key}", make) / _PRODUCT
    if re.search(r"[ :]", str(product)):
        raise ToolError(f"{product} cannot be preloaded; set VERBENA_CACHE to a path with no space or colon")
    return product


def _compile(*arguments: str | Path, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    # What the user preloads is meant for the program.
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run(
        [COMPILER, *arguments],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def _refusals(header: Path) -> str:
    """A stub for every function of libibverbs and of its providers. Those of preload.c replace them.

    They follow the installed headers, so that a verb which is newer than this code is refused as well.
    """
    failures = dict(_CM_ENTRANCES)
    for each in (header, *sorted(header.parent.glob("*dv.h"))):
        failures |= dict(_failures(_compile("-E", "-P", "-x", "c", each).stdout))
    # A program can still reach the real library by dlsym. With no provider registered, that finds no adapter.
    real = Path(_compile("-print-file-name=libibverbs.so").stdout.strip())
    hooks = re.findall(rb"verbs_register_driver_\d+", real.read_bytes()) if real.is_absolute() else []
    lines = ["#include <errno.h>", "#include <stddef.h>"]
    lines += [f"void {hook.decode()}(void) {{}}" for hook in dict.fromkeys(hooks)]
    for name, failure in failures.items():
        result = "void *" if failure == "NULL" else "long "
        lines.append(
            f"__attribute__((weak)) {result}{name}(void) {{ errno = EOPNOTSUPP; return {failure}; }}"
        )
    return "\n".join(lines) + "\n"


def _failures(source: str) -> Iterator[tuple[str, str]]:
    """The name of each verb that preprocessed C declares, and what it returns when it is not supported."""
    while (outer := re.sub(r"\{[^{}]*\}", ";", source)) != source:
        source = outer
    for declaration in source.split(";"):
        found = re.match(r"([\w\s*]+)\b(_?(?:ibv|[a-z0-9]+dv)_\w+)\s*\(", declaration)
        if found and not re.search(r"static|typedef", found[1]) and not _HARMLESS.fullmatch(found[2]):
            yield found[2], "NULL" if "*" in found[1] else "0" if "bool" in found[1].lower() else "EOPNOTSUPP"
