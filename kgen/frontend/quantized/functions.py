"""The fused function that `kgen.quantized` gives."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from itertools import zip_longest
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kgen.errors import shorten, unknown
from kgen.frontend.fused import Fused, Made
from kgen.frontend.quantized.formats import Quantized
from kgen.package import Package
from kgen.runtime.library import library_of
from kgen.spec import loader

ROUNDINGS = ("even", "away")

_SPECS = Package(library_of((loader.read(os.path.join(os.path.dirname(__file__), "specs.toml")),), None))


class _Port(NamedTuple):
    """An operand or a result. A plain one has no dtype."""

    name: str
    dtype: np.dtype[Any] | None
    arrays: Mapping[str, Any]  # its scale and its zero point, by their names in the kernel

    @classmethod
    def of(cls, name: str, format: Quantized | None) -> "_Port":
        if format is None:
            return cls(name, None, {})
        zero_point = format.zero_point.astype(np.promote_types(format.dtype, np.float32))
        return cls(name, format.dtype, {f"{name}_scale": format.scale.copy(), f"{name}_zero_point": zero_point})

    def parameters(self, numbers: SimpleNamespace) -> list[Any]:
        return [getattr(numbers, name, array) for name, array in self.arrays.items()]


@dataclass(frozen=True, eq=False)
class _OnCodes:
    """Calls an op on codes.

    A survey sees only what this is handed: the op, and the `numbers`, which so become a kernel's parameters. The
    arrays of a format per channel stay hidden, and so become a plan's constants, which follow the codes to a device.
    """

    __kgen_pure__ = True

    name: str
    inputs: Sequence[_Port]
    outputs: Sequence[_Port]
    has_several: bool
    rounding: str

    def __call__(self, op: Callable[..., Any], numbers: SimpleNamespace, /, *args: Any, **options: Any) -> Any:
        operands = [*args, *(options.pop(x.name) for x in self.inputs[len(args) :] if x.name in options)]
        if len(operands) != len(self.inputs):
            names = ", ".join(port.name for port in self.inputs)
            raise TypeError(f"{self.name}: takes {_count(self.inputs, 'operand')} ({names}), not {len(operands)}")
        made = op(*(self._decoded(*pair, numbers) for pair in zip(self.inputs, operands, strict=True)), **options)
        results = made if isinstance(made, tuple | list) else [made]
        if len(results) != len(self.outputs):
            given = f"the op gives {_count(results, 'result')}"
            raise ValueError(f"{self.name}: {given}, but `output` has {_count(self.outputs, 'format')}")
        codes = tuple(self._encoded(*pair, numbers) for pair in zip(self.outputs, results, strict=True))
        return codes if self.has_several else codes[0]

    def _decoded(self, port: _Port, codes: Any, numbers: SimpleNamespace) -> Any:
        if port.dtype is None:
            return codes
        kind = codes.dtype.name if hasattr(codes, "dtype") else codes.__class__.__name__
        if kind != port.dtype.name:
            raise TypeError(f"{self.name}: {port.name} must be codes of {port.dtype}, not {kind}")
        return _apply("decode", codes, *port.parameters(numbers))

    def _encoded(self, port: _Port, real: Any, numbers: SimpleNamespace) -> Any:
        if port.dtype is None:
            return real
        scale, zero_point = port.parameters(numbers)
        steps = _apply("steps_away" if self.rounding == "away" else "steps", real, scale)
        return _apply(f"encode_{port.dtype}", steps, zero_point)


def quantized(op: Any, inputs: Any, output: Any, rounding: Any, caller: FrameType) -> Fused:
    """The function belongs to the `caller`'s module, as if it were defined there."""
    if not callable(op):
        raise TypeError(f"quantized: expected an op or a function, not {shorten(op)}")
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"quantized: inputs must be a list with a format for each operand, not {shorten(inputs)}")
    outputs = output if (has_several := isinstance(output, list | tuple)) else [output]
    for format in (x for x in (*inputs, *outputs) if not isinstance(x, Quantized | None)):
        raise TypeError(f"quantized: a format is a kgen.Quantized, or None for plain floats, not {shorten(format)}")
    if not (inputs and outputs):
        raise ValueError("quantized: `inputs` and `output` each need at least one format")
    if rounding not in ROUNDINGS:
        raise ValueError(f"quantized: {unknown('rounding', rounding, ROUNDINGS)}")

    name = _name_of(op)
    names, options = _parameters_of(op, name, len(inputs))
    results = [f"out{k}" for k in range(len(outputs))] if has_several else ["out"]
    ports = [_Port.of(*pair) for pair in zip((*names, *results), (*inputs, *outputs), strict=True)]
    numbers = {key: array for port in ports for key, array in port.arrays.items() if not array.ndim}
    on_codes = _OnCodes(f"quantized_{name}", ports[: len(names)], ports[len(names) :], has_several, rounding)
    function = functools.partial(on_codes, op, SimpleNamespace(**numbers))
    vars(function).update(
        __name__=on_codes.name,
        __doc__=f"{name} on quantised codes.",
        __module__=caller.f_globals.get("__name__"),
        __signature__=inspect.Signature([*(Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in names), *options]),
        __kgen_made__=Made(caller.f_code.co_filename, _typical_operands(inputs, outputs)),
    )
    return Fused(function, strict=isinstance(op, Fused) and op.strict)


def _name_of(op: Any) -> str:
    name = str(getattr(op, "__name__", ""))
    if not name and isinstance(op, functools.partial):
        return _name_of(op.func)
    return name if name.isidentifier() else "op"


def _parameters_of(op: Any, name: str, count: int) -> tuple[list[str], list[Parameter]]:
    """The names of its first `count` operands, and its other parameters, as keywords."""
    numbered = [f"x{k}" for k in range(count)]
    try:
        signature = inspect.signature(op)
    except (TypeError, ValueError):
        return numbered, [Parameter("options", Parameter.VAR_KEYWORD)]
    own = [x for x in signature.parameters.values() if x.name != "out"]
    positional = [x for x in own if x.kind <= x.POSITIONAL_OR_KEYWORD]
    if count > len(positional) and all(x.kind != x.VAR_POSITIONAL for x in own):
        raise TypeError(f"quantized: {name} takes {_count(positional, 'operand')}, but `inputs` has {count}")
    needed = [x for x in positional if x.default is x.empty]
    if count < len(needed):
        raise TypeError(f"quantized: {name} takes {_count(needed, 'operand')}, but `inputs` has {count}")
    names = [x.name for x in positional[:count]] + numbered[len(positional) :]
    rest = [x for x in own if x.name not in names and x.kind not in (x.POSITIONAL_ONLY, x.VAR_POSITIONAL)]
    return names, [x.replace(kind=max(x.kind, x.KEYWORD_ONLY)) for x in rest]


def _typical_operands(inputs: Sequence[Quantized | None], outputs: Sequence[Quantized | None]) -> list[str]:
    """Matrices, unless formats per channel need other extents or more axes."""
    shapes = [array.shape[::-1] for x in (*inputs, *outputs) if x for array in (x.scale, x.zero_point)]
    shape = [max(extents) for extents in zip_longest((2, 2), *shapes, fillvalue=2)][::-1]
    return [f"{x.dtype if x else 'float32'}{shape}" for x in inputs]


def _apply(spec: str, *operands: Any) -> Any:
    return _SPECS[spec](*operands, None)


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"
