"""Looks for counter-examples to what the parallel skeletons take for granted of a fold."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kgen.check import samples
from kgen.check.evaluation import Array, Bounded, Values, differ
from kgen.check.folding import Folder, each, joined
from kgen.check.samples import Kind
from kgen.ir.dtypes import FLOAT64, INT64
from kgen.spec.model import SOLE_FIELD
from kgen.spec.typed import TypedFold, Verdict

CASES = 128  # of each kind
COUNT = 8  # elements in each case
DOUBLINGS = 16  # of a state, to stand for a long run of its element

ASSOCIATIVE = "apply is not associative"
IDENTITY = "init is not the identity of apply"
COMMUTATIVE = "commutative is not true"
BOUNDED = "a part of it can overflow where the whole does not"

# Laws are tested in float64, which shows a slow leak such as 0.9999999 * a + b. A narrower state hides less than this.
_HIDDEN_IN_FLOAT32 = 1e-9


class Breach(NamedTuple):
    law: str
    example: str = ""
    only: str = ""  # where it takes values that a spec's author need not have thought of, which those are

    def __str__(self) -> str:
        return f"{self.only}, {self.law}" if self.only else self.law


def verdict(program: TypedFold, breaches: Sequence[Breach]) -> Verdict:
    for breach in breaches:
        if breach.law != COMMUTATIVE:
            return Verdict(sequential=True, reason=str(breach))
    return Verdict(reason=str(breaches[0])) if breaches else Verdict(commutative=program.spec.commutative)


def keeps_infinities(program: TypedFold) -> bool:
    """Whether no grouping even turns a result that is infinite into NaN."""
    return not breaches(program, tell_overflows=True)


def breaches(program: TypedFold, *, tell_overflows: bool = False) -> list[Breach]:
    """Each law that fails, with an example.

    States count as equal unless some result can tell them apart, and by default also where both have overflowed.
    """
    folder = Folder(program, {name: FLOAT64 if kind.is_float else kind for name, kind in program.state.items()})
    rng, apply = np.random.default_rng(0), folder.apply
    landmarks = _landmarks(program)
    draws = [list(_draws(program, rng, landmarks)) for _ in range(COUNT)]
    limits = [limit for limit, _ in draws[0]]
    cases = len(limits) * CASES

    # The elements are neighbours. Those of the first kind begin their axis, and the others lie anywhere on it.
    starts = (_lengths(rng, landmarks, cases) - rng.integers(COUNT, size=cases)).clip(0) * (np.arange(cases) >= CASES)
    counts = starts + COUNT
    earlier, *middle, later = (
        folder.read({key: np.concatenate([x[key] for _, x in kinds]) for key in program.inputs}, starts + k, counts)
        for k, kinds in enumerate(draws)
    )
    long = middle[1]
    for _ in range(DOUBLINGS):
        long = apply(long, long)
    runs = [_run(folder, state, _lengths(rng, landmarks, cases)) for state in middle[:3]]

    # Single elements, pairs of them, a long run between two elements, and runs of any length, all in one batch.
    triples = [middle[:3], [apply(*middle[k : k + 2]) for k in (0, 2, 4)], [middle[0], long, middle[2]], runs]
    a, b, c = (joined(states, axis=0) for states in zip(*triples, strict=True))
    only = np.repeat([*limits, *limits, *[limit or "over a long axis" for limit in limits] * 2], CASES)
    contexts, init = [joined([state] * len(triples), axis=0) for state in (earlier, later)], folder.init(only.shape)
    counts = np.tile(counts, len(triples))
    tolerance = _HIDDEN_IN_FLOAT32 * any(kind.is_float and kind != FLOAT64 for kind in program.state.values())

    found: dict[str, Breach] = {}
    for law, given, sides in _laws(folder, init, a, b, c, program.spec.commutative):
        left, right = sides.values()
        fails = _told_apart(folder, left, right, contexts, counts, tolerance, tell_overflows)
        if fails.any():
            case = int((fails * (1 + (only == ""))).argmax())
            example = "\n".join(f"    {name} = {_shown(state, case)}" for name, state in (given | sides).items())
            if law not in found or (found[law].only and not only[case]):
                found[law] = Breach(law, example, str(only[case]))
    grows = (_is_finite(middle[1]) & ~_is_finite(long))[: 2 * CASES].any()
    overflow = [Breach(BOUNDED)] * bool(grows and not found.keys() - {COMMUTATIVE})
    return [*sorted(found.values(), key=lambda breach: bool(breach.only)), *overflow]


def _landmarks(program: TypedFold) -> list[float]:
    """A fold is likeliest to break its laws near its own constants."""
    functions = (program.read, program.init(program.state), program.apply(program.state))
    constants = {float(node.value) for function in functions for node in function.nodes() if node.is_const}
    return sorted(filter(math.isfinite, constants))


def _lengths(rng: np.random.Generator, landmarks: Sequence[float], cases: int) -> Array:
    return np.asarray(abs(samples.of_any_scale(rng, INT64, landmarks, cases)).clip(1, 2**30))


def _run(folder: Folder, state: Values, lengths: Array) -> Values:
    """The state of an element that is repeated, at most 2 ** DOUBLINGS times."""
    run, more = state, (lengths - 1) % 2**DOUBLINGS
    for bit in range(DOUBLINGS):
        longer, is_set = folder.apply(run, state), (more >> bit) & 1
        run = {
            key: Bounded(*(np.where(is_set, *pair) for pair in zip(longer[key], run[key], strict=True))) for key in run
        }
        state = folder.apply(state, state)
    return run


def _draws(
    program: TypedFold, rng: np.random.Generator, landmarks: Sequence[float]
) -> Iterator[tuple[str, Mapping[str, Array]]]:
    """Elements of each kind, with `Breach.only`. Calls are not held to `ranges`, so some lie outside those."""
    spec, dtype, shape = program.spec, program.dtype.working, (CASES,)
    free, outside = dataclasses.replace(spec, ranges={}), "outside its ranges" * bool(spec.ranges)
    for kind in (Kind.SIMPLE, Kind.ORDINARY):
        yield "", samples.draw(rng, spec, dtype, kind, shape)
    if spec.ranges:
        yield outside, samples.draw(rng, free, dtype, Kind.SIMPLE, shape)
    yield outside, {name: samples.of_any_scale(rng, dtype, landmarks, CASES) for name in spec.args}
    if dtype.is_float:
        yield "with infinities or NaN", samples.draw(rng, spec, dtype, Kind.NOT_FINITE, shape)


def _laws(
    folder: Folder, init: Values, a: Values, b: Values, c: Values, commutative: bool
) -> Iterator[tuple[str, dict[str, Values], dict[str, Values]]]:
    """Each law, the states that it is about, and its two sides."""
    apply, both = folder.apply, folder.apply(a, b)
    sides = {"apply(apply(a, b), c)": apply(both, c), "apply(a, apply(b, c))": apply(a, apply(b, c))}
    yield ASSOCIATIVE, {"a": a, "b": b, "c": c}, sides
    yield IDENTITY, {"init": init}, {"apply(init, a)": apply(init, a), "a": a}
    yield IDENTITY, {"init": init}, {"apply(a, init)": apply(a, init), "a": a}
    yield IDENTITY, {"init": init}, {"apply(apply(init, init), a)": apply(apply(init, init), a), "a": a}
    if commutative:
        yield COMMUTATIVE, {"a": a, "b": b}, {"apply(a, b)": both, "apply(b, a)": apply(b, a)}


def _told_apart(
    folder: Folder,
    x: Values,
    y: Values,
    contexts: Sequence[Values],
    counts: Array,
    tolerance: float,
    tell_overflows: bool,
) -> Array:
    """Whether their results differ, alone, after an earlier state or before a later one."""
    earlier, later = contexts
    fails = np.zeros(len(next(iter(x.values())).value), bool)
    for pair in ((x, y), [folder.apply(earlier, s) for s in (x, y)], [folder.apply(s, later) for s in (x, y)]):
        p, q = (folder.observe(_blurred(state, tolerance), counts - 1, counts) for state in pair)
        matters = _is_finite(p) | _is_finite(q) | tell_overflows
        fails |= matters & np.logical_or.reduce([differ(p[key], q[key]) for key in p])
    return fails


def _blurred(state: Values, tolerance: float) -> Values:
    """Only a value that has been rounded may be off by more."""
    sizes = each(state, lambda x: np.nan_to_num(abs(x.astype(float)), posinf=0) * tolerance)
    return {key: Bounded(x.value, x.error + (x.error > 0) * sizes[key].value) for key, x in state.items()}


def _is_finite(state: Values) -> Array:
    return np.asarray(np.logical_and.reduce([np.isfinite(field.value) for field in state.values()]))


def _shown(state: Values, case: int) -> str:
    values = {name: field.value[case] for name, field in state.items()}
    texts = {name: f"{value:.10g}" if isinstance(value, float) else str(value) for name, value in values.items()}
    if list(state) == [SOLE_FIELD]:
        return texts[SOLE_FIELD]
    return f"{{ {', '.join(f'{name} = {text}' for name, text in texts.items())} }}"
