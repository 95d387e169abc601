"""The backward pass: from the cotangents of some tensors to those of the tensors that they are computed from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from kgen.frontend.numpy import views
from kgen.frontend.tracing import sites
from kgen.gradients import activations, folds, groups, moves, nodes, terms, windows
from kgen.gradients.primitives import BY_A_SMALLER, RULES
from kgen.gradients.terms import formula
from kgen.ir import sections
from kgen.ir.scalar import Function
from kgen.ir.sections import Section
from kgen.ir.tensor import Tensor, walk
from kgen.spec import derivatives


class Cotangent(NamedTuple):
    """Outside its mask it is 0, whatever its value: the side of a `where` that is not taken may have NaN there."""

    value: Tensor
    mask: Tensor | None = None

    @property
    def settled(self) -> Tensor:
        return formula("where(mask, g, 0)", g=self.value, mask=self.mask) if self.mask else self.value


Share = tuple[Tensor, Cotangent]  # of an argument

_OF_FOLDS = {"": folds.Backward, "rolling": windows.Rolling, "grouped": groups.Grouped}


def gradients(
    order: Sequence[Tensor], seeds: Iterable[tuple[Tensor, Tensor]], sources: Sequence[Tensor], anchors: list[Tensor]
) -> list[Tensor | None]:
    """None for a source that the seeds don't depend on. `order` has all tensors, each after its arguments, none twice.

    The tensors that have to be computed in the order in which they were made are added to `anchors`.
    """
    shares = [(x, Cotangent(seed.cast(x.dtype.working))) for x, seed in seeds if x.dtype.is_float]
    return [x and x.settled for x in _Pass(order, sources, anchors).run(shares)]


def depending(order: Iterable[Tensor], sources: Iterable[Tensor]) -> set[Tensor]:
    """The floats that a gradient could flow through, on its way to the sources."""
    found = {x for x in sources if x.dtype.is_float}
    for x in order:
        if x.dtype.is_float and not found.isdisjoint(x.args[:1] if x.op in nodes.PASSED_ON else x.args):
            found.add(x)
    return found


class _Pass:
    def __init__(self, order: Sequence[Tensor], sources: Sequence[Tensor], anchors: list[Tensor]) -> None:
        self._order, self._sources, self._anchors = order, sources, anchors
        self._active = depending(order, sources)
        self._shares: dict[Tensor, list[Cotangent]] = defaultdict(list)
        self._parts: dict[Tensor, list[tuple[Section, Tensor]]] = defaultdict(list)  # of its sections
        self._outputs: dict[tuple[object, ...], dict[str, Tensor]] = defaultdict(dict)  # of each op and fold
        for x in (x for x in order if x.op in ("map", "fold") and x in self._active):
            self._outputs[x.attribute[0], x.args][x.attribute[1]] = x

    def run(self, seeds: Iterable[Share]) -> list[Cotangent | None]:
        self._give(seeds)
        inner = [x for x in self._order if x in self._active and x not in self._sources]
        for x, after in zip(reversed(inner), [None, *reversed(inner)], strict=False):
            if x.op == "stored" and after and after.op != "stored":
                self._cut()
            if x.op in ("map", "fold"):
                shares = self._of_outputs(x)
            else:
                shares = getattr(self, f"_{x.op}")(x, g) if (g := self._taken(x)) else ()
            self._give(shares, x)
        return [self._taken(x) for x in self._sources]

    def _give(self, shares: Iterable[Share], origin: Tensor | None = None) -> None:
        for x, g in (share for share in shares if share[0] in self._active):
            g = g._replace(value=g.value.broadcast_to(x.symbols.broadcast([x.dims, g.value.dims])))
            if not terms.fits(g.value.dims, x.dims):
                mask = g.mask if g.mask and terms.fits(g.mask.dims, x.dims) else None
                g = Cotangent(terms.summed_to(g.settled, x.dims), mask)
            self._shares[x].append(g._replace(value=g.value.cast(x.dtype.working)))
            for made in walk([g.value], lambda each: each.line is not None) if origin and origin.line else ():
                made.line = origin and origin.line

    def _taken(self, x: Tensor) -> Cotangent | None:
        """The sum of its shares."""
        shares, parts = self._shares.pop(x, []), self._parts.pop(x, [])
        if parts:
            whole = [terms.added([g.settled for g in shares])] if shares else []
            return Cotangent(moves.spread(x, whole, parts, self._anchors))
        if len(masks := dict.fromkeys(g.mask for g in shares)) < 2:
            return Cotangent(terms.added([g.value for g in shares]), *masks) if shares else None
        mask = None if None in masks else reduce(lambda a, b: formula("a | b", a=a, b=b), filter(None, masks))
        return Cotangent(terms.added([g.settled for g in shares]), mask)

    def _cut(self) -> None:
        """Where the forward pass has one, so that the turns of a loop share kernels here too."""
        for x, shares in self._shares.items():
            self._shares[x] = [Cotangent(nodes.stored(terms.added([g.settled for g in shares]), self._anchors))]
        for parts in self._parts.values():
            first = len(parts)
            while first and parts[first - 1][1].op != "stored":
                first -= 1
            parts[first:] = [(part, nodes.stored(g.copied(), self._anchors)) for part, g in parts[first:]]

    # ---- Ops and folds, each with all of its outputs ----

    def _of_outputs(self, x: Tensor) -> Iterable[Share]:
        outputs = self._outputs[x.attribute[0], x.args]
        if x is not next(iter(outputs.values())):  # the first waits for the shares of all
            return ()
        given = {key: g for key, each in outputs.items() if (g := self._taken(each))}
        if not given:
            return ()
        if found := activations.softmax_of(x):
            return [(found.logits, Cotangent(found.share(x, given["out"].settled)))]
        if x.op == "map":
            return self._map(x, given)
        is_wanted = [arg in self._active for arg in x.args]
        fold = _OF_FOLDS[x.attribute[0].over](x.attribute[0], x.args, outputs, self._through)
        shares = fold.shares({key: g.settled for key, g in given.items()}, is_wanted)
        return [(arg, Cotangent(g)) for arg, g in zip(x.args, shares, strict=True) if g]

    def _map(self, x: Tensor, given: Mapping[str, Cotangent]) -> list[Share]:
        op = x.attribute[0]
        differentiable, args = derivatives.of_map(op.program), dict(zip(op.program.inputs, x.args, strict=True))
        shares = []
        for key, g in given.items() if differentiable.rules else ():
            leaves = nodes.outputs_of(x)
            leaves |= {f"d{other}": g.value if other == key else terms.zeros(x) for other in leaves}
            leaves = {f"{name}.": each for name, each in leaves.items()} | args
            made = terms.expanded(x.symbols, Function(differentiable.rules, {}), leaves)
            shares += [(args[name], Cotangent(share.broadcast_to(x.dims), g.mask)) for name, share in made.items()]
        wanted = [name for name, arg in args.items() if arg in self._active and name not in differentiable.rules]
        found = self._inside(differentiable.function, args, given, wanted) if wanted else {}
        return shares + [(args[name], g) for name, g in found.items()]

    def _inside(
        self, function: Function, args: Mapping[str, Tensor], given: Mapping[str, Cotangent], wanted: Sequence[str]
    ) -> dict[str, Cotangent]:
        """A pass of its own over a scalar function, with its leaves kept apart even where they are one tensor."""
        leaves = {name: x.copied() for name, x in args.items()}
        symbols, ends = next(iter(leaves.values())).symbols, set(leaves.values())
        results = terms.expanded(symbols, Function({key: function.results[key] for key in given}, {}), leaves)
        order = list(walk(list(results.values()), ends.__contains__))
        found = _Pass(order, [leaves[name] for name in wanted], []).run((results[key], given[key]) for key in given)
        return {name: g for name, g in zip(wanted, found, strict=True) if g}

    def _through(
        self, function: Function, args: Mapping[str, Tensor], given: Mapping[str, Tensor], wanted: Sequence[str]
    ) -> dict[str, Tensor]:
        found = self._inside(function, args, {key: Cotangent(g) for key, g in given.items()}, wanted)
        return {name: g.settled for name, g in found.items()}

    # ---- A rule for each other kind of tensor ----

    def _primitive(self, x: Tensor, g: Cotangent) -> list[Share]:
        if x.attribute == "where":
            test, *sides = x.args
            masks = test, formula("~test", test=test)
            both = (formula("a & b", a=g.mask, b=mask) if g.mask else mask for mask in masks)
            return [(side, Cotangent(g.value, mask)) for side, mask in zip(sides, both, strict=True)]
        leaves = {"g": g.value, "r": x, **dict(zip("xyz", x.args, strict=False))}
        is_smaller = not terms.fits(x.dims, x.args[-1].dims)
        table = BY_A_SMALLER if is_smaller and x.attribute in BY_A_SMALLER else RULES
        rules = zip(x.args, table.get(x.attribute, ()), strict=False)
        return [(arg, Cotangent(formula(rule, **leaves), g.mask)) for arg, rule in rules if arg in self._active]

    def _cast(self, x: Tensor, g: Cotangent) -> list[Share]:
        return [(x.args[0], g)]

    _broadcast = _layout = _stored = _check = _cast

    def _bitcast(self, x: Tensor, _: Cotangent) -> list[Share]:
        problem = f"kgen has no gradient for a view of {x.args[0].dtype} as {x.dtype}"
        raise sites.cannot_trace(problem, "convert with astype", place=x.line or None)

    def _view(self, x: Tensor, g: Cotangent) -> list[Share]:
        (arg,), axes = x.args, x.attribute
        return [
            (arg, Cotangent(g.settled.arranged(axes.index(k) if k in axes else None for k in range(len(arg.dims)))))
        ]

    def _reshape(self, x: Tensor, g: Cotangent) -> list[Share]:
        return [(x.args[0], Cotangent(g.settled.reshaped(x.args[0].dims)))]

    def _slice(self, x: Tensor, g: Cotangent) -> list[Share]:
        self._parts[x.args[0]].append((x.attribute, g.settled))
        return []

    def _concatenate(self, x: Tensor, g: Cotangent) -> list[Share]:
        whole, start, shares = g.settled, [0] * len(x.dims), []
        for piece in x.args:
            shares.append((piece, Cotangent(whole.sliced(sections.box(start, piece.shape)))))
            start[x.attribute] += piece.shape[x.attribute]
        return shares

    def _update(self, x: Tensor, g: Cotangent) -> list[Share]:
        (old, new), whole = x.args, g.settled
        own = whole.sliced(x.attribute)
        rest = nodes.updated(whole, x.attribute, terms.zeros(own), self._anchors)
        return [(new, Cotangent(own)), (old, Cotangent(rest))]

    def _gather(self, x: Tensor, g: Cotangent) -> list[Share]:
        table, *indices = x.args
        return [(table, Cotangent(nodes.scattered(terms.zeros(table), g.settled, indices, True, self._anchors)))]

    def _scatter(self, x: Tensor, g: Cotangent) -> list[Share]:
        (old, new, *indices), whole = x.args, g.settled
        own = nodes.gathered(whole, indices)
        if x.attribute:
            return [(new, Cotangent(own)), (old, Cotangent(whole))]
        rest = nodes.scattered(whole, terms.zeros(own), indices, False, self._anchors)
        return [(new, Cotangent(own, moves.are_last(old, indices, self._anchors))), (old, Cotangent(rest))]

    def _product(self, x: Tensor, g: Cotangent) -> list[Share]:
        (a, b), whole = x.args, g.settled.cast(x.dtype)
        pairs = (a, (whole, views.matrix_transpose(b))), (b, (views.matrix_transpose(a), whole))
        found = [(arg, nodes.product(*pair, self._anchors)) for arg, pair in pairs if arg in self._active]
        return [(arg, Cotangent(share.cast(x.dtype.working))) for arg, share in found]

    def _opaque(self, x: Tensor, _: Cotangent) -> list[Share]:
        way_out = "write it with operations that have one, or do it outside the function"
        raise sites.cannot_trace(f"kgen has no gradient for {x.attribute}", way_out, place=x.line or None)
