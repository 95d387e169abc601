"""Compares a pullback with finite differences, along one random direction for each argument."""

import numpy as np

import kgen


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape) * 0.8 + 0.1


def as_tuple(value):
    return value if type(value) is tuple else (value,)


def pulled(function, args, cotangents):
    value, pullback = kgen.vjp(function, *args)
    return value, pullback(*cotangents)


def assert_slopes(function, *args, on_target=lambda f: f, step=1e-6):
    """The second call is a replay. `on_target` wraps a function of arrays."""
    rng = np.random.default_rng(1)

    def copies():
        return [x.copy() if isinstance(x, np.ndarray) else x for x in args]

    expected = as_tuple(function(*copies()))
    for _ in range(2):
        weights = [rng.normal(size=np.shape(y)) for y in expected]
        value, gradients = on_target(lambda args, weights: pulled(function, args, weights))(
            tuple(copies()), tuple(weights)
        )
        for actual, wanted in zip(as_tuple(value), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-9, 1e-12, strict=True)
        for k, (x, gradient) in enumerate(zip(args, gradients, strict=True)):
            if not (isinstance(x, np.ndarray) and x.dtype.kind == "f"):
                assert gradient is None
                continue
            direction, heights = rng.normal(size=x.shape), []
            for sign in (1, -1):
                moved = copies()
                moved[k] = x + sign * step * direction
                heights.append(sum((y * w).sum() for y, w in zip(as_tuple(function(*moved)), weights, strict=True)))
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
            noise = 1e-13 / step * (1 + sum(np.abs(y).sum() for y in expected))
            np.testing.assert_allclose((gradient * direction).sum(), np.subtract(*heights) / (2 * step), 1e-5, noise)
