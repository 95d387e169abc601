"""A fused function has NumPy's meaning on tensors too, so what reads as PyTorch's is refused there."""

from collections.abc import Mapping, Sequence
from sys import modules
from typing import Any

from kgen.errors import TraceError
from kgen.frontend.numpy import dispatch
from kgen.frontend.scope import libraries
from kgen.frontend.tracing import sites

_WAY_OUT = "a fused function has NumPy's meaning, so write it as NumPy does, or use torch.compile(backend='kgen')"


class _AttributeError(TraceError, AttributeError):
    """`hasattr` can still ask."""


def check_function(function: Any) -> None:
    if libraries.home_of(function) == "torch":
        raise sites.cannot_trace(f"{dispatch.name_of(function)} is PyTorch's", _WAY_OUT)


def check_attribute(name: str) -> None:
    """For one that NumPy's arrays lack."""
    if not name.startswith("_") and hasattr(modules["torch"].Tensor, name):
        raise sites.cannot_trace(f".{name} is PyTorch's", _WAY_OUT, _AttributeError)


def check_method(array: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    differs = not kwargs.keys().isdisjoint(["dim", "keepdim"])
    if name == "transpose" and len(args) == 2:
        differs = not (array.ndim == 2 and args[0] % 2 == 1 and args[1] % 2 == 0)
    elif name in ("var", "std"):
        differs |= kwargs.keys().isdisjoint(["axis", "keepdims", "ddof"])
    if differs:
        raise sites.cannot_trace(f"this call of .{name} reads as PyTorch's, which means something else", _WAY_OUT)
