"""Compiles, caches and loads shared libraries, and binds the C runtime's entry points through cffi."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import _cffi_backend  # cffi without its C parser, which takes longer to import than all of kgen
import numpy as np

from kgen.locks import delays_forks
from kgen.log import log
from kgen.runtime import capsules, threads
from kgen.schedule.buffers import Along
from kgen.toolchain import built, cache, compiler, isa
from kgen.toolchain.compiler import Unit
from kgen.toolchain.errors import BuildError
from kgen.toolchain.sources import Reader

_ffi = _cffi_backend.FFI()
_process = ctypes.CDLL(None)
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)

# As in `interpreter`, in python.h. NumPy's functions go by their places in its table.
_OF_NUMPY = (94, 282)
_OF_PYTHON = """PyEval_SaveThread PyEval_RestoreThread PyLong_AsVoidPtr PyLong_FromLong PyFloat_AsDouble
    PyBytes_AsString Py_IncRef Py_DecRef PyObject_Vectorcall PyObject_RichCompareBool PyErr_ExceptionMatches
    PyErr_Occurred PyErr_Clear PyErr_CheckSignals PyErr_NoMemory"""

_KINDS = (None, "", "rolling", "grouped")  # as in `binding`

MISS = object()  # what `run_first` gives if no executable fits

Entry = Callable[[tuple[Any, ...]], int]  # from a call's operands to its status

# The runtime is compiled by whoever calls first, and it only plans and copies, so it is barely optimised.
RUNTIME_UNITS = tuple(
    Unit([f"runtime/{name}.c" for name in names.split()], [level])
    for names, level in (
        ("pool layout tiles map shifted numpy blocks rolling", "-Og"),
        ("fold reduce scan row diag mesh executable grouped", "-Og"),
        ("copy indices labels", "-O1"),
    )
)


class Status(IntEnum):
    """kgen_status, in types.h and runtime.h."""

    OK = 0
    NO_MEMORY = 1
    OVERLAP = 2
    READ_ONLY = 3
    BAD_SHAPE = 4
    BAD_INDEX = 5
    BAD_TYPE = 6
    NO_TRANSPOSER = 7


class SharedLibrary:
    """A loaded binary. It is never unloaded: threads and plans may point into it, even as Python exits."""

    def __init__(self, path: str, _content: bytes) -> None:
        # A fast-math flag in CC links in code that makes the loading thread flush subnormal numbers to zero.
        float_modes = ctypes.create_string_buffer(256)
        _process.fegetenv(float_modes)
        self._library: Any = _cffi_backend.load_library(path, os.RTLD_NOW | os.RTLD_NODELETE)
        _process.fesetenv(float_modes)

    def symbol(self, name: str, ctype: str = "void *") -> Any:
        return self._library.load_function(_ffi.typeof(ctype), name)

    def address(self, name: str) -> int:
        return int(_ffi.cast("uintptr_t", self.symbol(name)))

    def descriptor(self, symbol: str) -> int:
        """The address of a kernel's."""
        try:
            return self.address(f"{symbol}_kernel")
        except AttributeError:
            raise BuildError(f"the source does not define {symbol}_kernel; generate it again") from None


class Binary(NamedTuple):
    """A shared library, as the sources that it is made of."""

    label: str
    sources: Mapping[str, str]
    units: Sequence[Unit]

    @property
    def built_name(self) -> str:
        return built.name_for(self.label, ".so", self.sources)

    def compiled(self, level: isa.Isa) -> bytes:
        name = cache.name_for(self.label, ".so", compiler.find(level).identity, repr(self.units), self.built_name)
        return cache.fetch(name, lambda: compiler.build(self.sources, self.units, level), lambda _, content: content)

    def load(self, package: str | None = None) -> SharedLibrary:
        """From a built package that has it, or else through the cache."""
        name = self.built_name
        if package and (found := built.find(package, [*map(built.place_for, isa.runnable())], name)):
            log(f"found {found[0]}")
            return _once(self.label, os.path.relpath(found[0], package), lambda: SharedLibrary(*found))
        return load(self.label, [repr(self.units), name], lambda: compiler.build(self.sources, self.units))


_libraries: dict[str, SharedLibrary] = {}


def load(label: str, ingredients: Sequence[str], build: Callable[[], bytes]) -> SharedLibrary:
    name = cache.name_for(label, ".so", compiler.find().identity, *ingredients)
    return _once(label, name, lambda: cache.fetch(name, build, SharedLibrary))


def _once(label: str, key: str, opened: Callable[[], SharedLibrary]) -> SharedLibrary:
    try:
        return _libraries.get(key) or _libraries.setdefault(key, opened())
    except OSError as error:
        raise BuildError(f"cannot build and load {label}: {error}") from None


def runtime_binary(read: Reader) -> Binary:
    sources = compiler.with_headers((path for unit in RUNTIME_UNITS for path in unit.paths), read)
    return Binary("runtime", sources, RUNTIME_UNITS)


def transposer_binary(read: Reader, size: int) -> Binary:
    unit = Unit(["runtime/transposer.c"], [f"-DKGEN_ELEMENT_BYTES={size}"])
    return Binary(f"transposer{size}", compiler.with_headers(unit.paths, read), [unit])


class Runtime:
    """The methods in numpy.c, of which a `Binding` makes functions."""

    def __init__(self, library: SharedLibrary, read: Reader, package: str | None) -> None:
        self._library, self._read, self._package = library, read, package

        def method(name: str) -> int:
            return library.address(f"kgen_numpy_{name}")

        self.kernel, self.diag, self.mesh = method("kernel"), method("diag"), method("mesh")
        self.run_first = _new_builtin(method("run_first"), MISS, None)
        self.use_team = library.symbol("kgen_use_team", "void(*)(uintptr_t, int)")
        _introduce_interpreter(library)
        threads.register_pool(library.symbol("kgen_set_num_threads", "void(*)(int)"))

    @delays_forks
    def add_transposer(self, size: int) -> None:
        """For elements of that size."""
        transposer = transposer_binary(self._read, size).load(self._package).symbol("kgen_transpose_elements")
        self._library.symbol("kgen_set_transposer", "void(*)(int, void *)")(size, transposer)


_runtimes: dict[SharedLibrary, Runtime] = {}


def load_runtime(read: Reader, package: str | None) -> Runtime:
    """Packages whose runtime is the same binary share one, and so one pool of threads."""
    library = runtime_binary(read).load(package)
    return _runtimes.get(library) or _runtimes.setdefault(library, Runtime(library, read, package))


def _introduce_interpreter(library: SharedLibrary) -> None:
    sample = (None, np.empty((2, 3, 4), np.int16))
    array, words = sample[1], _ffi.new("intptr_t[6]")
    if sys.implementation.name == "cpython" and sys.maxsize > 2**32:
        table = capsules.table(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        functions = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _OF_PYTHON.split()]
        facts: list[Any] = [object.__basicsize__, tuple.__basicsize__, id(np.ndarray), id(Exception)]
        facts += [*(table[place] for place in _OF_NUMPY), *functions]
        library.symbol("kgen_python", "uintptr_t *")[0 : len(facts)] = facts
        library.symbol("kgen_numpy_describe", "void(*)(intptr_t, intptr_t *)")(id(sample), words)
    if list(words) != [2, array.__array_interface__["data"][0], array.ndim, id(array.dtype), 0x400, id(np.ndarray)]:
        raise BuildError("kgen cannot read this NumPy's arrays; it needs NumPy 2 on a 64-bit CPython")


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def address_of(words: bytes) -> int:
    return id(words) + bytes.__basicsize__ - 1


class Layout(bytes):
    """`layout` in python.h. With no shape it stands for any, and so does an extent of -1."""

    dtype: np.dtype

    def __new__(cls, dtype: np.dtype, shape: Sequence[int] | None = None) -> "Layout":
        layout = super().__new__(cls, packed([id(dtype), -1] if shape is None else [id(dtype), len(shape), *shape]))
        layout.dtype = dtype
        return layout


class Binding(int):
    """The address of a `binding`, in python.h. `operands` has each array's layout, and its converter's address or 0."""

    kept: object

    def __new__(cls, kernel: int, operands: Sequence[tuple[Layout, int]], along: Along | None = None) -> "Binding":
        formats = [(converter, not layout.dtype.isnative, address_of(layout)) for layout, converter in operands]
        axes, over, *numbers = along or Along(0)
        words = packed([kernel, _KINDS.index(along and over), axes - (axes >> 63 << 64), *numbers, *chain(*formats)])
        binding = super().__new__(cls, address_of(words))
        binding.kept = words, operands
        return binding

    def entry(self, method: int) -> Entry:
        entry: Entry = _new_builtin(method, self, None)
        return entry
