"""Looks for counter-examples to what the skeletons take for granted of a fold."""

from collections.abc import Iterator

import numpy as np

from kgen.check import samples
from kgen.check.evaluation import Values, differ
from kgen.check.folding import Folder
from kgen.spec.dtypes import DType
from kgen.spec.model import SOLE_FIELD
from kgen.spec.programs import FoldProgram

CASES = 2000
COUNT = 8  # the B that the elements are taken to be part of


def broken(program: FoldProgram, dtype: DType, kind: samples.Kind) -> Iterator[str]:
    """Each law that fails, with an example. States count as equal unless some result can tell them apart."""
    spec, folder, rng = program.spec, Folder(program), np.random.default_rng(0)
    elements = [folder.read(samples.draw(rng, spec, dtype, kind, (CASES,)), index, COUNT) for index in range(COUNT)]
    apply, init, (earlier, *middle, later) = folder.apply, folder.init((CASES,)), elements
    found = set()
    for a, b, c in (middle[:3], [apply(*middle[k : k + 2]) for k in (0, 2, 4)]):
        one, two, three = {"a": a}, {"a": a, "b": b}, {"a": a, "b": b, "c": c}
        laws = [
            (
                "apply is not associative",
                three,
                {"apply(apply(a, b), c)": apply(apply(a, b), c), "apply(a, apply(b, c))": apply(a, apply(b, c))},
            ),
            ("init is not the identity of apply", {"init": init}, {"apply(init, a)": apply(init, a), "a": a}),
            ("init is not the identity of apply", {"init": init}, {"apply(a, init)": apply(a, init), "a": a}),
            (
                "init is not the identity of apply",
                {"init": init},
                {"apply(apply(init, init), a)": apply(apply(init, init), a), **one},
            ),
            *[("commutative is not true", two, {"apply(a, b)": apply(a, b), "apply(b, a)": apply(b, a)})]
            * spec.commutative,
        ]
        for law, given, sides in laws:
            seen = [
                [folder.write(s, COUNT - 1, COUNT) for s in (x, apply(earlier, x), apply(x, later))]
                for x in sides.values()
            ]
            fails = np.logical_or.reduce([differ(p[key], q[key]) for p, q in zip(*seen, strict=True) for key in p])
            if fails.any() and law not in found:
                found.add(law)
                lines = (f"{name} = {_shown(state, int(fails.argmax()))}" for name, state in (given | sides).items())
                yield "\n    ".join([law, *lines])


def _shown(state: Values, case: int) -> str:
    if list(state) == [SOLE_FIELD]:
        return str(state[SOLE_FIELD].value[case])
    return f"{{ {', '.join(f'{name} = {field.value[case]!s}' for name, field in state.items())} }}"
