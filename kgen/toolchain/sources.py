"""Where C sources come from: kgen's own templates, or the folder of a generated package."""

import os
from collections.abc import Callable

from kgen import resources
from kgen.resources import generator_fingerprint
from kgen.schedule.kernels import Kernel
from kgen.spec.catalog import Catalog
from kgen.toolchain.compiler import with_headers

__all__ = ["Reader", "folder_reader", "generator_fingerprint", "kernel_source", "read_installed", "rendered"]

Reader = Callable[[str], str | None]  # from a path in a target's folder to its text, if there is such a file


def folder_reader(folder: str) -> Reader:
    def read(path: str) -> str | None:
        try:
            return resources.read_text(folder, path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    return read


def read_installed(path: str, target: str = "c") -> str | None:
    """A header or a part of the runtime."""
    if os.path.exists(os.path.join(resources.TEMPLATES, target, f"{path}.j2")):
        from kgen.codegen.c.files import header_source

        return header_source(path)
    return folder_reader(os.path.join(resources.TEMPLATES, target))(path)


def kernel_source(catalog: Catalog, kernel: Kernel) -> str:
    if kernel.target == "c":
        from kgen.codegen.c import files as c

        return c.kernel_source(catalog, kernel)
    from kgen.codegen.cuda import files as cuda

    return cuda.kernel_source(catalog, kernel)


def rendered(catalog: Catalog, kernel: Kernel) -> dict[str, str]:
    """A kernel's source and its headers."""
    text = kernel_source(catalog, kernel)
    return with_headers(
        [kernel.path], lambda path: text if path == kernel.path else read_installed(path, kernel.target)
    )
