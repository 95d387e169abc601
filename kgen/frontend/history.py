"""What a fused function has learnt from its earlier calls: their plans, and which calls are best left to NumPy."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from kgen.frontend.scope.nodes import Scope
from kgen.frontend.tracing import errstate, plain, plans, templates
from kgen.frontend.tracing.plans import Plan
from kgen.frontend.tracing.trace import Trace
from kgen.runtime import arrays

_MOST_PLANS = 32  # for one kind of call; they differ in the extents and numbers that Python acted on
_MOST_KINDS = 256
_MOST_TRACES = 16  # in a row with no replay, after which a function counts as one that has none

Sketch = tuple[object, ...]


class History:
    """The first `variants` sets of constants of each kind of call are built into kernels."""

    def __init__(self, variants: int) -> None:
        self._variants = variants
        self.plain: set[Sketch] = set()
        self._plans: dict[tuple[object, ...], list[Plan]] = {}
        self._numbers: dict[tuple[object, ...], list[list[str]]] = {}
        self._traces: dict[Sketch, int] = {}  # since the last replay

    def plan_for(self, scope: Scope, sketch: Sketch) -> tuple[Plan, list[Any]] | None:
        """With the values of its symbols."""
        inputs = plans.inputs_of(scope.leaves)
        for plan in self._plans.get(_key(scope), ()):
            if (numbers := plan.symbols.replay(inputs)) is not None:
                self._traces.pop(sketch, None)
                return plan, numbers
        return None

    def steady_numbers(self, scope: Scope) -> list[Any]:
        """Those of its constants that are to be built in. Past the first variants, only those that have not changed."""
        known, own = _entry(self._numbers, tuple(scope.key), []), list(map(repr, scope.numbers))
        if own not in known and len(known) < self._variants:
            known.append(own)
        first = own if own in known else known[0]
        return [number for number, text, old in zip(scope.numbers, own, first, strict=True) if text == old]

    def keep(self, scope: Scope, plan: Plan) -> None:
        self._plans[_key(scope)] = [plan, *_entry(self._plans, _key(scope), [])[: _MOST_PLANS - 1]]

    def note(self, scope: Scope, sketch: Sketch, trace: Trace, plan: Plan | None) -> None:
        if plan:
            self.keep(scope, plan)
        traces = self._traces[sketch] = _entry(self._traces, sketch, 0) + 1
        if is_better_plain(scope, trace, keeps_missing=traces > _MOST_TRACES):
            self.leave_to_numpy(scope, sketch)

    def leave_to_numpy(self, scope: Scope, sketch: Sketch) -> None:
        """Like calls then need no survey, so they must need nothing converted."""
        is_ready = not any(map(plain.is_converted, scope.leaves)) and not errstate.is_touched(scope.reads.attributes)
        if is_ready and len(self.plain) < _MOST_KINDS:
            self.plain.add(sketch)


def is_better_plain(scope: Scope, trace: Trace, *, keeps_missing: bool = False) -> bool:
    """Storage floats stay with kernels, whose results are closer to the truth."""
    dtypes = filter(None, (arrays.known_dtype(leaf.array.dtype) for leaf in scope.leaves if leaf.array is not None))
    loses = bool(trace.reason or keeps_missing) and trace.costs.loses and not any(dtype.is_storage for dtype in dtypes)
    return trace.on_host and not trace.settings.strict and (trace.has_given_up or loses)


def sketch_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sketch:
    """Enough of a call to tell roughly how much work it is, and on what kinds of array."""
    return *kwargs, *map(_sketch, (*args, *kwargs.values()))


def _sketch(value: Any, depth: int = 3) -> object:
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.size.bit_length()
    if not depth or templates.is_constant(value) or hasattr(kind, "__kgen_call__"):
        return kind
    named = value if kind is dict else getattr(value, "__dict__", {})
    items = list(islice(value if issubclass(kind, tuple | list) else named.values(), 1 if kind is list else 8))
    return kind, *[_sketch(item, depth - 1) for item in items]


def _key(scope: Scope) -> tuple[object, ...]:
    return *scope.key, repr(scope.numbers)


def _entry(table: dict[Any, Any], key: object, first: Any) -> Any:
    if len(table) >= _MOST_KINDS and key not in table:
        table.clear()
    return table.setdefault(key, first)
