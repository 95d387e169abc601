"""Finds the rolling folds among the reductions of views such as `sliding_window_view` gives."""

from collections.abc import Sequence

from kgen.ir import sections, tensor
from kgen.ir.sections import Section
from kgen.ir.tensor import Tensor, walk
from kgen.spec import catalog
from kgen.spec.programs import FoldProgram
from kgen.transforms import demands

_POINTWISE = ("map", "primitive", "cast", "bitcast", "layout")
_SEPARABLE = ("sum", "mean", "min", "max", "nanmin", "nanmax")  # over several axes, they can take one at a time


def node(program: FoldProgram, parts: Sequence[Tensor], axis: int, window: int) -> tensor.Fold:
    """With a result at each element. The axis is counted from the end."""
    dims = parts[0].symbols.broadcast([x.dims for x in parts])
    return tensor.Fold(program, dims, frozenset([axis]), False, over="rolling", size=window, kept=(dims[axis],))


def fold(program: FoldProgram, parts: Sequence[Tensor], axes: Sequence[int]) -> list[Tensor] | None:
    """The reduction over some axes, which stay, if each is that of windows that slide by one. Axes count from 0.

    `index` is then the position in the array, and not in the window.
    """
    found = {along: axis for axis in axes if (along := slid_along(parts, axis)) is not None and along not in axes}
    is_separable = any(program.spec is catalog.builtin().specs.get(name) for name in _SEPARABLE)
    is_refolded = program.sequential or program.read.uses("count")
    if not found or len(found) < len(axes) or is_refolded or (len(axes) > 1 and not is_separable):
        return None
    symbols = parts[0].symbols
    shape = symbols.fix(symbols.broadcast([x.dims for x in parts]))
    whole = tuple([1 if d in axes else n + shape[found[d]] - 1 if d in found else n for d, n in enumerate(shape)])
    made: dict[Tensor, Tensor] = {}
    for leaf in _leaves(parts):
        source, part = _viewed(leaf, shape)
        part = sections.section(part.start, whole, part.steps).unrepeated()
        order = part.axes(source.shape)
        made[leaf] = source.sliced(part) if order is None else source.arranged(order)
    for x in walk(parts, made.__contains__):
        args = tuple([made[arg] for arg in x.args])
        made[x] = args[0] if x.op == "layout" else Tensor(symbols, x.op, args, x.dtype, _dims_of(args), x.attribute)
    results = [made[x].broadcast_to(symbols.fixed(whole)) for x in parts]
    for along, axis in found.items():
        op = node(program, results, along - len(shape), shape[axis])
        results = tensor.folded(op._replace(kept=symbols.fixed([shape[along]])), results)
    return results


def slid_along(parts: Sequence[Tensor], axis: int) -> int | None:
    """The axis along which all that they read moves just as it does along `axis`."""
    if all(x.is_plain for x in parts):
        return None
    symbols, leaves = parts[0].symbols, _leaves(parts)
    shape = symbols.shape(symbols.broadcast([x.dims for x in parts]))
    if any(leaf.op == "index" for leaf in leaves):
        return None
    steps = list(zip(*(_viewed(leaf, shape)[1].steps for leaf in leaves), strict=True))
    slides = any(map(any, steps[axis]))
    return next((d for d, own in enumerate(steps) if slides and d != axis and own == steps[axis]), None)


def _leaves(parts: Sequence[Tensor]) -> list[Tensor]:
    inner = list(walk(parts, lambda x: x.op not in _POINTWISE))
    return [x for x in dict.fromkeys([*parts, *(arg for x in inner for arg in x.args)]) if x.op not in _POINTWISE]


def _viewed(leaf: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Section]:
    source, part = demands.source(leaf)
    return source, part.then(sections.whole(shape).of_operand(leaf.shape))


def _dims_of(args: Sequence[Tensor]) -> tuple[int | None, ...]:
    return args[0].symbols.broadcast([x.dims for x in args])
