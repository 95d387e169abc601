"""Draws a token for each row of logits, from the likeliest ones that together have a probability of `top_p`."""

from typing import Any

import numpy as np

import kgen
from kgen import ops


@kgen.fuse
def pick(ranked: Any, chance: Any, temperature: float, top_p: float) -> Any:
    """The rank that each row draws. `ranked` falls along its rows, and `chance` is a column in [0, 1)."""
    weight = np.exp((ranked - ranked.max(-1, keepdims=True)) / temperature)
    before = ops.cumsum(weight, -1, exclusive=True)
    in_nucleus = before < top_p * weight.sum(-1, keepdims=True)
    mass = np.where(in_nucleus, weight, 0).sum(-1, keepdims=True)
    return np.count_nonzero(in_nucleus & (before <= chance * mass), axis=-1) - 1


def sample(logits: Any, rng: np.random.Generator, temperature: float = 1.0, top_p: float = 0.9) -> Any:
    order = np.argsort(-logits, axis=1)
    ranked = ops.batched_mesh_indexing(logits, {1: order})
    ranks = pick(ranked, rng.random((len(logits), 1), np.float32), temperature, top_p)
    return order[np.arange(len(logits)), ranks]


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    print("Tokens:", sample(3 * generator.standard_normal((8, 50257), np.float32), generator, temperature=0.7))
