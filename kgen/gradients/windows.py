"""The gradient of a rolling fold, in time that doesn't grow with the window.

An element is in the windows that end at it or a little later. So for sums and extremes its gradient is a rolling fold
from the far end. For any other fold, a window is a suffix of one block and a prefix of the next: two grouped scans.
A sequential fold takes time and memory for each element of each window.
"""

import dataclasses
import os
from collections.abc import Sequence
from functools import cache, lru_cache

from kgen.frontend.numpy import groups, windows
from kgen.frontend.tracing import sites
from kgen.gradients import terms
from kgen.gradients.folds import Backward, Named
from kgen.gradients.groups import Grouped
from kgen.gradients.terms import formula
from kgen.ir import tensor
from kgen.ir.dtypes import DType
from kgen.ir.tensor import Tensor
from kgen.spec import loader
from kgen.spec.catalog import Catalog
from kgen.spec.programs import FoldProgram


class Rolling(Backward):
    def shares(self, given: Named, wanted: Sequence[bool]) -> list[Tensor | None]:
        program, read = self._op.program, self.functions.read
        if not (program.sequential or read.uses("count")):
            return super().shares(given, wanted)
        if read.uses("index"):
            problem = f"{program.spec.name} folds each window on its own and uses index, so it has no gradient there"
            raise sites.cannot_trace(problem, "pass the positions as an array")
        return self._window_by_window(given, wanted)

    def _window_by_window(self, given: Named, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Each is a group, with copies of its elements."""
        axis, window, length = self._axis, self._window, self._length
        k = terms.positions(self._symbols, self._symbols.fixed([length * window, *[1] * (-1 - axis)]), axis)
        sources = formula("maximum(k // w + k % w + 1 - w, -1)", k=k, w=self._number(window))
        labels = formula("where(sources < 0, -1, k // w)", sources=sources, k=k, w=self._number(window))
        places = formula("maximum(sources, 0)", sources=sources)
        copies = [terms.taken(x.broadcast_to(self._op.dims), places, axis) for x in self._args]
        each = Grouped(groups.node(self._op.program, copies, labels, axis, length), [*copies, labels], {}, self._pull)
        *found, _ = each.shares(given, [*wanted, False])
        return [g and groups.fold(terms.sum_of(g.dtype), [g], sources, axis, length)[0] for g in found]

    @property
    def _axis(self) -> int:
        return min(self._op.axes)

    @property
    def _length(self) -> int:
        return self._symbols.shape(self._op.dims)[self._axis]

    @property
    def _window(self) -> int:
        return max(1, min(self._op.size, self._length))

    @property
    def _skipped(self) -> int:
        return self._length - self._symbols.shape(self._op.result_dims)[self._axis]

    def _number(self, value: int) -> Tensor:
        return terms.number(self._symbols, value)

    def _turned(self, k: Tensor) -> Tensor:
        """From positions to places in the order of the visit, and back."""
        return formula("last - k", last=self._number(self._length - 1), k=k) if self._op.reverse else k

    def _count(self, *, of_results: bool) -> Tensor:
        if self._skipped:
            return self._number(self._window)
        return formula("minimum(k + 1, w)", k=self._turned(self._positions()), w=self._number(self._window))

    def _moved(self, x: Tensor, distance: int) -> Tensor:
        """For each element, what `x` has that much later in the visit, or 0 where it has nothing."""
        if not distance:
            return x
        length = self._number(x.shape[self._axis])
        place = formula("k + d", k=self._positions(), d=self._number(-distance if self._op.reverse else distance))
        is_inside = formula("(place >= 0) & (place < n)", place=place, n=length)
        found = terms.taken(x, formula("where(is_inside, place, 0)", is_inside=is_inside, place=place), self._axis)
        return formula("where(is_inside, x, zero)", is_inside=is_inside, x=found, zero=terms.zeros(found))

    def _spread(self, x: Tensor) -> Tensor:
        return self._moved(x.broadcast_to(self._op.result_dims), -self._skipped)

    def _rolled(self, program: FoldProgram, parts: Sequence[Tensor], *, backwards: bool) -> list[Tensor]:
        parts = [x.broadcast_to(self._op.dims) for x in parts]
        op = windows.node(program, parts, self._axis, self._op.size)
        return tensor.folded(op._replace(reverse=self._op.reverse != backwards), parts)

    def _of_sum(self, g: Tensor) -> Tensor:
        return self._rolled(terms.sum_of(g.dtype), [self._spread(g)], backwards=True)[0]

    def _of_extreme(self, kind: str, element: Tensor, state: Tensor, g: Tensor) -> Tensor:
        """Equal ones share it. An element is the greatest of those of its windows whose greatest is least."""
        key, tied = formula("e" if kind == "maximum" else "-e", e=element), _tied(g.dtype)
        top, ties = self._rolled(tied, [key, terms.constant(self._symbols, 1, g.dtype)], backwards=False)
        parts = [formula("where(isnan(top), -inf, -top)", top=top), formula("g / ties", g=self._spread(g), ties=ties)]
        least, total = self._rolled(tied, parts, backwards=True)
        return formula("where(key == -least, total, 0)", key=key, least=least, total=total)

    def _of_any(self, elements: Named, seeds: Named) -> dict[str, Tensor]:
        op, window = self._op, self._window
        place = {"k": self._turned(self._positions()), "w": self._number(window)}
        blocks, joins = formula("k // w", **place), formula("(k >= w) & ((k + 1) % w != 0)", **place)

        def scan(program: FoldProgram, reverse: bool) -> Grouped:
            own = groups.node(program, self._args, blocks, self._axis, -(-self._length // window))
            return Grouped(own._replace(scans=True, raw=True, reverse=reverse), [*self._args, blocks], {}, self._pull)

        prefixes, suffixes = scan(op.program, op.reverse), scan(_mirrored(op.program), not op.reverse)
        before = {name: self._moved(x, 1 - window) for name, x in suffixes.states().items()}
        seeds = {name: self._spread(g) for name, g in seeds.items()}
        pair = self._side("a", before) | self._side("b", prefixes.states())
        joined = self._pull(self.functions.apply, pair, seeds, [*self._names("a"), *self._names("b")])

        def share(side: str, name: str) -> Tensor:
            zero = terms.zeros(pair[f"{side}.{name}"])
            alone = seeds.get(name, zero) if side == "b" else zero
            return formula("where(joins, g, alone)", joins=joins, g=joined.get(f"{side}.{name}", zero), alone=alone)

        found = [
            prefixes.run({name: share("b", name) for name in self._fields if name in seeds or f"b.{name}" in joined}),
            suffixes.run({x: self._moved(share("a", x), window - 1) for x in self._fields if f"a.{x}" in joined}),
        ]
        return {name: terms.added([each[name] for each in found if name in each]) for name in found[0] | found[1]}


@lru_cache(256)
def _mirrored(program: FoldProgram) -> FoldProgram:
    spec = dataclasses.replace(program.spec, mirrored=True)
    return FoldProgram(program.catalog, spec, program.dtype, tuple(program.inputs.values()))


@cache
def _tied(dtype: DType) -> FoldProgram:
    specs = Catalog([loader.read(os.path.join(os.path.dirname(__file__), "windows.toml"))])
    return FoldProgram(specs, specs.specs["tied"], dtype)  # type: ignore[arg-type]
