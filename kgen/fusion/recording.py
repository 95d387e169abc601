"""Traces a function for one kind of call, and gives the steps that stand for it."""

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgen.errors import shorten
from kgen.fusion import groups, values
from kgen.fusion.errors import TraceError
from kgen.fusion.stand_ins import Array, Number
from kgen.fusion.steps import Step, step_of
from kgen.fusion.tape import Tape
from kgen.fusion.trace import Folding, Source, Store, Trace
from kgen.runtime.arrays import dtype_of
from kgen.runtime.device import DeviceArray

# The longest B for which one kernel makes several passes. A longer one would leave the cache between them.
LONGEST_ROW, LONGEST_COLUMN = 1 << 17, 1 << 10


class Recording(NamedTuple):
    tape: Tape
    steps: list[Step]
    results: list[Source]
    container: Callable[[list[Any]], Any] | None  # makes of several results what the function returned
    is_elementwise: bool  # blocks of the results follow from the same blocks of the arguments
    checks: "Recording | None" = None  # runs first, and gives the message of a ValueError, or none
    uses_shapes: bool = False  # as numbers

    @property
    def all_steps(self) -> list[Step]:
        return [*(self.checks.steps if self.checks else ()), *self.steps]


def record(
    function: Callable[..., Any], given: Sequence[Any], keywords: Sequence[str], *, rows: bool = True, spare: int = 0
) -> Recording:
    """`given` has the arguments, with those that `keywords` names last. Without `rows`, no kernel makes two passes.

    Folds share a kernel only while it has room for `spare` more operands for each field of their states.
    """
    trace = Trace(name_of(function), given)
    count = len(given) - len(keywords)
    names = [*parameter_names(function, count), *keywords]
    arguments = [_stand_in(trace, name, slot, given[slot]) for slot, name in enumerate(names)]
    try:
        returned = function(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)))
        items, container = _opened(returned)
        results = [_result(trace, function, item) for item in items]
        is_elementwise = _is_elementwise(trace, arguments, results)
        fits_cache = partial(_fits_cache, trace) if rows else lambda _: False
        kernels, testing = (groups.group(trace, each, fits_cache, spare) for each in (results, list(trace.refusals)))
    finally:
        trace.is_open = False
        trace.tape.close()
    doc = (inspect.getdoc(function) or "").partition("\n\n")[0] if inspect.isfunction(function) else ""
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    steps, tests = ([step_of(each, doc, file) for each in part] for part in (kernels, testing))
    checks = Recording(trace.tape, tests, list(trace.refusals), partial(_message, [*trace.refusals.values()]), False)
    return Recording(
        trace.tape, steps, results, container, is_elementwise, checks if tests else None, trace.shows_shapes
    )


def _message(messages: Sequence[str], flags: list[Any]) -> str:
    if not isinstance(flags[0], np.generic):
        from kgen.cuda import to_host

        flags = list(map(to_host, flags))
    return next((message for message, flag in zip(messages, flags, strict=True) if flag), "")


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "fused"))


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.VAR_POSITIONAL] or ["x"]
    return [names[min(k, len(names) - 1)] for k in range(count)]


def _stand_in(trace: Trace, name: str, slot: int, value: Any) -> Any:
    if type(value) in (np.ndarray, DeviceArray):
        return Array(values.of_source(trace, trace.argument(name, slot, dtype_of(value.dtype))), is_shared=True)
    return Number(values.Scalar(trace, slot, name)) if type(value) in (int, float) else value


def _opened(returned: Any) -> tuple[list[Any], Callable[[list[Any]], Any] | None]:
    if type(returned) is dict:
        keys = list(returned)
        return list(returned.values()), lambda results: dict(zip(keys, results, strict=True))
    if issubclass(type(returned), tuple | list):
        return list(returned), getattr(type(returned), "_make", type(returned))
    return [returned], None


def _result(trace: Trace, function: Callable[..., Any], item: Any) -> Source:
    if not isinstance(item, values.Traced | np.ndarray | np.generic | int | float):
        code = getattr(function, "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
        raise TraceError(f"{place}{trace.name} returns {shorten(item)}; return an array, or a tuple of arrays")
    if isinstance(item, values.Traced):
        values.trace_of([item, Number(values.Scalar(trace, 0))])
    value = values.as_value(trace, item)
    return trace.store("result", trace.graph.cast(value.node, value.dtype), value.dims)


def _is_elementwise(trace: Trace, arguments: Sequence[Any], results: Sequence[Source]) -> bool:
    arrays = [each.value.dims for each in arguments if type(each) is Array]
    ndim, extents = max(map(len, arrays), default=0), {item for dims in arrays for item in trace.extents(dims).items()}
    tests = trace.leaves_of(source.maker.node for source in trace.refusals if isinstance(source.maker, Store))
    leaves = [leaf for leaf in trace.leaves.values() if all(leaf.source is not test.source for test in tests)]
    in_place = all(leaf.source.slot is not None for leaf in leaves) and not trace.has_views
    whole = all(len(each.dims) == ndim and trace.extents(each.dims).items() == extents for each in results)
    return in_place and whole and not trace.shows_shapes


def _fits_cache(trace: Trace, folding: Folding) -> bool:
    tape, extents = trace.tape, trace.extents(folding.dims)
    along = [dim for axis, dim in extents.items() if axis in folding.axes]
    if not along:
        return False
    length, longest = trace.size(along), LONGEST_ROW if max(extents) in folding.axes else LONGEST_COLUMN
    return tape.expects(operator.truth, length) and tape.expects(operator.le, length, tape.constant(longest))
