"""The C runtime is compiled in parts, each when a call first needs it.

A part reaches the others' functions through pointers of the same names, which are filled in as parts are loaded.
"""

import re
from typing import NamedTuple

from kgen.toolchain import compiler
from kgen.toolchain.compiler import Unit
from kgen.toolchain.sources import Reader

CORE = "runtime"


class Part(NamedTuple):
    files: str
    needs: tuple[str, ...] = ()  # besides the core
    level: str = "-Og"  # most of it only plans, and a first call waits for it


PARTS = {
    CORE: Part("pool layout tiles map numpy executable"),
    "copy": Part("copy", level="-O1"),
    "shifted": Part("shifted", ("copy",)),
    "fold": Part("fold reduce scan row blocks", ("copy",)),
    "rolling": Part("rolling", ("copy",)),
    "labels": Part("labels", ("copy",), level="-O1"),
    "grouped": Part("grouped", ("copy", "labels")),
    "diag": Part("diag"),
    "indices": Part("indices", level="-O1"),
    "mesh": Part("mesh", ("copy", "indices")),
}

_FUNCTION = re.compile(r"^(?!static|typedef|KGEN_)\w[^=;(\n]*\b(kgen_\w+)\(", re.MULTILINE)


class Linked(NamedTuple):
    """How a part is compiled, and the functions that it gives and takes."""

    sources: dict[str, str]
    unit: Unit
    exports: set[str]
    imports: set[str]


def needed(kind: str) -> list[str]:
    """By a kernel of that kind."""
    return [CORE, kind, *PARTS[kind].needs] if kind in PARTS else [CORE]


def paths_of(name: str) -> list[str]:
    return [f"runtime/{file}.c" for file in PARTS[name].files.split()]


def linked(name: str, read: Reader) -> Linked:
    paths = paths_of(name)
    sources = compiler.with_headers(paths, read)
    exports = {function for path in paths for function in _FUNCTION.findall(sources[path])}
    imports = {x for path, text in sources.items() if path.startswith("runtime/") for x in _FUNCTION.findall(text)}
    imports -= exports
    flags = [PARTS[name].level, *(f"-D{function}=(*{function})" for function in sorted(imports))]
    return Linked(sources, Unit(paths, flags), exports, imports)
