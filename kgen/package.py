"""What an `ops` module stands on. Generated packages import it, so it stays as they expect it."""

import os
import sys
import tomllib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kgen import manifest
from kgen.errors import shorten, unknown
from kgen.function import new_handle, torch_hooks
from kgen.locks import delays_forks
from kgen.runtime import tensors
from kgen.runtime.library import Library, builtin, library_of
from kgen.schedule.kernels import Kernel
from kgen.spec import loader
from kgen.spec.model import Computation, Diag, Elemwise, Fold, Mesh, Reduce, Spec


class Package(dict[str, Any]):
    """The call behind each of a module's functions, made on first use.

    A call takes the values of the function's parameters, in order. So does the `kernel` method of
    the object that it is bound to.
    """

    def __init__(self, library: Library) -> None:
        self.library, self.handle = library, new_handle(self)

    def __missing__(self, name: str) -> Any:
        if "torch._dynamo" in sys.modules and tensors.is_compiling():  # which cannot follow the making of an op
            return partial(torch_hooks["compiled"], (self.handle, name))
        return self._made(name)

    def resolved(self, name: str, operands: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """The op that a call comes to, and its operands."""
        call = (self.get(name) or self._made(name)).__self__
        return call.resolve(*operands) if isinstance(call, _ByMode) else (call, operands)

    @delays_forks
    def _made(self, name: str) -> Any:
        by_mode = {"elemwise": _ElemwiseByMode, "reduce": _ReduceByMode}.get(name)
        *over, own = name.split()  # as in "rolling mean"
        call = by_mode(self.library) if by_mode else op_of(self.library, self.library.catalog.specs[own], *over)
        return self.setdefault(name, call.__call__)


def open_builtin() -> Package:
    return Package(builtin())


def open_folder(module_file: str) -> Package:
    """The package in which `module_file` lies."""
    folder = os.path.dirname(os.path.abspath(module_file))
    try:
        files = [loader.read(os.path.join(folder, "specs", name)) for name in manifest.read(folder)["specs"]]
    except (OSError, KeyError, TypeError, tomllib.TOMLDecodeError) as error:
        raise ImportError(f"{folder} is incomplete ({error!r}); run `kgen generate` for it again") from None
    if manifest.is_outdated(folder):
        manifest.refuse_edits(folder)
    return Package(library_of(tuple(files), folder))


@delays_forks
def fused(function: Callable[..., Any], module_file: str) -> Callable[..., Any]:
    """The same function, running the kernels of the package in which `module_file` lies."""
    from kgen.frontend.fused import Fused

    return Fused(function, os.path.dirname(os.path.abspath(module_file)) if module_file else None)


def pullback(module_file: str) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for an op's `_vjp`. Its kernels are those of the C function, so their text has no docstring."""

    def decorate(function: Callable[..., Any]) -> Any:
        made: Any = fused(function, module_file)
        made.options = made.options._replace(doc="")
        return made

    return decorate


def op_of(library: Library, spec: Spec, over: str = "", *, promote: bool = True) -> Any:
    """A family's code is imported only if it is used, which shortens a program's start."""
    if over:
        from kgen.frontend.ops.grouped import GroupedOp
        from kgen.frontend.ops.rolling import RollingOp

        assert isinstance(spec, Fold)
        return (RollingOp if over == "rolling" else GroupedOp)(library, spec, promote)
    if isinstance(spec, Elemwise):
        from kgen.frontend.ops.elemwise import ElemwiseOp

        return ElemwiseOp(library, spec, promote)
    if isinstance(spec, Fold):
        from kgen.frontend.ops.folds import ReduceOp, ScanOp

        return (ReduceOp if isinstance(spec, Reduce) else ScanOp)(library, spec, promote)
    if isinstance(spec, Diag):
        from kgen.frontend.ops.diag import DiagOp

        return DiagOp(library, spec)
    from kgen.frontend.ops.mesh import GatherOp, ScatterOp

    assert isinstance(spec, Mesh)
    return (GatherOp if spec.action == "get" else ScatterOp)(library, spec)


class _ByMode:
    """The ops of one family by their MegDNN names, with MegDNN's rule that a result keeps the dtype."""

    family: str

    def __init__(self, library: Library) -> None:
        self.library = library
        self._modes = {
            spec.megdnn: (spec, op_of(library, spec, promote=False))
            for spec in library.catalog
            if isinstance(spec, Computation) and spec.family == self.family and spec.megdnn
        }

    def __call__(self, *values: Any) -> Any:
        call, operands = self.resolve(*values)
        return call(*operands)

    def kernel(self, *values: Any) -> Kernel:
        call, operands = self.resolve(*values)
        kernel: Kernel = call.kernel(*operands)
        return kernel

    def memory(self, *values: Any) -> Any:
        call, operands = self.resolve(*values)
        return call.memory(*operands)

    def resolve(self, mode: Any, *values: Any) -> tuple[Any, Sequence[Any]]:
        return self._find(mode)[1], values

    def _find(self, mode: Any) -> tuple[Computation, Any]:
        if not isinstance(mode, str):
            raise TypeError(f"{self.family}: the mode must be a string, not {shorten(mode)}")
        if mode.upper() not in self._modes:
            raise ValueError(f"{self.family}: {unknown('mode', mode, self._modes)}")
        return self._modes[mode.upper()]


class _ReduceByMode(_ByMode):
    family = "reduce"


class _ElemwiseByMode(_ByMode):
    family = "elemwise"

    def resolve(self, mode: Any, *values: Any) -> tuple[Any, Sequence[Any]]:
        (spec, call), (operands, out) = self._find(mode), values
        if len(operands) != len(spec.args):
            count = len(spec.args)
            raise TypeError(f"elemwise: {spec.megdnn} takes {count} operand{'s' * (count > 1)}, not {len(operands)}")
        return call, (*operands, out)
