"""NumPy's functions that make an array out of numbers."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kgen.frontend.numpy import folds, ufuncs, values
from kgen.frontend.numpy.ufuncs import call
from kgen.frontend.numpy.values import NoKernelError, Scalar, dtype_of, pinned
from kgen.ir.dtypes import FLOAT64, INT64, DType
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor


def iota(symbols: Symbols, length: int) -> Tensor:
    dims = symbols.fixed([length])
    return Tensor(symbols, "iota", (), INT64, dims) if length > 1 else values.typed(symbols, 0).broadcast_to(dims)


def counted(vector: Tensor) -> Tensor:
    """An iota, as a scan of ones."""
    ones = values.typed(vector.symbols, 1).broadcast_to(vector.dims)
    return folds.fold(folds.program_named("cumsum", INT64), [ones], [0], exclusive=True)[0]


def number_of(bits: bytes, dtype: DType) -> Any:
    return np.frombuffer(bits, dtype.numpy).reshape(())


def _dims(symbols: Symbols, shape: Any) -> Any:
    given = shape if type(shape) in (tuple, list) else [shape]
    if symbols.is_portable and all(type(getattr(n, "value", n)) is int for n in given):
        extents = [n.symbol if type(n) is Scalar else symbols.constant(n) for n in given]
        if all(symbols.expects(operator.ge, n, symbols.constant(0)) for n in extents):
            return symbols.settled(tuple(map(symbols.as_dim, extents)))
    shape = pinned(shape)
    return symbols.fixed(np.empty(shape, "V0").shape)  # it takes no memory, and raises NumPy's errors


def empty(symbols: Symbols, shape: Any, dtype: Any = float) -> Tensor:
    return Tensor(symbols, "empty", (), _native(dtype), _dims(symbols, shape))


def filled(number: int, symbols: Symbols, shape: Any, dtype: Any = float) -> Tensor:
    return values.typed(symbols, number, _native(dtype)).broadcast_to(_dims(symbols, shape)).in_c_order()


def full(symbols: Symbols, shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    kind = values.as_tensor(symbols, fill_value).dtype if dtype is None else _native(dtype)
    return ufuncs.assigned(empty(symbols, shape, kind.numpy), fill_value).in_c_order()


def _native(dtype: Any) -> DType:
    if not np.dtype(dtype).isnative:
        raise NoKernelError("kernels give bytes in the machine's order")
    return dtype_of(np.dtype(dtype))


def arange(symbols: Symbols, *bounds: Any, dtype: Any = None) -> Tensor:
    """As NumPy fills it: from its first two elements."""
    sample = np.arange(*pinned(bounds), dtype=dtype)
    first, step = np.append(sample[:1], np.diff(sample[:2])) if sample.size > 1 else np.resize(sample, 2)
    steps = call(np.multiply, iota(symbols, sample.size).cast(dtype_of(sample.dtype)), _number(symbols, step))
    return call(np.add, steps, _number(symbols, first))


def linspace(symbols: Symbols, start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Tensor:
    (start, stop), num = pinned((start, stop)), operator.index(pinned(num))
    if not {type(start), type(stop)} <= {int, float} or num < 2 or not math.isfinite(stop - start):
        raise NoKernelError("its ends are not two finite numbers")
    places, step = iota(symbols, num), (float(stop) - float(start)) / (num - bool(endpoint := pinned(endpoint)))
    first, last, step = (_number(symbols, np.float64(x)) for x in (start, stop, step))
    result = call(np.add, call(np.multiply, places.cast(FLOAT64), step), first)
    is_last = call(np.equal, places, _number(symbols, np.int64(num - 1)))
    return ufuncs.select(is_last, last, result) if endpoint else result


def _number(symbols: Symbols, value: Any) -> Tensor:
    """A parameter, so that other lengths share the kernel."""
    return values.as_tensor(symbols, Scalar(symbols, symbols.constant(value)))


FILLED: dict[Callable[..., Any], Callable[..., Tensor]] = {
    np.empty: empty,
    np.ndarray: empty,
    np.zeros: partial(filled, 0),
    np.ones: partial(filled, 1),
    np.full: full,
}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Tensor]] = {**FILLED, np.arange: arange, np.linspace: linspace}
