"""The quantised workloads, on uint8 codes. PyTorch's kernels allocate their results, so kgen's do too."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Array, Workload

Call = Callable[[], Any]
Format = tuple[float, int] | None  # a scale and a zero point, or plain floats


class Case(NamedTuple):
    op: str  # kgen's
    reference: Callable[..., Array]
    inputs: list[Format]
    output: Format


_X, _Y = (0.05, 121), (0.04, 134)

CASES = {
    "quantise": Case("positive", lambda x: x, [None], (0.03, 127)),
    "dequantise": Case("positive", lambda x: x, [_X], None),
    "add + relu": Case("fuse_add_relu", lambda x, y: np.maximum(x + y, 0), [_X, _Y], (0.047, 3)),
    "multiply": Case("mul", np.multiply, [_X, _Y], (0.27, 128)),
    "sigmoid": Case("sigmoid", lambda x: 1 / (1 + np.exp(-x)), [_X], (1 / 256, 0)),  # PyTorch has no other output
}


def with_kgen(work: Workload, operands: list[Array]) -> Call:
    import kgen

    case = CASES[work.op]
    *inputs, output = (each and kgen.Quantized("uint8", *each) for each in (*case.inputs, case.output))
    return partial(kgen.quantized(getattr(kgen.ops, case.op), inputs, output), *operands)


def with_torch(work: Workload, operands: list[Array]) -> Call:
    import torch

    warnings.filterwarnings("ignore", ".*quantized tensor creation functions")
    case, tensors = CASES[work.op], list(map(torch.from_numpy, operands))
    for k, each in enumerate(case.inputs):
        tensors[k] = torch._make_per_tensor_quantized_tensor(tensors[k], *each) if each else tensors[k]
    calls: dict[str, tuple[Any, ...]] = {
        "quantise": (torch.quantize_per_tensor, *(case.output or ()), torch.quint8),
        "dequantise": (torch.dequantize,),
        "add + relu": (torch.ops.quantized.add_relu, *(case.output or ())),
        "multiply": (torch.ops.quantized.mul, *(case.output or ())),
        "sigmoid": (torch.sigmoid,),
    }
    function, *options = calls[work.op]
    return partial(function, *tensors, *options)


LIBRARIES = {"kgen": with_kgen, "torch": with_torch}


def is_right(work: Workload, operands: list[Array], result: Any) -> bool:
    """A code may be the other of two that are all but equally near."""
    case, actual = CASES[work.op], np.asarray(result.int_repr() if getattr(result, "is_quantized", False) else result)
    pairs = zip(operands, case.inputs, strict=True)
    real = case.reference(*((x.astype(float) - each[1]) * each[0] if each else x for x, each in pairs))
    if not case.output:
        return np.allclose(actual, real, atol=1e-5)
    scale, zero_point = case.output
    return bool((abs(actual - np.clip(real / scale + zero_point, 0, 255)) < 0.501).all())
