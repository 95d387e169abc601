"""Puts an operation on tracers into the pending graph: as new arrays, as a view or as a write."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kgen.frontend.numpy import dispatch, ops, ufuncs, values
from kgen.frontend.numpy.dispatch import Lowered
from kgen.frontend.numpy.values import NoKernelError, Scalar
from kgen.frontend.tracing import keys, sites, steps, templates, writes
from kgen.frontend.tracing.costs import FOLD_COST
from kgen.frontend.tracing.plans import Symbol, with_keywords
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Array, Number, Tracer, is_tracer
from kgen.function import Function
from kgen.ir.tensor import Tensor, walk
from kgen.locks import delays_forks


@delays_forks
def record(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], found: Sequence[Array]) -> Any:
    """`found` are the arrays among the operands. Raises NoKernelError before anything has changed."""
    if function is operator.setitem:
        return _assign(trace, *args)
    out, options = kwargs.get("out"), {key: operand(trace, x) for key, x in kwargs.items() if key != "out"}
    if function in dispatch.IN_PLACE:
        function, out = dispatch.IN_PLACE[function], args[0]
    outs = [x for x in templates.items(args[-1] if isinstance(function, Function) else out) if x is not None]
    if not all(is_tracer(x) and x._array.tensor and not x._array.is_scalar for x in outs):
        raise NoKernelError("it writes to an array from elsewhere")
    operands, target = [operand(trace, x) for x in args], outs[0]._array.tensor if outs else None
    if isinstance(function, Function):
        results = [Lowered(x) for x in ops.apply(trace.symbols, function, operands)]
    else:
        results = [_checked(trace, dispatch.lower(trace.symbols, function, operands, options, target), found)]

    if outs:
        writes.to_outs(trace, results, [x._array for x in outs], function, found)
    elif results[0].is_view:
        outs = [_view(trace, results[0].result, function, args, kwargs)]
    elif results[0].is_scalar is not True and function is not np.where and not found[0].dtype.isnative:
        raise NoKernelError("kernels give bytes in the machine's order")
    else:
        is_scalar = found[0].is_scalar if results[0].is_scalar is None else results[0].is_scalar
        outs = [trace.tracer(trace.pending.add(_new(trace, x.result, found, is_scalar))) for x in results]
    _count(trace, [x.result for x in results], found)
    return outs[0] if len(outs) == 1 else tuple(outs)


def operand(trace: Trace, value: Any) -> Any:
    """As the rules in `frontend.numpy` take it."""
    if is_tracer(value):
        if not value._array.tensor:
            raise NoKernelError(f"kernels have no dtype {value.dtype}")
        return value._array.tensor
    if isinstance(value, Number):
        return Scalar(trace.symbols, value._symbol, value._name)
    if type(value) in (int, float) or isinstance(value, np.number):
        return value if trace.sites.is_constant(value) else Scalar(trace.symbols, trace.symbols.varying(value))
    if type(value) in (tuple, list):
        return type(value)([x if templates.is_constant(x) else operand(trace, x) for x in value])
    if type(value) is slice and any(map(is_tracer, templates.items(value))):
        raise NoKernelError("a slice's bound is an array")
    return value


def _new(trace: Trace, tensor: Tensor, found: Sequence[Array], is_scalar: bool = False) -> Array:
    array = Array(tensor.dtype.numpy, tensor.dims, tensor, is_scalar=is_scalar and not tensor.dims)
    array.in_numpy, array.from_arguments = trace.on_host, any(x.from_arguments for x in found)
    return array


def _view(trace: Trace, tensor: Tensor, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tracer:
    """Kernels read it in its base's memory. If Python still has it at a flush, NumPy makes it of the real base."""
    if not is_tracer(args[0]) or (not tensor.dims and not args[0]._array.dims):
        raise NoKernelError("it views a single number")
    base, trace.symbols.shows_ranks = args[0]._array, True
    array = trace.pending.add(_new(trace, tensor, [base]))
    if base.is_scalar:
        return trace.tracer(array)
    array.is_shared = base.is_shared = True
    if trace.backend:  # it has no views, and refuses to write to what is shared
        return trace.tracer(array)
    parts = [templates.template_of(x, _symbol) for x in (*args[1:], *kwargs.values())]
    array.view = base, with_keywords(function if base.in_numpy else steps.device_view(function), tuple(kwargs)), parts
    array.dtype, array.leaves, array.in_numpy = base.dtype, base.leaves, base.in_numpy
    if tensor.op == "reshape" and base.variable and base.in_numpy and not trace.settings.is_generic:
        trace.pending.realise(array)  # a kernel would copy it
    return trace.tracer(array)


def _symbol(value: Any) -> Any:
    return Symbol(value._symbol) if isinstance(value, Number) else value


def _assign(trace: Trace, target: Any, key: Any, value: Any) -> None:
    """On the host a kernel does it only if the value has yet to be computed."""
    if not (is_tracer(target) and keys.is_basic(key) and target._array.tensor) or trace.backend:
        raise NoKernelError("it assigns to some of the elements")
    is_pending = is_tracer(value) and value._array.dims and not (value._array.variable or value._array.view)
    if target._array.in_numpy and not (is_pending or trace.settings.strict):
        raise NoKernelError("it assigns what is in memory already")
    part = steps.library_step(trace, operator.getitem, (target, keys.for_view(key)), {}, "")._array
    (given,) = values.operands(trace.symbols, [operand(trace, value)])
    new = values.typed(trace.symbols, given, None if type(given) is Tensor else part.tensor.dtype)
    writes.write(trace, [(part, ufuncs.written(part.tensor, new))], [part])


def _checked(trace: Trace, power: Lowered, found: Sequence[Array]) -> Lowered:
    """Raises the error for an integer to a negative power: at once, or on Dask when it is computed."""
    if power.check is None:
        return power
    if trace.settings.is_generic:
        raise sites.cannot_trace("Python checks its arrays' values in each call", "")
    pending, flag, trace.has_steps = trace.pending, _new(trace, power.check, found), True
    pending.compute([flag])
    if not trace.backend:
        pending.call(partial(steps.refuse_negative_power, trace.name), flag.variable.ref)
        pending.run()
        return power
    pending.compute([result := _new(trace, power.result, found)])
    message = f"{trace.name}: {ufuncs.NEGATIVE_POWER}"
    pending.hold(result, pending.call(trace.backend.checked, result.variable.ref, flag.variable.ref, message))
    return power._replace(result=result.tensor or power.result)


def _count(trace: Trace, results: Sequence[Tensor], found: Sequence[Array]) -> None:
    """Gives each new tensor its line, and the trace their cost."""
    cost, line, shapes = 1, trace.report and sites.line(), [x.dims for x in found]
    for tensor in walk(results, lambda x: x.line is not None or x.op == "parameter"):
        tensor.line = line or False
        shapes.append(tensor.dims)
        cost += FOLD_COST if tensor.op == "fold" else _cost(tensor.attribute[0].program) if tensor.op == "map" else 0
    trace.count(max(math.prod(trace.symbols.shape(dims)) for dims in set(shapes)), cost)


@lru_cache(1024)
def _cost(program: Any) -> int:
    return int(program.function.cost)
