"""Compares an op's gradient with finite differences of its own kernel, wherever that is smooth."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.api import vjp
from kgen.check import samples
from kgen.check.kernels import on_target
from kgen.check.samples import Array, Kind
from kgen.frontend.ops.calls import Op
from kgen.ir.dtypes import DType
from kgen.spec.model import Reduce, Scan

ROWS, LENGTH = 200, 5
STEPS = {4: 2.0**-7, 8: 2.0**-13}  # by the size of a float, of each value's own size
TOLERANCE = 0.01

_OPTIONS: dict[type, list[Any]] = {Reduce: [1, True, None], Scan: [1, False, False, None]}


class Slopes(NamedTuple):
    compared: int
    failure: str = ""
    note: str = ""


def compare(call: Op[Any], dtype: DType, target: str) -> Slopes:
    """Each row is one sample. A column of one argument is moved at a time."""
    spec, rng, options = call.spec, np.random.default_rng(0), _OPTIONS.get(type(call.spec), [])
    inputs = list(samples.draw(rng, spec, dtype, Kind.ORDINARY, (ROWS, LENGTH if options else 1)).values())

    def results(*args: Array) -> list[Array]:
        made = on_target(target, call)(*args, *options, None)
        return list(made) if type(made) is tuple else [made]

    def pulled(*given: Any) -> Any:
        return vjp(call, *given[: len(inputs)], *options, None)[1](*given[len(inputs) :])[: len(inputs)]

    outputs = results(*inputs)
    weights = [np.array(rng.uniform(0.5, 1.5, y.shape) * (y.dtype.kind in "fV"), y.dtype) for y in outputs]
    gradients, compared, note = on_target(target, pulled)(*inputs, *weights), 0, ""
    for k, column in np.ndindex(len(inputs), inputs[0].shape[1]):
        with np.errstate(all="ignore"):
            slope, doubt = _differences(results, inputs, weights, k, column)
            given, name, is_smooth = gradients[k][:, column].astype(float), spec.args[k], np.isfinite(slope + doubt)
            differs = is_smooth & ~(np.abs(given - slope) <= TOLERANCE * np.abs(slope) + doubt)
        if not differs.any():
            compared += int(is_smooth.sum())
        elif name in getattr(spec, "grad", ()) and not slope[is_smooth].any():
            note = f"its result is a step function of {name}, so grad.{name} is taken at its word"
        else:
            row, label = differs.argmax(), name + f"[{column}]" * bool(options)
            place = ", ".join(f"{arg} = {x[row].squeeze()!s}" for arg, x in zip(spec.args, inputs, strict=True))
            found = f"by {label} it is {given[row]:.6g}, and the differences give {slope[row]:.6g}"
            return Slopes(0, f"the gradient and finite differences disagree\n    {place}\n    {found}")
    return Slopes(compared, note=note)


def _differences(
    results: Callable[..., list[Array]], inputs: Sequence[Array], weights: Sequence[Array], k: int, column: int
) -> tuple[Array, Array]:
    """Each row's slope and how far off that may be, which is infinite where four short steps don't agree."""
    step = STEPS[inputs[k].itemsize] * 2 ** np.floor(np.log2(np.abs(inputs[k][:, column].astype(float)) + 0.1))
    heights = []
    for distance in (-1, -0.5, 0, 0.5, 1):
        moved = [x.copy() for x in inputs]
        moved[k][:, column] += distance * step
        parts = [y.astype(float) * w.astype(float) for y, w in zip(results(*moved), weights, strict=True)]
        heights.append(sum(part.sum(1) for part in parts))
    precision = max(
        2.0 ** -{1: 2, 2: 7, 4: 23, 8: 52}[w.itemsize] for w in (inputs[k], *weights) if w.dtype.kind in "fV"
    )
    sizes = sum(np.abs(part).sum(1) for part in parts)
    usual = np.median(np.nan_to_num(sizes, posinf=0))  # a far smaller result may be what a cancellation left
    noise = 64 * precision * (sizes + usual) / step
    slopes = np.diff(heights, axis=0) * 2 / step
    slope, spread = slopes.mean(0), np.ptp(slopes, axis=0)
    return slope, np.where(spread <= 5 * TOLERANCE * np.abs(slope) + noise, spread + noise, np.inf)
