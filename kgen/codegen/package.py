"""The files of a generated package."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kgen import resources
from kgen.codegen import python
from kgen.codegen.c import api, linkage
from kgen.codegen.c import files as c
from kgen.schedule.forms import Backward, Interface
from kgen.schedule.kernels import TARGETS, Kernel
from kgen.schedule.routines import Routine
from kgen.spec.catalog import Catalog
from kgen.spec.loader import SpecFile
from kgen.spec.model import Spec
from kgen.stamp import FORMAT_VERSION, body_of, stamp
from kgen.toolchain.sources import kernel_source

SUBFOLDERS = (*TARGETS, "specs")


class Contents(NamedTuple):
    catalog: Catalog
    ops: Sequence[Spec]  # that get a function
    kernels: Sequence[Kernel]
    scripts: Mapping[SpecFile, Sequence[str]]  # Python files, with the names of their fused functions
    labels: Mapping[str, Sequence[str]]  # by target, what the kernels' file names don't tell, such as fused calls
    interfaces: Mapping[str, Interface]  # by name, of the fused kernels that stand for a whole call in C too
    prefix: str  # of the C library
    differentiated: Sequence[Spec] = ()  # that get a `_vjp`
    backwards: Sequence[Sequence[Backward]] = ()  # the variants of each such function in C
    routines: Mapping[str, Sequence[Routine]] = MappingProxyType({})  # by function, for its other calls


def package_files(contents: Contents) -> dict[str, str]:
    """Text by path. The Python module comes last, so that a first run that is cut short has none."""
    catalog, kernels = contents.catalog, contents.kernels
    files = {f"{kernel.target}/{kernel.path}": kernel_source(catalog, kernel) for kernel in kernels}
    shared = [file for target in dict.fromkeys(kernel.target for kernel in kernels) for file in _shared(target)]
    if on_host := [kernel for kernel in kernels if kernel.target == "c"]:
        bodies = {path: body for path, _, body in shared} | {path: body_of(text) for path, text in files.items()}
        texts = {path.removeprefix("c/"): body for path, body in bodies.items() if path.startswith("c/")}
        shared += api.library_files(
            catalog, on_host, contents.interfaces, contents.backwards, contents.routines, texts, contents.prefix
        )
    for path, origin, body in (*shared, *_python(contents)):
        files[path] = stamp(path, origin, body)
    return files


def _shared(target: str) -> Iterator[tuple[str, str, str]]:
    folder = os.path.join(resources.TEMPLATES, target)
    for template in resources.files_under(folder):
        if template.startswith(("include/", "runtime/")):
            path = template.removesuffix(".j2")
            body = resources.read_text(folder, path) if path == template else c.header_source(path)
            yield f"{target}/{path}", f"templates/{target}/{template}", body


def _python(contents: Contents) -> Iterator[tuple[str, str, str]]:
    names: dict[SpecFile, str] = {}
    for file in (*contents.catalog.files, *contents.scripts):
        name = resources.copy_name(file.path)
        names[file] = name if name.lower() not in map(str.lower, names.values()) else f"_{len(names)}_{name}"
        yield f"specs/{names[file]}", name, body_of(file.text)
    manifest = {
        "format": FORMAT_VERSION,
        "specs": [names[file] for file in contents.catalog.files],
        "scripts": [names[file] for file in contents.scripts],
        **({"prefix": contents.prefix} if contents.prefix != linkage.DEFAULT_PREFIX else {}),
        **({"gradients": True} if contents.differentiated else {}),
        **{f"labels.{target}": labels for target, labels in contents.labels.items()},
    }
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in manifest.items())
    yield "manifest.toml", "the specs", "".join(lines)
    yield "py.typed", "the specs", ""
    yield "__init__.py", "the specs", '"""A package of kernels. `from . import ops` gives their functions."""\n'
    fused = {names[file].removesuffix(".py"): functions for file, functions in contents.scripts.items()}
    body = python.module_source(
        contents.ops,
        "Ops that run the sources in this folder.",
        "open_folder(__file__)",
        fused,
        contents.differentiated,
    )
    yield "ops.py", "the specs and templates/python/ops.py.j2", body


def builtin_module(catalog: Catalog) -> str:
    """kgen/ops.py."""
    body = python.module_source(
        list(catalog), "The built-in ops, rendered and compiled on first use.", "open_builtin()"
    )
    return stamp("ops.py", "the built-in specs and templates/python/ops.py.j2", body)
