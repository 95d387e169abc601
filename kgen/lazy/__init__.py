"""Ops on Dask arrays. They give Dask arrays, and nothing is compiled or run until those are computed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kgen.fusion.function import Fused
from kgen.lazy import blocks, folds
from kgen.runtime.calls import Call
from kgen.runtime.elemwise import ElemwiseCall
from kgen.runtime.folds import FoldCall


def call(op: Call[Any], operands: Sequence[Any]) -> Any:
    name = op.spec.name
    if not isinstance(op, ElemwiseCall | FoldCall):
        raise TypeError(f"{name}: cannot take a Dask array; compute it first, or use Dask's own indexing")
    _refuse_out(name, operands[-1])
    stand_ins = [blocks.stand_in(name, operand) for operand in operands]
    if isinstance(op, FoldCall):
        results = folds.fold(op, operands, op.prepare(*stand_ins))
    else:
        made = op.library.map_program(op.kernel(*stand_ins)).outputs.values()
        results = blocks.elementwise(name, op, operands, [dtype.numpy for dtype in made])
    return results[0] if len(results) == 1 else tuple(results)


def fused(function: Fused, values: Sequence[Any], keywords: Sequence[str], out: Any) -> Any:
    """An elementwise function runs fused on each block. Any other is applied to the Dask arrays op by op."""
    name = function.name
    _refuse_out(name, out)
    stand_ins = [function.normalised(blocks.stand_in(name, value)) for value in values]
    recording = function.recording_for(stand_ins, keywords)[0]
    if not recording.is_elementwise:
        return _with_keywords(function.function, keywords, *values)
    dtypes = [source.dtype.numpy for source in recording.results]
    results = blocks.elementwise(name, partial(_with_keywords, function, keywords), values, dtypes)
    return recording.container(results) if recording.container else results[0]


def _with_keywords(function: Any, keywords: Sequence[str], *values: Any) -> Any:
    count = len(values) - len(keywords)
    return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))


def _refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise TypeError(f"{name}: Dask arrays are lazy, so out= cannot be used with them; use dask.array.store")
