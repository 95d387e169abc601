"""kgen turns short op specs, and NumPy-style functions, into specialised C and CUDA, and calls those from Python.

`from kgen import ops` gives the built-in ops. This module's names, `kgen.ops`, `kgen.cuda` and the
command line are the public interface; the subpackages are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgen import interop as _interop  # noqa: F401 (it registers its backends)
from kgen.api import explain, fuse, grad, grouped, load, quantized, rolling, source, vjp
from kgen.errors import SpecError, TraceError
from kgen.locks import delays_forks as _delays_forks
from kgen.runtime.threads import get_num_threads, set_num_threads
from kgen.toolchain.errors import BuildError

if TYPE_CHECKING:
    from kgen import cuda, ops
    from kgen.frontend.quantized.formats import Quantized
    from kgen.spec.declared import Elemwise, Reduce, Scan

__version__ = "0.3.0"
__all__ = [
    "BuildError",
    "Elemwise",
    "Quantized",
    "Reduce",
    "Scan",
    "SpecError",
    "TraceError",
    "cuda",
    "explain",
    "fuse",
    "get_num_threads",
    "grad",
    "grouped",
    "load",
    "ops",
    "quantized",
    "rolling",
    "set_num_threads",
    "source",
    "vjp",
]


@_delays_forks
def __getattr__(name: str) -> Any:
    """These are imported on first use, since many programs need none of them."""
    if name in ("cuda", "ops"):
        return import_module(f"kgen.{name}")
    if name in ("Elemwise", "Reduce", "Scan"):
        return getattr(import_module("kgen.spec.declared"), name)
    if name == "Quantized":
        return import_module("kgen.frontend.quantized.formats").Quantized
    raise AttributeError(f"module 'kgen' has no attribute {name!r}")
