"""The text of an `ops` module."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kgen.codegen.environment import render
from kgen.ir import dtypes
from kgen.spec.model import Computation, Diag, Elemwise, Mesh, Reduce, Scan, Spec

WIDTH = 110

_OUT = "out: Any = None"
_DTYPE = "dtype: DTypeLike | None = None"
_REDUCE_OPTIONS = ("axis: int | tuple[int, ...] | None = None", "*", "keepdims: bool = False", _DTYPE, _OUT)
_SCAN_OPTIONS = ("axis: int | None = None", "*", "exclusive: bool = False", "reverse: bool = False", _DTYPE, _OUT)
_INDICES = "indices: Mapping[int, ArrayLike | slice]"


class Function(NamedTuple):
    name: str
    parameters: Sequence[str]
    doc: str

    @property
    def passed(self) -> list[str]:
        return [parameter.lstrip("*").partition(":")[0] for parameter in self.parameters if parameter != "*"]


class Pullback(NamedTuple):
    name: str
    parameters: Sequence[str]
    op: str
    operands: Sequence[str]
    cotangents: Sequence[str]


def _pullback(spec: Spec) -> Pullback:
    """It takes the op's arrays, the gradient of each result, and then the op's options."""
    own = [parameter for parameter in parameters(spec) if parameter not in (_OUT, _DTYPE)]
    own, cotangents = own[:-1] if own[-1] == "*" else own, spec.cotangents
    count = sum("=" not in parameter and parameter != "*" for parameter in own)
    passed = Function("", own, "").passed
    operands = [f"{x}={x}" if k >= count else x for k, x in enumerate(passed)]
    if isinstance(spec, Mesh) and spec.action != "get":
        operands[0] = "_np.copy(data)"
    return Pullback(
        f"{spec.name}_vjp", [*own[:count], *_arrays(*cotangents), *own[count:]], spec.name, operands, cotangents
    )


def module_source(
    specs: Sequence[Spec],
    title: str,
    opener: str | None,
    fused: Mapping[str, Sequence[str]] | None = None,
    differentiated: Sequence[Spec] = (),
) -> str:
    """`opener` is the call in kgen.package that gives `_ops`. Without one, the module is given that.

    `fused` has the names of the fused functions in each module of the package's `specs` folder.
    """
    functions = [Function(spec.name, parameters(spec), _doc(spec.doc, _takes(spec))) for spec in specs]
    functions += _by_mode(specs)
    pullbacks = list(map(_pullback, differentiated))
    names = [*(function.name for function in functions), *(pullback.name for pullback in pullbacks)]
    names += [name for each in (fused or {}).values() for name in each]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))  # log2 before log10
    parts = {"functions": functions, "fused": fused or {}, "pullbacks": pullbacks, "exported": names}
    return render("python/ops.py.j2", title=title, opener=opener, width=WIDTH, **parts)


def parameters(spec: Spec) -> list[str]:
    if isinstance(spec, Diag):
        return [*_arrays("x"), "k: int = 0", "*", _OUT]
    if isinstance(spec, Mesh):
        gets = spec.action == "get"
        return [*_arrays("x"), _INDICES, "*", _OUT] if gets else ["data: Any", *_arrays("value"), _INDICES]
    assert isinstance(spec, Computation)
    return [*_arrays(*spec.args), *{Reduce: _REDUCE_OPTIONS, Scan: _SCAN_OPTIONS}.get(type(spec), [_OUT])]


def _arrays(*names: str) -> list[str]:
    return [f"{name}: ArrayLike" for name in names]


def _by_mode(specs: Sequence[Spec]) -> Iterator[Function]:
    signatures: dict[type[Computation], list[str]] = {
        Elemwise: ["mode: str", *_arrays("*operands"), _OUT],
        Reduce: ["mode: str", *_arrays("x"), *_REDUCE_OPTIONS],
    }
    for family, signature in signatures.items():
        if modes := [spec.megdnn for spec in specs if isinstance(spec, family) and spec.megdnn]:
            summary = "The op that MegDNN calls `mode`, in any letter case. Integers are not widened."
            yield Function(family.family, signature, _doc(summary, f"Modes: {', '.join(sorted(modes))}."))


def _takes(spec: Spec) -> str:
    return f"dtypes: {', '.join(dtypes.abbreviate(spec.dtypes))}."


def _doc(*paragraphs: str) -> str:
    """Text that stays text between triple quotes."""
    words = ("".join(c if c.isprintable() else " " for c in paragraph).split() for paragraph in paragraphs)
    wrapped = (textwrap.fill(" ".join(paragraph), WIDTH - 14) for paragraph in words if paragraph)
    return "\n\n".join(wrapped).replace("\\", "\\\\").replace('"', '\\"')
