"""Compares a spec's kernels with its evaluation in NumPy, on awkward shapes, layouts and values."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from kgen.check import samples
from kgen.check.evaluation import Array, Bounded, Values, differ, evaluate, exact, stored
from kgen.check.folding import Folder, each
from kgen.check.samples import Kind
from kgen.frontend.ops.calls import Op
from kgen.ir.dtypes import DType
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Fold, Reduce

# Around the widths of vectors, the lengths of blocks, and the sizes from which threads share the work.
SHAPES = [(), (0,), (1,), (15,), (17,), (63, 3), (2, 3, 67), (5003,)]
VIEWS = [(1, 1, 1), (2, 7, 1), (70, 3, 1), (3, 65, 1), (2, 530, 1), (2, 9, 70), (2, 333, 3), (40, 5, 2), (1, 40_001, 1)]
LONGEST_IN_ORDER = 100  # NumPy then takes a step for each element


class Comparison(NamedTuple):
    decided: int  # values that rounding could not have moved without bound
    failure: str = ""


def compare(call: Op[Any], dtype: DType, kinds: Sequence[Kind], target: str) -> Iterator[Comparison]:
    expected: Values
    spec, rng = call.spec, np.random.default_rng(0)
    program, run = call.library.program(Kernel(spec, dtype)), on_target(target, call)
    if not isinstance(spec, Fold):
        for number, (shape, kind) in enumerate(product(SHAPES, kinds)):
            inputs = samples.draw(rng, spec, dtype, kind, shape)
            expected = evaluate(program.function, {name: exact(x) for name, x in inputs.items()})
            actual = run(*_laid_out(inputs, number), None)
            yield _verdict(actual, expected, program.outputs, 4, partial(_element, inputs))
        return

    folder, reduces = Folder(program, program.carried_state if program.sequential else None), isinstance(spec, Reduce)
    fixed = [(max(1, 700 // (b := shape.B or 99) // (c := shape.C or 1)), b, c) for shape in spec.shapes]
    views = VIEWS + [view for view in fixed if math.prod(view) <= 1 << 20]
    views = [view for view in views if view[1] <= LONGEST_IN_ORDER or not program.sequential]
    views += [(2, 0, 3)] * (not isinstance(spec, Reduce) or spec.empty == "init")
    for number, (view, kind) in enumerate(product(views, kinds)):
        if view[1] > 10 and kind is not Kind.NEAR_ONE:
            continue
        inputs, length = samples.draw(rng, spec, dtype, kind, view), view[1]
        index = np.arange(length)[:, None]
        states = folder.read(inputs, index, length)
        for exclusive, reverse in product([False, True][: 2 - reduces], repeat=2):
            if reduces:
                options, expected = [1, True, None], folder.write(folder.total(states, program.sequential), 0, length)
            else:
                options = [1, exclusive, reverse, None]
                expected = folder.write(_scanned(folder, states, program.sequential, exclusive, reverse), index, length)
            flags = ", exclusive" * exclusive + ", reverse" * reverse
            actual = run(*_laid_out(inputs, number), *options, None)
            yield _verdict(actual, expected, program.outputs, 8 + math.sqrt(length), partial(_row, inputs, flags))


def _scanned(folder: Folder, states: Values, sequential: bool, exclusive: bool, reverse: bool) -> Values:
    order, part = slice(None, None, -1 if reverse else 1), slice(-1) if exclusive else slice(1, None)
    return each(folder.running(each(states, lambda x: x[:, order]), sequential), lambda x: x[:, part][:, order])


def _laid_out(inputs: Mapping[str, Array], number: int) -> list[Array]:
    """In C order, in Fortran order, or reversed in memory, by turns."""
    layouts = (np.asarray, np.asarray, lambda x: np.array(x, order="F"), lambda x: np.flip(np.flip(x).copy()))
    return [np.asarray(layouts[(number // 3 + k * (number % 2)) % 4](x)) for k, x in enumerate(inputs.values())]


def on_target(target: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """It takes and gives arrays on the host."""
    if target == "c":
        return call
    from kgen import cuda

    def run(*operands: Any) -> Any:
        results = call(*(cuda.to_device(x) if isinstance(x, np.ndarray) else x for x in operands))
        return tuple(map(cuda.to_host, results if isinstance(results, tuple) else [results]))

    return run


def _verdict(
    actual: Any, expected: Values, dtypes: Mapping[str, DType], slack: float, describe: Callable[..., str]
) -> Comparison:
    decided = 0
    for (name, dtype), result in zip(dtypes.items(), actual if isinstance(actual, tuple) else [actual], strict=True):
        wanted: Bounded = stored(expected[name], dtype)
        got = np.asarray(result).astype(dtype.working.numpy)
        for at in np.argwhere(differ(exact(got), wanted, slack))[:1]:
            values = f"{name} = {got[tuple(at)]!s} from the kernel, and {wanted.value[tuple(at)]!s} from NumPy"
            return Comparison(0, f"the kernel and NumPy disagree\n    {describe(tuple(at.tolist()))}\n    {values}")
        decided += int(np.isfinite(wanted.error).sum())
    return Comparison(decided)


def _element(inputs: Mapping[str, Array], at: tuple[int, ...]) -> str:
    return ", ".join(f"{name} = {x[at]!s}" for name, x in inputs.items())


def _row(inputs: Mapping[str, Array], flags: str, at: tuple[int, ...]) -> str:
    rows = (
        f"{name} = {np.array2string(x[at[0], :, at[2]], threshold=10, separator=', ')}" for name, x in inputs.items()
    )
    return f"{', '.join(rows)}, at {at} of the shape {next(iter(inputs.values())).shape}{flags}"
