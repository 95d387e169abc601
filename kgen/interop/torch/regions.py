"""Runs a region of an ATen graph. Its kernels write straight to PyTorch's own tensors."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from kgen.frontend.aten import lowering
from kgen.frontend.aten.lowering import Plan, Result, Subgraph
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.tracing.interpreter import Interpreter
from kgen.frontend.tracing.pending import remember
from kgen.frontend.tracing.plans import Kernels
from kgen.function import Function
from kgen.ir.dtypes import DType
from kgen.log import log
from kgen.runtime import arrays, guards, tensors, views
from kgen.runtime.executable import ExpectArray, ViewTensor
from kgen.runtime.library import library_of
from kgen.runtime.recorder import Recorder, Value, as_tuple, now

_MOST_SHAPES, _MOST_PLANS = 256, 16


class OperandError(IndexError, RuntimeError):
    """A bad index or a division by zero, for which PyTorch's ops raise one or the other."""


class Compiled(Function):
    """`orders` has each result's axes, from the innermost in memory. `eager` makes what runs PyTorch's own ops."""

    detaches = True

    def __init__(
        self, graph: Subgraph, orders: Sequence[Sequence[int]], device: torch.device, eager: Callable[[], Any]
    ) -> None:
        super().__init__("torch.compile", library_of((), None))
        self.graph, self.device, self._orders, self._eager = graph, device, orders, eager
        self.__name__ = "kernels"
        self._plans: dict[tuple[object, ...], list[Plan]] = {}

    def site(self) -> "Compiled":
        """For one of the places that call it. Each tries first the executables that it has used itself."""
        site = copy.copy(self)
        site._run_first = self.library.runtime.run_first if self.device.type == "cpu" else self._run_first
        return site

    def plan(self, inputs: Sequence[Any]) -> Plan:
        """For each tensor's shape, and each number."""
        key = tuple([x if type(x) is tuple else type(x) for x in inputs])
        known = self._plans.get(key, [])
        if not (found := next((x for x in known if x.symbols.replay(inputs) is not None), None)):
            found = lowering.plan(self.graph, inputs, on_device=self.device.type != "cpu")
            remember(self._plans, key, [found, *known[: _MOST_PLANS - 1]], _MOST_SHAPES)
        return found

    def launches(self, inputs: Sequence[Any]) -> Iterator[views.Bound]:
        plan = self.plan(inputs)
        for step in (step for stage in plan.stages for step in stage.steps if type(step) is Kernels):
            yield from views.bound(self.library, step.schedule, tuple([plan.symbols.values[k] for k in step.extents]))

    def call_in_full(self, recorder: Recorder) -> Any:
        given, written = recorder.arguments, {old.number for old, _ in self.graph.writes}
        try:
            taken = {
                k: self._taken(given[k].now, dtype, k in written) for k, dtype in enumerate(self.graph.inputs) if dtype
            }
            plan = self.plan([taken[k].shape if k in taken else x.now for k, x in enumerate(given)])
        except (NoKernelError, TypeError, ValueError) as error:  # a batched tensor, say
            log(f"left {', '.join(x.name for x in self.graph.operations)} to PyTorch in this call: {error}")
            recorder.is_repeatable = False
            return self._eager()(*map(now, given))

        variables = {k: _guarded(recorder, given[k], x, k in written) for k, x in taken.items()}
        numbers = [*given, *plan.symbols.values[len(given) :]]
        for k in (k for k in range(len(given)) if k not in taken):
            guards.constant(recorder, given[k]) if k in plan.symbols.guarded else recorder.same_type(given[k])
        results = []
        for result, order in zip(plan.results, self._orders, strict=True):
            tensor, variables[result.variable] = self._new(recorder, result, order)
            results.append(tensor)
        if self.device.type != "cpu":
            from kgen.runtime.cuda import replays

            replays.guard_arrays(recorder, list(variables.values()), [variables[k] for k in written])
            variables[len(given)] = variables[plan.results[0].variable if plan.results else min(written)]
        interpreter = Interpreter(recorder, variables, len(variables) + len(given) + 1, numbers, None)
        interpreter.placed = {result.variable for result in plan.results}
        for steps, faults in plan.stages:
            interpreter.run(steps)
            for flag, message in faults:
                recorder.call(self._refuse, variables.pop(flag), message)
        return recorder.call(as_tuple, *results)

    def _taken(self, x: Any, dtype: DType, is_written: bool) -> Any:
        array = (arrays.as_target if is_written else arrays.as_array)(self.name, x)
        if array.dtype != dtype.numpy:
            raise TypeError(f"a tensor has the dtype {array.dtype}, and was traced with {dtype}")
        return array

    def _new(self, recorder: Recorder, result: Result, order: Sequence[int]) -> tuple[Value, Value]:
        """A tensor, and the same as kernels take it."""
        shape, dtype = result.shape, getattr(torch, result.dtype.name)
        strides = tuple([math.prod(shape[k] for k in order[: order.index(axis)]) for axis in range(len(shape))])
        tensor = recorder.call(partial(torch.empty_strided, dtype=dtype, device=self.device), shape, strides)
        split = tensor if result.split == shape else recorder.call(type(tensor.now).view, tensor, result.split)
        array = arrays.as_array(self.name, split.now)
        if self.device.type == "cpu" and (describe := tensors.describer()):
            return tensor, recorder.note(array, ViewTensor(describe, array.dtype, False), split, 0)
        recorder.made.add(split.register)
        return tensor, guards.array(recorder, split, array)

    def _refuse(self, flag: Any, message: str) -> None:
        """A device asserts in its own time, as for PyTorch's kernels."""
        if isinstance(flag, torch.Tensor):
            torch._assert_async(~flag, message)
        elif flag:
            raise OperandError(message)


def _guarded(recorder: Recorder, tensor: Value, array: Any, is_written: bool) -> Value:
    """With fewer guards than an op's call has: AOTAutograd has seen to gradients, tracers and versions."""
    if type(array) is not np.ndarray or not (describe := tensors.describer()):
        return guards.array(recorder, tensor, array, is_written=is_written)
    recorder.same_type(tensor)
    recorder.same(recorder.call(torch.Tensor.is_neg, tensor))
    offset = recorder.call(torch.Tensor.storage_offset, tensor)
    view = recorder.note(array, ViewTensor(describe, array.dtype, is_written), tensor, offset)
    recorder.guard(ExpectArray(array.dtype, array.shape), view)
    return view
