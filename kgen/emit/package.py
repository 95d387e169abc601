"""The files of a generated package."""

import json
import os
from collections.abc import Iterator, Sequence

from kgen import resources
from kgen.emit import python
from kgen.emit.c import files as c
from kgen.emit.cuda import files as cuda
from kgen.plan.kernels import INDICES, TARGETS, Kernel
from kgen.spec.catalog import Catalog
from kgen.stamp import FORMAT_VERSION, stamp

SUBFOLDERS = (*TARGETS, "specs")


def kernel_source(catalog: Catalog, kernel: Kernel) -> str:
    return (c.kernel_source if kernel.target == "c" else cuda.kernel_source)(catalog, kernel)


def package_files(catalog: Catalog, kernels: Sequence[Kernel]) -> dict[str, str]:
    """Text by path. The Python module comes last, so that a first run that is cut short has none."""
    files = {f"{kernel.target}/{kernel.path}": kernel_source(catalog, kernel) for kernel in kernels}
    shared = [file for target in dict.fromkeys(kernel.target for kernel in kernels) for file in _shared(target)]
    for path, origin, body in (*shared, *_python(catalog, kernels)):
        files[path] = stamp(path, origin, body)
    return files


def _shared(target: str) -> Iterator[tuple[str, str, str]]:
    folder = os.path.join(resources.TEMPLATES, target)
    for template in resources.files_under(folder):
        if template.startswith(("include/", "runtime/")):
            path = template.removesuffix(".j2")
            body = resources.read_text(folder, path) if path == template else c.header_source(path)
            yield f"{target}/{path}", f"templates/{target}/{template}", body


def _python(catalog: Catalog, kernels: Sequence[Kernel]) -> Iterator[tuple[str, str, str]]:
    names: list[str] = []
    for file in catalog.files:
        name = "".join(character if character.isalnum() or character in "._-" else "_" for character in file.name)
        names.append(name if name.lower() not in map(str.lower, names) else f"{len(names)}_{name}")
        yield f"specs/{names[-1]}", name, file.text
    manifest = f"format = {FORMAT_VERSION}\nspecs = {json.dumps(names, ensure_ascii=False)}\n"
    yield "manifest.toml", "the specs", manifest
    yield "py.typed", "the specs", ""
    yield "__init__.py", "the specs", '"""A package of kernels. `from . import ops` gives their functions."""\n'
    specs = list(dict.fromkeys(kernel.spec for kernel in kernels if kernel.spec is not INDICES))
    title = "Ops that run the sources in this folder."
    yield (
        "ops.py",
        "the specs and templates/python/ops.py.j2",
        python.module_source(specs, title, "open_folder(__file__)"),
    )


def builtin_module(catalog: Catalog) -> str:
    """kgen/ops.py."""
    body = python.module_source(
        list(catalog), "The built-in ops, rendered and compiled on first use.", "open_builtin()"
    )
    return stamp("ops.py", "the built-in specs and templates/python/ops.py.j2", body)
