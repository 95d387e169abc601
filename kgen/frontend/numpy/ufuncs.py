"""NumPy's ufuncs, and those of scipy.special, on tensors.

Each is the built-in op that names it under `ufuncs`. NumPy itself says what its dtypes are.
"""

import operator
from collections.abc import Sequence
from functools import cache
from sys import modules
from typing import Any

import numpy as np

from kgen.frontend.numpy import folds, values
from kgen.frontend.numpy.values import Check, NoKernelError, Operand, Scalar, dtype_of, pinned
from kgen.ir import dtypes, tensor
from kgen.ir.dtypes import BOOL, FLOAT16, OF_ML_DTYPES, DType
from kgen.ir.symbols import Dims, Symbols
from kgen.ir.tensor import Tensor
from kgen.spec import catalog
from kgen.spec.catalog import Catalog
from kgen.spec.model import Elemwise
from kgen.spec.programs import program_of

NEGATIVE_POWER = "integers to negative integer powers are not allowed"
_SMALL_POWERS = {-3: "minus_3", -2: "minus_2", -1.5: "minus_3_halves", -0.5: "minus_half"}  # in specs.toml
_SMALL_POWERS |= {0.5: "half", 1.5: "3_halves", 2.5: "5_halves"}
_HOMES = ("numpy._core.umath", "scipy.special")  # another library's ufunc may have the name of one of theirs


@cache
def table(specs: Catalog) -> dict[str, dict[DType, Elemwise]]:
    """For each ufunc's name, the op for each dtype that it takes its operands in."""
    found: dict[str, dict[DType, Elemwise]] = {}
    for spec in (spec for spec in specs if isinstance(spec, Elemwise)):
        for dtype, names in spec.ufuncs.items():
            for name in names:
                found.setdefault(name, {})[dtype] = spec
    return found


def _specs_for(name: str) -> dict[DType, Elemwise]:
    return table(catalog.builtin()).get(name) or table(folds.numpy_specs()).get(name, {})


def apply(symbols: Symbols, ufunc: np.ufunc, given: Sequence[Any], dtype: Any = None) -> Tensor:
    name = ufunc.__name__
    if not _specs_for(name) or ufunc not in (getattr(modules.get(home), name, None) for home in _HOMES):
        raise NoKernelError(f"kgen has no kernel for {name}")
    operands = values.operands(symbols, given)
    *taken, made = _loop(ufunc, tuple(map(values.kind_of, operands)), None if dtype is None else dtype_of(dtype))
    if made == BOOL and (settled := _settled(symbols, ufunc, operands, taken)):
        return settled
    parts = [values.typed(symbols, *pair) for pair in zip(operands, taken, strict=True)]
    if name == "power" and type(operands[1]) in (int, float) and (quick := _small_power(parts[0], operands[1])):
        return quick
    return tensor.mapped(_op(name, *taken), parts)[0].cast(made)


@cache
def _op(name: str, *taken: DType) -> tensor.Map:
    spec = _specs_for(name).get(taken[0])
    if not spec or not (computed := spec.resolve(dtypes.promote(*taken))):
        raise NoKernelError(f"kgen has no kernel for {name} of {taken[0]}")
    stored = taken if len(set(taken)) > 1 else ()  # as where int64 is compared with uint64
    return tensor.Map(program_of(folds.catalog_of(spec.name), spec, computed, stored))


def call(ufunc: np.ufunc, first: Tensor, *others: Any) -> Tensor:
    return apply(first.symbols, ufunc, [first, *others])


def select(test: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """`test` is bool, and the others have one dtype."""
    return tensor.primitive("where", [test, yes, no], yes.dtype)


def masked(x: Tensor, where: Any, other: Any) -> Tensor:
    """`x` where NumPy's argument `where` is true, and `other` elsewhere."""
    if where is True:
        return x
    symbols = x.symbols
    mask, *choices = values.operands(symbols, [where, x, other])
    test = values.typed(symbols, mask)
    if test.dtype != BOOL:
        raise TypeError(f"{symbols.name}: `where` has the dtype {test.dtype}, and must be bool")
    result = select(test, *(values.typed(symbols, each, x.dtype) for each in choices))
    if not _same_shape(result, x):
        raise ValueError(f"{symbols.name}: `where` has the shape {test.shape}, which does not broadcast to {x.shape}")
    return result


def quotient(total: Tensor, count: Tensor) -> Tensor:
    """It has the dtype of `total`, which is not rounded first."""
    return tensor.primitive("/", [total, count], total.dtype)


def _same_shape(a: Tensor, b: Tensor) -> bool:
    return [dim is None for dim in a.dims] == [dim is None for dim in b.dims]


def written(old: Tensor, new: Tensor) -> Tensor:
    """`new` in the shape of the array that it is to be stored in, as NumPy's `out=` takes it."""
    name, result = old.symbols.name, new.broadcast_to(old.symbols.broadcast([old.dims, new.dims]))
    if not dtypes.can_cast(new.dtype, old.dtype):
        raise TypeError(f"{name}: cannot store a result of dtype {new.dtype} in an array of {old.dtype}")
    if not _same_shape(result, old):
        raise ValueError(f"{name}: cannot store a result of shape {new.shape} in an array of {old.shape}")
    return result


def assigned(old: Tensor, value: Any) -> Tensor:
    """As an assignment to all of `old` takes it."""
    return fitted(old.dtype, old.dims, value, old.symbols).broadcast_to(old.dims)


def fitted(dtype: DType, dims: Dims, value: Any, symbols: Symbols) -> Tensor:
    """A value that is assigned to an array of `dims`. A number is a parameter, so that fills share a kernel."""
    if not isinstance(value, Tensor):
        number = value if type(value) is Scalar else Scalar(symbols, symbols.constant(value))
        is_plain = type(number.value) in (bool, int, float) and (dtype.is_float or type(number.value) is not float)
        value = values.as_tensor(symbols, number, dtype) if is_plain else _converted(symbols, value, dtype)
    extra = max(0, len(value.dims) - len(dims))
    new: Tensor = (
        value.arranged(range(extra, len(value.dims))) if value.dims[:extra] == (None,) * extra != () else value
    )
    if [dim is None for dim in symbols.broadcast([dims, new.dims])] != [dim is None for dim in dims]:
        raise ValueError(f"{symbols.name}: cannot assign an array of shape {value.shape} to {symbols.shape(dims)}")
    return new.cast(dtype)


def _converted(symbols: Symbols, value: Any, dtype: DType) -> Tensor:
    given = np.empty(np.shape(value := pinned(value)), dtype.numpy)
    given[...] = value
    return values.as_tensor(symbols, given)


def power(symbols: Symbols, base: Any, exponent: Any) -> Tensor:
    """NumPy's operator differs from its ufunc for two exponents."""
    if type(exponent) is Scalar and symbols.specialises and symbols.expects(_is_small, exponent.symbol):
        exponent = pinned(exponent)
    is_special = type(base) is Tensor and type(exponent) in (int, float) and exponent in (2, 0.5)
    if is_special and (base.dtype.is_float or type(exponent) is int):
        return call(np.square if exponent == 2 else np.sqrt, base)
    return apply(symbols, np.power, [base, exponent])


def _is_small(exponent: Any) -> bool:
    return exponent in (-1, 1, 2, 3, 4, *_SMALL_POWERS)


def _small_power(x: Tensor, exponent: Any) -> Tensor | None:
    """Exact, or within the bound that `**` has."""
    if exponent == 1 or (exponent == -1 and x.dtype.is_float):
        return x if exponent == 1 else call(np.reciprocal, x)
    if exponent in _SMALL_POWERS and x.dtype.is_float:
        specs = folds.numpy_specs()
        op = tensor.Map(program_of(specs, specs.specs[f"to_{_SMALL_POWERS[exponent]}"], x.dtype, ()))
        return tensor.mapped(op, [x])[0]
    if exponent not in (2, 3, 4):
        return None
    square = call(np.square, x)
    return square if exponent == 2 else call(np.multiply, square, x if exponent == 3 else square)


def negative_exponents(result: Tensor, exponent: Any, where: Any) -> Check | None:
    """For a power, unless it is known to use none that NumPy would refuse."""
    symbols = result.symbols
    if result.dtype.kind != "i" or values.kind_of(given := values.operands(symbols, [exponent])[0]).kind != "i":
        return None
    if type(given) is Scalar and symbols.holds(operator.ge, given.symbol, symbols.constant(0)):
        return None
    if (type(given) is int and given >= 0) or not symbols.holds(operator.truth, symbols.size(result.dims)):
        return None
    if where is True and type(given) is not Tensor:
        raise ValueError(f"{symbols.name}: {NEGATIVE_POWER}")
    negative = call(np.logical_and, call(np.less, values.typed(symbols, given), 0), where)
    return values.refusal(folds.any_of(negative), ValueError, NEGATIVE_POWER)


def _settled(symbols: Symbols, ufunc: np.ufunc, operands: Sequence[Operand], taken: Sequence[DType]) -> Tensor | None:
    """An integer that is out of a dtype's range still compares with it, and alike with all its values."""
    is_outside = [
        type(x) is int and dtype.is_integer and not dtype.limits[0] <= x <= dtype.limits[1]
        for x, dtype in zip(operands, taken, strict=True)
    ]
    if not any(is_outside):
        return None
    result = ufunc(
        *(x if type(x) is int else np.zeros((), dtype.numpy) for x, dtype in zip(operands, taken, strict=True))
    )
    dims = symbols.broadcast([x.dims if type(x) is Tensor else () for x in operands])
    return values.typed(symbols, bool(result)).broadcast_to(dims)


@cache
def _loop(ufunc: np.ufunc, given: Sequence[DType], asked: DType | None) -> list[DType]:
    """The dtypes that the ufunc takes its operands in, and that of its result. Those of ml_dtypes act as float16."""
    common = dtypes.promote(*given)
    if any(kind in OF_ML_DTYPES for kind in given) or all(kind.is_weak for kind in given):
        given = [dtypes.default(common)] * len(given)
    halves, own = dict.fromkeys(OF_ML_DTYPES, FLOAT16), asked or common
    kinds = [(float if kind.is_float else int) if kind.is_weak else halves.get(kind, kind).numpy for kind in given]
    signature: dict[str, Any] = {"signature": (*[None] * len(given), halves.get(asked, asked).numpy)} if asked else {}
    loop = [dtype_of(kind) for kind in ufunc.resolve_dtypes((*kinds, None), **signature)]
    return [own if kind == FLOAT16 and own in OF_ML_DTYPES else kind for kind in loop]
