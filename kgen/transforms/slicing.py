"""Moves slices down to the arrays in memory, so that a stencil is a map over shifted operands."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from kgen.ir import tensor as tensors
from kgen.ir.dtypes import INT64
from kgen.ir.sections import Section
from kgen.ir.tensor import LAST, Input, Tensor
from kgen.transforms import demands
from kgen.transforms.demands import BARRIERS, MOVES


class Sliced(NamedTuple):
    """The source of a parameter that is a section of another's."""

    source: Hashable
    part: Section | None  # None for the whole
    piece_of: Hashable = None  # keeps a piece apart from an equal operand, as it is in the other regions


class Literal(NamedTuple):
    """The source of a parameter that is a constant."""

    bits: bytes


class Placed(NamedTuple):
    """The source of a number that says where a table is in memory: its stride along an axis, or else its address."""

    table: Sliced
    axis: int | None


class _Item(NamedTuple):
    tensor: Tensor
    part: Section
    piece_of: Hashable = None  # the concatenation that it is a piece of, with nothing computed in between


def sliced(root: Tensor, part: Section, memory: Mapping[Tensor, Tensor]) -> Tensor:
    """That section of `root`, which lies within one piece of each concatenation. `memory` has parameters to read."""
    first = _Item(root, part)
    stack, needs, made = [first], dict[_Item, list[_Item]](), dict[_Item, Tensor]()
    while stack:
        if (item := stack[-1]) not in needs:
            needs[item] = _needs(item, memory)
            stack += [each for each in reversed(needs[item]) if each not in made]
        elif stack.pop() not in made:
            made[item] = _made(item, [made[each] for each in needs[item]], memory)
    result = made[first]
    result = _as_parameter(result, None) if result.op == "constant" else result  # so that all fills share a kernel
    return result.broadcast_to(root.symbols.fixed(part.shape))


def _needs(item: _Item, memory: Mapping[Tensor, Tensor]) -> list[_Item]:
    tensor, part, piece_of = item
    if tensor in memory or 0 in part.shape:
        return []
    if tensor.op == "concatenate":
        ((piece, own),) = demands.pieces(tensor, part)
        return [_Item(piece, own, piece_of or (tensor, part))]
    return [_Item(*each, piece_of if tensor.op in MOVES else None) for each in demands.arguments(tensor, part)]


def _made(item: _Item, args: Sequence[Tensor], memory: Mapping[Tensor, Tensor]) -> Tensor:
    """It may have fewer elements than the section, and broadcast to that."""
    (tensor, part, piece_of), symbols = item, item.tensor.symbols
    tensor, piece_of = memory.get(tensor, tensor), piece_of if part.shape else None
    op, dtype = tensor.op, tensor.dtype
    if op == "empty" or 0 in part.shape:
        return _as_parameter(Tensor(symbols, "constant", (), dtype, (), bytes(dtype.size)), piece_of)
    if op == "parameter":
        return _read(tensor, part, piece_of)
    if op in ("constant", "index"):
        return _as_parameter(tensor, piece_of) if piece_of else tensor
    if op in MOVES or op == "concatenate":
        return args[0]
    if op in BARRIERS:
        args = [new.broadcast_to(old.dims) for new, old in zip(args, tensor.args, strict=True)]
        made = Tensor(symbols, op, tuple(args), dtype, tensor.dims, tensor.attribute)
    elif op == "gather":
        made = _loaded(tensor, args, memory)
    elif op == "layout":
        args = [arg.broadcast_to(symbols.fixed(part.shape)) for arg in args]
        made = Tensor(symbols, op, tuple(args), dtype, args[0].dims)
    else:
        made = Tensor(symbols, op, tuple(args), dtype, symbols.broadcast([x.dims for x in args]), tensor.attribute)
    made.line = tensor.line
    return made.arranged(part.axes(tensor.shape) or ()) if op in BARRIERS else made


def _read(parameter: Tensor, part: Section, piece_of: Hashable) -> Tensor:
    symbols, (name, order, source) = parameter.symbols, parameter.attribute
    part = part.unrepeated()
    axes = part.axes(parameter.shape)
    if not piece_of and axes is not None:
        is_same = not parameter.dims or axes == tuple(d if d is None else k for k, d in enumerate(parameter.dims))
        return parameter if is_same else parameter.arranged(axes)
    if not parameter.dims:
        return _number(parameter, source, piece_of)
    name, order = ("part", LAST) if piece_of else (name, order)
    given = Input(name, order, Sliced(source, part, piece_of))
    return Tensor(symbols, "parameter", (), parameter.dtype, symbols.fixed(part.shape), given)


def _as_parameter(constant: Tensor, piece_of: Hashable) -> Tensor:
    return _number(constant, Literal(constant.attribute), piece_of)


def _number(number: Tensor, source: Hashable, piece_of: Hashable) -> Tensor:
    """A piece has an axis, as it has in the regions where it is no number."""
    symbols, part = number.symbols, Section((), (1,), ((),)) if piece_of else None
    given = Input("part", LAST, Sliced(source, part, (piece_of, number.dtype)))
    return Tensor(symbols, "parameter", (), number.dtype, (None,) * bool(piece_of), given)


def _loaded(gather: Tensor, indices: Sequence[Tensor], memory: Mapping[Tensor, Tensor]) -> Tensor:
    """A kernel pads its operands with zeros, which so make the null address."""
    symbols, (table, part) = gather.symbols, demands.source(gather.args[0], memory)
    where = Sliced(memory.get(table, table).attribute.source, part)

    def number(name: str, axis: int | None) -> Tensor:
        return Tensor(symbols, "parameter", (), INT64, (), Input(name, LAST, Placed(where, axis)))

    address = number("table", None)
    for axis, index in enumerate(indices):
        offset = tensors.primitive("*", [index, number("stride", axis)], INT64)
        address = tensors.primitive("+", [address, offset], INT64)
    return Tensor(symbols, "load", (address,), gather.dtype, address.dims)
