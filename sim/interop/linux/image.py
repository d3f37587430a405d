"""The guest's kernel, and an initramfs with just the programs, libraries and modules that it needs."""

import lzma
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from verbena.sim.errors import ToolError
from verbena.sim.interop.linux import drivers, host, packages
from verbena.sim.interop.linux.packages import LIBRARIES, library, only
from verbena.sim.toolchain.cache import cached, digest

_HERE = Path(__file__).parent
_SCRIPTS = {"init": _HERE / "init.sh", "bin/serve": _HERE / "serve.sh"}
_PACKAGES = (
    *("busybox-static", "ibverbs-providers", "ibverbs-utils", "iproute2", "libibverbs-dev", "rdmacm-utils"),
    *("librdmacm-dev", "util-linux"),
)
_PROGRAMS = ("busybox", "chrt", "rdma")
# The kernel asks for the CRCs by algorithm, so no module lists them.
_MODULES = ("virtio_pci", "virtio_net", "virtio_console", "crc32_generic", "crc32c_generic", "rdma_ucm")
_LOADER = "ld-linux-x86-64.so.2"
_LOADED_LATE = ("libgcc_s.so.1",)
"""For `pthread_cancel`."""


@dataclass(frozen=True)
class Recipe:
    """What a guest has besides a shell, a network and the RDMA core."""

    driver: str
    """The RDMA driver, by the name that `rdma link` knows."""
    modules: tuple[str, ...]
    programs: tuple[str, ...] = ()
    """Debian's."""
    sources: tuple[Path, ...] = ()
    """C files, each of which becomes a program of the same name, linked with libibverbs and librdmacm."""
    headers: tuple[tuple[str, str], ...] = ()
    """The names and texts of files that they include."""
    compiled: drivers.Source | None = None
    """A driver that the kernel's package lacks. It and its variants are in /drivers, and none is loaded."""


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path
    busybox: Path
    """It runs on the host too."""


def build(recipe: Recipe) -> Image:
    host.check(drivers=recipe.compiled is not None)
    tree = packages.unpacked(_PACKAGES)
    kernel = only(tree, "boot/vmlinuz-*")
    extra = list(drivers.built(recipe.compiled, tree).values()) if recipe.compiled else []
    texts = (path.read_bytes() for path in (Path(__file__), *_SCRIPTS.values(), *recipe.sources, *extra))
    given = (recipe.driver, *recipe.modules, *recipe.programs, *(text for _, text in recipe.headers))
    name = digest(tree.parent.name, kernel.name, *given, *texts)
    folder = cached("guests", name, partial(_assemble, recipe, tree, extra))
    return Image(kernel, folder / "initramfs", _program(tree, "busybox"))


def _assemble(recipe: Recipe, tree: Path, extra: list[Path], folder: Path) -> None:
    programs = [_program(tree, name) for name in (*_PROGRAMS, *recipe.programs)]
    for name, text in recipe.headers:
        (folder / name).write_text(text)
    programs += [_compile(source, tree, folder) for source in recipe.sources]
    provider = only(tree, f"{LIBRARIES}/libibverbs/lib{recipe.driver}-rdmav*.so")
    late = [library(tree, name) for name in _LOADED_LATE]
    paths = {
        **_SCRIPTS,
        **{f"bin/{path.name}": path for path in programs},
        **{f"lib/{path.name}": path for path in _with_libraries(tree, [*programs, provider, *late], late)},
        **{f"drivers/{path.name}": path for path in extra},
        f"lib64/{_LOADER}": library(tree, _LOADER),
        str(provider.relative_to(tree)): provider,
    }
    files = {name: path.read_bytes() for name, path in paths.items()}
    files[f"etc/libibverbs.d/{recipe.driver}.driver"] = f"driver {recipe.driver}\n".encode()
    wanted = (*_MODULES, *recipe.modules, *(name for path in extra for name in _needs(path.read_bytes())))
    for number, (name, data) in enumerate(_modules(tree, wanted).items()):
        files[f"modules/{number:02}-{name}.ko"] = data
    (folder / "initramfs").write_bytes(b"".join(_cpio(files)))


def _program(tree: Path, name: str) -> Path:
    return only(tree, f"bin/{name}", f"usr/bin/{name}")


def _compile(source: Path, tree: Path, folder: Path) -> Path:
    program, linked = folder / source.stem, [library(tree, f"lib{n}.so.1") for n in ("rdmacm", "ibverbs")]
    flags = ("-O2", "-Wall", "-Wextra", "-Werror", "-Wl,--allow-shlib-undefined")
    host.run("gcc", *flags, "-isystem", tree / "usr/include", "-I", folder, "-o", program, source, *linked)
    return program


def _with_libraries(tree: Path, users: list[Path], libraries: list[Path]) -> list[Path]:
    """`libraries`, and all that `users` need, directly or not."""
    found = dict.fromkeys(libraries)
    while users:
        names = re.findall(r"\(NEEDED\).*\[(.+)\]", host.run("readelf", "--dynamic", *users))
        users = [path for name in dict.fromkeys(names) if (path := library(tree, name)) not in found]
        found |= dict.fromkeys(users)
    return list(found)


def _modules(tree: Path, wanted: Iterable[str]) -> dict[str, bytes]:
    """The modules and those that they need, in an order in which they load, but for any built in."""
    paths = {_module_name(path): path for path in tree.glob("**/modules/*/kernel/**/*.ko*")}
    built_in = {_module_name(Path(line)) for line in only(tree, "**/modules.builtin").read_text().split()}
    loaded: dict[str, bytes] = {}

    def load(name: str) -> None:
        if name in loaded or name in built_in:
            return
        if name not in paths:
            raise ToolError(f"the kernel in {tree} has no module {name}")
        data = paths[name].read_bytes()
        data = lzma.decompress(data) if paths[name].suffix == ".xz" else data
        for other in _needs(data):
            load(other)
        loaded[name] = data

    for name in wanted:
        load(name)
    return loaded


def _needs(module: bytes) -> list[str]:
    lists = re.findall(rb"\0depends=([\w,-]+)\0", module)
    return [name.replace("-", "_") for names in lists for name in names.decode().split(",")]


def _module_name(path: Path) -> str:
    return path.name.partition(".")[0].replace("-", "_")


def _cpio(files: Mapping[str, bytes]) -> Iterator[bytes]:
    """The "newc" archive that the kernel unpacks. Compression would only slow the boot."""
    folders = sorted({str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]})
    entries = [(name, stat.S_IFDIR, b"") for name in folders]
    entries += [(name, stat.S_IFREG, data) for name, data in files.items()]
    for inode, (name, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode()
        for part in (header, data):
            yield part + bytes(-len(part) % 4)
