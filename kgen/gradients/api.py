"""What `kgen.vjp` and `kgen.grad` do."""

import copy
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np

from kgen.errors import shorten
from kgen.frontend.rehearsal import rehearse
from kgen.frontend.tracing import templates
from kgen.frontend.tracing.report import Report
from kgen.frontend.tracing.tracers import Number
from kgen.gradients.calls import Call, Slot, capturing, filled
from kgen.gradients.programs import Program
from kgen.ir import shapes


def vjp(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, "Pullback"]:
    call, *inputs = capturing(None)(function, *args, **kwargs)
    pullback = Pullback(call)
    outputs = pullback.split.forward(*inputs)
    pullback.kept = [outputs[k - len(inputs)] if k >= len(inputs) else inputs[k] for k in pullback.split.kept]
    return call.delivered(inputs, outputs), pullback


class Pullback:
    """From the gradient of a call's result, or of each of its results, to a tuple with that of each argument."""

    kept: Sequence[Any]

    def __init__(self, call: Call) -> None:
        self._call, self.split = call, call.program.split(_slots(call.arguments), copies=True)

    def __call__(self, *given: Any) -> tuple[Any, ...]:
        program, inputs = self.backward(*given)
        return tuple(filled(self._call.arguments, (program(*inputs) if program else ()).__getitem__))

    def rehearsed(self, args: Sequence[Any], _: Mapping[str, Any]) -> Report:
        program, inputs = self.backward(*args)
        return rehearse(program.run, inputs, {}) if program else Report(self._call.program.options.name)

    def backward(self, *given: Any) -> tuple[Program | None, list[Any]]:
        """Its program, and the inputs for that."""
        found: dict[int, Any] = {}
        for slot, g in self._pairs(self._call.result, given[0] if len(given) == 1 else given):
            found[slot] = found[slot] + g if slot in found else g
        program = self.split.backward(tuple(sorted(found))).program
        return program, [*self.kept, *(found[slot] for slot in sorted(found))]

    def _pairs(self, result: Any, given: Any) -> list[tuple[int, Any]]:
        if given is None or not (type(result) is Slot or templates.opened(result, records=True)):
            return []
        if type(result) is Slot:
            graph = self._call.program.graph
            return [(result, given)] if graph.nodes[graph.outputs[result]].dtype.is_float else []
        if type(result) is type(given) is dict and result.keys() == given.keys():
            given = {key: given[key] for key in result}
        ours, theirs = (templates.opened(x, records=True) for x in (result, given))
        if not (ours and theirs) or len(ours[1]) != len(theirs[1]) or (type(result) is dict and [*result] != [*given]):
            name = self._call.program.options.name
            raise ValueError(
                f"{name}: the gradient must have the form of the result, with None for a part that has none"
            )
        return [pair for each in zip(ours[1], theirs[1], strict=True) for pair in self._pairs(*each)]


class Gradient:
    """The gradient of a function whose result is one number. It is computed together with the function."""

    def __init__(self, function: Callable[..., Any], argnums: int | Sequence[int]) -> None:
        self.function, self._is_single = function, not isinstance(argnums, tuple | list)
        numbers: Any = [argnums] if self._is_single else argnums
        self._argnums = tuple([shapes.whole_number("grad", "argnums", k) for k in numbers])
        self.__name__ = f"{getattr(function, '__name__', 'function')}_grad"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call, program, inputs, wanted = self.prepared(args, kwargs)
        outputs = program(*inputs)
        if call.written:
            call.write(inputs, outputs[len(wanted) :])
        results = [filled(call.arguments[k], lambda slot: outputs[wanted.index(slot)]) for k in self._argnums]
        return results[0] if self._is_single else tuple(results)

    def rehearsed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
        call, program, inputs, _ = self.prepared(args, kwargs)
        report = rehearse(program.run, inputs, {})
        report.reason = call.reason or report.reason
        return report

    def prepared(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Call, Program, list[Any], tuple[int, ...]]:
        """The call, its gradient's program, the inputs for that, and the numbers of those that it is by."""
        if not all(-len(args) <= k < len(args) for k in self._argnums):
            raise TypeError(f"grad: argnums is {self._argnums}, but there are {len(args)} positional arguments")
        chosen = tuple([k % len(args) for k in self._argnums])
        args = [np.float64(x) if k in chosen and _is_float(x) else x for k, x in enumerate(args)]
        call, *inputs = capturing(chosen)(self.function, *args, **kwargs)
        for k in (k for k in chosen if not _slots(call.arguments[k])):
            raise TypeError(f"grad: argument {k} must be a float array or hold some, not {shorten(args[k])}")
        graph = call.program.graph
        result = graph.nodes[graph.outputs[0]] if type(call.result) is Slot else None
        if type(call.result) is not float and (not result or result.dims or not result.dtype.is_float):
            raise TypeError(f"grad: {call.program.options.name} must return one float; sum its result, or use kgen.vjp")
        wanted = _slots([call.arguments[k] for k in chosen])
        return call, call.program.gradient(wanted, bool(result), bool(call.written)), inputs, wanted

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __kgen_inlined__(self) -> "Gradient":
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"<gradient of {shorten(self.function)}>"


def _is_float(value: Any) -> bool:
    return type(value) is float or (isinstance(value, Number) and isinstance(value, float))


def _slots(template: Any) -> tuple[int, ...]:
    if type(template) is Slot:
        return (template,)
    return tuple(sorted({x for x in templates.items(template, records=True) if type(x) is Slot}))
