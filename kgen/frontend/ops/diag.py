"""Calls of diag."""

import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.errors import shorten
from kgen.frontend.ops.calls import Op
from kgen.ir import shapes
from kgen.runtime import arrays, device, guards
from kgen.runtime.arrays import Array
from kgen.runtime.library import Library
from kgen.runtime.native import Entry
from kgen.runtime.recorder import Recorder
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Diag


class DiagOp(Op[Diag]):
    def _call(self, recorder: Recorder, operands: Sequence[Any]) -> Any:
        op, (x, k, out) = self.name, operands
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
        on_device, given = device.is_used(op, [x], targets), guards.items(recorder, recorder.arguments[-1])
        recorder.is_repeatable &= guards.constant(recorder, recorder.arguments[1])
        source = guards.array(recorder, recorder.arguments[0], x)
        written = [guards.array(recorder, *pair, is_written=True) for pair in zip(given, targets, strict=True)]
        if on_device:
            from kgen.runtime.cuda import diag, replays

            made = replays.record(
                recorder, [source], written, lambda: [diag.run(self.library, kernel, x, k, targets, shape)]
            )
            return self._returned(recorder, made, given)
        # Zeros from the operating system leave the pages off the diagonal untouched.
        result = written[0] if written else recorder.call(np.zeros, shape, kernel.dtype.numpy)
        recorder.call(self._on_host, kernel, source, k, result, spreads and bool(written))
        return self._returned(recorder, [result], given)

    def _on_host(self, kernel: Kernel, x: Array, k: int, result: Array, clears: bool) -> None:
        vector, diagonal = (x.view(), result.diagonal(k)) if x.ndim == 1 else (x.diagonal(k), result.view())
        if not result.flags.writeable or vector.shape != diagonal.shape:
            raise ValueError(f"{self.name}: an array changed during the call")
        if vector.dtype != result.dtype or np.may_share_memory(vector, result):
            vector = vector.astype(result.dtype)
            kernel = Kernel(self.spec, arrays.dtype_of(result.dtype))
        _entry(self.library, kernel)((vector, diagonal, result if clears else None))


@lru_cache(256)
def _entry(library: Library, kernel: Kernel) -> Entry:
    return library.bind(kernel, [], []).entry(library.runtime.diag)
