"""The shapes of Dask arrays, which may be unknown until they are computed, as that of `x[x > 4]` is."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import dask.array as da
import numpy as np

from kgen.runtime import arrays

UNKNOWN = 1_000_003  # stands for such an extent while a call is checked and traced


def are_unknown(values: Iterable[Any]) -> bool:
    return any(isinstance(value, da.Array) and math.isnan(value.size) for value in values)


def placeholder(op: str, value: Any) -> Any:
    """What an op's own checks can be run on: for a Dask array, one of its shape with no memory."""
    if not isinstance(value, da.Array):
        return value
    shape = [UNKNOWN if math.isnan(extent) else extent for extent in value.shape]
    return arrays.placeholder(shape, (meta if type(meta := value._meta) is np.ndarray else on_host(op, meta)).dtype)


def on_host(op: str, value: Any) -> Any:
    """A block, or what is to become one, as a plain array."""
    array = arrays.as_array(op, value)
    if type(array) is not np.ndarray:
        raise TypeError(f"{op}: cannot take device arrays in or beside a Dask array")
    return array


def needed(op: str) -> ValueError:
    return ValueError(f"{op}: this needs the Dask array's shape; call its compute_chunk_sizes() first")


@contextmanager
def explaining(op: str, values: Iterable[Any]) -> Iterator[None]:
    """A complaint about the stand-in for an extent would tell the caller nothing."""
    try:
        yield
    except ValueError as error:
        if are_unknown(values) and str(UNKNOWN) in str(error):
            raise needed(op) from None
        raise
