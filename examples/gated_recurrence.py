"""A gated linear recurrence, as in minGRU: h[t] = (1 - z[t]) * h[t - 1] + z[t] * x[t], with z = sigmoid(gate).

The gates, the scan and the output's activation are one kernel, with no loop over time in Python.
"""

from typing import Any

import numpy as np

import kgen
from kgen import ops

RECURRENCE = kgen.Scan(
    name="recurrence",
    dtypes=["float32", "float64"],
    args=["decay", "x"],
    ranges={"decay": (0, 1)},
    init={"gain": 1, "h": 0},
    read={"gain": "decay", "h": "x"},
    apply={"gain": "a.gain * b.gain", "h": "b.gain * a.h + b.h"},
    write="h",
)
recurrence = kgen.load(RECURRENCE).recurrence


@kgen.fuse
def gated_layer(gate: Any, x: Any, output_gate: Any) -> Any:
    """The arrays are (batch, time, features)."""
    z = ops.sigmoid(gate)
    return recurrence(1 - z, z * x, axis=1) * ops.silu(output_gate)


if __name__ == "__main__":
    h = gated_layer(*np.random.default_rng(0).standard_normal((3, 4, 2048, 256), np.float32))
    print(f"{h.shape[1]} steps of {h.shape[2]} features, with a deviation of {h.std():.3f}.")
