"""Calls of reductions and scans."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.ops.calls import Op
from kgen.ir import dtypes, shapes, tensor
from kgen.ir.dtypes import DType
from kgen.runtime import arrays, device, guards
from kgen.runtime.arrays import Array
from kgen.runtime.recorder import Recorder, Value
from kgen.schedule.kernels import SHORT_LIMIT, Kernel, widening
from kgen.spec import promotion
from kgen.spec.model import Fold, Reduce, Scan


class Options(NamedTuple):
    axis: Any
    dtype: Any
    keepdims: bool = False
    exclusive: bool = False
    reverse: bool = False
    size: int = 0  # of a window, or how many groups there are
    labels: Any = None
    fill: Any = None


class Prepared(NamedTuple):
    """A call that has passed its checks."""

    kernel: Kernel
    view: shapes.View
    results: tuple[np.dtype, ...]
    inputs: Sequence[Any]
    options: Options


class FoldOp(Op[Fold]):
    """Takes the op's arguments, its options in the order of its signature, and `out`."""

    def kernel(self, *operands: Any) -> Kernel:
        inputs, options, targets = self._normalise(operands)
        return self._choose(inputs, options, targets, self._view(inputs, options)[1])[0]

    def prepare(self, *operands: Any) -> Prepared:
        """Makes the checks of a call, without running it."""
        return self._prepare(*self._normalise(operands))

    def memory(self, *operands: Any) -> list[np.dtype]:
        prepared = self.prepare(*operands)
        return [*(array.dtype for array in prepared.inputs), *prepared.results]

    @property
    def takes_several_axes(self) -> bool:
        return isinstance(self.spec, Reduce) and self.spec.commutative and not self._has_positions()

    def _options(self, *values: Any) -> Options:
        raise NotImplementedError

    def _call(self, recorder: Recorder, operands: Sequence[Any]) -> Any:
        inputs, options, targets = self._normalise(operands)
        device.is_used(self.name, inputs, targets)
        prepared = self._prepare(inputs, options, targets)
        taken = [take(recorder, *pair) for pair in zip(recorder.arguments, inputs, strict=False)]
        taken += self._take_options(recorder, prepared)
        parts = self._parameters(prepared.inputs, self.library.fold_program(prepared.kernel).inputs)
        results = zip(self._folded(prepared, parts), prepared.results, strict=True)
        return self._run(recorder, [x.cast(arrays.dtype_of(dtype)) for x, dtype in results], taken, targets)

    def _take_options(self, recorder: Recorder, prepared: Prepared) -> list[Value]:
        """Guards them, and gives those that are inputs of the kernel."""
        for option in recorder.arguments[len(self.spec.args) : -1]:
            recorder.is_repeatable &= guards.constant(recorder, option)
        return []

    def _folded(self, prepared: Prepared, parts: Sequence[tensor.Tensor]) -> list[tensor.Tensor]:
        return tensor.folded(self._node(prepared, parts), parts, bool(prepared.options.keepdims))

    def _node(self, prepared: Prepared, parts: Sequence[tensor.Tensor]) -> tensor.Fold:
        kernel, dims = prepared.kernel, parts[0].symbols.broadcast([x.dims for x in parts])
        axes = frozenset(axis - len(dims) for axis in prepared.view.axes)
        return tensor.Fold(self.library.fold_program(kernel), dims, axes, isinstance(self.spec, Scan), kernel=kernel)

    def _normalise(self, operands: Sequence[Any]) -> tuple[list[Any], Options, list[Any]]:
        op, given, out = self.name, operands[: len(self.spec.args)], operands[-1]
        inputs = [arrays.as_array(op, value) for value in given]
        numbers = {k: value for k, value in enumerate(given) if type(value) in (int, float)}
        if 0 < len(numbers) < len(inputs):  # beside an array, a Python number is weak
            kinds = (dtypes.WEAK.get(type(value)) or arrays.dtype_of(inputs[k].dtype) for k, value in enumerate(given))
            common = dtypes.promote(*kinds).numpy
            inputs = [
                arrays.from_number(op, numbers[k], common) if k in numbers else array for k, array in enumerate(inputs)
            ]
        targets = arrays.as_targets(op, out, len(self.spec.write))
        return inputs, self._options(*operands[len(self.spec.args) : -1]), targets

    def _view(self, inputs: Sequence[Array], options: Options) -> tuple[shapes.Extents, shapes.View]:
        spec = self.spec
        shape = shapes.broadcast(spec.name, [array.shape for array in inputs])
        axes = shapes.axis_numbers(spec.name, options.axis, len(shape), several=self.takes_several_axes)
        return shape, shapes.view(shape, axes)

    def _has_positions(self) -> bool:
        return self.library.has_positions(Kernel(self.spec, self.spec.dtypes[0]))

    def _choose(
        self, inputs: Sequence[Array], options: Options, targets: Sequence[Array], view: shapes.View
    ) -> tuple[Kernel, DType | None]:
        """The kernel, and the dtype to which its results are converted, if any."""
        spec = self.spec
        given = tuple(arrays.dtype_of(array.dtype) for array in inputs)
        asked = None if options.dtype is None else arrays.named_dtype(spec.name, options.dtype)
        follows = self.library.follows_operands(spec)
        dtype = asked if asked and follows else promotion.computed_in(spec, given, promote=self.promote)
        if not spec.takes(dtype):
            raise promotion.unsupported(spec, dtype)
        if follows and targets and not asked:  # a wider `out` widens the arithmetic, as in NumPy
            wider = dtypes.promote(dtype, *(arrays.dtype_of(target.dtype) for target in targets))
            dtype = wider if spec.takes(wider) and wider.is_float == dtype.is_float else dtype
        positions = isinstance(spec, Reduce) and self._has_positions()
        kernel = Kernel(
            spec,
            dtype,
            widening(spec, given, dtype),
            bool(options.exclusive),
            bool(options.reverse),
            next((shape for shape in spec.shapes if shape.matches(view.length, view.columns)), None),
            positions and not 0 < view.length <= SHORT_LIMIT,
        )
        return kernel, None if follows else asked

    def _prepare(self, inputs: Sequence[Any], options: Options, targets: Sequence[Any]) -> Prepared:
        spec, op = self.spec, self.name
        shape, view = self._view(inputs, options)
        shape = self._result_shape(shape, view, options)
        kernel, converted = self._choose(inputs, options, targets, view)
        program = self.library.fold_program(kernel)
        made = list(program.outputs.values())
        for target in targets:
            arrays.check_shape(op, target, shape)
        results = tuple([target.dtype for target in targets] or [(converted or dtype).numpy for dtype in made])
        for dtype, result in zip(made, results, strict=True):
            if converted and dtype.is_float:
                arrays.check_cast(op, dtype, converted.numpy, name="the one asked for")
            arrays.check_cast(op, converted or dtype, result)
        if isinstance(spec, Reduce) and (converted or targets) and self._has_positions():
            _check_room(op, view.length, [*map(arrays.dtype_of, results), *filter(None, [converted])], made)
        return Prepared(kernel, view, results, inputs, options)

    def _result_shape(self, shape: shapes.Extents, view: shapes.View, options: Options) -> shapes.Extents:
        if isinstance(self.spec, Reduce):
            if view.length == 0 and self.spec.empty == "error":
                raise ValueError(f"{self.name}: the axis is empty, so there is no result")
            return view.kept if options.keepdims else view.dropped
        return (view.length,) if options.axis is None or not shape else shape


def take(recorder: Recorder, given: Value, array: Any) -> Value:
    if type(given.now) is float:
        recorder.same_type(given)
        return guards.number(recorder, given, array.dtype)
    if type(given.now) is int:  # alone, its value decides its dtype
        recorder.equal(given)
        return recorder.call(np.asarray, array)
    return guards.array(recorder, given, array)


def _check_room(op: str, length: int, results: Sequence[DType], made: Sequence[DType]) -> None:
    """Positions must survive being stored in the dtypes that the caller has chosen."""
    for result, own in zip(results, [*made, made[0]], strict=False):
        if own == dtypes.INT64 and not result.is_float and length - 1 > result.limits[1]:
            raise ValueError(f"{op}: positions along an axis of {length} do not fit in {result}")


class ReduceOp(FoldOp):
    def _options(self, *values: Any) -> Options:
        axis, keepdims, dtype = values
        return Options(axis, dtype, keepdims=keepdims)


class ScanOp(FoldOp):
    def _options(self, *values: Any) -> Options:
        axis, exclusive, reverse, dtype = values
        return Options(axis, dtype, exclusive=exclusive, reverse=reverse)
