"""Calls within torch.compile. Each is an opaque op in its graph, and so is its backward pass.

The op makes the call itself, with all of its guards. Its backward pass keeps only the operands.
"""

import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kgen.errors import TraceError
from kgen.frontend.fused import Fused
from kgen.frontend.tracing import templates
from kgen.function import Function, handled
from kgen.gradients.calls import Call, Capturing, Slot, filled
from kgen.ir.dtypes import DTYPES
from kgen.runtime import arrays, tensors


class _Site(NamedTuple):
    function: Function
    operands: Any  # with the `Slot` of each tensor
    has_grad: bool  # autograd is on

    def arguments(self, given: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        operands = filled(self.operands, given.__getitem__)
        return (operands[:-2], operands[-2] or {}) if isinstance(self.function, Fused) else (operands, {})

    def results(self, *given: Any) -> list[Any]:
        args, kwargs = self.arguments(given)
        return [x for x in templates.items(self.function(*args, **kwargs), records=True) if hasattr(x, "shape")]


_sites: dict[str, _Site] = {}
_keys: dict[tuple[str, str], str] = {}
_pure = Capturing((), is_pure=True)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(handle: Any, operands: Sequence[Any]) -> Any:
    """What cannot be such an op is a graph break, and is then called with real tensors."""
    found = list[Any]()
    function, operands = (
        (handled[handle], operands) if type(handle) is str else handled[handle[0]].resolved(handle[1], operands)
    )
    if not torch._guards.detect_fake_mode(list(templates.items(operands))):
        return tensors.uncompiled(Function.__call__, function, *operands)

    def slot(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            found.append(x)
            return Slot(len(found) - 1)
        return int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x

    site = _Site(function, _plain(tuple(operands), slot), torch.is_grad_enabled())
    try:
        captured = _captured(site, found)[0]
    except (TraceError, TypeError) as error:
        torch._dynamo.exc.unimplemented(gb_type="kgen", context=function.name, explanation=str(error), hints=[])
    key = _keys.setdefault(
        (function.handle, repr((site[1:], [type(x) for x in templates.items(site.operands)]))), uuid.uuid4().hex
    )
    _sites[key] = site
    results = iter(_forward(key, found))
    return filled(captured.result, lambda _: next(results))


def _plain(value: Any, leaf: Any) -> Any:
    """The graph has containers of its own."""
    if isinstance(value, dict):
        return {key: _plain(x, leaf) for key, x in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return (list if isinstance(value, list) else tuple)(_plain(x, leaf) for x in value)
    return templates.mapped(value, leaf)


def _captured(site: _Site, given: Sequence[Any]) -> tuple[Call, list[Any], list[Any]]:
    """On arrays with no memory, with those and its program's inputs."""
    hint = torch.fx.experimental.symbolic_shapes.optimization_hint
    if site.operands[-1] is not None or not all(str(x.dtype).removeprefix("torch.") in DTYPES for x in given):
        raise TypeError(f"{site.function.name}: it has out=, or a tensor that kernels cannot take")
    like = [arrays.placeholder(list(map(hint, x.shape)), arrays.named_dtype("", x.dtype).numpy) for x in given]
    args, kwargs = site.arguments(like)
    with torch.utils._python_dispatch._disable_current_modes():  # the function's globals are real tensors
        captured, *inputs = _pure(site.function, *args, **kwargs)
    results = list(templates.items(captured.result, records=True))
    is_plain = type(captured.result) in (Slot, tuple, list) and all(type(x) is Slot for x in results)
    if captured.written or not is_plain or captured.has_views or (site.has_grad and _any_needs_grad(inputs)):
        problem = "it writes to an argument, returns more than new tensors, or reads a parameter that is no argument"
        raise TypeError(f"{site.function.name}: {problem}")
    return captured, like, inputs


def _any_needs_grad(inputs: Sequence[Any]) -> bool:
    return any(isinstance(x, torch.Tensor) and x.requires_grad for x in inputs)


@torch.library.custom_op("kgen::call", mutates_args=())  # type: ignore[untyped-decorator]
def _forward(key: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
    return _dense(_sites[key].results(*[x.detach() for x in given]))


@_forward.register_fake  # type: ignore[untyped-decorator]
def _(key: str, given: list[torch.Tensor]) -> list[torch.Tensor]:
    captured, like, inputs = _captured(_sites[key], given)
    graph, extents = captured.program.graph, list(captured.program.extents)
    for tensor, array in zip(given, like, strict=True):
        nodes = [node for node, x in zip(graph.nodes, inputs, strict=False) if x is array and captured.suits_any_shape]
        for node in nodes:
            for dim, extent in zip(node.dims, tensor.shape, strict=True):
                extents[dim or 0] = extents[dim or 0] if dim is None else extent
        if not captured.suits_any_shape:
            list(map(int, tensor.shape))  # PyTorch then guards them
    results = (graph.nodes[graph.outputs[slot]] for slot in templates.items(captured.result))
    shapes = (([1 if dim is None else extents[dim] for dim in node.dims], node.dtype.name) for node in results)
    return [given[0].new_empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in shapes]


@torch.library.custom_op("kgen::backward", mutates_args=())  # type: ignore[untyped-decorator]
def _backward(
    key: str, given: list[torch.Tensor], wanted: list[int], cotangents: list[torch.Tensor]
) -> list[torch.Tensor]:
    site, own = _sites[key], [x.detach() for x in given]
    args, kwargs = site.arguments(own)
    captured, *inputs = _pure(site.function, *args, **kwargs)
    if _any_needs_grad(inputs):
        raise TypeError(
            f"{site.function.name}: a tensor that is no argument has come to require grad; compile it again"
        )
    places = {k: next((n for n, x in enumerate(inputs) if x is own[k]), None) for k in wanted}
    program = captured.program.pullback(
        tuple([n for n in places.values() if n is not None]), tuple(templates.items(captured.result))
    )
    found = iter(program.run(*inputs, *(x.detach() for x in cotangents)))
    return _dense([torch.zeros_like(own[k]) if n is None else next(found) for k, n in places.items()])


@_backward.register_fake  # type: ignore[untyped-decorator]
def _(key: str, given: list[torch.Tensor], wanted: list[int], cotangents: list[torch.Tensor]) -> list[torch.Tensor]:
    return [given[k].new_empty(given[k].shape) for k in wanted]


def _dense(results: Sequence[Any]) -> list[Any]:
    """An op's results must be as its fake ones are."""
    return [x.contiguous().as_strided(x.shape, torch.empty(x.shape, device="meta").stride()) for x in results]


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
    ctx.key, ctx.wanted = inputs[0], [k for k, x in enumerate(inputs[1]) if x.requires_grad]
    ctx.save_for_backward(*inputs[1])


def _differentiate(ctx: Any, cotangents: Sequence[Any]) -> Any:
    given = list(ctx.saved_tensors)
    found = dict(zip(ctx.wanted, _backward(ctx.key, given, ctx.wanted, list(cotangents)), strict=True))
    return None, [found.get(k) for k in range(len(given))]


_forward.register_autograd(_differentiate, setup_context=_keep)
