"""Reads the nodes of an ATen graph: which of them kernels can take, and as what."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from kgen.frontend.aten import lowering, pointwise
from kgen.frontend.aten.lowering import Name, Operation, Subgraph
from kgen.frontend.numpy.values import NoKernelError
from kgen.ir.dtypes import DTYPES, FLOAT8, DType

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_RENAMED = {"self": "x", "input": "x", "a": "x", "inp": "x"}
_SEEN_IN_RESULT = {"device", "dtype", "layout", "memory_format", "non_blocking", "output_dtype", "pin_memory"}
_PRIMS = {"broadcast_in_dim", "convert_element_type", "iota", "view_of"}


def value_of(node: Node) -> Any:
    """A fake tensor, a tuple of them or a number."""
    return node.meta.get("val")


def hint(number: Any) -> Any:
    """Its value in the call that is being compiled, or None if that depends on a tensor's elements."""
    return number.node.hint if isinstance(number, _SYMBOLIC) else number


def example(node: Node) -> Any:
    """A tensor's shape, or a number."""
    x = value_of(node)
    return tuple(map(hint, x.shape)) if isinstance(x, torch.Tensor) else hint(x)


def memory_of(node: Node) -> object:
    """Equal for the tensors that share a storage."""
    x = value_of(node)
    return x.untyped_storage()._cdata if isinstance(x, torch.Tensor) and x.layout == torch.strided else node


def dtype_of(dtype: Any) -> DType | None:
    """None for float8 too: PyTorch's casts to that have rules of their own."""
    known = DTYPES.get(str(dtype).removeprefix("torch."))
    return None if known in FLOAT8 else known


def is_plain(x: Any) -> bool:
    """Whether kernels can read such a tensor."""
    is_strided = x.layout == torch.strided and not (x.is_nested or x.is_neg() or x._is_zerotensor())
    return is_strided and x.device.type in ("cpu", "cuda") and bool(dtype_of(x.dtype)) and all(map(hint, x.shape))


def order_of(x: Any) -> tuple[int, ...] | None:
    """Its axes from the innermost in memory, if it has neither gaps nor repeats."""
    shape, strides, reach = list(map(hint, x.shape)), list(map(hint, x.stride())), 1
    if None in strides:
        return None
    order = sorted(range(x.ndim), key=lambda axis: (strides[axis], shape[axis], -axis))
    for axis in order:
        if shape[axis] > 1 and strides[axis] != reach:
            return None
        reach *= shape[axis]
    return tuple(order)


def name_of(node: Node) -> str:
    """Of the rule that it would have."""
    if node.target is operator.getitem:
        return "getitem"
    if node.op != "call_function" or not isinstance(node.target, torch._ops.OpOverload):
        return ""
    name: str = node.target.overloadpacket.__name__
    return name if node.target.namespace == "aten" or (node.target.namespace == "prims" and name in _PRIMS) else ""


def arguments(node: Node) -> dict[str, Any]:
    """All that its rule takes. A join leaves out the pieces that have no elements."""
    if node.target is operator.getitem:
        return dict(zip(("x", "index"), node.args, strict=True))
    found = {}
    for k, each in enumerate(node.target._schema.arguments):
        given = node.args[k] if k < len(node.args) else node.kwargs.get(each.name, each.default_value)
        if name_of(node) == "cat" and each.name == "tensors":
            given = [x for x in given if not _adds_nothing(value_of(x), value_of(node))]
        if each.name not in _SEEN_IN_RESULT:
            found[_RENAMED.get(each.name, each.name)] = given
    return found


def _adds_nothing(piece: Any, joined: Any) -> bool:
    is_empty = any(type(extent) is int and not extent for extent in piece.shape)
    return bool(is_empty and piece.dtype == joined.dtype and hint(joined.numel()))


def operands(node: Node) -> list[Node]:
    found: list[Node] = []
    torch.fx.node.map_arg(arguments(node), found.append)
    return list(dict.fromkeys(found))


def results(node: Node) -> Sequence[Any]:
    x = value_of(node)
    return x if isinstance(x, tuple | list) else [x]


def operation(node: Node, name: Callable[[Node], Name]) -> Operation:
    def plain(x: Any) -> Any:
        return name(x) if isinstance(x, Node) else tuple(map(plain, x)) if isinstance(x, tuple | list) else x

    given, dtypes = arguments(node), tuple([DTYPES[str(x.dtype).removeprefix("torch.")] for x in results(node)])
    common = dtypes[0]
    if name_of(node) in pointwise.TESTS:
        sides = [(value_of(x) if isinstance(x, Node) else x) for x in given.values()]
        sides = [x if isinstance(x, torch.Tensor) else hint(x) for x in sides]
        common = dtype_of(torch.result_type(sides[0], sides[-1])) or common
    rule = pointwise.IMPLICIT_CAST if _is_implicit_cast(node) else name_of(node)
    return Operation(rule, tuple([(key, plain(x)) for key, x in given.items()]), dtypes, common)


def _is_implicit_cast(node: Node) -> bool:
    source = getattr(node.meta.get("original_aten"), "_opname", "_to_copy").rstrip("_")  # that the program called
    if name_of(node) not in pointwise.CASTS or source in lowering.RULES:
        return False
    sides = {value_of(x).dtype for x in (node, node.args[0])}
    return sides in ({torch.float32, torch.bfloat16}, {torch.float32, torch.float16})


def input_dtype(node: Node) -> DType | None:
    return dtype_of(value_of(node).dtype) if isinstance(value_of(node), torch.Tensor) else None


def obstacle(node: Node, *, is_view: bool) -> str:
    """Why it stays PyTorch's call, if it does."""
    if name_of(node) in ("", "getitem") or not lowering.takes(name_of(node), list(given := arguments(node))):
        return "kgen has no kernel for it"
    read, made = operands(node), results(node)
    tensors = [*(value_of(x) for x in read if isinstance(value_of(x), torch.Tensor)), *made]
    leaves = [x for each in given.values() for x in (each if isinstance(each, tuple | list) else [each])]
    numbers = [example(x) for x in read if not input_dtype(x)] + [x for x in leaves if type(x) is complex]
    if not all(isinstance(x, torch.Tensor) and is_plain(x) for x in tensors) or {*map(type, numbers)} - {
        int,
        float,
        bool,
    }:
        return "it has no elements, or a dtype or a layout that kernels lack"
    is_mixed = any(x.device != made[0].device and (x.ndim or x.device.type != "cpu") for x in tensors)
    if is_mixed or node.kwargs.get("pin_memory") or not (is_view or all(order_of(x) is not None for x in made)):
        return "its result has another device, or gaps"
    if name_of(node) == "cat" and _grows_a_cache(node, **given):
        return "it grows a cache, so each call would need a plan of its own"
    alone = Subgraph(tuple(map(input_dtype, read)), (operation(node, lambda x: Name(read.index(x))),), ())
    try:
        found = lowering.evaluated(alone, list(map(example, read)))[1][-1]
    except NoKernelError as error:
        return str(error)
    shapes = [x.shape for x in (found if type(found) is list else [found])]
    return "" if shapes == [tuple(map(hint, x.shape)) for x in made] else "kgen has no kernel for these shapes"


def _grows_a_cache(node: Node, tensors: Sequence[Node], dim: int) -> bool:
    """Whether the graph takes a tensor of any length, and both reads it and gives it back longer."""
    varies = any(x.op == "placeholder" and type(value_of(x).shape[dim]) is not int for x in tensors)
    return varies and len(node.users) > 1 and any(user.op == "output" for user in node.users)
