"""Captures a call as a program. As for a fused function, the Python is skipped wherever that is proved safe."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from kgen.frontend import history
from kgen.frontend.fused import Fused
from kgen.frontend.numpy import values
from kgen.frontend.numpy.values import Scalar, Snapshot
from kgen.frontend.scope.nodes import Scope
from kgen.frontend.scope.sandbox import Sandbox
from kgen.frontend.scope.survey import survey
from kgen.frontend.scope.unwrapping import Unwrapper
from kgen.frontend.tracing import calls, errstate, graphs, interpreter, plain, steps, templates
from kgen.frontend.tracing.plans import Build, Plan, Symbol
from kgen.frontend.tracing.sites import Sites
from kgen.frontend.tracing.trace import Settings
from kgen.frontend.tracing.tracers import Number, Proxy, is_tracer
from kgen.function import backend_of
from kgen.gradients.capture import Capture
from kgen.gradients.programs import Program
from kgen.gradients.whole import Given
from kgen.runtime import arrays, device, tensors
from kgen.runtime.recorder import Recorder, as_tuple
from kgen.schedule.scheduler import Options


class Slot(int):
    """The number of an input or of an output."""


class Call(NamedTuple):
    program: Program
    result: Any  # as the function gives it, with the `Slot` of an output for each array
    arguments: Sequence[Any]  # the positional ones, with the `Slot` of an input for each float array, and else None
    written: Mapping[int, int]  # for each input that the function writes to, the output that has its new values
    reason: str = ""  # why a like call runs the Python again
    has_views: bool = False  # a result is an input, a view of one, or another result
    suits_any_shape: bool = False  # the extents of its inputs decide those of its outputs, and nothing else

    def delivered(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """The function's result, once its writes have been made."""
        if self.written:
            outputs = self.write(inputs, outputs)
        return outputs[self.result] if type(self.result) is Slot else filled(self.result, outputs.__getitem__)

    def write(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        name, results = self.program.options.name, list(outputs)
        for k, new in self.written.items():
            if any(_may_overlap(name, inputs[k], other) for other in (*inputs[:k], *inputs[k + 1 :])):
                raise ValueError(f"{name}: there is no gradient through a write to arrays that may overlap")
            if tensors.is_tensor(inputs[k]):
                inputs[k].copy_(outputs[new])
            else:
                steps.copy(inputs[k], outputs[new])
            results[new] = inputs[k]
        return results


def _may_overlap(name: str, a: Any, b: Any) -> bool:
    if not (is_tracer(a) or is_tracer(b)):
        return device.may_overlap(*(arrays.as_array(name, tensors.detached(name, x)) for x in (a, b)))
    roots = [x._array.root or x._array for x in (a, b) if is_tracer(x)]
    return len(roots) > 1 and (roots[0] is roots[1] or all(root.is_shared for root in roots))


def filled(template: Any, function: Callable[[Slot], Any]) -> Any:
    return templates.mapped(template, lambda x: function(x) if type(x) is Slot else x, records=True)


class Capturing(Fused):
    """Takes a function and its arguments. Gives a `Call`, and then the inputs of its program.

    The gradient is wanted for the arguments that are `chosen`, or with None for all, and for tensors that require one.
    """

    detaches = True

    def __init__(self, chosen: Sequence[int] | None, *, is_pure: bool = False) -> None:
        """With `is_pure`, a call that could not be replayed is a `TraceError`, and has no effects."""
        super().__init__(operator.call)
        self._is_pure = is_pure
        self.name, self._chosen, self.has_own_out = "vjp", chosen, True

    def call_in_full(self, recorder: Recorder) -> Any:
        function, *args, kwargs, _ = [x.now for x in recorder.arguments]
        kwargs, options, recorder.detaches = kwargs or {}, _options(function), True
        recorder.name, names = options.name, _names(function, len(args))
        scope = survey(recorder, self.function, ["function", *names])
        if scope.is_nested:
            recorder.is_repeatable = False
            trace = Capture(recorder, [], Settings(options), Sites((), False))
            with trace.within(node.value._trace for node in scope.nodes if isinstance(node.value, Proxy)):
                given = [
                    templates.mapped(x, trace.argument(name), records=True) for x, name in zip(args, names, strict=True)
                ]
                call, sources = self._called(trace, lambda: function(*given, **kwargs), given, lambda x: x)
            return call, *(x.value if type(x) in (Given, Scalar) else x.array for x in sources)
        if any(backend_of(leaf.taken.now) for leaf in scope.leaves):
            raise TypeError(f"{options.name}: there are no gradients on Dask arrays; compute them first")
        if not (found := self._history.plan_for(scope, history.sketch_of(args, kwargs))):
            constants = [*scope.reads.numbers, *((type(x), x) for x in self._history.steady_numbers(scope))]
            places = Sites(constants, len(constants) == len(scope.reads.numbers) + len(scope.numbers))
            settings = self.settings(scope)._replace(options=options)
            trace = Capture(recorder, scope.leaves, settings, places, is_pure=self._is_pure)
            with trace.within(()):
                plan = self._captured(trace, scope)
            recorder.is_repeatable &= not trace.reason
            if not trace.reason:
                self._history.keep(scope, plan)
            found = plan, plan.symbols.values
        return interpreter.replay(found[0], recorder, scope.leaves, found[1])

    def _captured(self, trace: Capture, scope: Scope) -> Plan:
        sandbox = Sandbox(scope, calls.proxies_for(trace, scope), copies_all=self._is_pure)
        trace.symbols.guarded.update(k for k, leaf in enumerate(trace.leaves) if leaf.array is not None)
        if reason := scope.obstacle or scope.effect:
            trace.forbid_replay(reason)
        export = plain.exporter(trace.leaves)
        unwrap = Unwrapper(lambda x: export(trace.real(x)) if is_tracer(x) else _plain(trace, x), sandbox.originals())
        try:
            args = [sandbox.seen(node) for key, node in scope.arguments.items() if isinstance(key, int)]
            call, sources = self._called(trace, sandbox.call, args[1:], unwrap)
            if changed := next(sandbox.changed(), None):
                trace.forbid_replay(f"it changes {changed.name or 'a global'}")
        finally:
            try:
                if not self._is_pure:
                    sandbox.write_back(unwrap)
            finally:
                sandbox.release()
        if any(type(source) is Given for source in sources):
            trace.forbid_replay("it reads an array that no guard covers")
        parts = [call._replace(reason=trace.reason), *(_template(trace, x) for x in sources)]
        return Plan(trace.symbols, [], Build(as_tuple, parts), False)

    def _called(
        self, trace: Capture, run: Callable[[], Any], args: Sequence[Any], unwrap: Callable[[Any], Any]
    ) -> tuple[Call, list[Any]]:
        def floats(value: Any) -> list[Any]:
            found = filter(is_tracer, templates.items(value, records=True))
            return [x for x in found if x._array.tensor and x._array.tensor.dtype.is_float]

        trace.differentiate(floats([x for k, x in enumerate(args) if self._chosen is None or k in self._chosen]))
        first = {x._array: k for k, x in enumerate(floats(list(args)))}
        arguments = templates.mapped(list(args), lambda x: Slot(first[x._array]) if floats(x) else None, records=True)
        trace.sites.root = inspect.currentframe()
        result, outputs = errstate.quietly(run), dict[Any, Slot]()

        def slot(x: Any) -> Any:
            if is_tracer(x := trace.own(x)) and x._array.tensor:
                return outputs.setdefault(x._array, Slot(len(outputs)))
            if not (templates.is_constant(x) or isinstance(x, Number)):
                trace.forbid_replay("it returns an object that is no container of arrays")
            return trace.pin(x) if isinstance(x, Number) else unwrap(x)

        result = templates.mapped(result, slot, records=True)
        changed = [array for array, x in trace.inputs.items() if array.tensor is not x]
        first |= {array: len(first) + k for k, array in enumerate(x for x in changed if x not in first)}
        written = {first[array]: outputs.setdefault(array, Slot(len(outputs))) for array in changed}
        results = [array.tensor for array in outputs] or [values.as_tensor(trace.symbols, graphs.operand(trace, 0))]
        program, sources = trace.program(results, trace.anchors, [trace.inputs[array] for array in first])
        owners = [trace.owner_of(array) for array in outputs]
        count = sum(type(x) is Slot for x in templates.items(result, records=True))
        has_views = len(set(owners)) < count or not trace.inputs.keys().isdisjoint(owners)
        return Call(program, result, arguments, written, "", has_views, trace.suits_any_shape(results)), sources


@lru_cache(64)
def capturing(chosen: tuple[int, ...] | None) -> Capturing:
    return Capturing(chosen)


def _plain(trace: Capture, value: Any) -> Any:
    return trace.plain(value) if isinstance(value, Proxy) else value


def _template(trace: Capture, source: Any) -> Any:
    if type(source) is Scalar:
        return Symbol(source.symbol)
    return source.array if type(source) is Snapshot else source.value if type(source) is Given else trace.given(source)


def _options(function: Any) -> Options:
    if isinstance(function, partial):
        return _options(function.func)
    if isinstance(function, Fused):
        return function.options._replace(doc="", specialises=True)
    name = getattr(function, "__name__", None) or getattr(function, "name", "function")
    return Options(str(name), file=getattr(getattr(function, "__code__", None), "co_filename", ""), specialises=True)


def _names(function: Any, count: int) -> list[str]:
    names = list(getattr(getattr(function, "spec", None), "args", ()))
    with suppress(TypeError, ValueError):
        names = names or [x.name for x in inspect.signature(function).parameters.values() if x.kind <= x.VAR_POSITIONAL]
    return (names + (names or ["x"])[-1:] * count)[:count]
