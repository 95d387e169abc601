"""Layers of a neural network as fused functions. Each is one kernel, which reads each row from memory once."""

from typing import Any

import numpy as np

import kgen
from kgen import ops


@kgen.fuse
def swiglu(x: Any, bias: Any, y: Any) -> Any:
    """A gated activation."""
    return ops.silu(x + bias) * y


@kgen.fuse
def distance(x: Any, y: Any) -> Any:
    """The squared distance between matching rows."""
    return ((x - y) ** 2).sum(-1)


@kgen.fuse
def softmax(x: Any, axis: int = -1) -> Any:
    """Probabilities from logits."""
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


@kgen.fuse
def rms_norm(x: Any, w: Any, eps: float = 1e-6) -> Any:
    """Each row over its root mean square, times w."""
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * w


@kgen.fuse
def layer_norm(x: Any, w: Any, b: Any, eps: float = 1e-5) -> Any:
    """Each row with a mean of 0 and a variance of 1, times w, plus b."""
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + eps) * w + b
