"""Ops and fused functions on Dask arrays. Nothing is compiled or run until the results are computed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from kgen.frontend.fused import Fused
from kgen.frontend.ops.elemwise import ElemwiseOp
from kgen.frontend.ops.folds import FoldOp
from kgen.interop.dask import blocks, extents, rows, schedules, steps
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Graph
from kgen.schedule.scheduler import Options, schedule


class Dask:
    placeholder = staticmethod(extents.placeholder)

    def call(self, op: Any, operands: Sequence[Any]) -> Any:
        name, arity = op.name, len(getattr(op.spec, "args", ()))
        if not isinstance(op, ElemwiseOp | FoldOp):
            raise TypeError(f"{name}: cannot take a Dask array; compute it first, or use Dask's own indexing")
        if operands[-1] is not None:
            raise _no_out(name)
        if isinstance(op, FoldOp):

            def folded(*inputs: Any) -> Any:
                return op(*inputs, *options)

            folded.__name__, options = name, tuple(operands[arity:])
            return Fused(folded)(*(x if type(x) in (int, float) else blocks.as_lazy(name, x) for x in operands[:arity]))
        made = op.library.map_program(op.kernel(*(extents.placeholder(name, x) for x in operands))).outputs.values()
        results = blocks.elementwise(name, op, operands, [dtype.numpy for dtype in made])
        return results[0] if len(results) == 1 else tuple(results)

    def options(self, given: Options) -> Options:
        return given._replace(specialises=False, spare=steps.SPARE_OPERANDS)

    @contextmanager
    def tracing(self, symbols: Symbols, leaves: Sequence[Any], out: Any) -> Iterator[None]:
        if out is not None:
            raise _no_out(symbols.name)
        with extents.explaining(symbols.name, leaves):
            yield
        if symbols.shows_shapes and extents.are_unknown(leaves):
            raise extents.needed(symbols.name)

    def run(self, graph: Graph, options: Options, sizes: Sequence[int], parameters: Sequence[Any]) -> list[Any]:
        try:
            return schedules.Run(options.name, sizes, parameters).results(schedule(graph, options))
        except rows.CutRowsError:
            return schedules.Run(options.name, sizes, parameters).results(schedule(graph, options._replace(rows=False)))

    def checked(self, array: Any, flag: Any, verify: Callable[[Any], None]) -> Any:
        return blocks.each("check", partial(_checked, verify), [array, flag], array.chunks, array.dtype)


def _checked(verify: Callable[[Any], None], block: Any, flag: Any) -> Any:
    verify(flag)
    return block


def _no_out(name: str) -> TypeError:
    return TypeError(f"{name}: Dask arrays are lazy, so out= cannot be used with them; use dask.array.store")
