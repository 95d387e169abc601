"""Decides which of a trace's folds and stores share a kernel. Each joins the first group that can take it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kgen.fusion.trace import Dims, Folding, Leaf, Placement, Source, Store, Trace, natural
from kgen.ir.scalar import Node
from kgen.spec.fields import MAX_FIELDS, MAX_OPERANDS


class Output(NamedTuple):
    node: Node  # with the group's axes
    target: Source
    placement: Placement  # of the store's axes
    dims: Dims  # the store's


class Group:
    """One kernel: a map, or folds over the same axes with the stores that follow from them."""

    def __init__(
        self, trace: Trace, dims: Dims, lead: Folding | None, fits_cache: Callable[[Folding], bool], spare: int
    ) -> None:
        self.trace, self.dims, self.lead = trace, dims, lead
        self.levels: dict[Folding, int] = {}  # how many passes each fold waits for
        self.outputs: list[Output] = []
        self.inputs: dict[Leaf, None] = {}
        self.is_row = False
        self._fits_cache, self._spare = fits_cache, spare

    def makes(self, source: Source) -> bool:
        return source.maker in self.levels or any(output.target is source for output in self.outputs)

    def add_fold(self, folding: Folding) -> bool:
        lead, leaves = self.lead, self.trace.leaves_of(folding.roots)
        if lead is None or _kind(self.trace, lead) != _kind(self.trace, folding):
            return False
        own = [leaf for leaf in leaves if self.makes(leaf.source)]
        if own and not (self._line_up(own) and self._may_be_row()):
            return False
        fields = sum(len(each.elements) for each in (*self.levels, folding))
        more = len(folding.outputs) + self._spare * len(folding.elements)
        if self.levels and not (fields <= MAX_FIELDS and self._has_room(leaves, more)):
            return False
        self.levels[folding] = max((self.levels[leaf.source.maker] + 1 for leaf in own), default=0)  # type: ignore[index]
        self._take(leaves, needs_row=bool(own))
        return True

    def add_store(self, store: Store) -> bool:
        trace, leaves = self.trace, self.trace.leaves_of(store.roots)
        own, extents = [leaf for leaf in leaves if self.makes(leaf.source)], trace.extents(store.dims)
        if self.outputs and not self._has_room(leaves, 1):
            return False
        if self.lead is None:
            fits = not own and extents == trace.extents(self.dims)
            return fits and self._put(store, store.node, natural(store.dims), needs_row=False)
        if not own or not all(leaf.source.maker in self.levels for leaf in own) or not self._has_room(leaves, 1):
            return False

        # The store has the axes of the folds' results, in any order, or else it has all of the group's.
        placement = own[0].placement
        back = {theirs: ours for ours, theirs in enumerate(placement, -len(placement)) if theirs}
        if all(leaf.placement == placement for leaf in own) and back.keys() == extents.keys():
            needs_row = len(own) < len(leaves) and not self.lead.scans
            axes = tuple(axis and back[axis] for axis in natural(store.dims))
            return self._put(store, trace.moved(store.node, back), axes, needs_row=needs_row)
        fits = self._line_up(own) and extents == trace.extents(self.dims)
        return fits and self._put(store, store.node, natural(store.dims), needs_row=True)

    def _put(self, store: Store, node: Node, placement: Placement, *, needs_row: bool) -> bool:
        if needs_row and not self._may_be_row():
            return False
        self.outputs.append(Output(node, store.target, placement, store.dims))
        self._take(self.trace.leaves_of([node]), needs_row=needs_row)
        return True

    def _take(self, leaves: Iterable[Leaf], *, needs_row: bool) -> None:
        self.inputs |= dict.fromkeys(leaf for leaf in leaves if not self.makes(leaf.source))
        self.is_row |= needs_row

    def _line_up(self, own: Iterable[Leaf]) -> bool:
        """Whether these are results of folds, each beside the row that it came from."""
        return all(leaf.source.maker in self.levels and leaf.placement == natural(leaf.source.dims) for leaf in own)

    def _may_be_row(self) -> bool:
        lead = self.lead
        return bool(lead and not lead.scans and not lead.raw and lead.program.commutative and self._fits_cache(lead))

    def _has_room(self, leaves: Iterable[Leaf], more: int) -> bool:
        """Any result of a fold may yet have to be stored for a later kernel."""
        inputs = {*self.inputs, *(leaf for leaf in leaves if not self.makes(leaf.source))}
        for_folds = sum(len(folding.outputs) + self._spare * len(folding.elements) for folding in self.levels)
        return max(1, len(inputs)) + len(self.outputs) + for_folds + more <= MAX_OPERANDS


def _kind(trace: Trace, f: Folding) -> tuple[object, ...]:
    """A scan of sums has loops of its own, in which its results never fall."""
    way = f.program.commutative, f.program.sequential, f.scans and f.program.is_float_sum
    return trace.settled(f.dims), f.axes, f.scans, f.exclusive, f.reverse, *way


def group(trace: Trace, results: Sequence[Source], fits_cache: Callable[[Folding], bool], spare: int) -> list[Group]:
    """The kernels that make `results`, in an order in which they can run."""
    groups: list[Group] = []
    for item in _needed(trace, results):
        sources = [leaf.source for leaf in trace.leaves_of(item.roots)]
        first = max((k for k, each in enumerate(groups) if any(map(each.makes, sources))), default=0)
        new = Group(trace, item.dims, item if isinstance(item, Folding) else None, fits_cache, spare)
        for each in (*groups[first:], new):
            if each.add_fold(item) if isinstance(item, Folding) else each.add_store(item):
                groups += [new] * (each is new)
                break

    read = {leaf.source for each in groups for leaf in each.inputs}
    for each in groups:
        for source in (source for folding in each.levels for source in folding.outputs.values() if source in read):
            each.outputs.append(Output(trace.read(source), source, natural(source.dims), source.dims))
    return groups


def _needed(trace: Trace, results: Sequence[Source]) -> list[Folding | Store]:
    makers = {source.maker for source in results}
    for item in reversed(trace.work):
        if item in makers:
            makers.update(leaf.source.maker for leaf in trace.leaves_of(item.roots))
    return [item for item in trace.work if item in makers]
