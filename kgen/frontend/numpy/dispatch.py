"""From a call of any of NumPy's functions, operators or methods to a tensor."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.numpy import creation, functions, indexing, joins, reductions, ufuncs, values, views
from kgen.frontend.numpy.values import Check, Checked, NoKernelError
from kgen.ir import dtypes
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Tensor

_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul,
}  # fmt: skip
_OTHERS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
BINARY, OTHERS = tuple(_BINARY), tuple(_OTHERS)  # the names of Python's operators
UFUNCS = {getattr(operator, f"__{name}__"): ufunc for name, ufunc in (_BINARY | _OTHERS).items()}
IN_PLACE = {getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in _BINARY}

_DEFAULTS = {"out": None, "where": True, "order": "C", "casting": "same_kind", "subok": True, "dtype": None}
# Where others give scalars, and keep no byte order.
_GIVE_ARRAYS = frozenset(
    [np.where, np.copy, np.array, np.asarray, np.select, np.tril, np.triu, *creation.FUNCTIONS, *joins.FUNCTIONS]
    + [np.full_like, np.zeros_like, np.ones_like, np.empty_like, np.gradient]
)


class Method(NamedTuple):
    """An array's method, or with `is_property` its attribute, as a function."""

    name: str
    is_property: bool = False

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, self.name)
        return found if self.is_property else found(*args, **kwargs)


VIEW = Method("view")


class Lowered(NamedTuple):
    result: Tensor
    is_view: bool = False  # of the first argument
    is_scalar: bool | None = True  # if it has no axes; None if that is as for the first argument
    where: Any = True  # the result counts
    check: Check | None = None
    selection: indexing.Selection | None = None  # if it is a gather
    is_read_only: bool = False


def function_of(given: Any) -> Any:
    """NumPy's function for a method."""
    if given == Method("mT", is_property=True):
        return np.matrix_transpose
    return getattr(np, given.name, None) if type(given) is Method and not given.is_property else given


def lower(
    symbols: Symbols, given: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Tensor | None
) -> tuple[list[Lowered], type | None]:
    """The results, and their container if there is one. `kwargs` lack `out`, to which the caller writes."""
    function, options = function_of(given), {key: x for key, x in kwargs.items() if not _is_default(key, x)}
    if isinstance(ufunc := UFUNCS.get(function, function), np.ufunc) and type(given) is not Method:
        return [_elementwise(symbols, function, ufunc, args, options, out)], None
    if out and not _takes_out(function, out):
        raise NoKernelError(f"kgen has no kernel for {name_of(given)} with out=")
    if function is operator.getitem:
        return [_indexed(values.as_tensor(symbols, args[0]), args[1])], None
    if given == VIEW:
        made = call("view", functions.view, [values.as_tensor(symbols, args[0]), *args[1:]], kwargs)
        return [Lowered(made, is_view=True, is_scalar=None)], None
    if function in views.PROBED and args:
        results, container, is_read_only = views.probed(
            function, values.as_tensor(symbols, args[0]), *args[1:], **kwargs
        )
        return [Lowered(x, is_view=True, is_scalar=False, is_read_only=is_read_only) for x in results], container
    if several := functions.OF_SEVERAL.get(function):
        made = call(name_of(given), several, [symbols, *args], options)
    else:
        made = _by_rule(symbols, given, args, kwargs, out)
    if function in views.FUNCTIONS:
        return [Lowered(made, is_view=True, is_scalar=False)], None
    if type(made) is tuple:
        return [Lowered(x, is_scalar=False) for x in made], tuple
    if type(made) is Checked:
        return [_checked(made)], None
    if given == Method("copy") or kwargs.get("order") == "C":
        made = made.in_c_order()
    is_scalar = None if function is np.astype or given == Method("copy") else function not in _GIVE_ARRAYS
    return [Lowered(made, is_scalar=is_scalar)], None


def _takes_out(function: Any, out: Tensor) -> bool:
    if function in (np.argmax, np.argmin, np.nanargmax, np.nanargmin):
        return out.dtype == dtypes.INT64
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    return (
        is_method
        or function in (np.clip, np.round, np.around)
        or (function in reductions.FUNCTIONS and function is not np.average)
    )


def _indexed(a: Tensor, key: Any) -> Lowered:
    if indexing.has_arrays(key):
        return _checked(indexing.gather(a, key))
    is_element = views.picks_element(a, key)
    return Lowered(views.part(a, key), is_view=not is_element, is_scalar=is_element)


def _checked(made: Checked) -> Lowered:
    return Lowered(made.result, check=made.check, selection=made.selection)


def _by_rule(symbols: Symbols, given: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Tensor | None) -> Any:
    function, options = function_of(given), {key: x for key, x in kwargs.items() if not _is_default(key, x)}
    rule: Callable[..., Any] | None
    if not isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        rule = functions.FUNCTIONS.get(function) or views.FUNCTIONS.get(function)
    elif function.__name__ == "outer":
        rule = partial(functions.outer_of, owner)
    else:
        rule, options = reductions.METHODS.get((owner, function.__name__)), {"axis": 0} | options
    if not rule or not args or (function is np.asarray and "order" in kwargs):
        raise NoKernelError(f"kgen has no kernel for {name_of(given)}")
    if isinstance(owner, np.ufunc) and function.__name__ == "accumulate" and (args[1:] or [options["axis"]])[0] is None:
        raise NoKernelError("it has no axis")
    first = values.as_tensor(symbols, args[0])
    if out and rule in reductions.WIDENED_BY_OUT and len(args) < 3 and "dtype" not in options:
        wider = dtypes.promote(first.dtype, out.dtype)
        options |= {"dtype": wider.numpy} if wider.is_float and wider != first.dtype else {}
    return call(name_of(given), rule, [first, *args[1:]], options)


def _elementwise(
    symbols: Symbols, function: Any, ufunc: np.ufunc, args: Sequence[Any], options: dict[str, Any], out: Tensor | None
) -> Lowered:
    if not options.keys() <= ({"dtype", "where"} if out else {"dtype"}) or len(args) != ufunc.nin:
        raise NoKernelError(f"kgen has no kernel for {' with '.join([ufunc.__name__, *options])}")
    where = options.pop("where", True)
    result = ufuncs.power(symbols, *args) if function is operator.pow else ufuncs.apply(symbols, ufunc, args, **options)
    return Lowered(
        result, where=where, check=ufuncs.negative_exponents(result, args[1], where) if ufunc is np.power else None
    )


def call(name: str, rule: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    try:
        return rule(*args, **options)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **options)
        except TypeError as error:
            raise NoKernelError(f"kgen has no kernel for {name} with these arguments: {error}") from None
        raise


def _is_default(key: str, value: Any) -> bool:
    return key in _DEFAULTS and type(value) is type(_DEFAULTS[key]) and value == _DEFAULTS[key]


def name_of(function: Any) -> str:
    """As `kgen.explain` lists a library step."""
    if type(function) is Method:
        return function.name
    function = UFUNCS.get(IN_PLACE.get(function, function), function)
    owner, name = (
        getattr(function, "__self__", None),
        str(getattr(function, "__name__", None) or getattr(function, "name", "call")),
    )
    return f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name.strip("_")
