"""Calls of elementwise ops."""

from collections.abc import Sequence
from sys import modules
from typing import Any

import numpy as np
from numpy import ndarray

from kgen.ir import dtypes, shapes
from kgen.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from kgen.runtime import arrays, device, tensors
from kgen.runtime.arrays import Array
from kgen.runtime.calls import Call
from kgen.runtime.library import Library
from kgen.runtime.native import Plan
from kgen.schedule.kernels import Kernel
from kgen.spec import promotion
from kgen.spec.model import Elemwise
from kgen.spec.programs import MapProgram

_SCALARS = {bool: BOOL, **dtypes.WEAK}


class _Plan(Plan):
    """All that follows from the operands' types."""

    __slots__ = ("scalars",)

    scalars: dict[int, np.dtype]  # where Python numbers stand, and what they become


class ElemwiseCall(Call[Elemwise]):
    def __init__(self, library: Library, spec: Elemwise, promote: bool = True) -> None:
        super().__init__(library, spec, promote)
        self._plans: dict[tuple[object, ...], _Plan] = {}
        # The last plans for arrays alone, with `out` and without. C is quicker to see if one fits again.
        self._recent: list[_Plan | None] = [None, None]

    def __call__(self, *operands: Any) -> Any:
        if "torch._dynamo" in modules and tensors.is_compiling():
            return tensors.uncompiled(self.__call__, *operands)
        out = operands[-1]
        plan = self._recent[out is None]
        if plan:
            if out is not None:
                if not plan.try_run(operands):
                    return out
            elif type(lead := operands[0]) is ndarray and lead.ndim:
                ready = (*operands[:-1], arrays.empty_like(lead, plan.results[0]))
                if not plan.try_run(ready):
                    return ready[-1]
        return self._planned(operands)

    def _planned(self, operands: tuple[Any, ...]) -> Any:
        """Cuts a call short where a plan exists and nothing is amiss."""
        plan, out = self._plans.get(_types(operands)), operands[-1]
        if plan and len(plan.results) == 1:
            self._recent[out is None] = None if plan.scalars else plan
            try:
                ready = _with_scalars(self.spec.name, operands, plan.scalars) if plan.scalars else operands
            except OverflowError:  # a comparison can still be made, in a wider dtype
                return self._dispatch(operands)
            if out is None:
                ready = (*ready[:-1], self._allocate(ready[:-1], plan.results[0]))
            if not plan.run(ready):
                return ready[-1] if ready[-1].ndim or out is not None else ready[-1][()]
        return self._dispatch(operands)

    def kernel(self, *operands: Any) -> Kernel:
        return self._choose(self._normalise(operands[:-1]))[0]

    def memory(self, *operands: Any) -> list[np.dtype]:
        inputs = self._normalise(operands[:-1])
        targets = arrays.as_targets(self.spec.name, operands[-1], len(self.spec.expr))
        _, program, scalars = self._prepare(inputs, targets)
        given = [scalars[k] if type(value) in _SCALARS else value.dtype for k, value in enumerate(inputs)]
        return given + ([target.dtype for target in targets] or [dtype.numpy for dtype in program.outputs.values()])

    def _checked(self, operands: Sequence[Any]) -> Any:
        op, inputs, out = self.spec.name, self._normalise(operands[:-1]), operands[-1]
        targets = arrays.as_targets(op, out, len(self.spec.expr))
        shape = shapes.broadcast(op, [getattr(value, "shape", ()) for value in inputs])
        for target in targets:
            arrays.check_shape(op, target, target.shape if shapes.broadcasts_to(shape, target.shape) else shape)
            arrays.check_shape(op, target, targets[0].shape)
        if device.is_used(op, inputs, targets):
            return arrays.returned(self._on_device(inputs, targets, shape), out)
        key = _types([*inputs, *targets] if targets else [*inputs, None])
        plan = self._plans.get(key) or self._plans.setdefault(key, self._plan(inputs, targets))
        ready = _with_scalars(op, inputs, plan.scalars)
        targets = targets or [self._allocate(ready, dtype) for dtype in plan.results]
        arrays.run(op, plan, ready, targets)
        return arrays.returned(targets, out)

    def _normalise(self, given: Sequence[Any]) -> list[Any]:
        """Arrays, and Python numbers, which stay weak."""
        inputs = [value if type(value) in _SCALARS else arrays.as_array(self.spec.name, value) for value in given]
        if any(type(value) is int for value in inputs):
            kernel, program = self._choose(inputs)
            if kernel.dtype.is_integer and set(program.outputs.values()) == {BOOL}:
                return [_comparable(value, kernel.dtype) if type(value) is int else value for value in inputs]
            if kernel.dtype == BOOL:
                return [bool(value) if type(value) is int else value for value in inputs]
            return program.with_loose_bounds(inputs)
        return inputs

    def _choose(self, inputs: Sequence[Any]) -> tuple[Kernel, MapProgram]:
        spec = self.spec
        given = [_SCALARS.get(type(value)) or arrays.dtype_of(value.dtype) for value in inputs]
        dtype = promotion.computed_in(spec, given, promote=self.promote)
        program = self.library.map_program(Kernel(spec, dtype))
        # int64 with uint64 promotes to float64, in which large values would compare as equal.
        mixes_signs = dtypes.promote(*given) == FLOAT64 and all(kind.is_integer for kind in given)
        if mixes_signs and INT64 in spec.dtypes and set(program.outputs.values()) == {BOOL}:
            kernel = Kernel(spec, dtype, tuple(UINT64 if kind.kind == "u" else INT64 for kind in given))
            return kernel, self.library.map_program(kernel)
        return Kernel(spec, dtype), program

    def _prepare(self, inputs: Sequence[Any], targets: Sequence[Any]) -> tuple[Kernel, MapProgram, dict[int, np.dtype]]:
        """Also gives where Python numbers stand, and the dtypes that they take."""
        kernel, program = self._choose(inputs)
        for dtype, target in zip(program.outputs.values(), targets, strict=False):
            arrays.check_cast(self.spec.name, dtype, target.dtype)
        taken = enumerate(program.inputs.values())
        return kernel, program, {k: dtype.numpy for k, dtype in taken if type(inputs[k]) in _SCALARS}

    def _on_device(self, inputs: Sequence[Any], targets: Sequence[Any], shape: shapes.Extents) -> list[Any]:
        from kgen.runtime.cuda import elemwise

        kernel, _, scalars = self._prepare(inputs, targets)
        return elemwise.run(self.library, kernel, _with_scalars(self.spec.name, inputs, scalars), targets, shape)

    def _plan(self, inputs: Sequence[Any], targets: Sequence[Array]) -> _Plan:
        kernel, program, scalars = self._prepare(inputs, targets)
        taken, made = program.inputs.values(), program.outputs.values()
        memory = self.memory(*inputs, tuple(targets) or None)
        given, results = memory[: len(inputs)], tuple(memory[len(inputs) :])
        binding = self.library.bind(kernel, zip(given, taken, strict=True), zip(results, made, strict=True))
        plan = _Plan(self.library.runtime.map, binding, results)
        plan.scalars = scalars
        return plan

    def _allocate(self, inputs: Sequence[Array], dtype: np.dtype) -> Array:
        lead = inputs[0]
        for other in inputs:
            if other.shape != lead.shape and other.ndim:
                shape = shapes.broadcast(self.spec.name, [array.shape for array in inputs])
                full = [array for array in inputs if array.shape == shape]
                return arrays.empty_like(full[0], dtype) if full else np.empty(shape, dtype)
        return arrays.empty_like(lead, dtype)


def _types(operands: Sequence[Any]) -> tuple[object, ...]:
    return tuple([a.dtype if type(a) is ndarray else type(a) for a in operands])


def _with_scalars(op: str, operands: Sequence[Any], scalars: dict[int, np.dtype]) -> tuple[Any, ...]:
    ready = list(operands)
    for position, dtype in scalars.items():
        ready[position] = arrays.from_number(op, ready[position], dtype)
    return tuple(ready)


def _comparable(value: int, dtype: DType) -> Any:
    """An integer that doesn't fit the arrays' dtype still compares with them, in a wider one."""
    if dtype.limits[0] <= value <= dtype.limits[1]:
        return value
    if -(2**63) <= value < 2**64:
        return np.array(value, np.int64 if value < 2**63 else np.uint64)
    return np.array(np.inf if value > 0 else -np.inf)
