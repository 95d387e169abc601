"""Trains a gated recurrent layer to hold on to the last marked value of a sequence.

The recurrence is a forward spec and nothing more. Its backward pass is derived, and fused with the rest.
"""

from typing import Any

import numpy as np
from gated_recurrence import recurrence

import kgen
from kgen import ops

Parameters = dict[str, Any]


def batch(rng: np.random.Generator, size: int = 32, length: int = 64) -> tuple[Any, Any]:
    """Each step has a value and a mark."""
    values, marks = rng.standard_normal((size, length)), rng.random((size, length)) < 0.15
    marks[:, 0] = True
    last = np.maximum.accumulate(np.where(marks, np.arange(length), 0), axis=1)
    return np.stack([values, marks], -1, dtype=np.float32), np.take_along_axis(values, last, 1).astype(np.float32)


def loss(p: Parameters, x: Any, wanted: Any) -> Any:
    z = ops.sigmoid(x @ p["gate"] + p["bias"])
    h = recurrence(1 - z, z * (x @ p["input"]), axis=1)
    return ((h @ p["output"] - wanted) ** 2).mean()


def train(steps: int = 300, width: int = 8) -> tuple[float, float]:
    """The loss before and after, on sequences that it has not been trained on."""
    rng, gradient = np.random.default_rng(0), kgen.grad(loss)
    shapes = {"gate": (2, width), "bias": (width,), "input": (2, width), "output": (width,)}
    p = {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    held_out, momentum = batch(rng), {name: np.zeros_like(x) for name, x in p.items()}
    before = loss(p, *held_out)
    for _ in range(steps):
        for name, slope in gradient(p, *batch(rng)).items():
            momentum[name] = 0.9 * momentum[name] + slope
            p[name] -= 0.2 * momentum[name]
    return float(before), float(loss(p, *held_out))


if __name__ == "__main__":
    print("The mean squared error fell from {:.3f} to {:.3f}.".format(*train()))
