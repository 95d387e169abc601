"""kgen turns short op specs into specialised C, and calls that from Python.

`from kgen import ops` gives the built-in ops. This module's names, `kgen.ops` and the command line
are the public interface; the subpackages are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kgen.api import load, source
from kgen.runtime.threads import get_num_threads, set_num_threads
from kgen.spec.errors import SpecError
from kgen.toolchain.errors import BuildError

if TYPE_CHECKING:
    from kgen import ops

__version__ = "0.1.0"
__all__ = ["BuildError", "SpecError", "get_num_threads", "load", "ops", "set_num_threads", "source"]


def __getattr__(name: str) -> Any:
    """`kgen.ops` is imported on first use: a generated package doesn't need it."""
    if name == "ops":
        return import_module("kgen.ops")
    raise AttributeError(f"module 'kgen' has no attribute {name!r}")
