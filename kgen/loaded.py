"""The module that `kgen.load` gives. It and its functions pickle as the text of their specs."""

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from kgen.package import Package
from kgen.runtime.library import library_of
from kgen.spec import programs
from kgen.spec.loader import SpecFile
from kgen.toolchain import cache, sources


class Module(ModuleType):
    def __reduce__(self) -> Any:
        return _restore, (self._file,)


class Function(functools.partial[Any]):
    """A plain function would be pickled by its module's name, which no other process can import."""

    __name__: str
    _module: Module

    def __reduce__(self) -> Any:
        return getattr, (self._module, self.__name__)

    def __get__(self, instance: object, owner: object = None) -> "Function":
        """With this, `help` shows it as a function."""
        return self

    def __repr__(self) -> str:
        return f"<function {self.__name__} of {self._module.__name__}>"


def module_of(file: SpecFile) -> Module:
    library = library_of((file,), None)

    def render() -> bytes:
        from kgen.codegen.python import module_source

        programs.check(library.catalog)
        return module_source(list(library.catalog), "Ops from a spec file.", None).encode()

    name = cache.name_for("module", ".py", sources.generator_fingerprint(), file.text)
    module = Module(os.path.splitext(file.name)[0])
    names: dict[str, Any] = {"_ops": Package(library), "_file": file}  # torch.compile would import a `__name__`
    exec(cache.fetch(name, render, lambda path, text: compile(text, path, "exec")), names)
    vars(module).update(names, **{op: _picklable(names[op], module) for op in names["__all__"]})
    return module


def _picklable(plain: Callable[..., Any], module: Module) -> Function:
    function = Function(plain)
    functools.update_wrapper(function, plain)
    function._module, function.__module__ = module, module.__name__
    return function


@functools.lru_cache(64)
def _restore(file: SpecFile) -> Module:
    return module_of(file)
