"""What an `ops` module stands on. Generated packages import it, so it stays as they expect it."""

import os
import tomllib
from collections.abc import Sequence
from typing import Any, Protocol

from kgen import resources
from kgen.plan.kernels import Kernel
from kgen.runtime.diag import DiagCall
from kgen.runtime.elemwise import ElemwiseCall
from kgen.runtime.folds import ReduceCall, ScanCall
from kgen.runtime.library import Library
from kgen.runtime.mesh import GatherCall, ScatterCall
from kgen.spec import catalog, loader
from kgen.spec.errors import shorten, unknown
from kgen.spec.model import Computation, Diag, Elemwise, Mesh, Reduce, Scan, Spec
from kgen.stamp import FORMAT_VERSION


class Call(Protocol):
    """Both methods take the values of an op's parameters, in the order of its signature."""

    @property
    def __call__(self) -> Any: ...

    @property
    def kernel(self) -> Any: ...


class Package:
    """The calls behind one module's functions, by name."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._calls: dict[str, Call] = {"elemwise": _ElemwiseByMode(library), "reduce": _ReduceByMode(library)}
        self._calls |= {spec.name: _call(library, spec) for spec in library.catalog}

    def __getitem__(self, name: str) -> Any:
        return self._calls[name].__call__

    def kernel(self, name: str, values: Sequence[Any]) -> Kernel:
        kernel: Kernel = self._calls[name].kernel(*values)
        return kernel


def open_builtin() -> Package:
    return Package(Library(catalog.builtin()))


def open_folder(module_file: str) -> Package:
    """The package in which `module_file` lies."""
    folder = os.path.dirname(os.path.abspath(module_file))
    try:
        manifest = tomllib.loads(resources.read_text(folder, "manifest.toml").removeprefix("\ufeff"))
        version = manifest["format"]
        if version > FORMAT_VERSION:
            raise ImportError(
                f"{folder} has package format {version}, but this kgen reads {FORMAT_VERSION}; upgrade kgen"
            )
        files = [loader.read(os.path.join(folder, "specs", name)) for name in manifest["specs"]]
    except (OSError, KeyError, TypeError, tomllib.TOMLDecodeError) as error:
        raise ImportError(f"{folder} is incomplete ({error!r}); run `kgen generate` for it again") from None
    return Package(Library(catalog.Catalog(files), folder))


def _call(library: Library, spec: Spec, *, promote: bool = True) -> Call:
    match spec:
        case Elemwise():
            return ElemwiseCall(library, spec, promote=promote)
        case Reduce():
            return ReduceCall(library, spec, promote=promote)
        case Scan():
            return ScanCall(library, spec, promote=promote)
        case Diag():
            return DiagCall(library, spec)
    assert isinstance(spec, Mesh)
    return (GatherCall if spec.action == "get" else ScatterCall)(library, spec)


class _ByMode:
    """The ops of one family by their MegDNN names, with MegDNN's rule that a result keeps the dtype."""

    family: str

    def __init__(self, library: Library) -> None:
        self._modes = {
            spec.megdnn: (spec, _call(library, spec, promote=False))
            for spec in library.catalog
            if isinstance(spec, Computation) and spec.family == self.family and spec.megdnn
        }

    def __call__(self, *values: Any) -> Any:
        call, operands = self._resolve(*values)
        return call(*operands)

    def kernel(self, *values: Any) -> Kernel:
        call, operands = self._resolve(*values)
        kernel: Kernel = call.kernel(*operands)
        return kernel

    def _resolve(self, mode: Any, *values: Any) -> tuple[Any, Sequence[Any]]:
        return self._find(mode)[1], values

    def _find(self, mode: Any) -> tuple[Computation, Call]:
        if not isinstance(mode, str):
            raise TypeError(f"{self.family}: the mode must be a string, not {shorten(mode)}")
        if mode.upper() not in self._modes:
            raise ValueError(f"{self.family}: {unknown('mode', mode, self._modes)}")
        return self._modes[mode.upper()]


class _ReduceByMode(_ByMode):
    family = "reduce"


class _ElemwiseByMode(_ByMode):
    family = "elemwise"

    def _resolve(self, mode: Any, *values: Any) -> tuple[Any, Sequence[Any]]:
        (spec, call), (operands, out) = self._find(mode), values
        if len(operands) != len(spec.args):
            count = len(spec.args)
            raise TypeError(f"elemwise: {spec.megdnn} takes {count} operand{'s' * (count > 1)}, not {len(operands)}")
        return call, (*operands, out)
