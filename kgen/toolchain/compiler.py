"""Finds the C compiler and runs it."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from kgen.toolchain import isa
from kgen.toolchain.errors import BuildError, NoCompilerError

# Integers wrap, and floats round exactly where the source says. These come after the flags in CC, and undo them.
FLAGS = ("-std=c11", "-O2", "-fPIC", "-fwrapv", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-pipe")

# GCC owns up to any of these in a macro, which isa.h tests. Clang shows them only in what its driver passes on.
_CLANG_SHORTCUTS = re.compile(
    r'"(-ffp-contract=(?:fast|on)|-menable-no-\w+|-mreassociate|-fno-signed-zeros|-freciprocal-math|-fapprox-func)"'
)

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)


class Compiler(NamedTuple):
    command: tuple[str, ...]  # with the flags
    identity: str  # differs wherever the same source might give another binary


class Unit(NamedTuple):
    """Sources that one run of the compiler takes together, and flags for them alone."""

    paths: Sequence[str]
    flags: Sequence[str] = ()


@cache
def find(level: isa.Isa | None = None) -> Compiler:
    """CC, which may hold arguments, or else the first of cc, gcc and clang. By default it compiles for this CPU."""
    try:
        given = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise BuildError(f"cannot read CC: {error}") from None
    program = next(filter(None, map(shutil.which, given[:1] or ("cc", "gcc", "clang"))), None)
    if not program:
        problem = f"CC names {given[0]!r}, which was not found" if given else "no C compiler was found on PATH"
        raise NoCompilerError(f"{problem}; install GCC or Clang (as in `apt install gcc`), or set CC to one")
    command = (os.path.abspath(program), *given[1:], *FLAGS, *(level or isa.chosen()).flags)
    # Asking for the version would cost every warm start a process; the files' state says as much.
    programs = [os.stat(path) for path in map(shutil.which, (program, *given[1:])) if path]
    stamps = [(stat.st_size, stat.st_mtime_ns) for stat in programs]
    return Compiler(command, repr((os.path.realpath(program), command[1:], stamps, os.uname().machine)))


def version() -> str:
    return _run([*find().command, "--version"], os.curdir).partition("\n")[0]


def include_paths(path: str, name: str) -> list[str]:
    """Where a header that `path` includes may be."""
    return [os.path.normpath(os.path.join(folder, name)) for folder in (os.path.dirname(path), "include")]


def with_headers(paths: Iterable[str], read: Callable[[str], str | None]) -> dict[str, str]:
    """The text of `paths` and of all that they include. `read` gives None where there is no file."""
    texts: dict[str, str] = {}
    pending = list(paths)
    while pending:
        path = pending.pop()
        if path not in texts and (text := read(path)) is not None:
            texts[path] = text
            pending += (header for name in INCLUDE.findall(text) for header in include_paths(path, name))
    return texts


def build(sources: Mapping[str, str], unit: Unit, level: isa.Isa | None = None, *, assembly: bool = False) -> bytes:
    """A shared library, or its assembly. The compiler sees only these texts, so a key made of them stands for it."""
    import tempfile

    _check_arithmetic(find(level).command)
    with tempfile.TemporaryDirectory(prefix="kgen-build-", ignore_cleanup_errors=True) as folder:
        for path, text in sources.items():
            _write(os.path.join(folder, "c", path), text)
        _write(os.path.join(folder, "unit.c"), "".join(f'#include "c/{path}"\n' for path in unit.paths))
        kind = ["-S"] if assembly else ["-shared", "-pthread", "-lm"]
        try:
            _run([*find(level).command, *unit.flags, "-Ic/include", "unit.c", *kind, "-o", "result"], folder)
        except BuildError as error:
            kept = shutil.copytree(folder, tempfile.mkdtemp(prefix="kgen-failed-"), dirs_exist_ok=True)
            raise BuildError(f"cannot compile {os.path.join(kept, 'c', unit.paths[0])}\n{error}") from None
        with open(os.path.join(folder, "result"), "rb") as file:
            return file.read()


@cache
def _check_arithmetic(command: tuple[str, ...]) -> None:
    """A wrapper may put flags after kgen's own."""
    steps = ""
    with suppress(BuildError):  # the build itself will say more
        steps = _run([*command, "-###", "-c", "-x", "c", os.devnull], os.curdir)
    if shortcuts := _CLANG_SHORTCUTS.findall(steps.partition('"-cc1"')[2]):
        raise BuildError(f"kgen needs IEEE arithmetic, but {command[0]} compiles with {' '.join(shortcuts)}")


def _write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


def _run(command: Sequence[str], folder: str) -> str:
    """What it prints. An interruption ends it, with all that it has started."""
    import signal
    import subprocess

    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        process = subprocess.Popen(command, cwd=folder, process_group=0, **pipes)
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error}; set CC to GCC or Clang") from None
    with process:
        try:
            output: str = process.communicate()[0].decode(errors="replace")
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise BuildError(f"{shlex.join(command)} ended with status {process.returncode}:\n{output}")
    return output
