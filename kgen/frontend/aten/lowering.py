"""A run of ATen ops, and the steps that it comes to for certain shapes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from kgen.errors import SpecError
from kgen.frontend.aten import creation, indexing, joins, pointwise, reductions, values, views
from kgen.frontend.aten.values import Call, Value
from kgen.frontend.numpy import folds
from kgen.frontend.numpy.values import NoKernelError, Scalar
from kgen.frontend.tracing import flushes
from kgen.frontend.tracing.plans import Kernels, Ref, Step
from kgen.frontend.tracing.stages import Stager, Target
from kgen.ir.dtypes import DType
from kgen.ir.shapes import Extents
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Input, Tensor, walk
from kgen.schedule.layouts import MAX_AXES
from kgen.schedule.scheduler import Options

RULES: Mapping[str, Callable[..., Any]] = {
    **pointwise.RULES,
    **reductions.RULES,
    **views.RULES,
    **joins.RULES,
    **indexing.RULES,
    **creation.RULES,
    "getitem": lambda _, x, index: x[index],
}
_JUMPS = ("acos", "asin", "ceil", "floor", "pow", "round", "trunc")
_OPTIONS = Options("aten", specialises=True, is_backward=True)


class Name(NamedTuple):
    """Stands for one of a subgraph's values. Its inputs come first, and then each operation's result."""

    number: int


class Operation(NamedTuple):
    name: str
    arguments: tuple[tuple[str, Any], ...]  # by their names in its schema; lists are tuples
    dtypes: tuple[DType, ...]  # of its results
    common: DType


class Subgraph(NamedTuple):
    inputs: tuple[DType | None, ...]  # None for a number
    operations: tuple[Operation, ...]
    results: tuple[Name, ...]
    writes: tuple[tuple[Name, Name], ...] = ()  # each an input, and its new value


class Result(NamedTuple):
    variable: Ref  # which has to hold its memory, with the axes of `split`, before the steps run
    shape: Extents
    split: Extents
    dtype: DType


class Stage(NamedTuple):
    steps: Sequence[Step]
    faults: Sequence[tuple[Ref, str]]  # flags that they leave, each with the message if it is set


class Plan(NamedTuple):
    """The first variables are the inputs. So are the first symbols, though only those of numbers are used."""

    symbols: Symbols
    results: Sequence[Result]
    stages: Sequence[Stage]


_signature = cache(inspect.signature)


def evaluated(graph: Subgraph, inputs: Sequence[Any]) -> tuple[Symbols, list[Any], list[tuple[Tensor, str]]]:
    """From each input's shape or number: all of its values, and their faults."""
    symbols, found, faults = Symbols(_OPTIONS.name, inputs), list[Any](), list[tuple[Tensor, str]]()
    for k, (dtype, given) in enumerate(zip(graph.inputs, inputs, strict=True)):
        if dtype and 0 in given:
            raise NoKernelError("it has no elements")
        parameter = dtype and Tensor(symbols, "parameter", (), dtype, symbols.fixed(given), Input("x", k, Ref(k)))
        found.append(Value.of(parameter) if parameter else Scalar(symbols, k))

    def resolved(x: Any) -> Any:
        return found[x.number] if type(x) is Name else tuple(map(resolved, x)) if type(x) is tuple else x

    rounded = _rounded(graph)
    for name, arguments, dtypes, common in graph.operations:
        call, given = Call(symbols, dtypes[0], common, faults), {key: resolved(x) for key, x in arguments}
        try:
            made = RULES[name](call, **given)
        except OverflowError as error:  # a number that doesn't fit
            raise NoKernelError(str(error)) from None
        pairs, may_be_wide = (
            zip([made] if type(made) is Value else made, dtypes, strict=True),
            len(found) not in rounded,
        )
        several = [x if may_be_wide and x.dtype == dtype.working else x.cast(dtype) for x, dtype in pairs]
        if any(len(x.tensor.dims) > MAX_AXES or 0 in x.shape for x in several):
            raise NoKernelError("it has no elements, or too many axes")
        found.append(several[0] if type(made) is Value else several)
    return symbols, found, faults


def _rounded(graph: Subgraph) -> set[int]:
    """A 16-bit float is held in float32, unless it is stored or converted, or an op that jumps on it reads it."""
    found = {name.number for name in (*graph.results, *(new for _, new in graph.writes))}
    dtypes = [*graph.inputs, *(each.dtypes[0] for each in graph.operations)]
    for number, (name, arguments, own, _) in reversed(list(enumerate(graph.operations, len(graph.inputs)))):
        given = (x for _, each in arguments for x in (each if type(each) is tuple else [each]))
        for read in (x.number for x in given if type(x) is Name):
            converts = {*own} != {dtypes[read]} and name != pointwise.IMPLICIT_CAST
            if converts or name in _JUMPS or (name in views.RULES and number in found):
                found.add(read)
    return found


def takes(name: str, keys: Sequence[str]) -> bool:
    """Whether there is a rule for the overload of an op that has those arguments."""
    try:
        _signature(RULES[name]).bind(None, **dict.fromkeys(keys))
    except (KeyError, TypeError):
        return False
    return True


def plan(graph: Subgraph, inputs: Sequence[Any], *, on_device: bool) -> Plan:
    """On a device, the variable after the inputs must be one of its arrays. Nothing is written after a fault."""
    symbols, found, faults = evaluated(graph, inputs)
    faults = [fault for fault in faults if not (on_device and fault[1] == pointwise.ZERO_DIVISION)]  # as in PyTorch
    options = _OPTIONS._replace(stores_costly=not on_device)
    beside, variables = Ref(len(inputs)) if on_device else None, map(Ref, count(len(inputs) + 1))

    def staged(results: Sequence[Target], targets: Sequence[Target] = ()) -> Sequence[Step]:
        steps = flushes.staged(Stager(symbols, options, beside, variables, anonymous=True), results, targets).steps
        try:
            return [step for step in steps if type(step) is not Kernels or step.schedule]
        except SpecError as error:  # a constant, such as an infinity, that an integer cannot hold
            raise NoKernelError(str(error)) from None

    made = [found[name.number] for name in graph.results]
    results = [Result(next(variables), x.shape, x.tensor.shape, x.dtype) for x in made]
    new = [Target(result.variable, None, _stored(x.tensor)) for result, x in zip(results, made, strict=True)]
    new.sort(key=lambda x: not any(y.op == "fold" for y in walk([x.tensor])))  # the others may join those kernels
    targets = [_written(Ref(old.number), found[name.number]) for old, name in graph.writes]
    flags = [Target(next(variables), None, folds.any_of(flag)) for flag, _ in faults]
    messages = [(flag.variable, message) for flag, (_, message) in zip(flags, faults, strict=True)]
    if flags and targets:
        return Plan(symbols, results, [Stage(staged(flags), messages), Stage(staged(new, targets), ())])
    return Plan(symbols, results, [Stage(staged([*new, *flags], targets), messages)])


def _stored(x: Tensor) -> Tensor:
    return x if x.args else x.copied()


def _written(variable: Ref, x: Value) -> Target:
    part = None if x.shape == x.tensor.shape else values.splitting(x.shape, x.tensor.shape)
    return Target(variable, part, x.tensor.copied())
