"""What the commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import TypeAlias

from kgen.errors import unknown
from kgen.ir import dtypes
from kgen.ir.dtypes import DType
from kgen.spec.catalog import Catalog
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


def add_filters(command: argparse.ArgumentParser) -> None:
    command.add_argument("--ops", type=listed, metavar="A,B", help="only these ops")
    command.add_argument("--dtypes", type=listed, metavar="A,B", help="only these dtypes or groups")


def listed(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("expected names with commas between them")


def chosen_dtypes(specs: Catalog, ops: Sequence[str] | None, names: Sequence[str] | None) -> dict[Spec, list[DType]]:
    """What `--ops` and `--dtypes` leave."""
    named = {find_spec(specs, name) for name in ops or ()}
    wanted = {dtype for name in names or () for dtype in dtypes.select(name)}
    in_order = [dtype for dtype in dtypes.DTYPES.values() if dtype in wanted]
    chosen = {x: list(filter(x.takes, in_order) if names else x.dtypes) for x in specs if x in named or not named}
    for spec in (spec for spec in chosen if spec in named and not chosen[spec]):
        raise UsageError(f"{spec.name} has none of those dtypes; it takes {', '.join(map(str, spec.dtypes))}")
    return {spec: kept for spec, kept in chosen.items() if kept}


def find_spec(specs: Catalog, name: str) -> Spec:
    """By its own name or else by its MegDNN mode, in any letter case."""
    modes = {spec.megdnn.lower(): spec for spec in specs if isinstance(spec, Computation) and spec.megdnn}
    spec = (modes | {spec.name.lower(): spec for spec in specs}).get(name.lower())
    if spec is None:
        raise UsageError(unknown("op", name, specs.specs))
    return spec
