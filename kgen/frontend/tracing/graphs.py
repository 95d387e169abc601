"""Puts an operation on tracers into the pending graph: as new arrays, as views or as a write.

Each is first made into a *recipe*, which changes nothing. A loop's later turns find that, and only follow it.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from kgen import tuning
from kgen.frontend.numpy import dispatch
from kgen.frontend.numpy.dispatch import Lowered, Method
from kgen.frontend.numpy.values import NoKernelError, Scalar
from kgen.frontend.tracing import checks, meshes, sites, templates, views, writes
from kgen.frontend.tracing.arrays import Array, kept_by
from kgen.frontend.tracing.costs import Work
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Number, is_tracer
from kgen.function import Function
from kgen.ir.tensor import Tensor, walk
from kgen.locks import delays_forks

Action = Callable[[Trace, Sequence[Array]], Any]  # it takes the arrays among the operands
ASSIGNMENTS = (operator.setitem, Method("fill"), np.copyto, np.add.at)


class Recipe(NamedTuple):
    action: Action
    work: Work
    outs: Sequence[int] = ()  # the numbers of the operands that it returns
    can_repeat: bool = True


class Operation(NamedTuple):
    """What a call that is no assignment computes."""

    results: list[Lowered]
    make: Any  # their container, if they have one
    outs: list[int]  # the numbers of the arrays among the operands that they are written to
    function: Any


@delays_forks
def recipe(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], found: list[Array]) -> Recipe:
    """`found` are the arrays among the operands. Raises NoKernelError."""
    action: Action
    if function in ASSIGNMENTS:
        change = assignment(trace, function, args, kwargs, found)
        if isinstance(change, writes.Scatter):
            return Recipe(partial(writes.scatter, change), work_of(trace, [change.tensor]), can_repeat=False)
        return Recipe(partial(writes.write, [change]), work_of(trace, [change.tensor]))
    results, make, outs, function = operation(trace, function, args, kwargs)
    if not all(x.result.is_plain for x in results) and (trace.backend or trace.settings.is_generic):
        raise NoKernelError("it takes a slice, or joins arrays")
    first = results[0]
    keeps_order = (first.is_scalar is not True and not first.is_view and function is not np.where) or first.selection
    if (keeps_order or function == dispatch.VIEW) and found and not found[0].dtype.isnative:
        raise NoKernelError("kernels give bytes in the machine's order")
    if not outs and first.selection and meshes.suits(trace, first.selection, found[0]):
        return Recipe(partial(meshes.gather, first.selection), Work(math.prod(first.result.shape)), can_repeat=False)
    if first.check:
        results = [first._replace(result=checks.checked(trace, first.result, first.check, found)), *results[1:]]
    work = work_of(trace, [x.result for x in results])
    if outs:
        action = partial(writes.write, writes.to_outs(trace, results, outs, function, found))
    elif first.is_view and not (function == dispatch.VIEW and found[0].is_scalar):
        action = views.viewing(trace, results, make, function, args, kwargs)
    else:
        action = making(results, make, found)
    return Recipe(action, work, outs, can_repeat=not first.check)


def assignment(
    trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], found: list[Array]
) -> writes.Update | writes.Scatter:
    if kwargs or not args or not is_tracer(args[0]):
        raise NoKernelError("it writes to an array from elsewhere, or has options")
    return writes.assignment(trace, function, [operand(trace, x) for x in args], found)


def operation(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Operation:
    out, options = kwargs.get("out"), {key: operand(trace, x) for key, x in kwargs.items() if key != "out"}
    operands = [operand(trace, x) for x in args]
    if is_in_place := function in dispatch.IN_PLACE:
        function, out = dispatch.IN_PLACE[function], args[0]
    outs = [x for x in templates.items(args[-1] if isinstance(function, Function) else out) if x is not None]
    if not all(is_tracer(x) and x._array.tensor and not x._array.is_scalar for x in outs):
        raise NoKernelError("it writes to an array from elsewhere")
    before = _before_outs(function, args, kwargs) if outs and not is_in_place else ()
    start = sum(map(is_tracer, templates.items(before)))  # by place, since the next operands may not be alike
    places = list(range(start, start + len(outs)))
    if not isinstance(function, Function):
        first = outs[0]._array.tensor if outs else None
        return Operation(*dispatch.lower(trace.symbols, function, operands, options, first), places, function)
    from kgen.frontend.numpy import ops

    made, check = ops.apply(trace.symbols, function, operands, not (trace.backend or trace.settings.is_generic))
    results = [Lowered(x, check=check if k == 0 else None) for k, x in enumerate(made)]
    return Operation(results, tuple if len(results) > 1 else None, places, function)


def making(results: Sequence[Lowered], make: Any, found: Sequence[Array]) -> Action:
    """For new arrays."""
    is_scalar = found[0].is_scalar if results[0].is_scalar is None else results[0].is_scalar
    own = [x.result.copied() if _is_anothers(x.result, found) else x.result for x in results]
    return partial(_make, own, make, is_scalar, any(x.from_arguments for x in found))


def _before_outs(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    if isinstance(function, Function):
        return tuple(args[:-1])
    return (*args, *list(kwargs.values())[: list(kwargs).index("out")])


def _is_anothers(tensor: Tensor, found: Sequence[Array]) -> bool:
    return any(tensor is x.tensor for x in found)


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
    if type(value) is np.ndarray:
        trace.forget_tensors()
    return value


def _make(
    tensors: Sequence[Tensor], make: Any, is_scalar: bool, from_arguments: bool, trace: Trace, found: Sequence[Array]
) -> Any:
    keeps, made = kept_by(found), []
    for tensor in tensors:
        array = Array(
            tensor.dtype.numpy, tensor.dims, tensor, keeps, is_scalar and not tensor.dims, trace.on_host, from_arguments
        )
        made.append(trace.tracer(trace.pending.add(array)))
    return make(made) if make else made[0]


def work_of(trace: Trace, results: Sequence[Tensor]) -> Work:
    """It also gives each new tensor its line."""
    cost, line, shapes = 0, trace.report and sites.line(), [x.dims for x in results]
    for tensor in walk(results, lambda x: x.line is not None or x.op == "parameter"):
        tensor.line = line or False
        if tensor.op != "slice":
            shapes += [x.dims for x in (tensor, *tensor.args[tensor.op == "gather" :])]
            own = _cost(tensor.attribute[0].program) if tensor.op == "map" else 0
            cost = max(cost, 1) + (tuning.FOLD_COST if tensor.op == "fold" else own)
    elements = max(math.prod(trace.symbols.shape(dims)) for dims in set(shapes))
    return Work.in_kernel(elements, cost, is_sliced=not results[0].is_plain)


@lru_cache(1024)
def _cost(program: Any) -> int:
    return int(program.function.cost)
