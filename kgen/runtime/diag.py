"""Calls of diag."""

import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.errors import shorten
from kgen.ir import shapes
from kgen.runtime import arrays, device
from kgen.runtime.calls import Call
from kgen.runtime.library import Library
from kgen.runtime.native import Entry
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Diag


class DiagCall(Call[Diag]):
    def _checked(self, operands: Sequence[Any]) -> Any:
        op, (x, k, out) = self.spec.name, operands
        x, k = arrays.as_array(op, x), shapes.whole_number(op, "k", k)
        if x.ndim not in (1, 2):
            raise ValueError(f"{op}: x must be a vector or a matrix, not of shape {x.shape}")
        kernel, spreads, targets = self.kernel(x), x.ndim == 1, arrays.as_targets(op, out, 1)
        if not spreads:
            k = max(-x.shape[0], min(k, x.shape[1]))
        shape = (x.size + abs(k),) * 2 if spreads else (min(x.shape[0] + min(k, 0), x.shape[1] - max(k, 0)),)
        if math.prod(shape) * x.dtype.itemsize > sys.maxsize:
            raise ValueError(f"{op}: cannot make a result of shape {shorten(shape)}")
        for target in targets:
            arrays.check_shape(op, target, shape)
            arrays.check_cast(op, kernel.dtype, target.dtype)
        if device.is_used(op, [x], targets):
            from kgen.runtime.cuda import diag

            return arrays.returned([diag.run(self.library, kernel, x, k, targets, shape)], out)

        # Zeros from the operating system leave the pages off the diagonal untouched.
        result = targets[0] if targets else np.zeros(shape, kernel.dtype.numpy)
        vector = x if spreads else x.diagonal(k)
        if vector.dtype != result.dtype or np.may_share_memory(vector, result):
            vector = vector.astype(result.dtype)
            kernel = Kernel(self.spec, arrays.dtype_of(result.dtype))
        to_clear = result if spreads and out is not None else None
        _entry(self.library, kernel)((vector, result.diagonal(k) if spreads else result, to_clear))
        return arrays.returned([result], out)


@lru_cache(256)
def _entry(library: Library, kernel: Kernel) -> Entry:
    return library.bind(kernel, [], []).entry(library.runtime.diag)
