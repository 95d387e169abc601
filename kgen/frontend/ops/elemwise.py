"""Calls of elementwise ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.frontend.ops.calls import Op
from kgen.ir import dtypes, shapes, tensor
from kgen.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from kgen.runtime import arrays, device, guards
from kgen.runtime.recorder import Recorder, Value
from kgen.schedule.kernels import Kernel
from kgen.spec import promotion
from kgen.spec.model import Elemwise
from kgen.spec.programs import MapProgram

_SCALARS = {bool: BOOL, **dtypes.WEAK}


class ElemwiseOp(Op[Elemwise]):
    def kernel(self, *operands: Any) -> Kernel:
        return self._choose(self._normalise(operands[:-1]))[0]

    def memory(self, *operands: Any) -> list[np.dtype]:
        inputs = self._normalise(operands[:-1])
        targets = arrays.as_targets(self.name, operands[-1], len(self.spec.expr))
        program = self._choose(inputs)[1]
        given = [getattr(x, "dtype", dtype.numpy) for x, dtype in zip(inputs, program.inputs.values(), strict=True)]
        return given + ([target.dtype for target in targets] or [dtype.numpy for dtype in program.outputs.values()])

    def _call(self, recorder: Recorder, operands: Sequence[Any]) -> Any:
        inputs = self._normalise(operands[:-1])
        targets = arrays.as_targets(self.name, operands[-1], len(self.spec.expr))
        own = [getattr(value, "shape", ()) for value in inputs]
        shape = shapes.broadcast(self.name, own)
        for target in targets:
            arrays.check_shape(self.name, target, target.shape if shapes.broadcasts_to(shape, target.shape) else shape)
            arrays.check_shape(self.name, target, targets[0].shape)
        kernel, program = self._choose(inputs)
        for dtype, target in zip(program.outputs.values(), targets, strict=False):
            arrays.check_cast(self.name, dtype, target.dtype)

        # The runtime checks a map's shapes, so one executable serves all that need no other way to allocate.
        any_shape = not device.is_used(self.name, inputs, targets) and (bool(targets) or shape in own)
        given = zip(recorder.arguments, inputs, program.inputs.values(), strict=False)
        taken = [_taken(recorder, *each, any_shape) for each in given]
        results = tensor.mapped(tensor.Map(program, kernel), self._parameters([x.now for x in taken], program.inputs))
        if targets:
            results = [x.broadcast_to(x.symbols.fixed(targets[0].shape)) for x in results]
        return self._run(recorder, results, taken, targets, any_shape=any_shape)

    def _normalise(self, given: Sequence[Any]) -> list[Any]:
        """Arrays, and Python numbers, which stay weak."""
        inputs = [value if type(value) in _SCALARS else arrays.as_array(self.name, value) for value in given]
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


def _taken(recorder: Recorder, given: Value, operand: Any, dtype: DType, any_shape: bool) -> Value:
    """`operand` is what `_normalise` has made of it."""
    if type(given.now) not in _SCALARS:
        return guards.array(recorder, given, operand, any_shape=any_shape)
    if operand is given.now:
        recorder.same_type(given)
        return guards.number(recorder, given, dtype.numpy)
    recorder.equal(given)
    return guards.number(recorder, operand, getattr(operand, "dtype", dtype.numpy))


def _comparable(value: int, dtype: DType) -> Any:
    """An integer that doesn't fit the arrays' dtype still compares with them, in a wider one."""
    if dtype.limits[0] <= value <= dtype.limits[1]:
        return value
    if -(2**63) <= value < 2**64:
        return np.array(value, np.int64 if value < 2**63 else np.uint64)
    return np.array(np.inf if value > 0 else -np.inf)
