"""What the commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import TypeAlias

from kgen.spec import catalog, loader, programs
from kgen.spec.catalog import Catalog
from kgen.spec.errors import unknown
from kgen.spec.model import Computation, Spec

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


class UsageError(Exception):
    """Something that the user can put right, said in one line."""


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int], *examples: str
) -> argparse.ArgumentParser:
    """The command's help is the docstring of `run`."""
    command = commands.add_parser(
        name,
        help=run.__doc__,
        description=run.__doc__,
        epilog="".join(["examples:\n"] * bool(examples) + [f"  kgen {name} {line}\n" for line in examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.set_defaults(run=run)
    return command


def open_catalog(paths: Sequence[str]) -> Catalog:
    """The specs in those files, or the built-in ones."""
    if not paths:
        return catalog.builtin()
    specs = Catalog(map(loader.read, paths))
    programs.check(specs)
    return specs


def find_spec(specs: Catalog, name: str) -> Spec:
    """By its own name or else by its MegDNN mode, in any letter case."""
    modes = {spec.megdnn.lower(): spec for spec in specs if isinstance(spec, Computation) and spec.megdnn}
    spec = (modes | {spec.name.lower(): spec for spec in specs}).get(name.lower())
    if spec is None:
        raise UsageError(unknown("op", name, specs.specs))
    return spec
