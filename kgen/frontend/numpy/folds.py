"""A spec's reduction or scan, of tensors."""

import operator
import os
from collections.abc import Sequence
from functools import cache

from kgen.frontend.numpy import windows
from kgen.ir import tensor
from kgen.ir.dtypes import BOOL, DType
from kgen.ir.symbols import Dims, Symbols
from kgen.ir.tensor import Tensor
from kgen.spec import catalog, loader
from kgen.spec.catalog import Catalog
from kgen.spec.model import Reduce, Scan
from kgen.spec.programs import FoldProgram, program_of

# The longest B for which one kernel makes several passes. A longer one would leave the cache between them.
LONGEST_ROW, LONGEST_COLUMN = 1 << 17, 1 << 10


@cache
def numpy_specs() -> Catalog:
    return Catalog([loader.read(os.path.join(os.path.dirname(__file__), "specs.toml"))])


def catalog_of(name: str) -> Catalog:
    return catalog.builtin() if name in catalog.builtin().specs else numpy_specs()


def program_named(name: str, dtype: DType) -> FoldProgram:
    specs = catalog_of(name)
    program: FoldProgram = program_of(specs, specs.specs[name], dtype, ())
    return program


def fold(
    program: FoldProgram,
    parts: Sequence[Tensor],
    axes: Sequence[int],
    keepdims: bool = False,
    *,
    any_length: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> list[Tensor]:
    """`axes` count from 0. With `any_length`, a reduction that would refuse an empty axis gives its `init` there."""
    symbols, spec = parts[0].symbols, program.spec
    dims = symbols.broadcast([part.dims for part in parts])
    needs_elements = isinstance(spec, Reduce) and spec.empty == "error" and not any_length
    if needs_elements and not symbols.expects(operator.truth, symbols.size(dims[axis] for axis in axes)):
        raise ValueError(f"{symbols.name}: {spec.name} is over an empty axis, so there is no result")
    along, scans = frozenset(axis - len(dims) for axis in axes), isinstance(spec, Scan)
    may_slide = not (scans or all(x.is_plain for x in parts) or program.read.uses("index"))
    if may_slide and (found := windows.fold(program, parts, axes)):
        return found if keepdims else [tensor.without(x, axes) for x in found]
    fits_cache = not scans and program.commutative and _fits_cache(symbols, dims, axes)
    op = tensor.Fold(program, dims, along, scans, exclusive, reverse, needs_elements, fits_cache)
    return tensor.folded(op, parts, keepdims)


def _fits_cache(symbols: Symbols, dims: Dims, axes: Sequence[int]) -> bool:
    long = [axis for axis, dim in enumerate(dims) if dim is not None]
    if set(long).isdisjoint(axes):
        return False
    length, longest = symbols.size(dims[axis] for axis in axes), LONGEST_ROW if long[-1] in axes else LONGEST_COLUMN
    if not symbols.expects(operator.truth, length):
        return False
    if symbols.is_portable:  # either kernel is right for any length
        return bool(symbols.values[length] <= longest)
    return symbols.expects(operator.le, length, symbols.constant(longest))


def any_of(flags: Tensor) -> Tensor:
    return fold(program_named("any", BOOL), [flags], range(len(flags.dims)))[0]
