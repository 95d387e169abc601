"""`kgen generate`."""

import argparse
import os
import re
from itertools import product

from kgen.cli.build import build
from kgen.cli.common import Commands, UsageError, add_command, find_spec, open_catalog
from kgen.emit import folder, package
from kgen.plan.kernels import INDICES, TARGETS, Kernel, kernels_of
from kgen.runtime.library import Library
from kgen.spec import dtypes
from kgen.spec.catalog import Catalog
from kgen.spec.errors import unknown


def add_commands(commands: Commands) -> None:
    examples = (
        "my_ops.toml -o my_ops",
        "--ops add,argmax --dtypes float32,int8",
        "--check",
        "--target cuda --build --arch sm_90",
    )
    command = add_command(commands, "generate", generate, *examples)
    command.add_argument("specs", nargs="*", metavar="SPEC", help="spec files (default: the built-in specs)")
    command.add_argument("-o", "--output", default="generated", metavar="FOLDER", help="default: generated")
    command.add_argument("--ops", type=_names, metavar="A,B", help="only these ops")
    command.add_argument("--dtypes", type=_names, metavar="A,B", help="only these dtypes or groups")
    command.add_argument("--target", type=_targets, default=list(TARGETS), metavar="c,cuda", help="default: both")
    command.add_argument("--build", action="store_true", help="also compile the kernels, into the cache")
    command.add_argument("--arch", type=_archs, metavar="sm_90,...", help="what --build compiles CUDA for")
    command.add_argument("--check", action="store_true", help="write nothing; exit 1 if the folder is stale")
    command.add_argument("--force", action="store_true", help="also replace generated files that were edited")


def generate(options: argparse.Namespace) -> int:
    """write a package of kernels and their Python functions"""
    output, specs = options.output, open_catalog(options.specs)
    if os.path.lexists(output) and not os.path.isdir(output):
        raise UsageError(f"{output} is not a folder")
    if options.arch and not options.build:
        raise UsageError("--arch says what --build compiles for; add --build")
    kernels = _chosen_kernels(specs, options.ops, options.dtypes, options.target)
    files = package.package_files(specs, kernels)
    changes = folder.compare(output, files, package.SUBFOLDERS)
    if options.check:
        if stale := changes.written + changes.removed + changes.foreign:
            raise UsageError(f"{output} is stale: {_some(stale)}")
        print(f"{output} is up to date")
        return 0
    if changes.foreign:
        raise UsageError(
            f"{output} holds files that kgen did not write: {_some(changes.foreign)}; move them, or use -o"
        )
    if changes.edited and not options.force:
        raise UsageError(f"{output} holds edits that would be lost: {_some(changes.edited)}; --force discards them")
    folder.apply(output, files, changes)
    counts = f"{len(changes.written)} files written, {len(changes.removed)} removed"
    print(f"{output}: {len(kernels)} kernels of {len({kernel.spec for kernel in kernels} - {INDICES})} ops; {counts}")
    if options.build:
        build(Library(specs, output), kernels, options.arch)
    return 0


def _chosen_kernels(
    specs: Catalog, ops: list[str] | None, dtype_names: list[str] | None, targets: list[str]
) -> list[Kernel]:
    named = {find_spec(specs, name) for name in ops or ()}
    wanted = {dtype for name in dtype_names or dtypes.DTYPES for dtype in dtypes.select(name)}
    kernels: list[Kernel] = []
    for spec in specs:
        if spec in named and wanted.isdisjoint(spec.dtypes):
            raise UsageError(f"{spec.name} has none of those dtypes; it takes {', '.join(map(str, spec.dtypes))}")
        if spec in named or not named:
            for target, dtype in product(targets, filter(wanted.__contains__, spec.dtypes)):
                kernels += kernels_of(spec, dtype, target)
    if not kernels:
        raise UsageError("there is nothing to generate: the specs hold no op with those dtypes")
    return list(dict.fromkeys(kernels))


def _names(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("expected names with commas between them")


def _targets(text: str) -> list[str]:
    for name in _names(text.lower()):
        if name not in TARGETS:
            raise argparse.ArgumentTypeError(unknown("target", name, TARGETS))
    return _names(text.lower())


def _archs(text: str) -> list[str]:
    if all(re.fullmatch(r"sm_\d+", name) for name in _names(text)):
        return _names(text)
    raise argparse.ArgumentTypeError(f"expected architectures such as sm_90, not {text!r}")


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
