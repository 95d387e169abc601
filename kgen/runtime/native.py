"""Compiles, caches and loads shared libraries, and binds the C runtime's entry points through cffi."""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from itertools import chain, product
from typing import Any, NamedTuple

import _cffi_backend  # cffi without its C parser, which takes longer to import than all of kgen
import numpy as np

from kgen.locks import delays_forks
from kgen.log import log
from kgen.runtime import capsules, parts, threads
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
    NOT_BUILT = 11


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
    unit: Unit

    @property
    def built_name(self) -> str:
        return built.name_for(self.label, ".so", self.sources)

    def compiled(self, level: isa.Isa) -> bytes:
        name = cache.name_for(self.label, ".so", compiler.find(level).identity, repr(self.unit), self.built_name)
        return cache.fetch(name, lambda: compiler.build(self.sources, self.unit, level), lambda _, content: content)

    def load(self, package: str | None = None) -> SharedLibrary:
        """From a built package that has it, or else through the cache."""
        ingredients = [repr(self.unit), self.built_name]
        return self.found(package) or load(self.label, ingredients, lambda: compiler.build(self.sources, self.unit))

    def found(self, package: str | None) -> SharedLibrary | None:
        if not (package and (found := built.find(package, [*map(built.place_for, isa.runnable())], self.built_name))):
            return None
        log(f"found {found[0]}")
        return _once(self.label, os.path.relpath(found[0], package), lambda: SharedLibrary(*found))


_libraries: dict[str, SharedLibrary] = {}


def load(label: str, ingredients: Sequence[str], build: Callable[[], bytes]) -> SharedLibrary:
    name = cache.name_for(label, ".so", compiler.find().identity, *ingredients)
    return _once(label, name, lambda: cache.fetch(name, build, SharedLibrary))


def is_cached(label: str, ingredients: Sequence[str]) -> bool:
    name = cache.name_for(label, ".so", compiler.find().identity, *ingredients)
    return name in _libraries or os.path.exists(os.path.join(cache.folder(), name))


def _once(label: str, key: str, opened: Callable[[], SharedLibrary]) -> SharedLibrary:
    try:
        return _libraries.get(key) or _libraries.setdefault(key, opened())
    except OSError as error:
        raise BuildError(f"cannot build and load {label}: {error}") from None


def runtime_binaries(read: Reader) -> list[Binary]:
    """All that a built package needs besides its kernels."""
    sources = _runtime_sources(read)
    return [*(_part(name, sources)[0] for name in parts.PARTS), *(_transposer(read, size) for size in (1, 2, 4, 8))]


def _runtime_sources(read: Reader) -> dict[str, str]:
    return compiler.with_headers([path for name in parts.PARTS for path in parts.paths_of(name)], read)


def _part(name: str, sources: Mapping[str, str]) -> tuple[Binary, parts.Linked]:
    """The core stands for them all, so one that is shared has the same parts wherever it came from."""
    part = parts.linked(name, sources.get)
    if name == parts.CORE:
        return Binary(name, sources, part.unit), part
    return Binary(f"{parts.CORE}_{name}", part.sources, part.unit), part


def _transposer(read: Reader, size: int) -> Binary:
    unit = Unit(["runtime/transposer.c"], [f"-DKGEN_ELEMENT_BYTES={size}"])
    return Binary(f"transposer{size}", compiler.with_headers(unit.paths, read), unit)


class Sources:
    """Those of a runtime, and the package that may have its binaries."""

    def __init__(self, read: Reader, package: str | None) -> None:
        self.read, self.package, self._texts = read, package, _runtime_sources(read)
        self._loaded: dict[str, tuple[SharedLibrary, parts.Linked]] = {}

    def load(self, name: str) -> tuple[SharedLibrary, parts.Linked]:
        """A part that is not yet linked."""
        if name not in self._loaded:
            binary, part = _part(name, self._texts)
            self._loaded[name] = binary.load(self.package), part
        return self._loaded[name]


class Runtime:
    """The methods in numpy.c, of which a `Binding` makes functions, and the parts that have been linked to it."""

    def __init__(self, core: SharedLibrary, part: parts.Linked) -> None:
        def method(name: str) -> int:
            return core.address(f"kgen_numpy_{name}")

        self._loaded, self._linking = {parts.CORE: (core, part)}, threading.Lock()
        self.kernel, self.diag, self.mesh = method("kernel"), method("diag"), method("mesh")
        self.run_first = _new_builtin(method("run_first"), MISS, None)
        self.use_team = core.symbol("kgen_use_team", "void(*)(uintptr_t, int)")
        _introduce_interpreter(core)
        threads.register_pool(core.symbol("kgen_set_num_threads", "void(*)(int)"))

    def has(self, name: str) -> bool:
        return name in self._loaded

    @delays_forks
    def add(self, name: str, sources: Sources) -> None:
        """A part's own pointers are set before any that lead to it, which other threads may be testing."""
        if name in self._loaded:
            return
        for other in parts.PARTS[name].needs:
            self.add(other, sources)
        new = sources.load(name)
        with self._linking:
            others = list(self._loaded.values())
            for (taker, taking), (giver, giving) in [*product([new], others), *product(others, [new])]:
                for function in taking.imports & giving.exports:
                    taker.symbol(function, "void **")[0] = giver.symbol(function)
            self._loaded[name] = new

    @delays_forks
    def add_transposer(self, size: int, sources: Sources) -> None:
        """For elements of that size."""
        self.add("copy", sources)  # another thread may still be linking it
        transposer = _transposer(sources.read, size).load(sources.package).symbol("kgen_transpose_elements")
        self._loaded["copy"][0].symbol("kgen_set_transposer", "void(*)(int, void *)")(size, transposer)


_runtimes: dict[SharedLibrary, Runtime] = {}


def load_runtime(sources: Sources) -> Runtime:
    """Packages whose runtime is the same binary share one, and so one pool of threads."""
    core, part = sources.load(parts.CORE)
    return _runtimes.get(core) or _runtimes.setdefault(core, Runtime(core, part))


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

    def __new__(
        cls, kernel: ctypes.c_void_p, operands: Sequence[tuple[Layout, int]], along: Along | None = None
    ) -> "Binding":
        formats = [(converter, not layout.dtype.isnative, address_of(layout)) for layout, converter in operands]
        axes, over, *numbers = along or Along(0)
        head = ctypes.addressof(kernel), _KINDS.index(along and over), axes - (axes >> 63 << 64)
        words = packed([*head, *numbers, *chain(*formats)])
        binding = super().__new__(cls, address_of(words))
        binding.kept = words, kernel, operands
        return binding

    def entry(self, method: int) -> Entry:
        entry: Entry = _new_builtin(method, self, None)
        return entry
