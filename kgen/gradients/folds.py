"""The gradient of any reduction or scan, from its `read`, `apply` and `write`.

With `s[t] = apply(s[t - 1], e[t])`, the states' cotangents follow a linear recurrence in the Jacobians of `apply`, from
the far end. That is itself a scan (Bruun et al., "Reverse-Mode AD of Multi-Reduce and Scan in Futhark"). A reduction is
a scan of which only the last state counts. Sums and extremes have quicker rules.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import product

from kgen.frontend.numpy import folds as numpy_folds
from kgen.frontend.tracing import sites
from kgen.gradients import terms
from kgen.gradients.terms import formula
from kgen.ir import tensor
from kgen.ir.dtypes import INT64, DType, promote
from kgen.ir.scalar import Function
from kgen.ir.tensor import Tensor
from kgen.spec import derivatives
from kgen.spec.catalog import Catalog
from kgen.spec.fields import MAX_OPERANDS
from kgen.spec.loader import SpecFile
from kgen.spec.programs import FoldProgram, program_of

Named = Mapping[str, Tensor]
Pullback = Callable[[Function, Named, Named, Sequence[str]], dict[str, Tensor]]  # its leaves, seeds and wanted leaves
Entry = tuple[int, int]  # of a matrix


class Backward:
    """Of the fold that has those outputs. Several axes are made one, at the end, where a scan has to go along them."""

    def __init__(self, op: tensor.Fold, args: Sequence[Tensor], outputs: Named, pull: Pullback) -> None:
        self._op, self._args, self._outputs, self._pull = op, args, outputs, pull
        self._symbols, self.functions = args[0].symbols, derivatives.of_fold(op.program, op.raw)
        self._axes = sorted(axis + len(op.dims) for axis in op.axes if op.dims[axis] is not None)
        self._fields = [name for name, dtype in op.program.state.items() if dtype.is_float]
        self._inputs = dict(zip(op.program.inputs, args, strict=False))

    def shares(self, given: Named, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Of its arguments. They may have all of its axes."""
        read, args = self.functions.read, {name: x.broadcast_to(self._op.dims) for name, x in self._inputs.items()}
        names = [name for name, is_wanted in zip(args, wanted, strict=True) if is_wanted]
        found = self._pull(read, args | self._counters(read), seeds, names) if (seeds := self.run(given)) else {}
        return [found.get(name) for name in args]

    def run(self, given: Named) -> dict[str, Tensor]:
        """The cotangents of the fields that `read` gives."""
        op, functions = self._op, self.functions
        elements = self._expanded(functions.read, self._inputs | self._counters(functions.read))
        pair = (
            self._side("a", self._states(op._replace(exclusive=True))) | self._side("b", elements) if op.scans else {}
        )
        states = self._expanded(functions.apply, pair) if op.scans and not op.exclusive else self._states(op)
        leaves = self._side("a", states) | self._counters(functions.write)
        written = self._pull(functions.write, leaves, given, self._names("a"))
        seeds = {name.removeprefix("a."): g for name, g in written.items()}
        found, rest = {}, {}
        for name, g in seeds.items():
            if (kind := functions.simple.get(name)) == "+":
                found[name] = self._of_sum(g)
            elif kind and not op.scans:
                found[name] = self._of_extreme(kind, elements[name], states[name], g)
            else:
                rest[name] = g
        return found | (self._of_any(elements, rest) if rest else {})

    def _of_sum(self, g: Tensor) -> Tensor:
        op = self._op
        if not op.scans:
            return self._spread(g).broadcast_to(op.dims)
        program = numpy_folds.program_named("cumsum", g.dtype)
        return self._back(self._scan(program, [self._flat(g)], exclusive=op.exclusive)[0])

    def _of_extreme(self, kind: str, element: Tensor, state: Tensor, g: Tensor) -> Tensor:
        """Equal ones share it."""
        element = element.broadcast_to(self._op.dims)
        loses = formula("e < s" if kind == "maximum" else "e > s", e=element, s=self._spread(state))
        count = self._total(formula("~loses", loses=loses).cast(g.dtype))
        return formula("where(loses, 0, g / count)", g=self._spread(g), count=self._spread(count), loses=loses)

    def _of_any(self, elements: Named, seeds: Named) -> dict[str, Tensor]:
        op, apply = self._op, self.functions.apply
        pair = self._side("a", self._prefixes()) | self._side("b", {k: self._flat(x) for k, x in elements.items()})
        if not op.scans:
            is_last, seeds = self._is_last(), {name: self._flat(self._spread(g)) for name, g in seeds.items()}
            seeds = _only(is_last, seeds)
        else:
            seeds = {name: self._flat(g) for name, g in seeds.items()}
        live, columns = list(seeds), dict[str, Named]()
        for name in live:  # it grows by the fields that those depend on
            one = terms.constant(self._symbols, 1, pair[f"a.{name}"].dtype).broadcast_to(pair[f"a.{name}"].dims)
            found = self._pull(apply, pair, {name: one}, self._names("a"))
            columns[name] = {key.removeprefix("a."): x for key, x in found.items()}
            live += [other for other in columns[name] if other not in live]
        own = {} if op.exclusive else dict(seeds)  # the cotangents of the states after each element
        passed = self._side("a", seeds) if op.exclusive else self._pull(apply, pair, seeds, self._names("a"))
        if not op.scans:  # a zero that stands for no cotangent must not meet an infinite slope
            passed = _only(is_last, passed)
        for group in _coupled(live, columns):
            for name, later in self._recurrence(group, columns, passed).items():
                own[name] = terms.added([*filter(None, [own.get(name)]), later])
        found = self._pull(apply, pair, own, self._names("b"))
        return {name.removeprefix("b."): self._back(g) for name, g in found.items()}

    def _recurrence(self, group: Sequence[str], columns: Mapping[str, Named], passed: Named) -> dict[str, Tensor]:
        """What the later elements give to the state after each."""
        places = product(enumerate(group), repeat=2)
        matrix = {(i, j): columns[later][earlier] for (i, earlier), (j, later) in places if earlier in columns[later]}
        vector = [passed.get(f"a.{name}") for name in group]
        if not any(vector):
            return {}
        if self._op.program.sequential:  # nor must the zero that the scan starts from
            is_last = self._is_last()
            matrix = {entry: formula("where(is_last, 0, m)", m=m, is_last=is_last) for entry, m in matrix.items()}
        entries, sample = _closed(frozenset(matrix), len(group)), next(filter(None, vector))
        if len(entries) + 2 * len(group) > MAX_OPERANDS:
            problem = f"the gradient of {self._op.program.spec.name} needs a scan of more than {MAX_OPERANDS} operands"
            raise sites.cannot_trace(problem, "let fewer of its fields depend on each other")
        parts = [x or terms.zeros(sample) for x in (*map(matrix.get, entries), *vector)]
        dtype = promote(*(x.dtype for x in parts))
        program = _recurrence(entries, len(group), dtype, self._op.program.sequential)
        return dict(zip(group, self._scan(program, [x.cast(dtype) for x in parts], exclusive=True), strict=True))

    # ---- What is otherwise for windows and groups ----

    def _count(self, *, of_results: bool) -> Tensor:
        return terms.size(self._symbols, tuple([x if k in self._axes else None for k, x in enumerate(self._op.dims)]))

    def _spread(self, x: Tensor) -> Tensor:
        """From a reduction's results to its elements."""
        return x

    def _total(self, x: Tensor) -> Tensor:
        return terms.total(x, self._axes)

    def _is_last(self) -> Tensor:
        """In the order of the visit."""
        k = self._flat(self._positions())
        return (
            formula("k == 0", k=k) if self._op.reverse else formula("k == n - 1", k=k, n=self._count(of_results=False))
        )

    # ---- The forward pass's values ----

    def _counters(self, function: Function) -> dict[str, Tensor]:
        found = {"index": self._positions()} if function.uses("index") else {}
        of_results = function is self.functions.write
        return found | ({"count": self._count(of_results=of_results)} if function.uses("count") else {})

    def states(self) -> dict[str, Tensor]:
        return self._states(self._op)

    def _states(self, op: tensor.Fold, args: Sequence[Tensor] = ()) -> dict[str, Tensor]:
        """A field that the spec writes as it is comes from that output, which may be known."""
        found, args = {}, tuple(args or self._args)
        for name, dtype in op.program.state.items():
            key = self.functions.written.get(name) if not op.raw else None
            own = op if key else op._replace(raw=True)
            kind = op.program.outputs[key] if key else dtype.working
            known = self._outputs.get(key or name) if own == self._op else None
            made = known or Tensor(self._symbols, "fold", args, kind, op.result_dims, (own, key or name))
            found[name] = made.cast(dtype.working)
        return found

    def _prefixes(self) -> dict[str, Tensor]:
        """The state before each element."""
        args = self._args if len(self._axes) < 2 else [self._flat(x) for x in self._args]
        dims = self._symbols.broadcast([x.dims for x in args])
        axes = self._op.axes if len(self._axes) < 2 else frozenset([-1])
        op = self._op._replace(dims=dims, axes=axes, raw=self._op.raw or not self._op.scans)
        op = op._replace(scans=True, exclusive=True, needs_elements=False, fits_cache=False)
        return self._states(op, args)

    def _positions(self) -> Tensor:
        dims, symbols = self._op.dims, self._symbols
        found = terms.constant(symbols, 0, INT64)
        for axis in self._axes:
            place, length = terms.positions(symbols, dims, axis - len(dims)), terms.size(symbols, dims[axis : axis + 1])
            found = place if axis == self._axes[0] else formula("k * n + place", k=found, n=length, place=place)
        return found

    # ---- Helpers ----

    def _scan(self, program: FoldProgram, parts: Sequence[Tensor], *, exclusive: bool) -> list[Tensor]:
        """Against the fold's own direction."""
        own, args = self._op, [*parts, *self._args[len(self._inputs) :]]
        dims, axes = (
            self._symbols.broadcast([x.dims for x in args]),
            own.axes if len(self._axes) < 2 else frozenset([-1]),
        )
        op = tensor.Fold(program, dims, axes, True, exclusive, not own.reverse, over=own.over, size=own.size)
        return tensor.folded(op, args, keepdims=True)

    def _flat(self, x: Tensor) -> Tensor:
        dims = self._op.dims
        if len(self._axes) < 2:
            return x.broadcast_to(dims)
        kept = [k for k in range(len(dims)) if k not in self._axes]
        flat = (*(dims[k] for k in kept), self._symbols.size(dims[k] for k in self._axes))
        return x.broadcast_to(dims).arranged([*kept, *self._axes]).reshaped(flat)

    def _back(self, x: Tensor) -> Tensor:
        dims = self._op.dims
        if len(self._axes) < 2:
            return x
        order = [*(k for k in range(len(dims)) if k not in self._axes), *self._axes]
        return x.reshaped(tuple([dims[k] for k in order])).arranged(map(order.index, range(len(dims))))

    def _expanded(self, function: Function, leaves: Named) -> dict[str, Tensor]:
        made = terms.expanded(self._symbols, function, leaves)
        return {name: x.broadcast_to(self._op.dims) for name, x in made.items()}

    def _names(self, side: str) -> list[str]:
        return [f"{side}.{name}" for name in self._fields]

    @staticmethod
    def _side(side: str, fields: Named) -> dict[str, Tensor]:
        return {f"{side}.{name}": x for name, x in fields.items()}


def _only(mask: Tensor, parts: Named) -> dict[str, Tensor]:
    return {name: formula("where(mask, x, 0)", mask=mask, x=x) for name, x in parts.items()}


def _coupled(fields: Sequence[str], columns: Mapping[str, Named]) -> list[list[str]]:
    """The groups that need a scan each."""
    groups: list[set[str]] = []
    for name in fields:
        own = {name, *columns[name]}
        groups = [*(x for x in groups if not x & own), own.union(*(x for x in groups if x & own))]
    return [[name for name in fields if name in group] for group in groups]


def _closed(entries: frozenset[Entry], size: int) -> tuple[Entry, ...]:
    """Those that products of such matrices can have, and the diagonal."""
    found = {*entries, *((k, k) for k in range(size))}
    for k, i, j in product(range(size), repeat=3):
        if (i, k) in found and (k, j) in found:
            found.add((i, j))
    return tuple(sorted(found))


@lru_cache(256)
def _recurrence(entries: tuple[Entry, ...], size: int, dtype: DType, is_sequential: bool) -> FoldProgram:
    """The scan `u = m @ u + v`, where the matrices have only those entries."""

    def row(i: int, column: Callable[[int], str | None]) -> list[str]:
        return [f"b.m{i}_{k} * a.{column(k)}" for k in range(size) if (i, k) in entries and column(k)]

    init = {f"m{i}_{j}": str(int(i == j)) for i, j in entries} | {f"u{i}": "0" for i in range(size)}
    apply = {f"u{i}": " + ".join([*row(i, "u{}".format), f"b.u{i}"]) for i in range(size)}
    for i, j in entries:
        apply[f"m{i}_{j}"] = " + ".join(row(i, {k: f"m{k}_{j}" for k in range(size) if (k, j) in entries}.get))
    lines = [
        "[scan.adjoint]",
        f"dtypes = ['{dtype}']\nargs = {list(init)}\nwrite = {[f'u{i}' for i in range(size)]}",
        f"sequential = {str(is_sequential).lower()}",
        *(f"init.{name} = '{init[name]}'\nread.{name} = '{name}'\napply.{name} = '{apply[name]}'" for name in init),
    ]
    catalog = Catalog([SpecFile(os.path.join(os.path.dirname(__file__), "adjoint"), "\n".join(lines))])
    program: FoldProgram = program_of(catalog, catalog.specs["adjoint"], dtype, ())
    return program
