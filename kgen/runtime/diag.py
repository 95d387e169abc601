"""Calls of diag."""

from typing import Any

import numpy as np

from kgen.plan import promotion, shapes
from kgen.plan.kernels import Kernel
from kgen.runtime import arrays
from kgen.runtime.arrays import Array
from kgen.runtime.library import Library
from kgen.spec.model import Diag


class DiagCall:
    def __init__(self, library: Library, spec: Diag) -> None:
        self._library, self._spec = library, spec

    def __call__(self, x: Any, k: Any, out: Any) -> Any:
        op = self._spec.name
        x, k = arrays.as_array(op, x), shapes.whole_number(op, "k", k)
        if x.ndim not in (1, 2):
            raise ValueError(f"{op}: x must be a vector or a matrix, not of shape {x.shape}")
        kernel, spreads = self.kernel(x), x.ndim == 1
        vector = x if spreads else _diagonal(x, k)
        shape = (len(x) + abs(k),) * 2 if spreads else vector.shape
        if out is None:
            result = self._allocate(shape, kernel.dtype.numpy)
        else:
            (result,) = arrays.as_targets(op, out, 1)
            arrays.check_shape(op, result, shape)
            arrays.check_cast(op, kernel.dtype, result.dtype)
        if vector.dtype != result.dtype or np.may_share_memory(vector, result):
            vector = vector.astype(result.dtype)
            kernel = Kernel(self._spec, arrays.dtype_of(result.dtype))
        ready = (vector, _diagonal(result, k) if spreads else result, result)
        binding = self._library.bind(kernel, [], [])
        self._library.runtime.diag(binding.address, id(ready), spreads and out is not None)
        return arrays.returned([result], out)

    def kernel(self, x: Any, *_: Any) -> Kernel:
        dtype = arrays.dtype_of(arrays.as_array(self._spec.name, x).dtype)
        if dtype not in self._spec.dtypes:
            raise promotion.unsupported(self._spec, dtype)
        return Kernel(self._spec, dtype)

    def _allocate(self, shape: shapes.Extents, dtype: np.dtype) -> Array:
        """Zeros from the operating system, which leaves the pages off the diagonal untouched."""
        try:
            return np.zeros(shape, dtype)
        except ValueError as error:
            raise ValueError(f"{self._spec.name}: cannot make a result of shape {shape}: {error}") from None


def _diagonal(matrix: Array, k: int) -> Array:
    return matrix.diagonal(max(-matrix.shape[0], min(k, matrix.shape[1])))
