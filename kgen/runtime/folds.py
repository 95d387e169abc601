"""Calls of reductions and scans."""

from collections.abc import Sequence
from sys import modules
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from kgen.ir import dtypes, shapes
from kgen.ir.dtypes import DType
from kgen.runtime import arrays, device, tensors
from kgen.runtime.arrays import Array
from kgen.runtime.calls import Call, keep
from kgen.runtime.library import Library
from kgen.runtime.native import Plan
from kgen.schedule.kernels import SHORT_LIMIT, Kernel, widening
from kgen.spec import promotion
from kgen.spec.model import Fold, Reduce, Scan


class _Options(NamedTuple):
    axis: Any
    dtype: Any
    keepdims: bool = False
    exclusive: bool = False
    reverse: bool = False


class Prepared(NamedTuple):
    """A call that has passed its checks."""

    kernel: Kernel
    view: shapes.View
    shape: shapes.Extents
    flattens: bool
    results: tuple[np.dtype, ...]
    inputs: Sequence[Any]
    keepdims: bool


class _Plan(Plan):
    """All that follows from the operands' types and shapes, and the options."""

    __slots__ = ("flattens", "shape")

    shape: shapes.Extents  # of the results, as the runtime takes them
    flattens: bool  # the caller sees the results as vectors


class FoldCall(Call[Fold]):
    def __init__(self, library: Library, spec: Fold, promote: bool = True) -> None:
        super().__init__(library, spec, promote)
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self._arity = len(spec.args)
        # Plans that are likely to fit a call. C is quicker than Python to see if one does.
        self._guesses: dict[tuple[object, ...], _Plan] = {}
        self._recent: _Plan | None = None  # of the last call with `out`

    def __call__(self, *operands: Any) -> Any:
        """Takes the op's arguments, its options in the order of its signature, and `out`."""
        if "torch._dynamo" in modules and tensors.is_compiling():
            return tensors.uncompiled(self.__call__, *operands)
        x, out, plan = operands[0], operands[-1], self._recent
        if plan and out is not None and not plan.try_run(operands):
            return out
        hint = (x.shape, id(x.dtype), id(operands[self._arity]), out is None) if type(x) is ndarray else None
        plan = self._guesses.get(hint) if hint else None
        if plan and out is not None:
            if not plan.try_run(operands):
                self._recent = plan
                return out
        elif plan:
            ready = (*operands[:-1], np.empty(plan.shape, plan.results[0]))
            if not plan.try_run(ready):
                return ready[-1] if plan.shape else ready[-1][()]
        return self._dispatch(operands)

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

    def _options(self, *values: Any) -> _Options:
        raise NotImplementedError

    def _checked(self, operands: Sequence[Any]) -> Any:
        inputs, options, targets = self._normalise(operands)
        given, out = operands[self._arity : -1], operands[-1]
        if device.is_used(self.spec.name, inputs, targets):
            from kgen.runtime.cuda import folds

            kernel, view, shape, flattens, made, *_ = self._prepare(inputs, options, targets)
            shape = (view.length,) if flattens else shape
            return arrays.returned(folds.run(self.library, kernel, view.mask, inputs, targets, shape, made), out)
        key = _key([*inputs, *targets], given)
        plan = self._plans.get(key) if key else None
        if not plan:
            plan = self._plan(inputs, options, targets, given)
        if key:
            keep(self._plans, key, plan)
        if key and type(x := operands[0]) is ndarray and len(plan.results) == 1 and not plan.flattens:
            keep(self._guesses, (x.shape, id(x.dtype), id(given[0]), out is None), plan)
        results = targets or [np.empty(plan.shape, dtype) for dtype in plan.results]
        if not plan.flattens:
            arrays.run(self.spec.name, plan, inputs, results)
            return arrays.returned(results, out)
        arrays.run(self.spec.name, plan, inputs, [result.reshape(plan.shape) for result in results])  # never a copy
        return arrays.returned([result.reshape(-1) for result in results], out)

    def _normalise(self, operands: Sequence[Any]) -> tuple[list[Any], _Options, list[Any]]:
        op, given, out = self.spec.name, operands[: self._arity], operands[-1]
        inputs = [arrays.as_array(op, value) for value in given]
        numbers = {k: value for k, value in enumerate(given) if type(value) in (int, float)}
        if 0 < len(numbers) < len(inputs):  # beside an array, a Python number is weak
            kinds = (dtypes.WEAK.get(type(value)) or arrays.dtype_of(inputs[k].dtype) for k, value in enumerate(given))
            common = dtypes.promote(*kinds).numpy
            inputs = [
                arrays.from_number(op, numbers[k], common) if k in numbers else array for k, array in enumerate(inputs)
            ]
        targets = arrays.as_targets(op, out, len(self.spec.write))
        return inputs, self._options(*operands[self._arity : -1]), targets

    def _view(self, inputs: Sequence[Array], options: _Options) -> tuple[shapes.Extents, shapes.View]:
        spec = self.spec
        shape = shapes.broadcast(spec.name, [array.shape for array in inputs])
        axes = shapes.axis_numbers(spec.name, options.axis, len(shape), several=self.takes_several_axes)
        return shape, shapes.view(shape, axes)

    def _has_positions(self) -> bool:
        return self.library.fold_program(Kernel(self.spec, self.spec.dtypes[0])).read.uses("index")

    def _choose(
        self, inputs: Sequence[Array], options: _Options, targets: Sequence[Array], view: shapes.View
    ) -> tuple[Kernel, DType | None]:
        """The kernel, and the dtype to which its results are converted, if any."""
        spec = self.spec
        given = tuple(arrays.dtype_of(array.dtype) for array in inputs)
        asked = None if options.dtype is None else arrays.named_dtype(spec.name, options.dtype)
        follows = self.library.follows_operands(spec)
        dtype = asked if asked and follows else promotion.computed_in(spec, given, promote=self.promote)
        if dtype not in spec.dtypes:
            raise promotion.unsupported(spec, dtype)
        if follows and targets and not asked:  # a wider `out` widens the arithmetic, as in NumPy
            wider = dtypes.promote(dtype, *(arrays.dtype_of(target.dtype) for target in targets))
            dtype = wider if wider in spec.dtypes and wider.is_float == dtype.is_float else dtype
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

    def _prepare(self, inputs: Sequence[Any], options: _Options, targets: Sequence[Any]) -> Prepared:
        spec, op = self.spec, self.spec.name
        shape, view = self._view(inputs, options)
        flattens = isinstance(spec, Scan) and len(shape) != 1 and (options.axis is None or not shape)
        if isinstance(spec, Reduce):
            shape = view.kept if options.keepdims else view.dropped
            if view.length == 0 and spec.empty == "error":
                raise ValueError(f"{op}: the axis is empty, so there is no result")
        kernel, converted = self._choose(inputs, options, targets, view)
        program = self.library.fold_program(kernel)
        made = list(program.outputs.values())
        for target in targets:
            arrays.check_shape(op, target, (view.length,) if flattens else shape)
        results = tuple([target.dtype for target in targets] or [(converted or dtype).numpy for dtype in made])
        for dtype, result in zip(made, results, strict=True):
            if converted and dtype.is_float:
                arrays.check_cast(op, dtype, converted.numpy, name="the one asked for")
            arrays.check_cast(op, converted or dtype, result)
        if isinstance(spec, Reduce) and (converted or targets) and self._has_positions():
            _check_room(op, view.length, [*map(arrays.dtype_of, results), *filter(None, [converted])], made)
        return Prepared(kernel, view, shape, flattens, results, inputs, bool(options.keepdims))

    def _plan(
        self, inputs: Sequence[Array], options: _Options, targets: Sequence[Array], given: Sequence[Any]
    ) -> _Plan:
        kernel, view, shape, flattens, results, *_ = self._prepare(inputs, options, targets)
        program = self.library.fold_program(kernel)
        taken = zip((array.dtype for array in inputs), program.inputs.values(), strict=True)
        extents = [array.shape for array in inputs] + [shape] * len(results)
        made_as = zip(results, program.outputs.values(), strict=True)
        binding = self.library.bind(kernel, taken, made_as, axes=view.mask, options=given, shapes=extents)
        plan = _Plan(self.library.runtime.fold, binding, results)
        plan.shape, plan.flattens = shape, flattens
        return plan


def _key(operands: Sequence[Array], options: Sequence[Any]) -> tuple[object, ...] | None:
    """What a plan is kept under. There is none for options that could change or be mistaken for others."""
    parts = [item for option in options for item in (option if type(option) is tuple else [option])]
    if not all(part is None or isinstance(part, int | str | type | np.dtype) for part in parts):
        return None
    return (*[(array.dtype, array.shape) for array in operands], *options, *map(type, parts))


def _check_room(op: str, length: int, results: Sequence[DType], made: Sequence[DType]) -> None:
    """Positions must survive being stored in the dtypes that the caller has chosen."""
    for result, own in zip(results, [*made, made[0]], strict=False):
        if own == dtypes.INT64 and not result.is_float and length - 1 > result.limits[1]:
            raise ValueError(f"{op}: positions along an axis of {length} do not fit in {result}")


class ReduceCall(FoldCall):
    def _options(self, *values: Any) -> _Options:
        axis, keepdims, dtype = values
        return _Options(axis, dtype, keepdims=keepdims)


class ScanCall(FoldCall):
    def _options(self, *values: Any) -> _Options:
        axis, exclusive, reverse, dtype = values
        return _Options(axis, dtype, exclusive=exclusive, reverse=reverse)
