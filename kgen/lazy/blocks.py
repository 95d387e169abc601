"""Applies a function to each block of Dask arrays."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from kgen.plan import shapes
from kgen.runtime import arrays, foreign


def stand_in(op: str, value: Any) -> Any:
    """What an op's own checks can be run on: for a Dask array, one of its shape with no memory."""
    if not isinstance(value, da.Array):
        return value
    if any(map(math.isnan, value.shape)):
        raise ValueError(f"{op}: the Dask array's shape is not known; call its compute_chunk_sizes() first")
    arrays.check_dtype(op, value.dtype)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def aligned(op: str, given: Sequence[Any]) -> list[Any]:
    """Dask arrays of one shape, with the same blocks."""
    lazy = [x if isinstance(x, da.Array) else da.from_array(arrays.as_array(op, x), chunks=-1) for x in given]
    shapes.broadcast(op, [x.shape for x in lazy])
    return list(da.broadcast_arrays(*lazy))


def elementwise(op: str, function: Callable[..., Any], operands: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
    """`function` gets a block for each array among `operands`, and the others as they are."""
    places = [k for k, x in enumerate(operands) if isinstance(x, list) or foreign.is_array(x)]
    others = [None if k in places else x for k, x in enumerate(operands)]
    blocks = aligned(op, [operands[k] for k in places])
    return mapped(op, partial(_with_blocks, function, others, places), blocks, dtypes, blocks[0].chunks)


def mapped(
    op: str, function: Callable[..., Any], blocks: Sequence[Any], dtypes: Sequence[Any], chunks: Any
) -> list[Any]:
    """An array for each of the function's results."""
    metas = [np.empty((0,) * len(chunks), dtype) for dtype in dtypes]
    together = da.map_blocks(function, *blocks, chunks=chunks, meta=metas[0], dtype=dtypes[0], token=op)
    return [da.map_blocks(_result, together, k, meta=meta, dtype=meta.dtype) for k, meta in enumerate(metas)]


def _with_blocks(function: Callable[..., Any], operands: Sequence[Any], places: Sequence[int], *blocks: Any) -> Any:
    filled = dict(zip(places, blocks, strict=True))
    return function(*(filled.get(k, operand) for k, operand in enumerate(operands)))


def _result(results: Any, number: int) -> Any:
    items = list(results.values()) if isinstance(results, dict) else results
    return np.asarray(items[number] if isinstance(items, tuple | list) else items)
