"""`kgen generate`."""

import argparse
import os
import re
import tomllib
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from kgen import manifest
from kgen.cli import build
from kgen.cli.common import Commands, UsageError, add_command, add_filters, listed
from kgen.cli.selection import Selection
from kgen.cli.specs import Specs, open_specs
from kgen.codegen import folder, package
from kgen.codegen.c.linkage import DEFAULT_PREFIX, checked_prefix
from kgen.errors import unknown
from kgen.locks import locked
from kgen.runtime.library import Library
from kgen.schedule.kernels import INDICES, OVER, TARGETS
from kgen.spec import catalog
from kgen.spec.model import CASTS
from kgen.toolchain import isa

_BAD_MANIFEST = (ImportError, KeyError, TypeError, tomllib.TOMLDecodeError)


class _Plan(NamedTuple):
    contents: package.Contents
    files: dict[str, str]
    extends: bool  # the package keeps what it has
    remarks: list[str]  # on the fused calls that get no C function, or one for a single shape


def add_commands(commands: Commands) -> None:
    examples = (
        "my_ops.toml -o my_ops",
        "--ops add,argmax --dtypes float32,int8",
        "layers.py -o layers --add 'rms_norm(float32[8, 64], float32[64])'",
        "my_ops.toml -o my_ops --prefix my_ops",
        "--only used.json -o slim --build",
        "-o slim --build --add exp_float64",
        "--target cuda --build --arch sm_90",
        "--check",
    )
    command = add_command(commands, "generate", generate, *examples)
    files = "spec files, and Python files with fused functions (default: the built-in specs)"
    command.add_argument("specs", nargs="*", metavar="SPEC", help=files)
    command.add_argument("-o", "--output", default="generated", metavar="FOLDER", help="default: generated")
    add_filters(command)
    command.add_argument("--only", metavar="TRACE", help="only the kernels in a file that KGEN_TRACE has collected")
    more = "also this kernel, or this call of a fused function; with no SPEC, a package keeps what it has"
    command.add_argument("--add", action="append", default=[], metavar="KERNEL", help=more)
    command.add_argument("--target", type=_targets, metavar="c,cuda", help="default: both")
    names = "names the C library's header, functions and CMake target; default: the package's, or else kgen"
    command.add_argument("--prefix", type=_prefix, metavar="NAME", help=names)
    command.add_argument("--grad", action="store_true", help="also NAME_vjp, the backward pass of each float op")
    command.add_argument("--rolling", action="store_true", help="also each reduction's kernel for kgen.rolling")
    command.add_argument("--grouped", action="store_true", help="also each fold's kernels for kgen.grouped")
    command.add_argument("--build", action="store_true", help="also compile it, so that it runs with no compiler")
    command.add_argument("--isa", type=_levels, metavar="avx2,...", help="what --build compiles C for; default: all")
    command.add_argument("--arch", type=_archs, metavar="sm_90,...", help="what --build compiles CUDA for")
    command.add_argument("--check", action="store_true", help="write nothing; exit 1 if the folder is stale")
    command.add_argument("--force", action="store_true", help="also replace generated files that were edited")


def generate(options: argparse.Namespace) -> int:
    """write a package of kernels, with Python functions and a C library"""
    output = options.output
    if os.path.lexists(output) and not os.path.isdir(output):
        raise UsageError(f"{output} is not a folder")
    if (options.arch or options.isa) and not options.build:
        raise UsageError(f"--{'arch' if options.arch else 'isa'} says what --build compiles for; add --build")
    # A new folder is made only once there is something to write. By then another run may have filled it.
    fresh = None if os.path.isdir(output) else _plan(options, is_package=False)
    if fresh and options.check:
        return _check(output, fresh)
    os.makedirs(output, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks
            stack.enter_context(locked(output))
        is_package = os.path.exists(os.path.join(output, "manifest.toml"))
        plan = fresh if fresh and not is_package else _plan(options, is_package=is_package)
        return _check(output, plan) if options.check else _write(options, plan)


def _plan(options: argparse.Namespace, *, is_package: bool) -> _Plan:
    output, is_given = options.output, options.specs or options.ops or options.dtypes or options.only
    stored = _manifest_if_readable(output) if is_package else {}
    keeps_specs = not options.specs and _has_own_specs(stored)
    extends = is_package and not is_given and bool(options.add or keeps_specs)
    specs = _stored_specs(output) if extends or keeps_specs else open_specs(options.specs)
    selection = Selection(specs, has_gradients=options.grad or (extends and bool(stored.get("gradients"))))
    if extends:
        selection.as_in(output, stored.get("labels", {}))
    else:
        _choose(selection, options)
    for label in options.add:
        targets = options.target or (["c"] if extends or options.only else list(TARGETS))
        for target in [each for each in targets if selection.has(label, each)] or targets:
            if label != "runtime":  # which every package has
                selection.add(label, target)
    for over in (over for over in OVER if getattr(options, over)):
        selection.add_over(over)
    selection.add_gradients()
    if options.build and not options.only and not extends:
        selection.add_conversions()
    interfaces, routines, remarks = selection.c_functions()
    prefix = options.prefix or _stored_prefix(output, stored)
    contents = selection.contents(interfaces, routines, prefix)
    if not contents.kernels:
        raise UsageError("there is nothing to generate: the specs hold no op with those dtypes")
    return _Plan(contents, package.package_files(contents), extends, remarks)


def _check(output: str, plan: _Plan) -> int:
    changes = folder.compare(output, plan.files, package.SUBFOLDERS)
    if stale := changes.written + changes.removed + changes.foreign:
        raise UsageError(f"{output} is stale: {_some(stale)}")
    print(f"{output} is up to date")
    return 0


def _write(options: argparse.Namespace, plan: _Plan) -> int:
    output, kernels = options.output, plan.contents.kernels
    changes = folder.compare(output, plan.files, package.SUBFOLDERS)
    if changes.foreign:
        raise UsageError(
            f"{output} holds files that kgen did not write: {_some(changes.foreign)}; move them, or use -o"
        )
    if changes.edited and not options.force:
        raise UsageError(f"{output} holds edits that would be lost: {_some(changes.edited)}; --force discards them")
    folder.apply(output, plan.files, changes)
    ops = {kernel.spec.fused or kernel.spec for kernel in kernels if kernel.spec.file not in (CASTS, INDICES.file)}
    counts = f"{len(changes.written)} files written, {len(changes.removed)} removed"
    print(f"{output}: {len(kernels)} kernels of {len(ops)} ops; {counts}")
    for remark in plan.remarks:
        print(remark)

    library = Library(plan.contents.catalog, output)
    if options.build:
        needs_cuda = "cuda" in (options.target or ())
        build.build(library, kernels, options.isa, options.arch, needs_cuda=needs_cuda, extends=plan.extends)
    build.remove_stale(library, kernels)
    return 0


def _choose(selection: Selection, options: argparse.Namespace) -> None:
    targets = options.target or list(TARGETS)
    if options.only:
        selection.by_trace(options.only, targets, options.ops, options.dtypes)
    else:
        selection.by_dtype(options.ops, options.dtypes, targets, options.add)


def _manifest_if_readable(output: str) -> dict[str, Any]:
    """Else it is empty. Comparing the folder then tells whose that is."""
    with suppress(*_BAD_MANIFEST):
        return manifest.read(output)
    return {}


def _has_own_specs(stored: dict[str, Any]) -> bool:
    """A package's copies of a user's files may be the only ones, so the built-in specs must not take their place."""
    builtin = [file.name for file in catalog.builtin().files]
    return bool(stored.get("scripts") or stored.get("specs", builtin) != builtin)


def _stored_specs(output: str) -> Specs:
    try:
        stored = manifest.read(output)
        paths = [os.path.join(output, "specs", name) for name in (*stored["specs"], *stored.get("scripts", ()))]
    except _BAD_MANIFEST as error:
        raise UsageError(f"cannot add to {output}: {error}") from None
    return open_specs(paths, copies=True)


def _stored_prefix(output: str, stored: dict[str, Any]) -> str:
    try:
        return checked_prefix(stored.get("prefix", DEFAULT_PREFIX))
    except ValueError as error:
        raise UsageError(f"{output}/manifest.toml: {error} with --prefix") from None


def _prefix(text: str) -> str:
    try:
        return checked_prefix(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _targets(text: str) -> list[str]:
    for name in listed(text.lower()):
        if name not in TARGETS:
            raise argparse.ArgumentTypeError(unknown("target", name, TARGETS))
    return listed(text.lower())


def _levels(text: str) -> list[isa.Isa]:
    levels = {level.name: level for level in (*isa.of_this_architecture(), *isa.supported())}
    for name in listed(text.lower()):
        if name not in levels:
            raise argparse.ArgumentTypeError(unknown("level for this architecture", name, levels))
    return [levels[name] for name in listed(text.lower())]


def _archs(text: str) -> list[str]:
    if all(re.fullmatch(r"sm_\d+", name) for name in listed(text)):
        return listed(text)
    raise argparse.ArgumentTypeError(f"expected architectures such as sm_90, not {text!r}")


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
