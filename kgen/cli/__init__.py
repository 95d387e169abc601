"""The `kgen` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import kgen
from kgen.cli import check, generate, inspect, machine
from kgen.cli.common import UsageError
from kgen.runtime.cuda.driver import CudaError

EXAMPLES = """examples:
  kgen generate                          write the built-in ops to generated/
  kgen generate my_ops.toml -o my_ops    make an importable package of your own specs
  kgen check my_ops.toml                 test your specs' laws, and their kernels against NumPy
  kgen show cumsum --dtype float32       print a kernel's source
  kgen doctor                            check the compiler, the CPU and the cache
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="kgen",
        description="Turn op specs into specialised C and CUDA.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"kgen {kgen.__version__}")
    commands = top.add_subparsers(required=True, metavar="command")
    for module in (generate, check, inspect, machine):
        module.add_commands(commands)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # so that exiting doesn't write again
        return 141
    except KeyboardInterrupt:
        return 130
    except (UsageError, kgen.SpecError, kgen.BuildError, CudaError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"kgen: {message}", file=sys.stderr)
        return 1
    return status
