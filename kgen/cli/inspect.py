"""`kgen list` and `kgen show`."""

import argparse
import sys

from kgen.cli.common import Commands, UsageError, add_command, find_spec
from kgen.cli.specs import open_specs
from kgen.gradients.specs import backward_of, is_differentiable
from kgen.ir import dtypes
from kgen.ir.dtypes import FLOAT32
from kgen.schedule.kernels import OVER, TARGETS, Kernel
from kgen.spec.model import Computation, Scan
from kgen.toolchain import compiler, nvcc, sources


def add_commands(commands: Commands) -> None:
    listing = add_command(commands, "list", list_ops, "--spec my_ops.toml")
    showing = add_command(
        commands, "show", show, "cumsum --dtype float32", "exp --asm", "gelu --grad", "rms --spec my_ops.toml"
    )
    showing.add_argument("op")
    showing.add_argument("--dtype", help="default: float32, or the op's first")
    showing.add_argument("--target", choices=TARGETS, default="c")
    showing.add_argument("--exclusive", action="store_true", help="that kernel of a scan")
    showing.add_argument("--reverse", action="store_true", help="likewise")
    for over in OVER:
        showing.add_argument(
            f"--{over}", action="store_const", dest="over", const=over, help=f"its kernel for kgen.{over}"
        )
    showing.add_argument("--grad", action="store_true", help="the kernels of its backward pass")
    showing.add_argument("--asm", action="store_true", help="the assembly, as compiled for this CPU; for CUDA, the PTX")
    for command in (listing, showing):
        command.add_argument("--spec", action="append", default=[], metavar="FILE", help="not the built-in specs")


def list_ops(options: argparse.Namespace) -> int:
    """print each op with its kind, its MegDNN mode and its dtypes"""
    rows = [("op", "kind", "mode", "dtypes")]
    for spec in sorted(open_specs(options.spec).catalog, key=lambda spec: (spec.family, spec.name)):
        mode = spec.megdnn if isinstance(spec, Computation) else ""
        rows.append((spec.name, spec.family, mode or "-", ", ".join(dtypes.abbreviate(spec.dtypes))))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0


def show(options: argparse.Namespace) -> int:
    """print a kernel's source"""
    specs = open_specs(options.spec).catalog
    spec = find_spec(specs, options.op)
    dtype = dtypes.named(options.dtype) if options.dtype else FLOAT32 if FLOAT32 in spec.dtypes else spec.dtypes[0]
    if not spec.takes(dtype):
        raise UsageError(f"{spec.name} has no {dtype} kernel; it takes {', '.join(map(str, spec.dtypes))}")
    if (options.exclusive or options.reverse) and not isinstance(spec, Scan):
        raise UsageError(f"{spec.name} is not a scan, so --exclusive and --reverse do not apply")
    if options.over and not isinstance(spec, OVER[options.over]):
        raise UsageError(f"{spec.name} is not an op that kgen.{options.over} takes")
    if options.over and (options.exclusive or options.reverse or options.grad):
        raise UsageError(f"--{options.over} goes with none of --exclusive, --reverse and --grad")
    kernels = [Kernel(spec, dtype, exclusive=options.exclusive, reverse=options.reverse, over=options.over or "")]
    if options.grad:
        if not (isinstance(spec, Computation) and is_differentiable(specs, spec, dtype)):
            is_move = dtype.is_float and not isinstance(spec, Computation)
            reason = "it only moves elements, as its gradient does" if is_move else "its result is no float"
            raise UsageError(f"{spec.name} has no backward kernel for {dtype}, since {reason}")
        steps = backward_of(specs, spec, dtype, options.exclusive, options.reverse).schedule.steps
        kernels = list({step.kernel.name: step.kernel for step in steps}.values())
    for kernel in (kernel._replace(target=options.target) for kernel in kernels):
        texts = sources.rendered(specs, kernel)
        if options.asm and options.target == "cuda":
            _print_code(nvcc.build(texts, kernel.path, "sm_75", "ptx").decode(), "ptx")
        elif options.asm:
            _print_code(compiler.build(texts, compiler.Unit([kernel.path]), assembly=True).decode(), "gas")
        else:
            _print_code(texts[kernel.path], options.target)
    return 0


def _print_code(text: str, language: str) -> None:
    if not sys.stdout.isatty():
        sys.stdout.write(text)
        return
    from rich.console import Console
    from rich.syntax import Syntax

    Console().print(Syntax(text, language, theme="ansi_dark").highlight(text), soft_wrap=True, end="")
