"""Makes tracers of the arrays in what a library step has returned."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.frontend.scope import libraries
from kgen.frontend.tracing import templates
from kgen.frontend.tracing.arrays import Array
from kgen.frontend.tracing.pending import Variable
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Intercepted, is_tracer
from kgen.function import backend_of
from kgen.runtime import device


class Results:
    """Those of one step. `given` are its operands, and `written` those that it is known to write to."""

    def __init__(self, trace: Trace, name: str, given: Sequence[Any], written: Sequence[Any], may_share: bool) -> None:
        self._trace, self._name, self._written, self._may_share = trace, name, written, may_share
        self._tracers = [x for x in given if is_tracer(x)]
        self._untraced = [x for x in given if type(x) is np.ndarray]  # Python can write to these at any time

    def traced(self, result: Any, variable: Variable) -> Any:
        trace = self._trace
        if result is None or not trace.is_open:
            return result
        if isinstance(result, tuple | list) and (container := templates.opened(result)):
            make, items = container
            variables = [trace.pending.call(operator.getitem, variable.ref, k) for k in range(len(items))]
            return make(*map(self.traced, items, variables))
        if (same := self._operand_that_is(result)) is not None:
            return same
        if (like := self._description(result)) is None:
            return self._as_it_is(result)
        found = [x._array for x in self._tracers]
        array = Array(like.dtype, trace.symbols.fixed(like.shape), in_numpy=like is result)
        array.is_shared = self._may_share
        array.is_scalar = variable.holds_scalar = isinstance(result, np.generic)
        array.from_arguments = any(x.from_arguments for x in found)
        if like is not result or result.base is not None or any(trace.real(x) is result for x in self._tracers):
            array.leaves = frozenset().union(*(x.leaves for x in found))
        if like is result and array.dims and not any(self._shares(result, x) for x in self._tracers):
            trace.costs.allocated()
        return trace.tracer(trace.pending.hold(array, variable))

    def _shares(self, result: Any, tracer: Any) -> bool:
        return bool(tracer._array.in_numpy and np.may_share_memory(result, self._trace.real(tracer)))

    def _operand_that_is(self, result: Any) -> Any:
        """Only if that is so for any layout, or else Python could tell. Two tracers may have one array."""
        for tracer in self._tracers:
            if not tracer._array.is_scalar and self._trace.real(tracer) is result:
                if any(tracer is x for x in self._written):
                    return tracer
                if self._trace.settings.compares_identity:
                    self._trace.forbid_replay(f"it uses `is`, and {self._name} may or may not make a copy")
                    return tracer
        return None

    def _description(self, result: Any) -> Any:
        """Something with its dtype and shape, if it is to be traced."""
        if type(result) is np.ndarray:
            is_own = not any(np.may_share_memory(result, x) or result is x for x in self._untraced)
            return result if is_own and (self._tracers or result.ndim) else None
        if not self._tracers:
            return None
        if isinstance(result, np.number | np.bool_):
            return result
        if self._trace.backend and (backend := backend_of(result)):
            return backend.placeholder(self._name, result)
        return device.recognise(self._name, result) if device.library_of(result) else None

    def _as_it_is(self, result: Any) -> Any:
        trace, name = self._trace, self._name
        trace.sites.trusts_others = False
        if libraries.is_service(result):
            return Intercepted(trace, result)
        if not templates.is_constant(result) and type(result) is not np.ndarray:
            trace.give_up(f"{name} returns a {type(result).__name__}, which kgen cannot see into")
        elif self._tracers:
            trace.forbid_replay(f"{name} hands an array's values to Python")
        return result
