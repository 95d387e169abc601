"""Applies a function to each block of Dask arrays."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from kgen.interop.dask import extents
from kgen.ir import shapes
from kgen.runtime import foreign

Sizes = tuple[Any, ...]  # of the blocks along one axis


def as_lazy(op: str, value: Any) -> Any:
    if isinstance(value, da.Array):
        return value
    array = extents.on_host(op, value)
    return da.from_array(array.copy(), chunks=-1)  # it may change before it is read


def aligned(op: str, given: Sequence[Any]) -> list[Any]:
    """Dask arrays with the same axes and blocks, but for extents of 1. The first is broadcast to the whole shape."""
    lazy = [as_lazy(op, x) for x in given]
    with extents.explaining(op, lazy):
        ndim = len(shapes.broadcast(op, [extents.placeholder(op, x).shape for x in lazy]))
    lazy = [x[(None,) * (ndim - x.ndim)] if x.ndim < ndim else x for x in lazy]
    chunks = tuple(_common(op, [x.chunks[axis] for x in lazy if x.shape[axis] != 1]) for axis in range(ndim))
    lazy = [rechunked(x, {d: (1,) if x.shape[d] == 1 else chunks[d] for d in range(ndim)}) for x in lazy]
    unknown = [[math.isnan(extent) for extent in x.shape] for x in lazy]
    return [each(op, partial(_spread, op, unknown), lazy, chunks, lazy[0].dtype), *lazy[1:]]


def rechunked(x: Any, chunks: dict[int, Any]) -> Any:
    """Empty blocks go first along those axes that change, since Dask does not always cope with them."""
    changes = {d: sizes for d, sizes in chunks.items() if sizes != x.chunks[d] and not math.isnan(x.shape[d])}
    for axis in (axis for axis in changes if 0 in x.chunks[axis]):
        x = x.blocks[(*[slice(None)] * axis, [k for k, size in enumerate(x.chunks[axis]) if size] or [0])]
    return x.rechunk(changes) if changes else x


def reshaped(op: str, x: Any, shape: Sequence[int]) -> Any:
    if extents.are_unknown([x]):
        raise extents.needed(op)
    x = rechunked(x, {axis: tuple(filter(None, sizes)) or (0,) for axis, sizes in enumerate(x.chunks)})
    return x.reshape(shape) if x.size else da.empty(np.empty(x.shape).reshape(shape).shape, dtype=x.dtype, chunks=-1)


def elementwise(op: str, function: Callable[..., Any], operands: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
    """`function` gets a block for each array among `operands`, and the others as they are."""
    lazy = {k: as_lazy(op, x) for k, x in enumerate(operands) if isinstance(x, list) or foreign.is_array(x)}
    others, ranks = [None if k in lazy else x for k, x in enumerate(operands)], {k: x.ndim for k, x in lazy.items()}
    blocks = aligned(op, [lazy[min(lazy)], *lazy.values()])
    return mapped(op, partial(_with_blocks, function, others, ranks), blocks, blocks[0].chunks, dtypes)


def each(op: str, function: Callable[..., Any], given: Sequence[Any], chunks: Sequence[Sizes], dtype: Any) -> Any:
    """The array of what `function` gives for each block. An array with one block along an axis repeats it."""
    axes = tuple(range(len(chunks)))
    indexed = (item for x in given for item in (x, axes[len(axes) - x.ndim :]))
    options = {"adjust_chunks": dict(enumerate(chunks)), "meta": np.empty((0,) * len(axes), dtype)}
    return da.blockwise(function, axes, *indexed, token=op, align_arrays=False, **options)


def mapped(
    op: str, function: Callable[..., Any], given: Sequence[Any], chunks: Sequence[Sizes], dtypes: Sequence[Any]
) -> list[Any]:
    """An array for each of the function's results."""
    together = each(op, function, given, chunks, dtypes[0])
    return [result(op, together, k, chunks, dtype) for k, dtype in enumerate(dtypes)]


def result(op: str, together: Any, number: int, chunks: Sequence[Sizes], dtype: Any) -> Any:
    """Of an array whose blocks each hold several."""
    return each(op, partial(_result, number), [together], chunks, dtype)


def chained(
    op: str, step: Callable[..., Any], start: Any, given: Sequence[Any], axis: int, reverse: bool, kept: Sequence[Sizes]
) -> Any:
    """The states at both ends of an axis and between its blocks. `step` gives each from the last and those blocks.

    `kept` has the chunks that one state for each block would have.
    """
    name, count = f"{op}-chain-{tokenize(step, start, given, axis, reverse)}", len(kept[axis])
    tasks: dict[Any, Any] = {}
    for place in np.ndindex(*map(len, kept)):
        keys = [(name, *place[:axis], k, *place[axis + 1 :]) for k in (place[axis], place[axis] + 1, count * reverse)]
        before, after = keys[1::-1] if reverse else keys[:2]
        sources = [(x.name, *(min(k, n - 1) for k, n in zip(place, x.numblocks, strict=True))) for x in given]
        tasks |= {keys[2]: start, after: (step, before, *sources)}
    chunks = (*kept[:axis], (1,) * (count + 1), *kept[axis + 1 :])
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=given)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), start.dtype))


def _common(op: str, options: Sequence[Sizes]) -> Sizes:
    """Blocks that lie within those of all the arrays."""
    first, *others = options or [(1,)]
    if math.isnan(sum(map(sum, options))):
        if not all(len(sizes) == len(first) and math.isnan(sum(sizes)) for sizes in options):
            raise extents.needed(op)
    elif any(sizes != first for sizes in others):
        ends = sorted({0, *(end for sizes in options for end in accumulate(sizes))})
        return tuple(np.diff(ends).tolist()) or (0,)
    return first


def _spread(op: str, unknown: Sequence[Sequence[bool]], *blocks: Any) -> Any:
    """The first block in the shape of them all. Along an unknown axis, a block of one element must not repeat."""
    given = [extents.on_host(op, block) for block in blocks]
    for axis, flags in enumerate(zip(*unknown, strict=True)):
        if len({x.shape[axis] for x, flag in zip(given, flags, strict=True) if flag}) > 1:
            raise ValueError(f"{op}: the Dask arrays' chunks differ in size; call their compute_chunk_sizes() first")
    shape = shapes.broadcast(op, [x.shape for x in given])
    return given[0] if given[0].shape == shape else np.broadcast_to(given[0], shape)


def _with_blocks(function: Callable[..., Any], operands: Sequence[Any], ranks: dict[int, int], *blocks: Any) -> Any:
    """The first block only stands for the check that they all fit. The others get back their own number of axes."""
    filled = {k: x.reshape(x.shape[x.ndim - ranks[k] :]) for k, x in zip(ranks, blocks[1:], strict=True)}
    return function(*(filled.get(k, operand) for k, operand in enumerate(operands)))


def _result(number: int, results: Any) -> Any:
    items = list(results.values()) if isinstance(results, dict) else results
    return np.asarray(items[number] if isinstance(items, tuple | list) else items)
