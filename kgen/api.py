"""The functions of the module `kgen`."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kgen.errors import shorten, unknown
from kgen.locks import delays_forks
from kgen.package import Package
from kgen.runtime.arrays import dtype_of
from kgen.runtime.library import library_of
from kgen.schedule.kernels import OVER, TARGETS
from kgen.spec import loader

if TYPE_CHECKING:
    from kgen.frontend.quantized.formats import Quantized
    from kgen.frontend.tracing.report import Report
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
def fuse(function: Callable[..., Any] | None = None, *, strict: bool = False) -> Callable[..., Any]:
    """A decorator that runs NumPy code in as few kernels as it can, with the same outcome. It adds `out=`.

    With `strict`, a step that is no kernel, or a need for an array's values, is a `TraceError`.
    """
    from kgen.frontend.fused import Fused

    return partial(fuse, strict=strict) if function is None else Fused(function, strict=strict)


def quantized(
    op: Callable[..., Any],
    inputs: "Sequence[Quantized | None]",
    output: "Quantized | Sequence[Quantized | None] | None",
    *,
    rounding: str = "even",
) -> Callable[..., Any]:
    """A fused function on codes: it decodes its operands, applies an op or a function in float32, and encodes that.

    None stands for plain floats, and a list as `output` for several results. Halves round to "even", or "away" from 0.
    """
    return _quantized().quantized(op, inputs, output, rounding, sys._getframe(1))  # type: ignore[no-any-return]


@cache
@delays_forks
def _quantized() -> ModuleType:
    from kgen.frontend.quantized import functions

    return functions


def rolling(op: Callable[..., Any], /, *arrays: Any, window: int, axis: Any = -1, out: Any = None) -> Any:
    """A reduce op of each window along an axis. Position i folds the elements from max(0, i - window + 1) to i."""
    return _over("rolling", op, arrays)(*arrays, window, axis, out)


def grouped(
    op: Callable[..., Any],
    /,
    *arrays: Any,
    labels: Any,
    size: int | None = None,
    axis: Any = 0,
    fill: Any = None,
    out: Any = None,
) -> Any:
    """A reduce op or a scan of each group of the elements along an axis that have the same label, in their order.

    Labels are from 0 to size - 1, or -1 for no group. `fill` is the result for an empty group, and a scan's at -1.
    """
    return _over("grouped", op, arrays)(*arrays, labels, size, axis, fill, out)


def _package_of(caller: str, op: Any, example: str) -> Package:
    package = getattr(getattr(op, "func", op), "__globals__", {}).get("_ops")
    if not isinstance(package, Package):
        raise TypeError(f"{caller}: expected a function of kgen's, such as {example}, not {shorten(op)}")
    return package


def _over(over: str, op: Any, arrays: Sequence[Any]) -> Any:
    package = _package_of(over, op, "ops.sum or one from kgen.load")
    spec: Any = package.library.catalog.specs.get(op.__name__)
    if not isinstance(spec, OVER[over]):
        raise TypeError(f"{over}: {op.__name__} is no {' op or '.join(kind.family for kind in OVER[over])} op")
    if (count := len(spec.args)) != len(arrays):
        raise TypeError(f"{over}: {spec.name} takes {count} array{'s' * (count > 1)}, not {len(arrays)}")
    return package[f"{over} {spec.name}"]


def vjp(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """The result of a call of an op or a function of NumPy code, and its pullback.

    That takes the result's gradient, and gives one for each positional argument: None where that is no float array.
    """
    return _gradients().vjp(function, args, kwargs)  # type: ignore[no-any-return]


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of a function whose result is one number: by one argument, or as a tuple by several."""
    if not callable(function):
        raise TypeError(f"grad: expected a function, not {shorten(function)}")
    return _gradients().Gradient(function, argnums)  # type: ignore[no-any-return]


@cache
@delays_forks
def _gradients() -> ModuleType:
    from kgen.gradients import api

    return api


@delays_forks
def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Report":
    """What a call of a fused function does: print it. The call is made on copies, so the arguments stay as they are."""
    from kgen.frontend.fused import Fused
    from kgen.frontend.rehearsal import rehearse

    if inspect.ismethod(function):
        return explain(function.__func__, function.__self__, *args, **kwargs)
    if hasattr(type(function), "rehearsed"):  # a gradient or a pullback
        return function.rehearsed(args, kwargs)  # type: ignore[attr-defined, no-any-return]
    return rehearse(function if isinstance(function, Fused) else Fused(function), args, kwargs)


@delays_forks
def source(op: Callable[..., Any], /, *args: Any, target: str = "c", **kwargs: Any) -> str:
    """The text of the kernel that `op(*args, **kwargs)` would run, or for a fused function of each in turn.

    Nothing is compiled or run, unless a fused function's own code or a library step needs an array's values.
    """
    from kgen.frontend.fused import Fused
    from kgen.frontend.rehearsal import rehearse

    if target not in TARGETS:
        raise ValueError(f"source: {unknown('target', target, TARGETS)}")
    if inspect.ismethod(op):
        return source(op.__func__, op.__self__, *args, target=target, **kwargs)
    if isinstance(op, Fused) or hasattr(type(op), "rehearsed"):
        report = (
            rehearse(op, args, kwargs, needs_values=False) if isinstance(op, Fused) else explain(op, *args, **kwargs)
        )
        launched, library = report.launched, op.library if isinstance(op, Fused) else library_of((), None)
        kernels = (kernel if target == "c" else library.on_device(kernel, memory) for kernel, memory in launched)
        return "\n".join(
            library.sources(kernel)[kernel.path] for kernel in {each.name: each for each in kernels}.values()
        )

    package = None if op in (rolling, grouped) else _package_of("source", op, "ops.add")
    bound = inspect.signature(op).bind(*args, **kwargs)
    bound.apply_defaults()
    call = (_over(op.__name__, args[0], args[1:]) if package is None else package[op.__name__]).__self__
    operands = [*args[1:], *bound.kwargs.values()] if package is None else bound.arguments.values()
    kernel = call.kernel(*operands)
    if target == "cuda":
        kernel = call.library.on_device(kernel, list(map(dtype_of, call.memory(*operands))))
    texts: dict[str, str] = call.library.sources(kernel)
    return texts[kernel.path]
