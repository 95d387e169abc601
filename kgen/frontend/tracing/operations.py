"""Decides what becomes of each operation on tracers: an answer at once, part of the graph, or a library step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kgen.errors import TraceError
from kgen.frontend.numpy.dispatch import Method
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.tracing import graphs, pytorch, queries, steps, templates
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Array, Number, Tracer, is_tracer

_SMALL = 4096  # elements; on fewer, NumPy does the work that depends on no argument, so that it is done only once


class Tracing(Trace):
    """What tracers call."""

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.is_open:
            self.begin()
        if not self.is_open:
            return steps.plainly(self, function, args, kwargs)
        try:
            return self._apply(function, args, kwargs)
        except Exception as error:
            self.forbid_replay(f"it raises a {type(error).__name__}")
            raise

    def method(self, tracer: Tracer, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.has_tensors:
            pytorch.check_method(tracer, name, args, kwargs)
        if name in ("reshape", "transpose") and len(args) > 1:
            args = [tuple(args)]
        if name == "flatten" and not args and not kwargs:
            return self.apply(Method("copy"), [self.apply(Method("ravel"), [tracer], {})], {})
        return self.apply(Method(name), (tracer, *args), kwargs)

    def no_attribute(self, tracer: Tracer, name: str) -> Exception:
        if self.has_tensors:
            pytorch.check_attribute(name)
        return AttributeError(f"'numpy.{tracer.__class__.__name__}' object has no attribute {name!r}")

    def _apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = list(templates.items((*args, *kwargs.values())))
        if any(map(self._is_anothers, given)):
            own = templates.mapped((tuple(args), dict(kwargs)), lambda x: self.plain(x) if self._is_anothers(x) else x)
            return self._apply(function, *own)
        if (answer := queries.answer(self, function, args, kwargs)) is not None:
            return answer
        found, reason = [x._array for x in given if is_tracer(x)], ""
        if self.has_tensors and found:
            pytorch.check_function(function)
        if found and not self._is_left_to_numpy(found):
            try:
                return graphs.record(self, function, args, kwargs, found)
            except NoKernelError as error:
                reason = str(error)
            except (TypeError, ValueError, IndexError, OverflowError) as error:  # NumPy's own is the one to raise
                if self.settings.strict or isinstance(error, TraceError) or not all(x.in_numpy for x in found):
                    raise
                reason = str(error)
        return steps.library_step(self, function, args, kwargs, reason)

    def _is_anothers(self, value: Any) -> bool:
        return (is_tracer(value) or isinstance(value, Number)) and value._trace is not self

    def _is_left_to_numpy(self, found: Sequence[Array]) -> bool:
        """Work on single elements, and that on small arrays which owe nothing to the arguments."""
        if not all(x.variable and x.in_numpy for x in found):
            return False
        if any(x.from_arguments for x in found):
            return not self.settings.strict and not any(x.dims or x.variable.ref < len(self.leaves) for x in found)
        is_small = all(math.prod(self.symbols.shape(x.dims)) <= _SMALL for x in found)
        return is_small or not (self.on_host and self.symbols.specialises)
