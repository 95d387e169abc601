"""Pointwise ops. They compute 16-bit floats in float32, and leave it to `lowering` to round them."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from kgen.errors import SpecError
from kgen.frontend.aten import values
from kgen.frontend.aten.values import Call, Value
from kgen.frontend.numpy.values import NoKernelError, Scalar
from kgen.ir import tensor
from kgen.ir.dtypes import BOOL, INT64, DType
from kgen.ir.tensor import Tensor
from kgen.schedule.composite import MapOfGraph
from kgen.spec import derivatives

_AS_IN_KGEN = """abs acos acosh asin asinh atan atanh cos cosh deg2rad erf erfc erfinv exp exp2 expm1 log log10 log1p
    log2 rad2deg relu round sigmoid sin sinh sqrt tan tanh"""

# In the language of specs, and with the names in each op's schema. The first argument is `x`.
FORMULAS = {
    **{name: f"{name}(x)" for name in _AS_IN_KGEN.split()},
    **{name: f"{name}(x, other)" for name in ("atan2", "copysign", "fmax", "fmin", "hypot", "maximum", "minimum")},
    **{f"bitwise_{name}": f"x {sign} other" for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"))},
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], "x << other"),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], "x >> other"),
    **dict.fromkeys(["sign", "sgn"], "where(x > 0, 1, where(x < 0, -1, 0))"),
    "addcdiv": "x + value * tensor1 / tensor2",
    "addcmul": "x + value * tensor1 * tensor2",
    "bitwise_not": "~x",
    "clamp_max": "minimum(x, max)",
    "clamp_min": "maximum(x, min)",
    "lerp": "where(abs(weight) < 0.5, x + weight * (end - x), end - (end - x) * (1 - weight))",
    "logaddexp": "log_sum_exp(x, other)",
    "masked_fill": "where(mask, value, x)",
    "mul": "x * other",
    "neg": "-x",
    "reciprocal": "1 / x",
    "rsqrt": "1 / sqrt(x)",
    "silu": "x * sigmoid(x)",
    "silu_backward": "grad_output * (sigmoid(x) * (1 + x * (1 - sigmoid(x))))",
    "where": "where(condition, x, other)",
}

# Their operands have a dtype that the result has not.
TESTS = {
    **{
        name: f"x {sign} other"
        for name, sign in zip(["eq", "ne", "lt", "le", "gt", "ge"], ["==", "!=", "<", "<=", ">", ">="], strict=True)
    },
    **{f"logical_{name}": f"bool(x) {sign} bool(other)" for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"))},
    "logical_not": "~bool(x)",
    "isinf": "(x == inf) | (x == -inf)",
    "isnan": "x != x",
}

CASTS = ("_to_copy", "convert_element_type")
IMPLICIT_CAST = "promote"  # between float32 and 16 bits, within an op that has been decomposed
ZERO_DIVISION = "ZeroDivisionError"  # as PyTorch words it
_MASKS = ("condition", "mask")
_POWERS = {2: "x * x", 3: "x * x * x", 0.5: "sqrt(x)", -0.5: "1 / sqrt(x)", -1: "1 / x", -2: "1 / (x * x)", 1: "x"}
_GELUS = {
    "none": "x * normal_cdf(x)",
    "tanh": "x * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * (x * x)))",  # (1 + tanh(u)) / 2, at 2u
}


@cache
def _program(text: str, leaves: tuple[tuple[str, DType], ...]) -> MapOfGraph:
    try:
        function = derivatives.parsed(text, dict(leaves))
    except SpecError as error:  # it has no such dtype
        raise NoKernelError(str(error)) from None
    if not all(function.uses(name) for name, _ in leaves):
        raise NoKernelError("it has an argument that kgen has no rule for")
    return MapOfGraph(dict(leaves), function)


def formula(text: str, **leaves: Tensor) -> Tensor:
    program = _program(text, tuple([(name, x.dtype) for name, x in leaves.items()]))
    return tensor.mapped(tensor.Map(program), list(leaves.values()))[0]


def apply(text: str, call: Call, **operands: Any) -> Value:
    given = {name: _operand(call, x, BOOL if name in _MASKS else call.common) for name, x in operands.items()}
    tensors, factors = values.aligned(list(given.values()))
    return Value(formula(text, **dict(zip(given, tensors, strict=True))), factors)


def _operand(call: Call, x: Any, dtype: DType) -> Value:
    """It is rounded to 16 bits if it is compared, or if it is a tensor of integers."""
    first = dtype if call.dtype == BOOL or (type(x) is Value and not x.dtype.is_float) else dtype.working
    return (x.cast(first) if type(x) is Value else Value.of(call.number(x, first))).cast(dtype.working)


def _scaled_sum(text: str, call: Call, x: Any, other: Any, alpha: Any = 1) -> Value:
    scale = {} if type(alpha) is not Scalar and alpha == 1 else {"alpha": alpha}
    return apply(text.format("alpha * " * len(scale)), call, x=x, other=other, **scale)


def _divide(call: Call, x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        whole = "x // other + ((x % other != 0) & ((x < 0) != (other < 0)))"
        return _division("trunc(x / other)" if call.dtype.is_float else whole, call, x, other)
    return _division("x // other" if rounding_mode else "x / other", call, x, other)


def _truncated_remainder(call: Call, x: Any, other: Any) -> Value:
    whole = "x % other - where((x % other != 0) & ((x < 0) != (other < 0)), other, 0)"
    return _division("fmod(x, other)" if call.dtype.is_float else whole, call, x, other)


def _division(text: str, call: Call, x: Any, other: Any) -> Value:
    if not call.dtype.is_float and (type(other) in (Value, Scalar) or not other):
        call.faults.append((formula("x == 0", x=_operand(call, other, call.common).tensor), ZERO_DIVISION))
    if call.dtype.working != call.dtype and text != "x / other":
        raise NoKernelError("its result jumps with how PyTorch rounds 16-bit floats on the way")
    return apply(text, call, x=x, other=other)


def _power(call: Call, x: Any, exponent: Any) -> Value:
    if type(exponent) in (int, float) and exponent in _POWERS and (call.dtype.is_float or exponent >= 1):
        return apply(_POWERS[exponent], call, x=x)
    return apply("x ** exponent", call, x=x, exponent=exponent)


def _clamp(call: Call, x: Value, min: Any = None, max: Any = None) -> Value:
    text = "x" if min is None else "maximum(x, min)"
    bounds = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
    return apply(text if max is None else f"minimum({text}, max)", call, x=x, **bounds)


def _to_whole(name: str, call: Call, x: Value) -> Value:
    return apply(f"{name}(x)", call, x=x) if call.dtype.is_float else x


def converted(call: Call, x: Value) -> Value:
    """Floats wrap into the narrow integers, and reach 16 bits by way of float32."""
    if x.dtype.is_float and call.dtype.is_integer:
        x = x.cast(INT64) if call.dtype.size < 4 else x
    return (x.cast(call.dtype.working) if x.dtype != call.dtype else x).cast(call.dtype)


def _copy(call: Call, x: Value, src: Any) -> Value:
    if type(src) is not Value:
        return filled(call, x.factors, src)
    return values.expanded(converted(call, src), x.factors)


def filled(call: Call, factors: values.Factors, number: Any) -> Value:
    return values.expanded(Value.of(call.number(number, call.dtype)), factors)


RULES: Mapping[str, Callable[..., Value]] = {
    **{name: partial(apply, text) for name, text in (FORMULAS | TESTS).items()},
    **{name: partial(_to_whole, name) for name in ("ceil", "floor", "trunc")},
    **dict.fromkeys(CASTS, converted),
    **dict.fromkeys(["clone", "lift_fresh_copy"], lambda _, x: x),
    "add": partial(_scaled_sum, "x + {}other"),
    "sub": partial(_scaled_sum, "x - {}other"),
    "rsub": partial(_scaled_sum, "other - {}x"),
    "clamp": _clamp,
    "copy": _copy,
    "div": _divide,
    "fill": lambda call, x, value: _copy(call, x, value),
    "floor_divide": partial(_division, "x // other"),
    "fmod": _truncated_remainder,
    "full_like": lambda call, x, fill_value: filled(call, x.factors, fill_value),
    "gelu": lambda call, x, approximate: apply(_GELUS[approximate], call, x=x),
    "ones_like": lambda call, x: filled(call, x.factors, 1),
    "pow": _power,
    IMPLICIT_CAST: lambda _, x: x,
    "remainder": partial(_division, "x % other"),
    "zeros_like": lambda call, x: filled(call, x.factors, 0),
}
