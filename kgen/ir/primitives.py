"""The primitives that every expression bottoms out in. Each target spells all of them."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Primitive(NamedTuple):
    arity: int
    kinds: str  # the dtype kinds that it takes; "f" alone also takes the others, as floats
    cost: int = 1  # rough count of vector instructions, to judge when threads pay
    predicate: bool = False  # the result is bool
    fold: Callable[..., Any] | None = None  # its value on literals


NUMBER, ANY, BITS, INTEGER, FLOAT = "iuf", "biuf", "biu", "iu", "f"

_TRANSCENDENTAL = (
    "exp", "expm1", "log", "log1p", "sigmoid", "silu", "sinh", "cosh", "tanh",
    "sin", "cos", "tan", "asin", "acos", "erf", "erfc", "erfinv", "erfcinv", "normal_cdf",
    "exp2", "log2", "log10", "cbrt",
)  # fmt: skip

# Those that Python has an operator for are named after it, and have no function in expressions.
OPERATORS = {
    "+": Primitive(2, ANY, fold=operator.add),
    "-": Primitive(2, NUMBER, fold=operator.sub),
    "*": Primitive(2, ANY, fold=operator.mul),
    "/": Primitive(2, FLOAT, 8, fold=np.divide),
    "//": Primitive(2, NUMBER, 30, fold=operator.floordiv),
    "%": Primitive(2, NUMBER, 30, fold=operator.mod),
    "**": Primitive(2, NUMBER, 60, fold=operator.pow),
    "neg": Primitive(1, NUMBER, fold=operator.neg),
    "&": Primitive(2, BITS, fold=operator.and_),
    "|": Primitive(2, BITS, fold=operator.or_),
    "^": Primitive(2, BITS, fold=operator.xor),
    "~": Primitive(1, BITS, fold=operator.invert),
    "<<": Primitive(2, INTEGER, 3, fold=operator.lshift),
    ">>": Primitive(2, INTEGER, 3, fold=operator.rshift),
    "<": Primitive(2, ANY, predicate=True, fold=operator.lt),
    "<=": Primitive(2, ANY, predicate=True, fold=operator.le),
    ">": Primitive(2, ANY, predicate=True, fold=operator.gt),
    ">=": Primitive(2, ANY, predicate=True, fold=operator.ge),
    "==": Primitive(2, ANY, predicate=True, fold=operator.eq),
    "!=": Primitive(2, ANY, predicate=True, fold=operator.ne),
}

FUNCTIONS = {
    "abs": Primitive(1, NUMBER, fold=abs),
    "maximum": Primitive(2, ANY, 3, fold=np.maximum),
    "minimum": Primitive(2, ANY, 3, fold=np.minimum),
    "copysign": Primitive(2, FLOAT, 2, fold=np.copysign),
    "fma": Primitive(3, FLOAT),
    "fmod": Primitive(2, FLOAT, 30, fold=np.fmod),
    "sqrt": Primitive(1, FLOAT, 10, fold=np.sqrt),
    "floor": Primitive(1, FLOAT, fold=np.floor),
    "ceil": Primitive(1, FLOAT, fold=np.ceil),
    "trunc": Primitive(1, FLOAT, fold=np.trunc),
    "rint": Primitive(1, FLOAT, fold=np.rint),
    "atan2": Primitive(2, FLOAT, 35, fold=np.arctan2),
    "hypot": Primitive(2, FLOAT, 35, fold=np.hypot),
    **{name: Primitive(1, FLOAT, 25, fold=getattr(np, name, None)) for name in _TRANSCENDENTAL},
}

PRIMITIVES = OPERATORS | FUNCTIONS

TO_WHOLE = {"floor", "ceil", "trunc", "rint"}

# A last bit of an argument can move these by any amount, so a storage float is rounded for them.
DISCONTINUOUS = {
    *TO_WHOLE,
    "fmod",
    "%",
    "//",
    "**",  # of a negative number, it is NaN beside each whole exponent
    "asin",
    "acos",
    *(op for op in OPERATORS if OPERATORS[op].predicate),
}

# These never round: the result fits any float dtype that the arguments do.
EXACT = {"neg", "abs", "maximum", "minimum", "copysign", "fmod", *TO_WHOLE}

# Spec format 1 leaves these names free, so a file's own op of such a name comes first.
SHADOWABLE = {"exp2", "log2", "log10", "cbrt", "hypot"}
