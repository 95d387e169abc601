"""Calls of `kgen.grouped`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from kgen.errors import shorten
from kgen.frontend.ops.folds import Options, Prepared, ReduceOp, take
from kgen.frontend.ops.rolling import AlongOneAxis
from kgen.ir import shapes, tensor
from kgen.ir.dtypes import DType
from kgen.runtime import arrays, device, groups, guards, tensors
from kgen.runtime.library import builtin
from kgen.runtime.recorder import Recorder, Value
from kgen.spec.model import Reduce

LABELS, SIZE = -5, -4  # their places among the operands
_MOST_GROUPS = 2**36 - 1  # as in grouped.c


class GroupedOp(AlongOneAxis):
    """Takes the op's arguments, `labels`, `size`, `axis`, `fill` and `out`."""

    over = "grouped"

    def needs_elements(self, options: Options) -> bool:
        return isinstance(self.spec, Reduce) and self.spec.empty == "error" and options.fill is None

    def _look_further(self, operands: Sequence[Any]) -> Any:
        """An executable is for one size."""
        labels = operands[LABELS]
        is_plain = issubclass(type(labels), np.ndarray | list | tuple | range) or tensors.is_tensor(labels)
        if operands[SIZE] is None and (is_plain or device.library_of(labels)):
            return self(*operands[:SIZE], self._greatest(labels) + 1, *operands[SIZE + 1 :])
        return super()._look_further(operands)

    def _greatest(self, labels: Any) -> int:
        """On the host it takes no kernel, which a built package would lack."""
        if not (array := self._labels(labels)).size:
            return -1
        if type(array) is np.ndarray:
            return max(-1, int(array.max()))
        from kgen import cuda

        return max(-1, int(cuda.to_host(_op_max()(labels, None, False, None, None))))

    def _labels(self, given: Any) -> Any:
        labels = arrays.as_indices(self.name, given)
        if not labels.ndim:
            raise ValueError(f"{self.name}: labels must be a vector with one for each element, not {shorten(given)}")
        if labels.dtype.kind not in "iu":
            hint = "; np.unique(keys, return_inverse=True) gives labels for any keys"
            raise TypeError(f"{self.name}: labels must be integers, not {labels.dtype}{hint}")
        if labels.ndim != 1:
            raise ValueError(f"{self.name}: labels must be a vector, not of shape {labels.shape}")
        return labels

    def _options(self, *values: Any) -> Options:
        labels, size, axis, fill = values
        size = self._greatest(labels) + 1 if size is None else shapes.whole_number(self.name, "size", size)
        if not 0 <= size <= _MOST_GROUPS:
            raise ValueError(f"{self.name}: there can be from 0 to {_MOST_GROUPS} groups, not {size}")
        return Options(axis, None, size=size, labels=self._labels(labels), fill=fill)

    def _result_shape(self, shape: shapes.Extents, view: shapes.View, options: Options) -> shapes.Extents:
        (axis,), (length,) = view.axes, options.labels.shape
        if length != view.length:
            raise ValueError(f"{self.name}: there are {length} labels, but axis {axis} has {view.length} elements")
        return (*shape[:axis], options.size, *shape[axis + 1 :]) if isinstance(self.spec, Reduce) else shape

    def _prepare(self, inputs: Sequence[Any], options: Options, targets: Sequence[Any]) -> Prepared:
        prepared = super()._prepare(inputs, options, targets)
        made = self.library.fold_program(prepared.kernel).outputs.values()
        fills = [self._fill(*pair) for pair in zip(fills_of(options.fill, len(made), self.name), made, strict=False)]
        return prepared._replace(inputs=[*inputs, *fills, options.labels])

    def _fill(self, given: Any, dtype: DType) -> Any:
        if type(given) is float and not dtype.is_float:
            raise TypeError(f"{self.name}: the result is {dtype}, which cannot hold fill={given}")
        if type(given) in (int, float):
            return arrays.from_number(self.name, given, dtype.numpy)
        if (fill := arrays.as_array(self.name, given)).ndim:
            raise ValueError(f"{self.name}: fill must be one number for each result, not {shorten(given)}")
        arrays.check_cast(self.name, arrays.dtype_of(fill.dtype), dtype.numpy, "fill", "the result")
        return fill

    def _take_options(self, recorder: Recorder, prepared: Prepared) -> list[Value]:
        labels, size, axis, fill, _ = recorder.arguments[LABELS:]
        *fills, array = prepared.inputs[len(self.spec.args) :]
        device.is_used(self.name, prepared.inputs, [])
        recorder.is_repeatable &= guards.constant(recorder, size) and guards.constant(recorder, axis)
        may_wrap = array.dtype == np.uint64  # kernels take labels as int64, in which the greatest would be -1
        if may_wrap and (greatest := self._greatest(labels.now)) >= 2**63:
            raise groups.out_of_range(self.name, greatest, prepared.options.size)
        recorder.is_repeatable &= size.now is not None and not may_wrap
        given = guards.items(recorder, fill)
        taken = [take(recorder, *pair) for pair in zip(given * len(fills), fills, strict=False)]
        return [*taken, guards.array(recorder, labels, array)]

    def _folded(self, prepared: Prepared, parts: Sequence[tensor.Tensor]) -> list[tensor.Tensor]:
        *parts, labels = parts
        node, size = self._node(prepared, parts), prepared.options.size
        needs_elements, kept = self.needs_elements(prepared.options), labels.symbols.fixed([size])
        node = node._replace(over=self.over, size=size, kept=kept, needs_elements=needs_elements)
        return tensor.folded(node, [*parts, labels.arranged([0, *[None] * (-1 - min(node.axes))])])


def fills_of(fill: Any, results: int, op: str) -> Sequence[Any]:
    """One for each result, or none."""
    if type(fill) not in (tuple, list):
        return [] if fill is None else [fill] * results
    if len(fill) != results:
        raise ValueError(f"{op}: fill must be one number, or one for each result, not {len(fill)}")
    return fill  # type: ignore[no-any-return]


@cache
def _op_max() -> ReduceOp:
    return ReduceOp(builtin(), builtin().catalog.specs["max"])  # type: ignore[arg-type]
