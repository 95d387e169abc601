"""The kernels of one catalog: their sources, and their binaries once they are needed."""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np

from kgen.plan.kernels import Kernel
from kgen.runtime import native
from kgen.runtime.arrays import dtype_of
from kgen.spec import catalog as catalogs
from kgen.spec.catalog import Catalog
from kgen.spec.dtypes import DType
from kgen.spec.model import Elemwise, Fold
from kgen.spec.programs import FoldProgram, MapProgram
from kgen.toolchain import cache as entries
from kgen.toolchain import compiler, sources
from kgen.toolchain.compiler import Unit
from kgen.toolchain.sources import Reader

_map_program, _fold_program = lru_cache(4096)(MapProgram), lru_cache(4096)(FoldProgram)

Conversion = tuple[np.dtype, DType]  # an array's dtype, and the kernel's for it


class Library:
    """With a `folder`, the sources in it are what runs, and only those that it lacks are rendered."""

    def __init__(self, catalog: Catalog, folder: str | None = None) -> None:
        self.catalog = catalog
        self._folder = folder
        self._addresses: dict[Kernel, int] = {}
        self._runtime: native.Runtime | None = None

    @property
    def runtime(self) -> native.Runtime:
        if self._runtime is None:
            own = self._reader("c")
            self._runtime = native.load_runtime(own if own("runtime/runtime.h") else sources.read_installed)
        return self._runtime

    def sources(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's file and its headers, by their paths in the target's folder."""
        return self._own_sources(kernel) or sources.rendered(self.catalog, kernel)

    def bind(
        self, kernel: Kernel, inputs: Iterable[Conversion], outputs: Iterable[Conversion], **planned: Any
    ) -> native.Binding:
        """`planned` goes to the binding."""
        if self._runtime is None:
            self._load_with_runtime(kernel)
        operands = [(given, _converter(dtype_of(given), wanted)) for given, wanted in inputs]
        operands += [(given, _converter(made, dtype_of(given))) for given, made in outputs]
        return native.Binding(self.address(kernel), operands, **planned)

    def address(self, kernel: Kernel) -> int:
        if kernel not in self._addresses:
            units = [Unit([kernel.path])]
            if own := self._own_sources(kernel):
                binary = native.load_sources(kernel.name, own, units)
            else:
                recipe = self._recipe(kernel)
                binary = native.load(kernel.name, recipe, lambda: compiler.build(self.sources(kernel), units))
            self._addresses[kernel] = binary.address(kernel.symbol)
        return self._addresses[kernel]

    def on_device(self, kernel: Kernel, memory: Sequence[DType]) -> Kernel:
        """The CUDA kernel for operands of these dtypes. It converts them itself, as it loads and stores."""
        own = [kernel.dtype] * 2
        if isinstance(kernel.spec, Elemwise | Fold):
            program = self.map_program(kernel) if isinstance(kernel.spec, Elemwise) else self.fold_program(kernel)
            own = [*program.inputs.values(), *program.outputs.values()]
        return kernel._replace(target="cuda", shape=None, long=False, memory=() if memory == own else tuple(memory))

    def cubin(self, kernel: Kernel, arch: str) -> bytes:
        from kgen.toolchain import nvcc

        own = self._own_sources(kernel)
        recipe = [nvcc.flattened(own, kernel.path)] if own else self._recipe(kernel)
        name = entries.name_for(kernel.name, ".cubin", nvcc.identity(), *nvcc.FLAGS, arch, *recipe)
        return entries.fetch(name, lambda: nvcc.build(own or self.sources(kernel), kernel.path, arch), lambda _, c: c)

    def map_program(self, kernel: Kernel) -> MapProgram:
        assert isinstance(kernel.spec, Elemwise)
        return _map_program(self.catalog, kernel.spec, kernel.dtype, kernel.stored)

    def fold_program(self, kernel: Kernel) -> FoldProgram:
        assert isinstance(kernel.spec, Fold)
        return _fold_program(self.catalog, kernel.spec, kernel.dtype, kernel.stored)

    def follows_operands(self, spec: Fold) -> bool:
        """Whether the results have the dtype that the op computes in, as sums do and positions don't."""
        samples = [Kernel(spec, dtype) for dtype in (spec.dtypes[0], spec.dtypes[-1])]
        return all(set(self.fold_program(kernel).outputs.values()) == {kernel.dtype} for kernel in samples)

    def _reader(self, target: str) -> Reader:
        return sources.folder_reader(os.path.join(self._folder, target)) if self._folder else lambda _: None

    def _own_sources(self, kernel: Kernel) -> dict[str, str]:
        return compiler.with_headers([kernel.path], self._reader(kernel.target))

    def _recipe(self, kernel: Kernel) -> list[str]:
        """What stands for the source that would be rendered."""
        specs = [text for file in self.catalog.files for text in (file.name, file.text)]
        return [sources.generator_fingerprint(), kernel.path, *specs]

    def _load_with_runtime(self, kernel: Kernel) -> None:
        """Compiles both side by side. A failure of the runtime shows when the caller asks for that."""

        def try_runtime() -> None:
            with suppress(Exception):
                _ = self.runtime

        helper = threading.Thread(target=try_runtime, name="kgen-build", daemon=True)
        with suppress(RuntimeError):  # no thread can be started
            helper.start()
        self.address(kernel)
        if helper.ident:
            helper.join()


@cache
def casts() -> Library:
    return Library(catalogs.casts())


def cast_kernel(source: DType, target: DType) -> Kernel:
    return Kernel(casts().catalog.specs[f"as_{target}"], source)


def _converter(source: DType, target: DType) -> int:
    return 0 if source == target else casts().address(cast_kernel(source, target))
