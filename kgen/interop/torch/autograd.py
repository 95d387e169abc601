"""Calls on tensors that require grad. Each is one node in PyTorch's graph, and so is its backward pass."""

from typing import Any

import numpy as np
import torch

from kgen.frontend.fused import Fused
from kgen.frontend.ops.mesh import ScatterOp
from kgen.function import Function
from kgen.gradients.calls import Capturing
from kgen.gradients.programs import Program, Split
from kgen.gradients.running import Runner


def call(function: Function, *operands: Any) -> Any:
    if type(function) is Runner:
        return run(function.program, operands[:-2])
    if operands[-1] is not None and not isinstance(function, ScatterOp):
        raise TypeError(f"{function.name}: autograd cannot record a call with out=; drop that, or detach the tensors")
    if not (capturing := vars(function).get("_capturing")):
        capturing = vars(function)["_capturing"] = Capturing(())
    if isinstance(function, Fused):
        captured, *inputs = capturing(function, *operands[:-2], **operands[-2] or {})
    else:
        captured, *inputs = capturing(function, *operands)
    given = [_copied(x) if k in captured.written else x for k, x in enumerate(inputs)] if captured.written else inputs
    return captured.delivered(inputs, run(captured.program, given))


def run(program: Program, inputs: Any) -> Any:
    wanted = tuple([k for k, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.requires_grad])
    if not wanted:
        return program.run(*inputs)
    split = program.split(wanted)
    return Kgen.apply(split, *inputs)[: split.count]


def _copied(x: Any) -> Any:
    return x.clone() if isinstance(x, torch.Tensor) else x if isinstance(x, int | float | np.generic) else x.copy()


class Kgen(torch.autograd.Function):  # type: ignore[misc]
    """All that it keeps is an input or an output, so a higher gradient can flow through that."""

    @staticmethod
    def forward(context: Any, split: Split, *inputs: Any) -> Any:
        outputs = split.forward.run(*inputs)
        every = inputs + outputs
        kept = [every[k] for k in split.kept]
        context.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept])
        context.others = {k: _copied(x) for k, x in enumerate(kept) if not isinstance(x, torch.Tensor)}
        context.split, context.count = split, len(inputs)
        context.set_materialize_grads(False)
        if not all(split.is_active):
            context.mark_non_differentiable(
                *[x for x, flows in zip(outputs, split.is_active, strict=True) if not flows]
            )
        return outputs

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        kept, results = list(context.saved_tensors), [None] * (1 + context.count)
        for k, x in context.others.items():
            kept[k] = x
        program, reached = context.split.backward(tuple([k for k, g in enumerate(cotangents) if g is not None]))
        found = program.run(*kept, *[g for g in cotangents if g is not None]) if program else ()
        for k, g in zip(reached, found, strict=True):
            results[1 + k] = g
        return tuple(results)
