"""Compiles, caches and loads shared libraries, and binds the C runtime's entry points through cffi."""

import ctypes
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import _cffi_backend  # cffi without its C parser, which takes longer to import than all of kgen
import numpy as np

from kgen.locks import delays_forks
from kgen.log import log
from kgen.runtime import threads
from kgen.toolchain import built, cache, compiler, isa
from kgen.toolchain.compiler import Unit
from kgen.toolchain.errors import BuildError
from kgen.toolchain.sources import Reader

_ffi = _cffi_backend.FFI()
_process = ctypes.CDLL(None)
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)

# As in kgen_python, in numpy.c.
_INTERPRETER = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_AsVoidPtr", "PyLong_FromLong", "PyBytes_AsString")

Entry = Callable[[tuple[Any, ...]], int]  # from a call's operands to its status

# The runtime is compiled by whoever calls first, and it only plans and copies, so it is barely optimised.
RUNTIME_UNITS = (
    Unit([f"runtime/{name}.c" for name in ("pool", "layout", "tiles", "map", "numpy", "blocks")], ["-Og"]),
    Unit([f"runtime/{name}.c" for name in ("fold", "reduce", "scan", "row", "diag", "mesh")], ["-Og"]),
    Unit(["runtime/copy.c", "runtime/indices.c"], ["-O1"]),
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


class Methods(NamedTuple):
    """The addresses of two in numpy.c."""

    run: int  # takes the arrays alone, and trusts them
    try_run: int  # takes a call's arguments as they came
    add_transposer: Callable[[int], None]  # for elements of that size


class Runtime:
    """The methods in numpy.c, of which a `Binding` makes functions."""

    def __init__(self, library: SharedLibrary, read: Reader, package: str | None) -> None:
        self._library, self._read, self._package = library, read, package

        def method(name: str) -> int:
            return library.address(f"kgen_numpy_{name}")

        self.map = Methods(method("map"), method("try_map"), self._add_transposer)
        self.fold = Methods(method("fold"), method("try_fold"), self._add_transposer)
        self.diag, self.mesh = method("diag"), method("mesh")
        _introduce_interpreter(library)
        threads.register_pool(library.symbol("kgen_set_num_threads", "void(*)(int)"))

    @delays_forks
    def _add_transposer(self, size: int) -> None:
        transposer = transposer_binary(self._read, size).load(self._package).symbol("kgen_transpose_elements")
        self._library.symbol("kgen_set_transposer", "void(*)(int, void *)")(size, transposer)


_runtimes: dict[SharedLibrary, Runtime] = {}


def load_runtime(read: Reader, package: str | None) -> Runtime:
    """Packages whose runtime is the same binary share one, and so one pool of threads."""
    library = runtime_binary(read).load(package)
    return _runtimes.get(library) or _runtimes.setdefault(library, Runtime(library, read, package))


def _introduce_interpreter(library: SharedLibrary) -> None:
    sample = (None, np.empty((2, 3, 4), np.int16))
    array, words = sample[1], _ffi.new("intptr_t[5]")
    if sys.implementation.name == "cpython" and sys.maxsize > 2**32:
        functions = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _INTERPRETER]
        facts = [object.__basicsize__, tuple.__basicsize__, id(np.ndarray), *functions]
        library.symbol("kgen_python", "uintptr_t *")[0 : len(facts)] = facts
        library.symbol("kgen_numpy_describe", "void(*)(intptr_t, intptr_t *)")(id(sample), words)
    if list(words) != [array.__array_interface__["data"][0], array.ndim, id(array.dtype), 0x400, True]:
        raise BuildError("kgen cannot read this NumPy's arrays; it needs NumPy 2 on a 64-bit CPython")


class _Address(int):
    """Keeps alive what it points to."""

    kept: list[Any]


class Binding:
    """`binding` in numpy.c. `operands` has each array's dtype and the address of its converter, or 0."""

    def __init__(
        self,
        kernel: int,
        operands: Sequence[tuple[np.dtype, int]],
        axes: int = 0,
        options: Sequence[object] = (),
        shapes: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self._kept: list[Any] = [operands, options]
        words = [kernel, axes, self._store([*map(id, options), 0])]
        for k, (dtype, converter) in enumerate(operands):
            words += [
                converter,
                not dtype.isnative,
                id(dtype),
                self._store([len(shapes[k]), *shapes[k]]) if shapes else 0,
            ]
        self._address = _Address(self._store(words))
        self._address.kept = self._kept

    def entry(self, method: int) -> Entry:
        entry: Entry = _new_builtin(method, self._address, None)
        return entry

    def _store(self, words: list[int]) -> int:
        self._kept.append(_ffi.new("uintptr_t[]", words))
        return int(_ffi.cast("uintptr_t", self._kept[-1]))


class Plan:
    """What a call has come down to, for the next one like it."""

    __slots__ = ("add_transposer", "results", "run", "try_run")

    def __init__(self, methods: Methods, binding: Binding, results: Sequence[np.dtype]) -> None:
        self.run, self.try_run = binding.entry(methods.run), binding.entry(methods.try_run)
        self.add_transposer, self.results = methods.add_transposer, results
