"""Run each family of ops from generated/, check it against NumPy, and time the two side by side."""

import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kgen
from generated import ops

rng = np.random.default_rng(0)
x, y = rng.standard_normal((2, 2000, 1000), np.float32)
scores = rng.standard_normal((200_000, 10), np.float32)
rows, columns = rng.integers(0, 1000, (2, 700))


def add_at() -> Any:
    data = x.copy()
    np.add.at(data, np.ix_(rows, columns), 1)
    return data


CALLS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "add": (lambda: ops.add(x, y), lambda: x + y),
    "fuse_add_tanh": (lambda: ops.elemwise("FUSE_ADD_TANH", x, y), lambda: np.tanh(x + y)),
    "argmax, rows of 10": (lambda: ops.argmax(scores, axis=1), lambda: scores.argmax(1)),
    "sum_sqr": (lambda: ops.sum_sqr(x, axis=1), lambda: (x * x).sum(1)),
    "cumsum": (lambda: ops.cumsum(x, axis=0), lambda: x.cumsum(0)),
    "diag": (lambda: ops.diag(x[0], 1), lambda: np.diag(x[0], 1)),
    "mesh_indexing": (lambda: ops.mesh_indexing(x, {0: rows, 1: columns}), lambda: x[np.ix_(rows, columns)]),
    "incr_mesh_indexing": (lambda: ops.incr_mesh_indexing(x.copy(), 1, {0: rows, 1: columns}), add_at),
}


def main() -> None:
    print(f"\n{'op':20} {'kgen, µs':>9} {'NumPy, µs':>10} {'ratio':>6}")
    for name, (ours, theirs) in CALLS.items():
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-5, atol=1e-3 if name == "cumsum" else 1e-6)
        ours_us, theirs_us = (1e6 * min(timeit.repeat(call, number=1, repeat=15)) for call in (ours, theirs))
        print(f"{name:20} {ours_us:9.0f} {theirs_us:10.0f} {theirs_us / ours_us:6.1f}")
    path = kgen.source(ops.cumsum, x, axis=0).splitlines()[1].split()[1].rstrip(",")
    print(f"\nAll agree with NumPy. The cumsum above ran generated/{path}")


if __name__ == "__main__":
    main()
