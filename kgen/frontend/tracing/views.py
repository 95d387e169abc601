"""Views of tracers. Kernels read one in its root's memory, and NumPy makes it only if Python needs it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from kgen.frontend.numpy.dispatch import VIEW, Lowered
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.tracing import recipes, steps, templates
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.plans import Symbol, with_keywords
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Number, is_tracer
from kgen.ir.tensor import Tensor

_MOST_NESTED = 64  # views of views, before NumPy makes one, which is then a root of its own


def viewing(
    trace: Trace, results: Sequence[Lowered], make: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> "partial[Any]":
    """A recipe's action."""
    tensor = results[0].result
    if function == VIEW:  # the real array takes only NumPy's own dtypes
        args, kwargs = (args[0], tensor.dtype.numpy), {}
    elif not is_tracer(args[0]) or (args[0]._array.in_numpy and not tensor.dims and not args[0]._array.dims):
        raise NoKernelError("it views a single number")
    base, trace.symbols.shows_ranks = args[0]._array, True
    if base.is_scalar and results[0].is_read_only:
        raise NoKernelError("it views a single number")
    if base.is_scalar or trace.backend:
        return partial(_copy_for_view, tensor)
    given = (*args[1:], *kwargs.values())
    if not all(templates.is_constant(x) or isinstance(x, Number) for x in templates.items(given)):
        raise NoKernelError("an array says which view it takes")
    parts, calls = [templates.template_of(x, _symbol) for x in given], []
    for k in range(len(results)):
        call = partial(_item_of, function, k) if make else function
        calls.append(with_keywords(call if base.in_numpy else steps.device_view(call), tuple(kwargs)))
    if tensor.op == "reshape":
        return partial(_reshape, tensor, calls[0], parts)
    views = [(x.result, call, parts, key_of(function, args)) for x, call in zip(results, calls, strict=True)]
    return partial(_view, views, results[0].is_read_only, make)


def key_of(function: Any, args: Sequence[Any]) -> Any:
    return recipes.key_of(args[1:], []) if function is operator.getitem else None


def _item_of(function: Callable[..., Any], k: int, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)[k]


def _view(views: Sequence[Any], is_read_only: bool, make: Any, trace: Trace, found: Sequence[Array]) -> Any:
    made = []
    for view in views:
        array = found[0].viewed(*view)
        array.is_read_only |= is_read_only
        made.append(trace.tracer(array))
        if array.view and array.view.depth >= _MOST_NESTED:
            trace.pending.realise(array)
    return make(made) if make else made[0]


def _reshape(tensor: Tensor, call: Any, parts: Any, trace: Trace, found: Sequence[Array]) -> Any:
    """Only the real base's strides tell whether it is a view or a copy."""
    root, array = found[0].root or found[0], found[0].viewed(tensor, call, parts)
    array.become(tensor, root.keeps)
    array.is_shared, array.is_read_only, root.is_shared = True, False, True
    if root.variable and not (trace.settings.is_generic or trace.symbols.is_portable):
        trace.pending.realise(array)  # a kernel would copy it
    return trace.tracer(array if array.variable else trace.pending.add(array))


def _copy_for_view(tensor: Tensor, trace: Trace, found: Sequence[Array]) -> Any:
    """Dask has no views, and refuses to write to what is shared."""
    array = new_array(tensor, found, trace.on_host)
    if not found[0].is_scalar:
        array.is_shared = found[0].is_shared = True
    return trace.tracer(trace.pending.add(array))


def _symbol(value: Any) -> Any:
    return Symbol(value._symbol) if isinstance(value, Number) else value


def is_assigned_back(target: Any, key: Any, value: Any) -> bool:
    """Whether an assignment is the one with which Python ends `target[key] += other`, and so changes nothing."""
    view = is_tracer(value) and is_tracer(target) and value._array.view
    if not (view and view.base is target._array and view.key and (root := value._array.root)):
        return False
    is_writable = not root.variable or root.variable.is_writable or not root.in_numpy
    try:
        return is_writable and not value._array.is_read_only and recipes.key_of([key], []) == view.key
    except recipes.UnlikeError:
        return False
