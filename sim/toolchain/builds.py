"""Compiles a design and its C++ harness with Verilator, once for each distinct input."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from verbena.sim.errors import ToolError
from verbena.sim.toolchain.cache import cache_root, cached, digest, progress
from verbena.sim.toolchain.tools import Tool, verilator
from verbena.sim.toolchain.verilog import Design

_VERILATE = (
    *("--cc", "--exe", "--prefix", "Vtop", "--Mdir", "obj", "--timescale", "1ns/1ps", "--no-timing"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "--quiet-stats", "--no-std-package", "--no-decoration"),
    # Amaranth gives every signal an initial value, so there is no X to model.
    *("--x-assign", "fast", "--x-initial", "fast"),
    # The compiler's time grows faster than a function's size.
    *("--output-split", "40000", "--output-split-cfuncs", "2000"),
)
_UNIT_BYTES = 1 << 20
"""Less C++ than this is not worth reading the headers again for."""
# Every build compiles Verilator's runtime with the same flags, so that ccache compiles it once.
_COMPILE = ("-fPIC", "-fno-semantic-interposition")
# A library brings its own C++ runtime: Python may have loaded an older one already.
_LINK_SHARED = ("-shared", "-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL", "-Wl,-Bsymbolic")


def build(
    design: Design,
    sources: Sequence[Path] = (),
    *,
    generated: Mapping[str, str] | None = None,
    shared: bool = False,
    waves: bool = False,
    optimize: str = "-O1",
    flags: Sequence[str] = (),
    libraries: Sequence[Path] = (),
) -> Path:
    """The path of an executable or, if `shared`, a library for ctypes. The model is `Vtop`, in "Vtop.h".

    `sources` are C++ files, headers and Verilator control files; `generated` gives the text of more, by
    name. `waves` builds FST tracing in and sets `VM_TRACE`. `optimize` is the compiler's level for the model
    and the harness. `flags` go to Verilator, and `libraries` are shared libraries to link with.
    """
    tool = verilator()
    files = {source.name: source.read_text() for source in sources} | dict(generated or {})
    files[f"{design.name}.v"] = design.verilog()
    product = f"{design.name}.so" if shared else design.name
    compile_flags, link_flags = list(_COMPILE), list(_LINK_SHARED if shared else ())
    # Unlike RPATH, the newer tag does not apply to what an embedded Python loads.
    link_flags.append("-Wl,--enable-new-dtags")
    if tool.prefix:
        compile_flags.append(f"-I{tool.prefix}/include")
        link_flags += [f"-L{tool.prefix}/lib", f"-Wl,-rpath,{tool.prefix}/lib"]
    if waves:
        flags = [*flags, "--trace-fst", "--trace-max-width", "4096"]
    arguments = [
        *(*_VERILATE, *flags, "--top-module", design.name, "-o", f"../{product}"),
        *("-CFLAGS", " ".join(compile_flags), "-LDFLAGS", " ".join(link_flags)),
        *(name for suffix in (".vlt", ".v", ".cpp") for name in files if name.endswith(suffix)),
    ]

    def make(folder: Path) -> None:
        if " " in str(folder):
            raise ToolError(f"Verilator cannot build in {folder}; set VERBENA_CACHE to a path with no space")
        progress(f"compiling {design.name}{' with waves' if waves else ''}")
        started = time.monotonic()
        for name, text in files.items():
            (folder / name).write_text(text)
        _step(tool, [str(tool.path), *arguments, *_link_with(libraries, folder)], folder)
        _step(tool, _make_command(tool, optimize, folder / "obj"), folder)
        shutil.rmtree(folder / "obj")
        progress(f"compiled {design.name} in {time.monotonic() - started:.0f} s")

    key = digest(
        str(tool.path), tool.version, optimize, *map(str, libraries), *arguments, *files, *files.values()
    )
    return cached("builds", f"{design.name}-{key}", make) / product


def build_library(name: str, sources: Sequence[Path], generated: Mapping[str, str]) -> Path:
    """The path of a library for ctypes that has no design in it, made by the compiler that Verilator uses."""
    tool = verilator()
    files = {source.name: source.read_text() for source in sources} | dict(generated)
    arguments = ["-std=c++17", "-O1", *_COMPILE, *_LINK_SHARED, "-o", f"{name}.so"]
    arguments += [file for file in files if file.endswith(".cpp")]

    def make(folder: Path) -> None:
        progress(f"compiling the {name}")
        for file, text in files.items():
            (folder / file).write_text(text)
        _step(tool, [*_compiler(tool), *arguments], folder)

    key = digest(str(tool.path), tool.version, *arguments, *files, *files.values())
    return cached("builds", f"{name}-{key}", make) / f"{name}.so"


def _compiler(tool: Tool) -> list[str]:
    makefile = Path(tool.run("--getenv", "VERILATOR_ROOT").stdout.strip(), "include", "verilated.mk")
    chosen = re.search(r"^CXX = (.+)$", makefile.read_text(), re.MULTILINE)
    return chosen[1].split() if chosen else ["c++"]


def _link_with(libraries: Sequence[Path], folder: Path) -> Iterator[str]:
    for index, library in enumerate(libraries):
        # Verilator's makefile would split the library's own path at a space.
        alias = folder / f"library{index}"
        alias.symlink_to(library.parent)
        yield from ("-LDFLAGS", f"-L{alias} -l:{library.name} -Wl,-rpath,{alias}")


def _make_command(tool: Tool, optimize: str, folder: Path) -> list[str]:
    """The model is compiled as a few units, which costs less than precompiling its header for many."""
    ccache = "ccache" if shutil.which("ccache", path=tool.env.get("PATH")) else ""
    jobs, files = len(os.sched_getaffinity(0)), sorted(folder.glob("Vtop*.cpp"))
    fast, slow = ([file for file in files if file.stem.endswith("Slow") is kind] for kind in (False, True))
    return [
        *("make", "-C", "obj", "-f", "Vtop.mk", f"-j{jobs}", "VM_PARALLEL_BUILDS=1"),
        *(f"VM_FAST={_units('fast', fast, jobs)}", f"VM_SLOW={_units('slow', slow, max(jobs // 4, 1))}"),
        *("VK_PCH_I_FAST=", "VK_PCH_I_SLOW=", "-o", "Vtop__pch.h.fast.gch", "-o", "Vtop__pch.h.slow.gch"),
        *(f"OBJCACHE={ccache}", f"OPT_FAST={optimize}", "OPT_SLOW=-O0", "OPT_GLOBAL=-O1"),
    ]


def _units(name: str, files: list[Path], most: int) -> str:
    """Writes files that include `files` between them, and names those."""
    count = min(most, 1 + sum(file.stat().st_size for file in files) // _UNIT_BYTES)
    files = sorted(files, key=lambda file: -file.stat().st_size)
    for index in range(count):
        text = "".join(f'#include "{file.name}"\n' for file in files[index::count])
        files[0].with_name(f"{name}{index}.cpp").write_text(text)
    return " ".join(f"{name}{index}" for index in range(count))


def _step(tool: Tool, command: list[str], folder: Path) -> None:
    env = {"CCACHE_DIR": str(cache_root() / "ccache"), "CCACHE_MAXSIZE": "2G", **tool.env}
    log = folder / "build.log"
    with log.open("a") as output:
        result = subprocess.run(command, cwd=folder, env=env, stdout=output, stderr=output, check=False)
    if result.returncode:
        lines = log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if "%Error" in line or "error:" in line or "undefined ref" in line]
        cause = next(iter(errors or lines[-1:]), f"exit status {result.returncode}")
        raise ToolError(f"the build failed: {cause.strip()} (see {log})")
