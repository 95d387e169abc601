"""Calls of `kgen.rolling`."""

from collections.abc import Sequence
from typing import Any

from kgen.frontend.ops.folds import FoldOp, Options, Prepared
from kgen.ir import shapes, tensor
from kgen.ir.dtypes import DType
from kgen.runtime.arrays import Array
from kgen.schedule.kernels import Kernel

WINDOW = -3  # its place among the operands


class AlongOneAxis(FoldOp):
    """What rolling and grouped folds share."""

    over: str

    def _view(self, inputs: Sequence[Array], options: Options) -> tuple[shapes.Extents, shapes.View]:
        shape = shapes.broadcast(self.name, [array.shape for array in inputs])
        return shape, shapes.view(shape, (shapes.axis_number(self.name, options.axis, len(shape)),))

    def _choose(
        self, inputs: Sequence[Array], options: Options, targets: Sequence[Array], view: shapes.View
    ) -> tuple[Kernel, DType | None]:
        kernel, converted = super()._choose(inputs, options, targets, view)
        return kernel._replace(shape=None, long=False, over=self.over, fills=options.fill is not None), converted


class RollingOp(AlongOneAxis):
    """Takes the op's arguments, `window`, `axis` and `out`."""

    over = "rolling"

    def _options(self, *values: Any) -> Options:
        window, axis = values
        if (size := shapes.whole_number(self.name, "window", window)) < 1:
            raise ValueError(f"{self.name}: window must be at least 1, not {size}")
        return Options(axis, None, size=min(size, 2**62))

    def _result_shape(self, shape: shapes.Extents, view: shapes.View, options: Options) -> shapes.Extents:
        return shape

    def _node(self, prepared: Prepared, parts: Sequence[tensor.Tensor]) -> tensor.Fold:
        node, (axis,) = super()._node(prepared, parts), prepared.view.axes
        return node._replace(over=self.over, size=prepared.options.size, kept=(node.dims[axis],))
