"""The kernels of one catalog: their sources, and their binaries once they are needed."""

import ctypes
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from kgen import manifest
from kgen.ir.dtypes import DType
from kgen.locks import delays_forks
from kgen.runtime import native, parts, threads, usage
from kgen.runtime.arrays import dtype_of
from kgen.schedule.buffers import Along
from kgen.schedule.kernels import Kernel, program_for
from kgen.schedule.variants import WHOLE, Build, Layouts
from kgen.spec import catalog as catalogs
from kgen.spec.catalog import Catalog
from kgen.spec.loader import SpecFile
from kgen.spec.model import Computation, Fold
from kgen.spec.programs import FoldProgram, MapProgram
from kgen.toolchain import built, compiler, jobs, sources
from kgen.toolchain import cache as entries
from kgen.toolchain.compiler import Unit
from kgen.toolchain.errors import BuildError, NoCompilerError
from kgen.toolchain.sources import Reader

Conversion = tuple[native.Layout, DType]  # an array's layout, and the kernel's dtype for it


class Library:
    """With a `folder`, the sources in it are what runs, and only those that it lacks are rendered.

    An outdated package counts as lacking them all.
    """

    def __init__(self, catalog: Catalog, folder: str | None = None) -> None:
        self.catalog, self.folder = catalog, folder
        self.calls: dict[str, str] = {}  # for each step of a fused function, a call that needs it
        self._loaded: dict[tuple[Kernel, object], ctypes.c_void_p] = {}  # descriptors, by kernel and constants
        self._has_sources = bool(folder and not manifest.is_outdated(folder))
        self._runtime: native.Runtime | None = None

    def __reduce__(self) -> Any:
        return (builtin, ()) if self is builtin() else (library_of, (self.catalog.files, self.folder))

    @property
    def runtime(self) -> native.Runtime:
        if self._runtime is None:
            with self._explaining(None):
                self._runtime = native.load_runtime(self._runtime_sources)
        return self._runtime

    @cached_property
    def _runtime_sources(self) -> native.Sources:
        own = self.reader("c")
        return native.Sources(own if own("runtime/runtime.h") else sources.read_installed, self.folder)

    def add_part(self, name: str) -> None:
        """Of the runtime."""
        with self._explaining(None):
            self.runtime.add(name, self._runtime_sources)

    def add_transposer(self, size: int) -> None:
        self.runtime.add_transposer(size, self._runtime_sources)

    @property
    def has_runtime(self) -> bool:
        return self._runtime is not None

    @cached_property
    def casts(self) -> "Library":
        return Library(catalogs.casts(), self.folder) if self.folder else _casts()

    def sources(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's file and its headers, by their paths in the target's folder."""
        return self._own_sources(kernel) or sources.rendered(self.catalog, kernel)

    def bind(
        self,
        kernel: Kernel,
        inputs: Iterable[Conversion],
        outputs: Iterable[Conversion],
        along: Along | None = None,
        build: Build = WHOLE,
    ) -> native.Binding:
        """`along` is given for a fold."""
        self.preload([(kernel, build)])
        operands = [(given, self._converter(dtype_of(given.dtype), wanted)) for given, wanted in inputs]
        operands += [(given, self._converter(made, dtype_of(given.dtype))) for given, made in outputs]
        return native.Binding(self._descriptor(kernel, build), operands, along)

    @delays_forks
    def preload(self, calls: Iterable[tuple[Kernel, Build]]) -> None:
        """Compiles kernels, and the parts of the runtime that they need, side by side."""
        wanted: dict[tuple[Kernel, object], Build] = {}
        for kernel, build in calls:
            layouts = wanted.get(key := (kernel, build.constants), build).layouts
            wanted[key] = build._replace(layouts=layouts | build.layouts)
        missing = [(key[0], build) for key, build in wanted.items() if key not in self._loaded]
        for kernel, _ in missing:
            self.note(kernel)  # only this thread may hold that file's lock already
        names = dict.fromkeys(name for kernel, _ in wanted for name in parts.needed(kernel.kind))
        lacking = [name for name in names if not (self._runtime and self._runtime.has(name))]
        jobs.run(
            [partial(self._load, *each) for each in missing],
            [partial(self._runtime_sources.load, name) for name in lacking],
            at_once=threads.get_num_threads(),
        )
        for name in lacking:
            self.add_part(name)

    @delays_forks
    def complete(self, kernel: Kernel, build: Build) -> None:
        """Gives it all its variants."""
        self._load(kernel, build._replace(layouts=Layouts.ALL))

    def _descriptor(self, kernel: Kernel, build: Build = WHOLE) -> ctypes.c_void_p:
        if (kernel, build.constants) not in self._loaded:
            self.note(kernel)
            self._load(kernel, build)
        return self._loaded[kernel, build.constants]

    def _load(self, kernel: Kernel, build: Build) -> None:
        """One with all its variants does as well, if it is at hand. A built package has those with no constants."""
        texts = self._own_sources(kernel)
        own = _binary(kernel, texts) if texts else None
        recipe = [own.built_name] if own else self._recipe(kernel)
        whole, unit = (Unit([kernel.path], each.flags) for each in (build._replace(layouts=Layouts.ALL), build))
        with self._explaining(kernel):
            library = own.found(self.folder) if own else None
            if library or (unit != whole and native.is_cached(kernel.name, [repr(whole), *recipe])):
                unit = whole
            library = library or native.load(
                kernel.name, [repr(unit), *recipe], lambda: compiler.build(texts or self.sources(kernel), unit)
            )
        address = library.descriptor(kernel.symbol)
        descriptor = self._loaded.setdefault((kernel, build.constants), ctypes.c_void_p(address))
        if unit == whole:
            descriptor.value = address

    def binary(self, kernel: Kernel) -> native.Binary:
        return _binary(kernel, self.sources(kernel))

    def note(self, kernel: Kernel) -> None:
        """A fused function notes its calls, and not their kernels."""
        if not kernel.spec.fused:
            usage.note(kernel.spec.file, kernel.target, kernel.label)

    def on_device(self, kernel: Kernel, memory: Sequence[DType]) -> Kernel:
        """The CUDA kernel for operands of these dtypes. It converts them itself, as it loads and stores."""
        own = [kernel.dtype] * 2
        if isinstance(kernel.spec, Computation):
            own = [*self.program(kernel).inputs.values(), *self.program(kernel).outputs.values()]
        return kernel._replace(target="cuda", shape=None, long=False, memory=() if memory == own else tuple(memory))

    def cubin(self, kernel: Kernel, arch: str, build: Build = WHOLE) -> bytes:
        """Only the constants of `build` count, and those not where a package has the binary."""
        from kgen.toolchain import nvcc

        own = self._own_sources(kernel)
        if self.folder and (found := built.find(self.folder, [arch], built.name_for(kernel.name, ".cubin", own))):
            return found[1]
        recipe = [*build.flags, *([nvcc.flattened(own, kernel.path)] if own else self._recipe(kernel))]
        with self._explaining(kernel, f" --target cuda --arch {arch}"):
            name = entries.name_for(kernel.name, ".cubin", nvcc.identity(), *nvcc.FLAGS, arch, *recipe)

        def compiled() -> bytes:
            texts, head = own or self.sources(kernel), "".join(f"#define {name} {n}\n" for name, n in build.constants)
            return nvcc.build(texts | {kernel.path: head + texts[kernel.path]}, kernel.path, arch)

        return entries.fetch(name, compiled, lambda _, content: content)

    def program(self, kernel: Kernel) -> Any:
        return program_for(self.catalog, kernel)

    def map_program(self, kernel: Kernel) -> MapProgram:
        program: MapProgram = self.program(kernel)
        return program

    def fold_program(self, kernel: Kernel) -> FoldProgram:
        program: FoldProgram = self.program(kernel)
        return program

    @lru_cache(1024)  # noqa: B019 (libraries last as long)
    def has_positions(self, kernel: Kernel) -> bool:
        return self.fold_program(kernel).read.uses("index")

    @lru_cache(1024)  # noqa: B019
    def follows_operands(self, spec: Fold) -> bool:
        """Whether the results have the dtype that the op computes in, as sums do and positions don't."""
        samples = [Kernel(spec, dtype) for dtype in (spec.dtypes[0], spec.dtypes[-1])]
        return all(set(self.fold_program(kernel).outputs.values()) == {kernel.dtype} for kernel in samples)

    def reader(self, target: str) -> Reader:
        return sources.folder_reader(f"{self.folder}/{target}") if self._has_sources else lambda _: None

    def _converter(self, source: DType, target: DType) -> int:
        return 0 if source == target else self.casts._descriptor(cast_kernel(source, target)).value or 0

    @contextmanager
    def _explaining(self, kernel: Kernel | None, flags: str = "") -> Iterator[None]:
        """Where a package would have to compile and cannot, says how to give it the binary."""
        try:
            yield
        except NoCompilerError as error:
            if not self.folder:
                raise
            label = self.calls.get(kernel.spec.name, kernel.label) if kernel else ""
            command = (
                f"kgen generate -o {shlex.quote(self.folder)} --build --add {shlex.quote(label or 'runtime')}{flags}"
            )
            problem = f"{self.folder} has no binary of {label or 'its runtime'} for this machine"
            problem += " and this release of kgen" * (not self._has_sources)
            raise BuildError(f"{problem}. Add it where there is a compiler:\n    {command}\nHere, {error}") from None

    def _own_sources(self, kernel: Kernel) -> dict[str, str]:
        return compiler.with_headers([kernel.path], self.reader(kernel.target))

    def _recipe(self, kernel: Kernel) -> list[str]:
        """What stands for the source that would be rendered."""
        specs = [text for file in self.catalog.files for text in (file.name, file.text)]
        return [sources.generator_fingerprint(), kernel.path, *specs]


def _binary(kernel: Kernel, texts: dict[str, str]) -> native.Binary:
    return native.Binary(kernel.name, texts, Unit([kernel.path], []))


@cache
def builtin() -> Library:
    return Library(catalogs.builtin())


@lru_cache(256)
def library_of(files: tuple[SpecFile, ...], folder: str | None, /) -> Library:
    """Each process makes one for the same specs, however often they are loaded or sent to it."""
    return Library(Catalog(files), folder)


@cache
def _casts() -> Library:
    return Library(catalogs.casts())


def cast_kernel(source: DType, target: DType) -> Kernel:
    return Kernel(catalogs.casts().specs[f"as_{target}"], source)
