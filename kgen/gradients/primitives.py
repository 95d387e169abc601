"""Each primitive's derivative: what its arguments `x`, `y` and `z` get of `g`, the gradient of its result `r`.

At kinks they are PyTorch's. A primitive that is not here, or an argument past those that are, has a slope of 0.
"""

import math

_ERF, _LN2, _LN10 = 2 / math.sqrt(math.pi), math.log(2), math.log(10)
_SLOPE_OF_ABS = "where(x > 0, g, where(x < 0, -g, 0))"

RULES: dict[str, list[str]] = {
    "+": ["g", "g"],
    "-": ["g", "-g"],
    "*": ["g * y", "g * x"],
    "/": ["g / y", "-(g / y * r)"],
    "%": ["g", "-g * (x // y)"],
    "**": ["where(y == 0, 0, g * y * x ** (y - 1))", "where((x == 0) & (y >= 0), 0, g * r * log(x))"],
    "neg": ["-g"],
    "abs": [_SLOPE_OF_ABS],
    "maximum": ["where(x < y, 0, where(x == y, g * 0.5, g))", "where(y < x, 0, where(x == y, g * 0.5, g))"],
    "minimum": ["where(x > y, 0, where(x == y, g * 0.5, g))", "where(y > x, 0, where(x == y, g * 0.5, g))"],
    "copysign": [f"{_SLOPE_OF_ABS} * copysign(1, y)"],
    "fma": ["g * y", "g * x", "g"],
    "fmod": ["g", "-g * rint((x - r) / y)"],
    "sqrt": ["g * (0.5 / r)"],
    "cbrt": ["g / (3 * r * r)"],
    "hypot": ["where(r == 0, 0, g * (x / r))", "where(r == 0, 0, g * (y / r))"],
    "atan2": [
        "where((x == 0) & (y == 0), 0, g * y / (x * x + y * y))",
        "where((x == 0) & (y == 0), 0, -g * x / (x * x + y * y))",
    ],
    "exp": ["g * r"],
    "exp2": [f"g * r * {_LN2}"],
    "expm1": ["g * exp(x)"],
    "log": ["g / x"],
    "log2": [f"g / (x * {_LN2})"],
    "log10": [f"g / (x * {_LN10})"],
    "log1p": ["g / (1 + x)"],
    "sigmoid": ["g * r * (1 - r)"],
    "silu": ["g * sigmoid(x) * (1 + x * (1 - sigmoid(x)))"],
    "sinh": ["g * cosh(x)"],
    "cosh": ["g * sinh(x)"],
    "tanh": ["g * (1 - r * r)"],
    "sin": ["g * cos(x)"],
    "cos": ["-g * sin(x)"],
    "tan": ["g * (1 + r * r)"],
    "asin": ["g / sqrt((1 - x) * (1 + x))"],
    "acos": ["-g / sqrt((1 - x) * (1 + x))"],
    "erf": [f"g * {_ERF} * exp(-x * x)"],
    "erfc": [f"g * {-_ERF} * exp(-x * x)"],
    "erfinv": [f"g * {1 / _ERF} * exp(r * r)"],
    "erfcinv": [f"g * {-1 / _ERF} * exp(r * r)"],
    "normal_cdf": [f"g * {1 / math.sqrt(2 * math.pi)} * exp(-0.5 * x * x)"],
}

# Where `y` is broadcast, as a row's sum is, its reciprocal is worked out once.
BY_A_SMALLER = {"/": ["g * (1 / y)", "g * (x * (1 / y)) * (-1 / y)"]}
