"""`kgen.load`, `kgen.fuse` and `kgen.source`."""

import inspect
import os
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kgen.errors import shorten, unknown
from kgen.locks import delays_forks
from kgen.package import Package
from kgen.runtime.arrays import dtype_of
from kgen.schedule.kernels import TARGETS
from kgen.spec import loader

if TYPE_CHECKING:
    from kgen.spec.declared import Declared


@delays_forks
def load(path: "str | os.PathLike[str] | Declared | Iterable[Declared]") -> ModuleType:
    """A module with a function for each op in a spec file, or for specs built in Python, one or a list.

    A mistake in a spec is a `SpecError`.
    """
    from kgen.loaded import module_of

    if isinstance(path, str | bytes | os.PathLike):
        return module_of(loader.read(os.fsdecode(path)))
    from kgen.spec.declared import as_file

    return module_of(as_file(path if isinstance(path, Iterable) else [path]))


@delays_forks
def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that compiles NumPy-style code into as few kernels as it can. The result also takes `out=`.

    Code that cannot be traced raises a `TraceError` when the function is called.
    """
    from kgen.fusion.function import Fused

    return Fused(function)


@delays_forks
def source(op: Callable[..., Any], /, *args: Any, target: str = "c", **kwargs: Any) -> str:
    """The text of the kernel that `op(*args, **kwargs)` would run, or for a fused function of each in turn.

    Nothing is compiled or run.
    """
    from kgen.fusion.function import Fused

    if target not in TARGETS:
        raise ValueError(f"source: {unknown('target', target, TARGETS)}")
    if inspect.ismethod(op):
        return source(op.__func__, op.__self__, *args, target=target, **kwargs)
    if isinstance(op, Fused):
        out, library = kwargs.pop("out", None), op.library
        values = list(map(op.normalised, [*args, *kwargs.values()]))
        kernels = op.launch_for(values, tuple(kwargs)).kernels(values, out, target)
        return "\n".join(library.sources(kernel)[kernel.path] for kernel in kernels)

    package = getattr(getattr(op, "func", op), "__globals__", {}).get("_ops")
    if not isinstance(package, Package):
        raise TypeError(f"source: expected a function of kgen's, such as ops.add, not {shorten(op)}")
    bound = inspect.signature(op).bind(*args, **kwargs)
    bound.apply_defaults()
    call, operands = package[op.__name__].__self__, bound.arguments.values()
    kernel = call.kernel(*operands)
    if target == "cuda":
        kernel = package.library.on_device(kernel, list(map(dtype_of, call.memory(*operands))))
    return package.library.sources(kernel)[kernel.path]
