"""The kinds of tensor that only a whole program has. None of them reaches the scheduler.

| op      | its arguments                                   | its attribute                                  |
|---------|-------------------------------------------------|------------------------------------------------|
| update  | an array, and the new values of a section of it | that `Section`                                 |
| scatter | an array, values, and indices of its first axes | whether they are added, and not assigned       |
| product | two stacks of matrices                          | none                                           |
| stored  | a tensor, which is in memory from here on       | none                                           |
| check   | a tensor, and the numbers of a `Check`          | that check's `verify`                          |
| opaque  | a library step's result, and its operands       | its name                                       |
| size    | none                                            | the dims whose product it is                   |
| array   | none                                            | a `Snapshot`, which is part of the program     |

The first five are *anchors*: they are computed in the order in which they were made, and all else when it is needed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from kgen.frontend.numpy.values import Check
from kgen.gradients import terms
from kgen.ir import sections, tensor
from kgen.ir.sections import Section
from kgen.ir.symbols import Dims, Symbols
from kgen.ir.tensor import Tensor, walk
from kgen.transforms import demands

WRITES = ("update", "scatter")
ANCHORS = (*WRITES, "product", "stored", "check")
PASSED_ON = ("check", "layout")  # their values are their first arguments', whatever the others are
_IN_MEMORY = (*WRITES, "product", "stored", "parameter", "array", "constant", "empty", "iota")


def _anchored(x: Tensor, anchors: list[Tensor]) -> Tensor:
    anchors.append(x)
    return x


def stored(x: Tensor, anchors: list[Tensor]) -> Tensor:
    if demands.source(x)[0].op in _IN_MEMORY:
        return x
    return _anchored(Tensor(x.symbols, "stored", (x,), x.dtype, x.dims), anchors)


def checked(x: Tensor, check: Check | None, anchors: list[Tensor]) -> Tensor:
    if not check:
        return x
    return _anchored(Tensor(x.symbols, "check", (x, *check.numbers), x.dtype, x.dims, check.verify), anchors)


def updated(old: Tensor, part: Section, new: Tensor, anchors: list[Tensor]) -> Tensor:
    if part == sections.whole(old.shape):
        return new if new.op in WRITES and new.dtype == old.dtype else new.cast(old.dtype).copied()
    if 0 in part.shape:
        return old
    return _anchored(Tensor(old.symbols, "update", (old, new.cast(old.dtype)), old.dtype, old.dims, part), anchors)


def scattered(old: Tensor, new: Tensor, indices: Sequence[Tensor], adds: bool, anchors: list[Tensor]) -> Tensor:
    """With an index for each axis, as a gather has them, the last are left out where they only count."""
    own, whole = list(indices), 0
    while len(indices) == len(old.dims) and len(own) > 1 and _only_counts(own, old, new, whole):
        own, whole = own[:-1], whole + 1
    own = [x.arranged(range(len(x.dims) - whole)) if whole else x for x in own]
    return _anchored(Tensor(old.symbols, "scatter", (old, new, *own), old.dtype, old.dims, adds), anchors)


def _only_counts(indices: Sequence[Tensor], old: Tensor, new: Tensor, after: int) -> bool:
    *others, last = indices
    length, source = old.shape[-1 - after], last.args[0] if last.op == "view" else last
    is_own = len(new.dims) > after and all(len(x.dims) > after and x.dims[-1 - after] is None for x in others)
    return is_own and last.shape == (length, *[1] * after) and (source.op == "iota" or length == 1)


def gathered(table: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Along its first axes."""
    after = len(table.dims) - len(indices)
    every = [x.arranged([*range(len(x.dims)), *[None] * after]) if after else x for x in indices]
    every += [terms.positions(table.symbols, table.dims, axis) for axis in range(-after, 0)]
    dims = table.symbols.broadcast([x.dims for x in every])
    return Tensor(table.symbols, "gather", (table, *every), table.dtype, dims)


def product(a: Tensor, b: Tensor, anchors: list[Tensor]) -> Tensor:
    dims = (*a.symbols.broadcast([a.dims[:-2], b.dims[:-2]]), a.dims[-2], b.dims[-1])
    return _anchored(Tensor(a.symbols, "product", (a, b), a.dtype, dims), anchors)


def tensor_of(symbols: Symbols, node: tensor.Node, args: Sequence[Tensor], extents: Sequence[int]) -> Tensor:
    """`extents` has a symbol for each of the graph's."""

    def own(dims: Dims) -> Dims:
        return tuple([dim if dim is None else extents[dim] for dim in dims])

    attribute: Any = own(node.attribute) if node.op == "size" else node.attribute
    if node.op == "fold":
        attribute = attribute[0].renumbered(own), attribute[1]
    return Tensor(symbols, node.op, tuple(args), node.dtype, own(node.dims), attribute)


def outputs_of(x: Tensor) -> dict[str, Tensor]:
    """All of an op's, given one."""
    op, key = x.attribute
    return {each.attribute[1]: each for each in tensor.mapped(op, x.args)} | {key: x}


def replaced(
    roots: Sequence[Tensor], replacements: Mapping[Tensor, Tensor], *, keeps_checks: bool = False
) -> dict[Tensor, Tensor]:
    """For each tensor under the roots, the same with others in place of some."""
    new = dict(replacements)
    for x in walk(roots, replacements.__contains__):
        if x.op == "check" and not keeps_checks:
            new[x] = new[x.args[0]]
        else:
            new[x] = Tensor(x.symbols, x.op, tuple([new[arg] for arg in x.args]), x.dtype, x.dims, x.attribute)
            new[x].line = x.line
    return new
