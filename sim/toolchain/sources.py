"""Which of the package's files a module depends on, found without running any of them."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path


def source_files(module: str) -> list[Path]:
    """The file of a loaded module, and those it imports from Verbena or its own package, at any remove."""
    roots = {"verbena", module.partition(".")[0]}
    found = {module: Path(sys.modules[module].__file__ or "")}
    waiting = [module]
    while waiting:
        importer = waiting.pop()
        for name in _imports(importer, found[importer]):
            if name not in found and name.partition(".")[0] in roots and (path := _locate(name)):
                found[name] = path
                waiting.append(name)
    return [found[name] for name in sorted(found)]


@cache
def _imports(module: str, path: Path) -> tuple[str, ...]:
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]

    def names() -> Iterator[str]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield origin
                yield from (f"{origin}.{alias.name}" for alias in node.names)

    return tuple(names())


def _locate(module: str) -> Path | None:
    # Only the outermost package is asked for, because looking a module up imports its parents.
    parts = module.split(".")
    depth = 2 if parts[0] == "verbena" else 1
    spec = find_spec(".".join(parts[:depth]))
    for folder in (spec and spec.submodule_search_locations) or ():
        stem = Path(folder, *parts[depth:])
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                return path
    return None
