"""What each op computes, in NumPy and SciPy. Nothing here reads the specs."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from scipy import special

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
BOOLS = [np.dtype(bool)]
NUMBERS, ALL = FLOATS + INTEGERS, FLOATS + INTEGERS + BOOLS


def is_float(dtype):
    return np.dtype(dtype).newbyteorder("=") in FLOATS


def working(dtype):
    return np.dtype("float32") if is_float(dtype) and dtype.itemsize == 2 else dtype


class Mode(NamedTuple):
    dtypes: list
    function: Callable
    ulps: float = 0  # 0 means the formula as written, each step rounded in the working dtype
    absolute: float = 0  # the error that is allowed instead, in units of the dtype's epsilon

    @property
    def arity(self):
        return self.function.nin if isinstance(self.function, np.ufunc) else self.function.__code__.co_argcount


def maximum(x, y):
    return np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.maximum(x, y)))


def minimum(x, y):
    return np.where((x == y) & ~np.signbit(x), y, np.where(x == y, x, np.minimum(x, y)))


def relu(x):
    return maximum(x, np.zeros_like(x))


def relu6(x):
    return minimum(relu(x), np.full_like(x, 6))


def h_swish(x):
    return x * (relu6(x + 3) / 6)


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def silu(x):
    root = np.exp(np.minimum(x, 0) / 2)  # in two factors, so that none is subnormal before the result is
    return np.maximum(x, -1e5) * root * root / (1 + np.exp(-abs(x)))


def erfcinv(x):
    """SciPy's halves x first, which a subnormal doesn't survive."""
    return np.where(abs(x) < 1e-300, special.ndtri_exp(np.log(x) - np.log(2)) / -np.sqrt(2), special.erfcinv(x))


def round_half_away(x):
    fraction, whole = np.modf(x)
    return np.where(abs(fraction) < 0.5, whole, whole + np.sign(x))


def rmulh(x, y):
    bits = 8 * x.itemsize - (x.dtype.kind == "i")
    exact = (x.astype(object) * y.astype(object) + 2 ** (bits - 1)) >> bits
    return np.minimum(exact, 2**bits - 1).astype(x.dtype)


def int_pow(x, y):
    return np.where(y < 0, np.where(y % 2, x, 1) * (abs(x) == 1), x ** np.maximum(y, 0)).astype(x.dtype)


def _unless_nan(function):
    return lambda x, y: np.where(np.isnan(x), y, np.where(np.isnan(y), x, function(x, y)))


def _double(function):
    """SciPy has no extended precision."""
    return lambda x: function(x.astype(np.float64))


def _by_kind(for_integers, for_floats):
    return lambda x, y: (for_floats if x.dtype.kind == "f" else for_integers)(x, y)


def _masked(condition, value):
    return np.where(condition, value, np.zeros_like(value))


def _density(x):
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


_NAMED = {"asin": "arcsin", "acos": "arccos", "atan2": "arctan2", "pow": "power"}
_NAMED |= {f"a{name}": f"arc{name}" for name in ("sinh", "cosh", "tanh")}
_NAMED |= {name: name for name in ("tan", "sinh", "cosh")}
_NAMED |= {"atan": "arctan"}

ELEMWISE = {
    "abs": Mode(ALL, np.abs),
    "negate": Mode(NUMBERS, np.negative),
    "square": Mode(NUMBERS, np.square),
    "sign": Mode(NUMBERS, np.sign),
    "add": Mode(ALL, np.add),
    "sub": Mode(NUMBERS, np.subtract),
    "mul": Mode(NUMBERS, np.multiply),
    "maximum": Mode(ALL, maximum),
    "minimum": Mode(ALL, minimum),
    "relu": Mode(NUMBERS, relu),
    "relu6": Mode(NUMBERS, relu6),
    "clip": Mode(ALL, lambda x, y, z: minimum(maximum(x, y), z)),
    "fuse_add_relu": Mode(NUMBERS, lambda x, y: relu(x + y)),
    "prelu": Mode(NUMBERS, lambda x, y: np.where(x > 0, x, x * y)),
    "floor_div": Mode(NUMBERS, _by_kind(np.floor_divide, lambda x, y: np.floor(x / y))),
    "mod": Mode(NUMBERS, np.mod),
    "megdnn_mod": Mode(NUMBERS, _by_kind(np.mod, np.fmod)),
    "abs_grad": Mode(NUMBERS, lambda x, y: np.where(x > 0, y, -y)),
    "switch_gt0": Mode(NUMBERS, lambda x, y: _masked(x > 0, y)),
    "sigmoid_grad": Mode(NUMBERS, lambda x, y: x * (1 - x) * y),
    "tanh_grad": Mode(NUMBERS, lambda x, y: (1 - x * x) * y),
    "cond_leq_mov": Mode(NUMBERS, lambda x, y, z: _masked(x <= y, z)),
    "cond_lt_mov": Mode(NUMBERS, lambda x, y, z: _masked(x < y, z)),
    "fuse_mul_add3": Mode(NUMBERS, lambda x, y, z: x * y + z),
    "fuse_mul_add4": Mode(NUMBERS, lambda x, y, z, w: x * y + z * w),
    "lt": Mode(ALL, np.less),
    "leq": Mode(ALL, np.less_equal),
    "eq": Mode(ALL, np.equal),
    "neq": Mode(ALL, np.not_equal),
    "shl": Mode(INTEGERS, np.left_shift),
    "shr": Mode(INTEGERS, np.right_shift),
    "rmulh": Mode([dtype for dtype in INTEGERS if dtype.itemsize < 8], rmulh),
    **{f"logical_{name}": Mode(BOOLS, getattr(np, f"logical_{name}")) for name in ("not", "and", "or", "xor")},
    "isnan": Mode(ALL, np.isnan),
    **{name: Mode(FLOATS, getattr(np, name)) for name in ("isinf", "sqrt", "ceil", "floor")},
    "positive": Mode(ALL, lambda x: x),
    "reciprocal": Mode(NUMBERS, lambda x: 1 / x if x.dtype.kind == "f" else _masked(abs(x) == 1, x)),
    "int_pow": Mode(INTEGERS, int_pow),
    "fmax": Mode(ALL, _unless_nan(maximum)),
    "fmin": Mode(ALL, _unless_nan(minimum)),
    "gt": Mode(ALL, np.greater),
    "geq": Mode(ALL, np.greater_equal),
    **{name: Mode(NUMBERS, getattr(np, name)) for name in ("floor_divide", "fmod")},
    **{name: Mode(FLOATS, getattr(np, name)) for name in ("trunc", "copysign", "heaviside", "isfinite", "signbit")},
    **{
        name: Mode(INTEGERS + BOOLS, getattr(np, name))
        for name in ("invert", "bitwise_and", "bitwise_or", "bitwise_xor")
    },
    **{name: Mode(FLOATS, getattr(np, name), 2) for name in ("exp2", "log2", "log10", "deg2rad", "rad2deg")},
    **{name: Mode(FLOATS, getattr(np, name), 1) for name in ("hypot", "cbrt")},
    "ndtr": Mode(FLOATS, _double(special.ndtr), 1),
    "true_div": Mode(FLOATS, np.divide),
    "round": Mode(NUMBERS, lambda x: np.round(x)),
    "round_half_away": Mode(FLOATS, round_half_away),
    **{name: Mode(FLOATS, getattr(np, name), 2) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh")},
    **{name: Mode(FLOATS, getattr(np, numpy_name), 4) for name, numpy_name in _NAMED.items()},
    "erf": Mode(FLOATS, _double(special.erf), 2),
    "erfc": Mode(FLOATS, _double(special.erfc), 4),
    "erfinv": Mode(FLOATS, _double(lambda x: np.copysign(special.erfinv(x), x)), 4),
    "erfcinv": Mode(FLOATS, _double(erfcinv), 4),
    "sigmoid": Mode(FLOATS, sigmoid, 4),
    "silu": Mode(FLOATS, silu, 4),
    "gelu": Mode(FLOATS, lambda x: np.maximum(x, -1e5) * _double(special.ndtr)(x), 4, 2e-7 * 2**23),
    "softplus": Mode(FLOATS, lambda x: np.logaddexp(0, x), 4),
    "logsigmoid": Mode(FLOATS, lambda x: -np.logaddexp(0, -x), 4),
    "log_sum_exp": Mode(FLOATS, np.logaddexp, 4, 2e-7 * 2**23),
    "hsigmoid": Mode(FLOATS, lambda x: relu6(x + 3) / 6),
    "h_swish": Mode(FLOATS, h_swish),
    "fast_tanh": Mode(FLOATS, lambda x: x * (27 + x * x) / (27 + 9 * (x * x))),
    "fuse_add_h_swish": Mode(FLOATS, lambda x, y: h_swish(x + y)),
    "asinh_grad": Mode(FLOATS, lambda x, y: y / np.sqrt(x * x + 1)),
    "acosh_grad": Mode(FLOATS, lambda x, y: y / np.sqrt(x * x - 1)),
    "atanh_grad": Mode(FLOATS, lambda x, y: y / (1 - x * x)),
    "fast_tanh_grad": Mode(FLOATS, lambda x, y: y * np.square((x * x - 9) / (3 * (x * x) + 9))),
    "relu6_grad": Mode(FLOATS, lambda x, y: _masked((x > 0) & (x < 6), y)),
    "hsigmoid_grad": Mode(FLOATS, lambda x, y: _masked(abs(x) < 3, y / 6)),
    "h_swish_grad": Mode(FLOATS, lambda x, y: _masked(~(x < -3), np.where(x > 3, y, y * (2 * x + 3) / 6))),
    "prelu_grad": Mode(FLOATS, lambda x, y, z: np.where(x >= 0, y, y * z)),
}


class Composite(NamedTuple):
    """A formula over named functions. Its error is theirs, scaled by the size of its terms."""

    function: Callable
    scale: Callable


def _wide(x):
    return x.astype(np.longdouble)


COMPOSITES = {
    "fuse_add_sigmoid": Composite(lambda x, y: sigmoid(_wide(x + y)), lambda x, y: sigmoid(_wide(x + y))),
    "fuse_add_tanh": Composite(lambda x, y: np.tanh(_wide(x + y)), lambda x, y: np.tanh(_wide(x + y))),
    "softplus_grad": Composite(lambda x, y: y * sigmoid(_wide(x)), lambda x, y: y * sigmoid(_wide(x))),
    "silu_grad": Composite(
        lambda x, y: y * sigmoid(_wide(x)) * (1 + x * sigmoid(-_wide(x))),
        lambda x, y: 2 * y * sigmoid(_wide(x)) * (1 + abs(x) * sigmoid(-_wide(x))),
    ),
    "gelu_grad": Composite(lambda x, y: y * (_double(special.ndtr)(x) + x * _density(_wide(x))), lambda x, y: y),
}


def exact(mode, *operands):
    """The mode's result: of the operands' dtype if it is exact, and else in more precision."""
    dtype = operands[0].dtype
    wide = np.longdouble if dtype == np.float64 else np.float64
    with np.errstate(all="ignore"):
        # The product quiets a signalling NaN, for which NumPy's pow(1, NaN) is 1 on some CPUs and NaN on others.
        result = np.asarray(
            mode.function(*(x.astype(wide) * 1 if mode.ulps else x.astype(working(dtype)) for x in operands))
        )
        return result if mode.ulps or result.dtype == bool else result.astype(dtype)


def ulps(actual, expected):
    """The error in units of the last place of `actual`'s dtype. A wrong infinity or NaN gives inf."""
    info, wide = ml_dtypes.finfo(actual.dtype), expected.dtype
    with np.errstate(all="ignore"):
        actual = actual.astype(np.float64).astype(wide)
        beyond = np.ldexp(wide.type(1), info.maxexp)  # what infinity stands for when rounding
        got, wanted = np.clip(actual, -beyond, beyond), np.clip(expected, -beyond, beyond)
        binade = np.maximum(np.frexp(wanted)[1] - 1, info.minexp)
        error = abs(got - wanted) / np.ldexp(wide.type(1), np.where(wanted == 0, info.minexp, binade) - info.nmant)
    wrong_kind = (np.isnan(actual) != np.isnan(expected)) | (np.isinf(expected) & (actual != expected))
    return np.where(wrong_kind, np.inf, np.where(np.isnan(expected) | (actual == expected), 0, error))


HALF_ULPS = 0.501  # a 16-bit float has float32's error, and then one rounding


def is_near(mode, actual, expected):
    """Whether the error is within the mode's absolute allowance."""
    allowed = mode.absolute * np.finfo(working(actual.dtype)).eps
    with np.errstate(all="ignore"):
        if allowed and actual.itemsize == 2:
            allowed = allowed + abs(np.spacing(actual).astype(np.float64)) / 2
        return abs(actual.astype(expected.dtype) - expected) <= allowed


def cumsum(x, axis, exclusive, reverse, dtype):
    if axis is None or x.ndim == 0:
        x, axis = x.reshape(-1), 0
    x = np.moveaxis(x, axis, -1)[..., :: -1 if reverse else 1]
    if exclusive:
        x = np.concatenate([np.zeros_like(x[..., :1]), x[..., :-1]], axis=-1)
    return np.moveaxis(np.cumsum(x.astype(dtype), axis=-1, dtype=dtype)[..., :: -1 if reverse else 1], -1, axis)


def ffill(x, axis):
    places = np.where(np.isnan(x), 0, np.indices(x.shape)[axis])
    return np.take_along_axis(x, np.maximum.accumulate(places, axis), axis)


FOLDS = {
    **{name: getattr(np, name) for name in ("var", "std", "cumprod")},
    **{f"nan{name}": getattr(np, f"nan{name}") for name in ("sum", "mean", "var", "std", "min", "max")},
    "logsumexp": special.logsumexp,
    "cummax": np.maximum.accumulate,
    "cummin": np.minimum.accumulate,
    "ffill": ffill,
}


def folded(name, x, axis):
    """One of FOLDS, without its warnings."""
    with warnings.catch_warnings(action="ignore"):
        return FOLDS[name](x, axis)


def mesh_key(shape, indices, batch=None):
    """The NumPy index that takes every combination, for one batch element if that is given."""
    by_axis = {axis % len(shape): index for axis, index in indices.items()}
    vectors = []
    for axis, extent in enumerate(shape):
        index = by_axis.get(axis, slice(batch, batch + 1) if axis == 0 and batch is not None else slice(None))
        if isinstance(index, slice):
            vectors.append(np.arange(extent)[index])
        else:
            vectors.append(np.asarray(index if batch is None else index[batch]).astype(np.intp))
    return np.ix_(*vectors)


def mesh_get(x, indices, batched):
    if not batched:
        return x[mesh_key(x.shape, indices)]
    return np.concatenate([x[mesh_key(x.shape, indices, n)] for n in range(len(x))])


def mesh_write(data, value, indices, batched, adds):
    """The new data. Elements are visited one at a time in C order."""
    places = mesh_get(np.arange(data.size).reshape(data.shape), indices, batched)
    flat = data.astype(working(data.dtype.newbyteorder("="))).reshape(-1)
    values = np.broadcast_to(np.asarray(value).astype(flat.dtype), places.shape).reshape(-1)
    if adds:
        np.add.at(flat, places.reshape(-1), values)
    else:
        targets, last = np.unique(places.reshape(-1)[::-1], return_index=True)
        flat[targets] = values[::-1][last]
    return flat.reshape(data.shape).astype(data.dtype)
