"""What is known of the functions, classes and objects of libraries, whose code a survey does not read."""

import builtins
import functools
import os
import sys
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kgen import resources
from kgen.frontend.scope.bytecode import reads_of
from kgen.function import Function


class Role(Enum):
    INERT = auto()  # it has no effects, and takes tracers as they are
    EXACT = auto()  # likewise, but it takes only Python's own numbers
    PURE = auto()  # it has no effects but on its arguments. Its calls are intercepted, and become steps
    EFFECTFUL = auto()  # its calls are steps too, which are made anew each time; for an object, its methods' are
    LOGS = auto()  # it has effects, and notes its caller's line, so it cannot be intercepted


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BY_HOME = {
    **dict.fromkeys(_words("_abc _functools _operator abc cmath collections contextlib dataclasses"), Role.INERT),
    **dict.fromkeys(_words("_collections enum functools itertools ml_dtypes numbers operator typing"), Role.INERT),
    **dict.fromkeys(_words("decimal fractions reprlib string"), Role.EXACT),
    **dict.fromkeys(_words("_warnings logging warnings"), Role.LOGS),
    "math": Role.PURE,
}
_OF_BUILTINS = {
    **dict.fromkeys(
        _words("abs all any ascii bin bool callable chr complex delattr dict divmod enumerate"), Role.INERT
    ),
    **dict.fromkeys(
        _words("filter float format frozenset getattr hasattr hash hex int isinstance issubclass"), Role.INERT
    ),
    **dict.fromkeys(_words("iter len list map max min next object oct ord range repr reversed round set"), Role.INERT),
    **dict.fromkeys(_words("setattr slice sorted str sum super tuple zip"), Role.INERT),
    "pow": Role.EXACT,
    "print": Role.EFFECTFUL,
    "type": Role.PURE,
}
_BY_NAME = {
    **dict.fromkeys(_words("SimpleNamespace dtype errstate finfo iinfo ndarray ndindex"), Role.INERT),
    **dict.fromkeys(_words("datetime64 deque timedelta64"), Role.EXACT),
}
_MAY_DO_ANYTHING = _words("attrgetter geterr methodcaller open seterr seterrcall")
_EFFECTFUL_OF_NUMPY = ("from", "genfrom", "get", "info", "load", "print", "save", "set_", "setbuf", "show", "test")
_FUNCTIONS = _words("function cython_function_or_method _ArrayFunctionDispatcher _lru_cache_wrapper")
_ARRAY_LIBRARIES = _words("cupy dask ml_dtypes numpy pycuda scipy torch")
_FOLDERS = (os.path.dirname(os.__file__) + os.sep, resources.PACKAGE + os.sep, "<frozen")
_IS_HEAP_TYPE = 1 << 9


def home_of(value: Any) -> str:
    """The package that it comes from."""
    if type(value) is FunctionType:  # a wrapper may have taken its `__module__` from what it wraps
        name = value.__globals__.get("__name__")
    elif isinstance(value, ModuleType):
        name = value.__name__
    else:
        owner = getattr(value, "__self__", None)
        name = getattr(value, "__module__", None) or type(value if owner is None else owner).__module__
    return str(name).partition(".")[0]


def is_installed(value: FunctionType | type) -> bool:
    """Whether it is part of Python or of an installed package."""
    if home_of(value) in _ARRAY_LIBRARIES:  # wherever they lie
        return True
    if isinstance(value, FunctionType):
        path = value.__code__.co_filename
    elif not value.__flags__ & _IS_HEAP_TYPE:
        return True
    elif getattr(module := sys.modules.get(value.__module__), value.__name__, None) is not value:
        return False
    else:
        path = getattr(module, "__file__", None) or "<frozen" * (value.__module__ in sys.builtin_module_names)
    return path.startswith(_FOLDERS) or "site-packages" in path or "dist-packages" in path


def is_third_party(value: Any) -> bool:
    """Whether it is a Python function from neither Python itself nor a library of arrays."""
    home = home_of(value)
    return (
        type(value) is FunctionType and home not in (*_ARRAY_LIBRARIES, "kgen") and home not in sys.stdlib_module_names
    )


def is_numpy_code(value: Any, depth: int = 4) -> bool:
    """Whether it is such a function that names nothing but NumPy, numbers and others like it, so is worth reading."""
    if not (depth and is_third_party(value)) or value.__closure__ or (reads := reads_of(value.__code__)).imports:
        return False
    for found in (value.__globals__.get(name, vars(builtins).get(name)) for name in reads.globals):
        is_plain = isinstance(found, int | float | str | tuple | np.generic | np.ndarray) or found is value
        if not (is_plain or home_of(found) in ("builtins", "math", "numpy") or is_numpy_code(found, depth - 1)):
            return False
    return True


def is_op(value: Any) -> bool:
    """One of kgen's own, or of a user's specs, or a program."""
    if isinstance(value, Function):
        return hasattr(value, "spec")
    if hasattr(type(value), "__kgen_pure__"):
        return True
    is_loaded = isinstance(value, functools.partial) and type(value) is not functools.partial
    function = value.func if is_loaded else value
    return type(function) is FunctionType and type(function.__globals__.get("_ops")).__module__ == "kgen.package"


def is_generator(value: Any) -> bool:
    """Of random numbers."""
    numpy, python = sys.modules.get("numpy.random"), sys.modules.get("random")
    kinds = getattr(numpy, "Generator", ()), getattr(numpy, "RandomState", ()), getattr(python, "Random", ())
    return isinstance(value, kinds)


def is_service(value: Any) -> bool:
    """An object with effects that holds nothing of the caller's."""
    return is_generator(value) or value is sys.stdout or value is sys.stderr


def role_of(value: Any) -> Role | None:
    """None for what may do anything."""
    owner = value.__self__ if type(value) in (BuiltinFunctionType, MethodType) else None
    home, name = home_of(value), getattr(value, "__name__", "")
    if isinstance(value, np.ufunc | np.finfo | np.iinfo) or isinstance(owner, np.ufunc):
        return Role.INERT
    if home == "kgen" and name in ("grad", "grouped", "rolling", "vjp"):
        return Role.INERT
    if is_service(value) or (owner is not None and is_service(owner)):
        return Role.EFFECTFUL
    if "numpy.lib._index_tricks_impl" in (type(value).__module__, type(owner).__module__):  # such as np.r_
        return Role.PURE
    if isinstance(value, getattr(sys.modules.get("logging"), "Logger", ())) or type(value).__module__ == "typing":
        return _BY_HOME.get(home_of(type(value)))
    if isinstance(value, type):
        return _role_of_class(value, home, name)
    if name in _MAY_DO_ANYTHING or not _is_function(value):
        return None
    if home == "builtins":
        return _OF_BUILTINS.get(name)
    if home in _BY_HOME:  # a closure, as singledispatch makes, holds the user's functions
        return None if getattr(value, "__closure__", None) else _BY_HOME[home]
    is_random = str(getattr(value, "__module__", "")).startswith("numpy.random")
    return (
        Role.PURE if home == "numpy" and not is_random and not name.startswith(_EFFECTFUL_OF_NUMPY) else Role.EFFECTFUL
    )


def needs_intercepting(value: Any) -> bool:
    """Whether something PURE or EFFECTFUL goes wrong if it is handed tracers."""
    if role_of(value) == Role.PURE:
        return value is type
    return home_of(value) not in ("builtins", "time") and value is not sys.stdout and value is not sys.stderr


def _role_of_class(kind: type, home: str, name: str) -> Role | None:
    if name in _BY_NAME and home in ("collections", "numpy", "types"):
        return _BY_NAME[name]
    if issubclass(kind, BaseException | np.generic):
        return Role.INERT
    if home == "builtins":
        return _OF_BUILTINS.get(name)
    return _BY_HOME.get(home) if name not in _MAY_DO_ANYTHING and home != "logging" else None


def _is_function(value: Any) -> bool:
    """As against an object that can be called, which may have a state."""
    if type(value) is BuiltinFunctionType:
        return value.__self__ is None or isinstance(value.__self__, ModuleType)
    return type(value).__name__ in _FUNCTIONS
