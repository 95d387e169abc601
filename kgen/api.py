"""`kgen.load` and `kgen.source`."""

import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from kgen.package import Package
from kgen.plan.kernels import TARGETS
from kgen.runtime.library import Library
from kgen.spec import loader, programs
from kgen.spec.catalog import Catalog
from kgen.spec.errors import shorten, unknown
from kgen.toolchain import cache, sources


def load(path: str | os.PathLike[str]) -> ModuleType:
    """A module with a function for each op in a spec file. A mistake in the file is a `SpecError`."""
    file = loader.read(path)
    catalog = Catalog([file])

    def render() -> bytes:
        from kgen.emit.python import module_source

        programs.check(catalog)
        return module_source(list(catalog), "Ops from a spec file.", None).encode()

    name = cache.name_for("module", ".py", sources.generator_fingerprint(), file.text)
    module = ModuleType(os.path.splitext(file.name)[0])
    vars(module)["_ops"] = Package(Library(catalog))
    exec(cache.fetch(name, render, lambda path, text: compile(text, path, "exec")), vars(module))
    return module


def source(op: Callable[..., Any], /, *args: Any, target: str = "c", **kwargs: Any) -> str:
    """The text of the kernel that `op(*args, **kwargs)` would run. Nothing is compiled or run."""
    package = getattr(op, "__globals__", {}).get("_ops")
    if not isinstance(package, Package):
        raise TypeError(f"source: expected a function of kgen's, such as ops.add, not {shorten(op)}")
    if target not in TARGETS:
        raise ValueError(f"source: {unknown('target', target, TARGETS)}")
    call = inspect.signature(op).bind(*args, **kwargs)
    call.apply_defaults()
    kernel = package[op.__name__].__self__.kernel(*call.arguments.values())
    if target == "cuda":
        kernel = kernel._replace(target=target, shape=None, long=False)
    return package.library.sources(kernel)[kernel.path]
