"""NumPy's ufuncs, and those of scipy.special, as expressions. NumPy itself says what their dtypes are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.fusion import values
from kgen.fusion.errors import cannot_trace
from kgen.fusion.trace import Trace
from kgen.fusion.values import Operand, Value
from kgen.runtime.arrays import check_dtype
from kgen.spec import catalog, dtypes
from kgen.spec.dtypes import BFLOAT16, BOOL, FLOAT16, DType

_SAME_NAME = "sign square sqrt exp expm1 log log1p sin cos tan sinh cosh tanh erf erfc erfinv erfcinv isnan"
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%",
    "power": "**", "float_power": "**", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
    "left_shift": "<<", "right_shift": ">>",
}  # fmt: skip
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}

_NEAR_CBRT = "exp(log(abs(x)) / 3)"
_CBRT = f"{_NEAR_CBRT} - ({_NEAR_CBRT} - abs(x) / {_NEAR_CBRT} ** 2) / 3"  # a step of Newton's method

EXPRESSIONS = {
    **{name: f"{name}(x)" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}(x)" for name in ("sin", "cos", "sinh", "cosh", "tanh")},
    **{name: f"{name}(x)" for name in ("floor", "ceil", "trunc", "rint")},
    **{name: f"{name}(x, y)" for name in ("maximum", "minimum", "copysign", "fmod")},
    **{name: f"x {symbol} y" for name, symbol in (_OPERATORS | _COMPARISONS).items()},
    **{f"logical_{name}": f"bool(x) {symbol} bool(y)" for name, symbol in (("and", "&"), ("or", "|"), ("xor", "^"))},
    **dict.fromkeys(["positive", "conjugate"], "x"),
    **dict.fromkeys(["absolute", "fabs"], "abs(x)"),
    **dict.fromkeys(["deg2rad", "radians"], f"x * {np.pi / 180}"),
    **dict.fromkeys(["rad2deg", "degrees"], f"x * {180 / np.pi}"),
    "negative": "-x",
    "invert": "~x",
    "logical_not": "~bool(x)",
    "reciprocal": "1 / x",
    "arctan": "atan2(x, 1)",
    "arctan2": "atan2(x, y)",
    "exp2": "2 ** x",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "logaddexp": "log_sum_exp(x, y)",
    "fmax": "where(isnan(x), y, where(isnan(y), x, maximum(x, y)))",
    "fmin": "where(isnan(x), y, where(isnan(y), x, minimum(x, y)))",
    "isinf": "isinf(x)",
    "isfinite": "abs(x) < inf",
    "signbit": "copysign(1, x) < 0",
    "heaviside": "where(x == 0, y, where(isnan(x), x, x > 0))",
    "hypot": (
        "where(isinf(x) | isinf(y), inf, maximum(abs(x), abs(y))"
        " * sqrt(1 + where(abs(x) == abs(y), 1, minimum(abs(x), abs(y)) / maximum(abs(x), abs(y))) ** 2))"
    ),
    "cbrt": f"where((x == 0) | isinf(x), x, copysign({_CBRT}, x))",
    "clip": "minimum(maximum(x, y), z)",
    "expit": "sigmoid(x)",
    "log_expit": "logsigmoid(x)",
    "ndtr": "erfc(float64(x) * -sqrt(0.5)) / 2",
}

_ON_WHOLE_NUMBERS = {
    **dict.fromkeys(["floor", "ceil", "trunc"], "x"),
    "reciprocal": "where(abs(x) == 1, x, 0)",
    "fmod": "where(((x < 0) != (y < 0)) & (x % y != 0), x % y - y, x % y)",
    "isinf": "False",
    "isfinite": "True",
}
_ON_BOOL = {"absolute": "x"}

# Exact, or within the bound that `**` has.
_POWERS = {-1: "1 / x", 1: "x", 2: "x * x", 3: "x * x * x", 4: "(x * x) * (x * x)"}


def apply(trace: Trace, ufunc: np.ufunc, given: Sequence[Any], dtype: Any = None) -> Value:
    name = ufunc.__name__
    if name not in EXPRESSIONS:
        raise cannot_trace(f"kgen has no kernel for {name}")
    operands = values.operands(trace, given)
    *taken, made = _loop(trace, ufunc, list(map(values.kind_of, operands)), dtype)
    text = EXPRESSIONS[name]
    if not taken[0].is_float:
        text = (_ON_WHOLE_NUMBERS | (_ON_BOOL if taken[0] == BOOL else {})).get(name, text)
    if name == "power" and isinstance(operands[1], int | float):
        if operands[1] < 0 and not made.is_float:
            raise ValueError(f"{trace.name}: integers to negative integer powers are not allowed")
        text = _POWERS.get(operands[1], text)  # type: ignore[arg-type]
    if name in _COMPARISONS:
        return evaluate(text, [_compared(trace, *pair) for pair in zip(operands, taken, strict=True)], made)
    return evaluate(text, [values.typed(trace, *pair) for pair in zip(operands, taken, strict=True)], made)


def call(ufunc: np.ufunc, first: Value, *others: Any) -> Value:
    return apply(first.trace, ufunc, [first, *others])


def masked(x: Value, where: Any, other: Any) -> Value:
    """`x` where NumPy's argument `where` is true, and `other` elsewhere."""
    if where is True:
        return x
    trace = x.trace
    mask, *choices = values.operands(trace, [where, x, other])
    test = values.typed(trace, mask)
    if test.dtype != BOOL:
        raise TypeError(f"{trace.name}: `where` has the dtype {test.dtype}, and must be bool")
    result = evaluate("where(x, y, z)", [test, *(values.typed(trace, each, x.dtype) for each in choices)], x.dtype)
    if result.shape != x.shape:
        raise ValueError(f"{trace.name}: `where` has the shape {test.shape}, which does not broadcast to {x.shape}")
    return result


def evaluate(text: str, parts: Sequence[Value], dtype: DType) -> Value:
    """An expression of x, y and z."""
    trace, names = parts[0].trace, dict(zip("xyz", (part.node for part in parts), strict=False))
    node = catalog.builtin().evaluate(text, trace.graph, dtypes.default(parts[-1].node.dtype), names)
    return values.combined(trace, parts, node, dtype)


def _compared(trace: Trace, operand: Operand, dtype: DType) -> Value:
    """An integer that is out of a dtype's range still compares with it."""
    if type(operand) is int and dtype.is_integer:
        return Value(trace, trace.graph.const(max(-(2**65), min(operand, 2**65))), (), dtype)
    return values.typed(trace, operand, dtype)


def _loop(trace: Trace, ufunc: np.ufunc, given: Sequence[DType], dtype: Any) -> list[DType]:
    """The dtypes that the ufunc takes its operands in, and that of its result. bfloat16 acts as float16 does."""
    asked = None if dtype is None else check_dtype(trace.name, np.dtype(dtype))
    common = dtypes.promote(*given)
    if BFLOAT16 in given or all(kind.is_weak for kind in given):
        given = [dtypes.default(common)] * len(given)
    halves = {BFLOAT16: FLOAT16}
    kinds = [(float if kind.is_float else int) if kind.is_weak else halves.get(kind, kind).numpy for kind in given]
    signature: dict[str, Any] = {"signature": (*[None] * len(given), halves.get(asked, asked).numpy)} if asked else {}
    loop = [check_dtype(trace.name, kind) for kind in ufunc.resolve_dtypes((*kinds, None), **signature)]
    return [BFLOAT16 if kind == FLOAT16 and (asked or common) == BFLOAT16 else kind for kind in loop]
