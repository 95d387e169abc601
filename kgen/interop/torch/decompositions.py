"""The ATen ops that AOTAutograd is to write out as others, for which there are rules. Most are PyTorch's own ways."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.utils._pytree import tree_leaves

from kgen.interop.torch import operations

_aten = torch.ops.aten
_ACTIVATIONS = """celu elu elu_backward gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward logit logit_backward mish
    mish_backward _prelu_kernel _prelu_kernel_backward sigmoid_backward softplus softplus_backward
    softshrink tanh_backward threshold threshold_backward"""
_POINTWISE = """frac heaviside isneginf isposinf nan_to_num native_dropout_backward new_full new_ones new_zeros sinc
    special_entr special_xlog1py tril triu xlogy"""
_FOLDS = """aminmax count_nonzero linalg_vector_norm logsumexp nansum _log_softmax _log_softmax_backward_data
    _safe_softmax _softmax _softmax_backward_data"""
_NORMS = """_fused_rms_norm _fused_rms_norm_backward native_layer_norm native_layer_norm_backward
    native_batch_norm_backward _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _weight_norm_interface"""
_LOSSES = """binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss huber_loss_backward mse_loss
    mse_loss_backward nll_loss_forward nll_loss2d_forward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward"""
_MOVES = "detach roll"
_FOR_EACH = """abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log maximum minimum mul neg pow reciprocal
    rsqrt sigmoid sign sqrt sub"""


@cache
def table() -> dict[Any, Callable[..., Any]]:
    names = " ".join([_ACTIVATIONS, _POINTWISE, _FOLDS, _NORMS, _LOSSES, _MOVES]).split()
    found = dict(get_decompositions([getattr(_aten, name) for name in names if hasattr(_aten, name)]))
    for name in _FOR_EACH.split():
        packet = getattr(_aten, f"_foreach_{name}")
        found |= {getattr(packet, each): partial(_for_each, getattr(_aten, name)) for each in packet.overloads()}
    found |= {
        _aten._foreach_norm.Scalar: _norms,
        _aten.native_group_norm.default: _group_norm,
        _aten.native_group_norm_backward.default: _group_norm_backward,
        _aten.nll_loss_backward.default: _nll_loss_backward,
        _aten.nll_loss2d_backward.default: _nll_loss_backward,
        _aten.split.Tensor: _split,
        _aten.split_with_sizes.default: _split_with_sizes,
        _aten.unbind.int: lambda x, dim=0: [x.select(dim, k) for k in range(x.shape[dim])],
    }
    return {op: partial(_where_useful, way) for op, way in found.items()}


def _where_useful(way: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The op stays whole for tensors that kernels cannot take, and for arguments that only it can."""
    if all(operations.is_plain(x) for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)):
        with suppress(AssertionError, RuntimeError):
            return way(*args, **kwargs)
    return NotImplemented


def _for_each(op: Any, *args: Any, **kwargs: Any) -> Any:
    if op in (_aten.addcdiv, _aten.addcmul) and len(args) == 4:
        if isinstance(args[3], torch.Tensor):  # it holds a number for each
            return NotImplemented
        op = partial(lambda op, x, a, b, value: op(x, a, b, value=value), op)
    elif op in (_aten.maximum, _aten.minimum):
        op = _aten.clamp_min if op is _aten.maximum else _aten.clamp_max
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    return [op(*(x[k] if isinstance(x, list | tuple) else x for x in args), **kwargs) for k in range(count)]


def _norms(given: Sequence[Any], ord: Any = 2, dtype: Any = None) -> list[Any]:
    return [torch.linalg.vector_norm(x, ord, dtype=dtype) for x in given]


def _split(x: Any, size: Any, dim: int = 0) -> list[Any]:
    return [_aten.slice(x, dim, k * size, (k + 1) * size) for k in range((x.shape[dim] + size - 1) // size)]


def _split_with_sizes(x: Any, sizes: Sequence[Any], dim: int = 0) -> Any:
    if None in map(operations.hint, sizes):
        return NotImplemented
    return [_aten.slice(x, dim, sum(sizes[:k]), sum(sizes[: k + 1])) for k in range(len(sizes))]


def _wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _in_groups(x: Any, groups: int) -> Any:
    return _wide(x).unflatten(1, (groups, -1))


def _by_channel(weight: Any, like: Any) -> Any:
    return _wide(weight).reshape(*like.shape[1:3], *[1] * (like.ndim - 3))


def _group_norm(x: Any, weight: Any, bias: Any, n: Any, c: Any, size: Any, groups: int, eps: float) -> Any:
    """All of it has the groups' axes, so it is one pass over each."""
    grouped = _in_groups(x, groups)
    variance, mean = torch.var_mean(grouped, list(range(2, grouped.ndim)), correction=0, keepdim=True)
    y = (grouped - mean) * (scale := torch.rsqrt(variance + eps))
    y = y if weight is None else y * _by_channel(weight, grouped)
    y = y if bias is None else y + _by_channel(bias, grouped)
    kept = (x if x.is_cuda else next(each for each in (weight, bias, x) if each is not None)).dtype
    return y.flatten(1, 2).to(x.dtype), *(each.reshape(n, groups).to(kept) for each in (mean, scale))


def _group_norm_backward(
    dy: Any, x: Any, mean: Any, scale: Any, weight: Any, n: Any, c: Any, size: Any, groups: int, wanted: Sequence[bool]
) -> Any:
    """The sums for each channel serve all three gradients."""
    dy, grouped = _in_groups(dy, groups), _in_groups(x, groups)
    mean, scale = (_wide(each).reshape(n, groups, *[1] * (x.ndim - 1)) for each in (mean, scale))
    normal, inner = (grouped - mean) * scale, list(range(3, grouped.ndim))
    sums = [each.sum(inner, keepdim=True) if inner else each for each in (dy * normal, dy)]
    gain = 1 if weight is None else _by_channel(weight, grouped)
    slope, shift = ((each * gain).sum(2, keepdim=True) / (c // groups * size) for each in sums)
    dx = ((dy * gain - normal * slope - shift) * scale).flatten(1, 2).to(x.dtype)
    found = dx, *(each.sum(0).flatten().to((x if weight is None else weight).dtype) for each in sums)
    return tuple([each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)])


def _nll_loss_backward(dy: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total: Any) -> Any:
    """By a comparison, which joins the kernel that reads it, and not by a scatter."""
    if x.ndim < 2 or x.shape[1] >= 2**31:
        return NotImplemented
    target, dy = target.unsqueeze(1), dy.unsqueeze(1) if dy.ndim else dy
    dy = dy / total if reduction == 1 else dy  # that is the mean
    dy = dy if weight is None else dy * weight[torch.where(target == ignored, 0, target).long()]
    classes = torch.arange(x.shape[1], dtype=torch.int32, device=x.device).reshape(-1, *[1] * (x.ndim - 2))
    return torch.where(classes == torch.where(target == ignored, -1, target.int()), -dy, 0).contiguous()
