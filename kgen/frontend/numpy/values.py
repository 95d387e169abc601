"""The operands of NumPy's functions: tensors, and Python numbers, which stay weak until they meet one."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgen.ir import dtypes
from kgen.ir.dtypes import BOOL, DType
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import LAST, Input, Tensor
from kgen.runtime import arrays


class NoKernelError(Exception):
    """NumPy has to do this itself. The text says why."""


class Scalar(NamedTuple):
    """A number that may differ from call to call. A kernel takes it as a parameter."""

    symbols: Symbols
    symbol: int
    name: str = "number"

    @property
    def value(self) -> Any:
        return self.symbols.values[self.symbol]


class Snapshot:
    """The source of a parameter that is an array's value at the time of its use."""

    def __init__(self, array: Any) -> None:
        self.array = np.array(array)


class Check(NamedTuple):
    """`verify` takes the values of the `numbers`, and raises NumPy's error if there is one."""

    numbers: Sequence[Tensor]
    verify: Callable[..., None]


class Checked(NamedTuple):
    result: Tensor
    check: Check | None
    selection: Any = None  # of a gather


class Bound(NamedTuple):
    """Of one of a check's numbers."""

    kind: type[Exception]
    low: int = -(2**63)
    high: int = 2**63 - 1


@dataclass(eq=False)
class Verifier:
    """A check's `verify`, which raises an error just where a number is out of its bounds. C tests those."""

    verify: Callable[..., None]
    bounds: Sequence[Bound]
    dtypes: Sequence[DType]

    def __call__(self, *numbers: Any) -> None:
        self.verify(*numbers)


def check_of(numbers: Sequence[Tensor], bounds: Sequence[Bound], verify: Callable[..., None]) -> Check | None:
    return Check(numbers, Verifier(verify, bounds, [x.dtype for x in numbers])) if numbers else None


def refusal(flag: Tensor, kind: type[Exception], problem: str) -> Check | None:
    return check_of([flag], [Bound(kind, 0, 0)], partial(_refuse, kind, f"{flag.symbols.name}: {problem}"))


def _refuse(kind: type[Exception], message: str, flag: Any) -> None:
    if flag:
        raise kind(message)


Operand = Tensor | Scalar | bool | int | float


def operands(symbols: Symbols, given: Sequence[Any]) -> list[Operand]:
    found = [each if type(each) in (Tensor, bool, int, float) else _operand(symbols, each) for each in given]
    for k, each in enumerate(found):  # what an integer means beside an array that cannot hold it depends on its value
        if type(each) is Scalar and type(each.value) is int:
            integers = {x.dtype for x in found if type(x) is Tensor and x.dtype.is_integer}
            found[k] = each if all(_fits(each, dtype) for dtype in integers) else symbols.pin(each.symbol)
    return found


def _operand(symbols: Symbols, given: Any) -> Operand:
    if type(given) is Scalar:
        return typed(symbols, given, dtype_of(given.value.dtype)) if isinstance(given.value, np.generic) else given
    if type(given) not in (list, tuple, np.ndarray) and not isinstance(given, np.generic):
        raise NoKernelError(f"an array meets a {type(given).__name__}")
    snapshot = Snapshot(pinned(given))
    array, dtype = snapshot.array, dtype_of(snapshot.array.dtype)
    if not array.ndim:
        return typed(symbols, array.item(), dtype)
    return Tensor(symbols, "parameter", (), dtype, symbols.fixed(array.shape), Input("constant", LAST, snapshot))


def _fits(number: Scalar, dtype: DType) -> bool:
    symbols, (lowest, highest) = number.symbols, map(number.symbols.constant, dtype.limits)
    return symbols.expects(operator.ge, number.symbol, lowest) and symbols.expects(operator.le, number.symbol, highest)


def dtype_of(given: Any) -> DType:
    """Of a NumPy dtype, or of what a `dtype=` argument may be."""
    try:
        dtype = given if isinstance(given, np.dtype) else arrays.named_dtype("", given).numpy
        return arrays.dtype_of(dtype)
    except (KeyError, TypeError):
        raise NoKernelError(f"kernels have no dtype {given}") from None


def kind_of(operand: Operand) -> DType:
    """Its dtype, which for a Python number is weak."""
    if type(operand) is Tensor:
        return operand.dtype
    kind = type(operand.value if type(operand) is Scalar else operand)
    if kind is not bool and kind not in dtypes.WEAK:
        raise NoKernelError(f"an array meets a {kind.__name__}")
    return dtypes.WEAK.get(kind, BOOL)


def typed(symbols: Symbols, operand: Operand, dtype: DType | None = None) -> Tensor:
    dtype = dtype or dtypes.default(kind_of(operand))
    if isinstance(operand, Tensor):
        return operand.cast(dtype)
    if not isinstance(operand, Scalar):
        return Tensor(
            symbols, "constant", (), dtype, (), arrays.from_number(symbols.name, operand, dtype.numpy).tobytes()
        )
    arrays.from_number(symbols.name, operand.value, dtype.numpy)  # raises here, at the user's line
    order = operand.symbol if symbols.is_input(operand.symbol) else LAST
    return Tensor(symbols, "parameter", (), dtype, (), Input(operand.name, order, operand))


def as_tensor(symbols: Symbols, given: Any, dtype: DType | None = None) -> Tensor:
    tensor = typed(symbols, operand := operands(symbols, [given])[0], dtype)
    if type(operand) is Scalar and type(operand.value) is int and tensor.dtype.is_integer:
        _fits(operand, tensor.dtype)  # NumPy is to say what another call's number means, if that doesn't
    return tensor


def placeholder(operand: Operand) -> Any:
    """What an op's own checks can be run on: a number, or an array of that shape with no memory."""
    if isinstance(operand, Tensor):
        return arrays.placeholder(operand.shape, operand.dtype.numpy)
    return operand.value if isinstance(operand, Scalar) else operand


def pinned(option: Any) -> Any:
    """An option, such as an axis, as the plain value that it has in this trace."""
    if type(option) in (tuple, list):
        return type(option)(map(pinned, option))
    if type(option) is Tensor:
        raise NoKernelError("an option or a list holds an array")
    return option.symbols.pin(option.symbol) if type(option) is Scalar else option
