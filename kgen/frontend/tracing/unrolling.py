"""Unrolls a reduction along short axes: the coordinates of all pairs of points, or the windows of a pooling.

As an expression, it joins the fold or the map around it.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence

from kgen import tuning
from kgen.ir import sections
from kgen.ir.dtypes import INT64
from kgen.ir.scalar import Function
from kgen.ir.symbols import Dims
from kgen.ir.tensor import Fold, Tensor, walk
from kgen.schedule.buffers import extents_of

_POINTWISE = ("map", "primitive", "cast", "bitcast", "broadcast")

Take = Callable[[Tensor, int, int], Tensor]


class Unrolling:
    """`new` has what stands for each tensor. Those in `planes` have to be stored."""

    def __init__(self, roots: Sequence[Tensor]) -> None:
        self.new: dict[Tensor, Tensor] = {}
        self.planes: dict[tuple[Tensor, int], Tensor] = {}  # for an array and its short axis, a copy with that first
        self._columns: dict[tuple[Tensor, int, int], Tensor] = {}
        self._unrolled: set[Tensor] = set()  # and those that a kernel computes from them
        for old in walk(roots):
            args = tuple([self.new[arg] for arg in old.args])
            x = old if args == old.args else _like(old, args, old.dims)
            if _is_reduction(x) and _is_of_outer_product(x):
                self._unrolled.add(x := self._as_expression(x, self._plane))
            elif _is_reduction(x) and _is_pooling(x):
                x = self._as_expression(x, _slice)
            elif _is_reduction(x) and not self._unrolled.isdisjoint(args):
                x = self._around(x)
            elif x.op in (*_POINTWISE, "view") and not self._unrolled.isdisjoint(args):
                self._unrolled.add(x)
            self.new[old] = x

    def _as_expression(self, x: Tensor, take: Take) -> Tensor:
        from kgen.gradients import terms
        from kgen.spec import derivatives

        (op, key), symbols = x.attribute, x.symbols
        axes, functions = sorted(op.axes), derivatives.of_fold(op.program, op.raw)
        extents = symbols.fix(tuple([op.dims[axis] for axis in axes]))
        count = terms.constant(symbols, math.prod(extents), INT64)

        def of(function: Function, **leaves: dict[str, Tensor]) -> dict[str, Tensor]:
            fields = {f"{side}.{name}": y for side, state in leaves.items() for name, y in state.items()}
            return terms.expanded(symbols, function, {**given, **fields, "count": count})

        given: dict[str, Tensor] = {}
        needs_init = op.program.sequential or op.program.float_sums  # a sum of -0.0 is 0.0
        state = of(op.program.init(op.program.state))
        for number, place in enumerate(itertools.product(*map(range, extents))):
            given = dict(zip(op.program.inputs, x.args, strict=True))
            for axis, k in zip(axes, place, strict=True):
                given = {name: self._column(arg, axis, k, take) for name, arg in given.items()}
            given["index"] = terms.constant(symbols, number, INT64)
            read = of(functions.read)
            state = of(functions.apply, a=state, b=read) if number or needs_init else read
        result = of(functions.write, a=state)[key].cast(x.dtype).broadcast_to(x.dims).copied()
        result.line = x.line
        return result

    def _around(self, x: Tensor) -> Tensor:
        """The fold of an unrolled expression, in a form that has a long axis last."""
        op, symbols = x.attribute[0], x.symbols
        shape = symbols.fix(op.dims)
        last = max(axis for axis in range(-len(shape), 0) if shape[axis] != 1)
        if last not in op.axes and shape[last] <= tuning.LONGEST_UNROLLED:
            narrower = op._replace(dims=_without(op.dims, last))
            parts = [
                _fold(x, narrower, [self._column(arg, last, k, self._plane) for arg in x.args])
                for k in range(shape[last])
            ]
            return Tensor(symbols, "concatenate", tuple(parts), x.dtype, x.dims, len(shape) + last)
        if op.axes != {last} or shape[last] >= tuning.LONG_AXIS:
            return x
        order = _with_first(last, len(shape))
        turned = op._replace(dims=tuple([op.dims[axis] for axis in order]), axes=frozenset([-len(shape)]))
        return _turned_back(_fold(x, turned, [arg.broadcast_to(op.dims).arranged(order) for arg in x.args]), order)

    def _column(self, x: Tensor, axis: int, k: int, take: Take) -> Tensor:
        """Element k of that axis, which is counted from the end and stays. `take` gives it of a leaf."""

        def is_done(y: Tensor) -> bool:
            return not _has(y.dims, axis) or (y, axis, k) in self._columns

        def is_end(y: Tensor) -> bool:
            if y.op not in _POINTWISE and not is_done(y):
                self._columns[y, axis, k] = take(y, axis, k)
            return is_done(y)

        for y in walk([x], is_end):
            args = [self._columns.get((arg, axis, k), arg) for arg in y.args]
            self._columns[y, axis, k] = _like(y, args, _without(y.dims, axis))
        return self._columns.get((x, axis, k), x)

    def _plane(self, x: Tensor, axis: int, k: int) -> Tensor:
        """It is read many times over, so it comes from a copy in which it is contiguous."""
        order = _with_first(axis, len(x.dims))
        planes = self.planes.setdefault((x, axis), x.arranged(order).copied().in_c_order())
        part = sections.box([k, *[0] * (len(order) - 1)], (1, *x.symbols.fix(planes.dims)[1:]))
        return _turned_back(planes.sliced(part), order)


def _is_reduction(x: Tensor) -> bool:
    if x.op != "fold" or (op := x.attribute[0]).scans or op.over or op.kernel:
        return False
    return all(y.op != "index" for y in walk(x.args, lambda y: y.op == "fold")) and 0 not in x.symbols.shape(op.dims)


def _is_of_outer_product(x: Tensor) -> bool:
    """Its result would be far larger than its operands. Extents are guarded only where the graph has the right form."""
    op, long = x.attribute[0], _long_axes(x)
    if len(long) < 3 or op.axes != {long[-1]} or _has_storage_floats(x):
        return False
    inner = [x, *walk(x.args, lambda y: y.op not in _POINTWISE)]
    sources = [arg for y in inner for arg in y.args if arg.op not in _POINTWISE]
    if any(all(_has(y.dims, axis) for axis in long[:-1]) for y in sources):
        return False
    return _is_short_and_large(x, tuning.LONGEST_UNROLLED)


def _is_pooling(x: Tensor) -> bool:
    """Its last axis is folded, and another with one between them that is not."""
    op, long = x.attribute[0], _long_axes(x)
    if len(long) < 3 or [axis in op.axes for axis in long[-3:]] != [True, False, True] or _has_storage_floats(x):
        return False
    return _is_short_and_large(x, tuning.LARGEST_POOL)


def _long_axes(x: Tensor) -> list[int]:
    return list(extents_of(x.attribute[0].dims))


def _has_storage_floats(x: Tensor) -> bool:
    program = x.attribute[0].program
    return any(dtype.is_storage for dtype in (*program.inputs.values(), *program.state.values(), x.dtype))


def _is_short_and_large(x: Tensor, most: int) -> bool:
    op, symbols = x.attribute[0], x.symbols
    folded = symbols.size(tuple([op.dims[axis] for axis in op.axes]))
    is_short = symbols.expects(operator.le, folded, symbols.constant(most))
    return is_short and symbols.expects(operator.ge, symbols.size(x.dims), symbols.constant(tuning.WORTH_SPECIALISING))


def _slice(x: Tensor, axis: int, k: int) -> Tensor:
    places = range(-len(x.dims), 0)
    shape = [1 if own == axis else n for own, n in zip(places, x.symbols.fix(x.dims), strict=True)]
    return x.sliced(sections.box([k * (own == axis) for own in places], tuple(shape)))


def _has(dims: Dims, axis: int) -> bool:
    return len(dims) >= -axis and dims[axis] is not None


def _without(dims: Dims, axis: int) -> Dims:
    return tuple([None if own == axis else dim for own, dim in enumerate(dims, -len(dims))])


def _with_first(axis: int, ndim: int) -> list[int]:
    return sorted(range(ndim), key=lambda own: own != ndim + axis)


def _turned_back(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.arranged(map(order.index, range(len(order))))


def _like(x: Tensor, args: Sequence[Tensor], dims: Dims, attribute: object = None) -> Tensor:
    made = Tensor(x.symbols, x.op, tuple(args), x.dtype, dims, attribute or x.attribute)
    made.line = x.line
    return made


def _fold(x: Tensor, op: Fold, args: Sequence[Tensor]) -> Tensor:
    return _like(x, args, op.result_dims, (op, x.attribute[1]))
