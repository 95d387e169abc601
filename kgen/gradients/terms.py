"""Builds the tensors of a backward pass. Storage floats are float32 there."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from kgen.frontend.numpy import creation, folds
from kgen.ir import tensor
from kgen.ir.dtypes import INT64, DType
from kgen.ir.scalar import Function, Node
from kgen.ir.symbols import Dims, Symbols
from kgen.ir.tensor import Tensor
from kgen.spec import derivatives
from kgen.spec.programs import FoldProgram


def constant(symbols: Symbols, value: float, dtype: DType) -> Tensor:
    return Tensor(symbols, "constant", (), dtype, (), np.array(value, dtype.numpy).tobytes())


def zeros(like: Tensor) -> Tensor:
    return constant(like.symbols, 0, like.dtype.working).broadcast_to(like.dims)


def is_one(x: Tensor) -> bool:
    while x.op == "broadcast":
        x = x.args[0]
    return x.op == "constant" and x.attribute == np.ones((), x.dtype.numpy).tobytes()


def size(symbols: Symbols, dims: Dims) -> Tensor:
    return Tensor(symbols, "size", (), INT64, (), dims)


def number(symbols: Symbols, value: int) -> Tensor:
    """Kernels take it as a parameter, so other values share them."""
    return Tensor(symbols, "size", (), INT64, (), (symbols.constant(value),))


def taken(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """At some positions along an axis, which is counted from the end. The index lies along that axis."""
    symbols = x.symbols
    every = [index if k == axis else positions(symbols, x.dims, k) for k in range(-len(x.dims), 0)]
    return Tensor(symbols, "gather", (x, *every), x.dtype, symbols.broadcast([each.dims for each in every]))


def positions(symbols: Symbols, dims: Dims, axis: int) -> Tensor:
    """Along an axis, which is counted from the end."""
    return creation.iota(symbols, symbols.shape(dims)[axis]).arranged([0, *[None] * (-1 - axis)])


def expanded(symbols: Symbols, function: Function, leaves: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Its results, with a tensor for each primitive."""
    made: dict[Node, Tensor] = {}
    for node in function.nodes():
        args, dtype = [made[arg] for arg in node.args], node.dtype.working
        if node.op in ("input", "uniform"):
            made[node] = leaves[node.value].cast(dtype)
        elif node.op == "const":
            made[node] = constant(symbols, node.value, dtype)
        elif node.op == "cast":
            made[node] = args[0].cast(node.dtype).cast(dtype)
        elif node.op == "call":
            made[node] = tensor.mapped(tensor.Map(derivatives.program_called(node.value)), args)[0].cast(dtype)
        elif node.op == "*" and any(map(is_one, args)):
            made[node] = args[is_one(args[0])].broadcast_to(symbols.broadcast([x.dims for x in args]))
        else:
            made[node] = tensor.primitive(node.op, args, dtype)
    return {name: made[node] for name, node in function.results.items()}


def formula(text: str, **leaves: Tensor) -> Tensor:
    """An expression in the language of specs."""
    function = _parsed(text, tuple([(name, x.dtype.working) for name, x in leaves.items()]))
    return expanded(next(iter(leaves.values())).symbols, function, leaves)[""]


@lru_cache(1024)
def _parsed(text: str, leaves: tuple[tuple[str, DType], ...]) -> Function:
    return derivatives.parsed(text, dict(leaves))


def added(parts: Sequence[Tensor]) -> Tensor:
    first, *others = parts
    for other in others:
        first = tensor.primitive("+", [first, other], first.dtype)
    return first


def sum_of(dtype: DType) -> FoldProgram:
    return folds.program_named("sum", dtype)


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes count from 0, and stay."""
    return folds.fold(sum_of(x.dtype), [x], axes, True)[0] if axes else x


def summed_to(x: Tensor, dims: Dims) -> Tensor:
    """Undoes a broadcast."""
    extra = len(x.dims) - len(dims)
    x = total(x, [k for k, dim in enumerate(x.dims) if dim is not None and (k < extra or dims[k - extra] is None)])
    return x.arranged(range(extra, len(x.dims))) if extra else x


def fits(inner: Dims, outer: Dims) -> bool:
    """Whether the first broadcasts to the second, given that both broadcast to something."""
    pairs = zip(inner[::-1], outer[::-1], strict=False)
    return len(inner) <= len(outer) and all(own is None or other is not None for own, other in pairs)
