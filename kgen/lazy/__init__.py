"""Ops on Dask arrays. They give Dask arrays, and nothing is compiled or run until those are computed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kgen.fusion.function import Fused
from kgen.fusion.recording import record
from kgen.lazy import blocks, extents, recordings, steps
from kgen.runtime.calls import Call
from kgen.runtime.elemwise import ElemwiseCall
from kgen.runtime.folds import FoldCall


def call(op: Call[Any], operands: Sequence[Any]) -> Any:
    name, arity = op.spec.name, len(getattr(op.spec, "args", ()))
    if not isinstance(op, ElemwiseCall | FoldCall):
        raise TypeError(f"{name}: cannot take a Dask array; compute it first, or use Dask's own indexing")
    _refuse_out(name, operands[-1])
    if isinstance(op, FoldCall):

        def folded(*inputs: Any) -> Any:
            return op(*inputs, *operands[arity:])

        folded.__name__ = name
        inputs = [x if type(x) in (int, float) else blocks.as_lazy(name, x) for x in operands[:arity]]
        return fused(Fused(folded), inputs, (), None)
    made = op.library.map_program(op.kernel(*(extents.stand_in(name, x) for x in operands))).outputs.values()
    results = blocks.elementwise(name, op, operands, [dtype.numpy for dtype in made])
    return results[0] if len(results) == 1 else tuple(results)


def fused(function: Fused, values: Sequence[Any], keywords: Sequence[str], out: Any) -> Any:
    """An elementwise function is called on each block. Any other is taken kernel by kernel."""
    name = function.name
    _refuse_out(name, out)
    stand_ins = [function.normalised(extents.stand_in(name, value)) for value in values]
    with extents.explaining(name, values):
        recording = record(function.function, stand_ins, keywords, rows=False, spare=steps.SPARE_OPERANDS)
    if recording.is_elementwise:
        dtypes = [source.dtype.numpy for source in recording.results]
        results = blocks.elementwise(name, partial(_with_keywords, function, keywords), values, dtypes)
    else:
        results = recordings.Run(name, recording, values, stand_ins).results()
    return recording.container(results) if recording.container else results[0]


def _with_keywords(function: Any, keywords: Sequence[str], *values: Any) -> Any:
    count = len(values) - len(keywords)
    return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))


def _refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise TypeError(f"{name}: Dask arrays are lazy, so out= cannot be used with them; use dask.array.store")
