"""Decides which folds and stores share a kernel. Each joins the first group that can take it."""

from collections.abc import Iterable, Sequence
from itertools import combinations

from kgen import tuning
from kgen.ir import tensor
from kgen.ir.scalar import Node
from kgen.ir.symbols import Dims
from kgen.schedule.buffers import Buffer, Load, Output, Placement, extents_of, natural
from kgen.schedule.loops import Folding, Loops, Store
from kgen.spec.fields import MAX_FIELDS, MAX_OPERANDS


class Group:
    """One kernel: a map, or folds over the same axes with the stores that follow from them."""

    def __init__(self, loops: Loops, dims: Dims, lead: tensor.Fold | None, rows: bool, spare: int) -> None:
        self.loops, self.dims, self.lead = loops, dims, lead
        self.levels: dict[Folding, int] = {}  # how many passes each fold waits for
        self.outputs: dict[Output, Node] = {}  # with the group's axes
        self.inputs: dict[Load, None] = {}
        self.nodes: frozenset[int] = frozenset()
        self.is_row = False
        self._may_be_row, self._spare = bool(rows and lead and lead.fits_cache), spare

    def makes(self, buffer: Buffer) -> bool:
        return buffer.maker in self.levels or any(output.buffer is buffer for output in self.outputs)

    def add(self, item: Folding | Store, loads: Sequence[Load]) -> bool:
        if self.nodes and len(self.nodes | item.nodes) > 2 * tuning.MOST_NODES:
            return False
        fits = self._add_fold(item, loads) if isinstance(item, Folding) else self._add_store(item, loads)
        self.nodes |= item.nodes if fits else frozenset()
        return fits

    def _add_fold(self, folding: Folding, loads: Sequence[Load]) -> bool:
        if self.lead is None or _kind(self.lead) != _kind(folding.op):
            return False
        if any(other.labels is not folding.labels for other in self.levels):
            return False
        own = [load for load in loads if self.makes(load.buffer)]
        if own and not (self._line_up(own) and self._may_be_row):
            return False
        fields = sum(len(each.elements) for each in (*self.levels, folding))
        more = len(folding.outputs) + self._spare * len(folding.elements)
        if self.levels and not (fields <= MAX_FIELDS and self._has_room(loads, more)):
            return False
        self.levels[folding] = max((self.levels[load.buffer.maker] + 1 for load in own), default=0)
        per_row = [x for x in loads if any(x.placement) and folding.op.axes.isdisjoint(x.placement)]
        is_along = self._may_be_row and max(extents_of(self.dims)) in folding.op.axes
        self._take(loads, needs_row=bool(own) or (is_along and len(per_row) > 1))  # a reduction would stage each
        return True

    def _add_store(self, store: Store, loads: Sequence[Load]) -> bool:
        own, extents = [load for load in loads if self.makes(load.buffer)], extents_of(store.dims)
        if self.outputs and not self._has_room(loads, 1):
            return False
        if self.lead is None:
            fits = not own and extents == extents_of(self.dims)
            return fits and self._put(store, store.node, natural(store.dims), needs_row=False)
        if not own:  # such as the sum that a norm is of, which is then read from memory only once
            fits = self.is_row and extents == extents_of(self.dims) and any(load in self.inputs for load in loads)
            return (
                fits and self._has_room(loads, 1) and self._put(store, store.node, natural(store.dims), needs_row=True)
            )
        if not all(load.buffer.maker in self.levels for load in own) or not self._has_room(loads, 1):
            return False

        # The store has the axes of the folds' results, in any order, or else it has all of the group's.
        placement = own[0].placement
        back = {theirs: ours for ours, theirs in enumerate(placement, -len(placement)) if theirs}
        if all(load.placement == placement for load in own) and back.keys() == extents.keys():
            others = [x for x in loads if x not in own and (any(x.placement) or self.lead.over != "grouped")]
            needs_row = bool(others) and not self.lead.is_pointwise  # a grouped reduction's results can meet numbers
            axes = tuple(axis and back[axis] for axis in natural(store.dims))
            return self._put(store, self.loops.moved(store.node, back), axes, needs_row=needs_row)
        fits = self._line_up(own) and extents == extents_of(self.dims)
        return fits and self._put(store, store.node, natural(store.dims), needs_row=True)

    def _put(self, store: Store, node: Node, placement: Placement, *, needs_row: bool) -> bool:
        if needs_row and not self._may_be_row:
            return False
        self.outputs[Output(store.target, placement, store.dims)] = node
        self._take(self.loops.loads_of([node]), needs_row=needs_row)
        return True

    def _take(self, loads: Iterable[Load], *, needs_row: bool) -> None:
        self.inputs |= dict.fromkeys(load for load in loads if not self.makes(load.buffer))
        self.is_row |= needs_row

    def _line_up(self, own: Iterable[Load]) -> bool:
        """Whether these are results of folds, each beside the row that it came from."""
        return all(load.buffer.maker in self.levels and load.placement == natural(load.buffer.dims) for load in own)

    def _has_room(self, loads: Iterable[Load], more: int) -> bool:
        """Any result of a fold may yet have to be stored for a later kernel."""
        inputs = {*self.inputs, *(load for load in loads if not self.makes(load.buffer))}
        for_folds = sum(len(folding.outputs) + self._spare * len(folding.elements) for folding in self.levels)
        for_folds += any(folding.labels for folding in self.levels)
        return max(1, len(inputs)) + len(self.outputs) + for_folds + more <= MAX_OPERANDS


def _kind(op: tensor.Fold) -> tuple[object, ...]:
    """A scan of sums has loops of its own, in which its results never fall."""
    way = op.program.commutative, op.program.sequential, op.scans and op.program.is_float_sum
    return op.dims, op.axes, op.scans, op.exclusive, op.reverse, op.over, op.size, op.kept, *way


def group(loops: Loops, results: Sequence[Buffer], rows: bool, spare: int) -> list[Group]:
    """The kernels that make `results`, in an order in which they can run."""
    groups: list[Group] = []
    places: dict[Folding | Store, int] = {}
    for item, loads in _needed(loops, results):
        first = max((places.get(load.buffer.maker, 0) for load in loads), default=0)
        new = Group(loops, item.dims, item.op if isinstance(item, Folding) else None, rows, spare)
        places[item] = next(k for k, each in enumerate((*groups[first:], new), first) if each.add(item, loads))
        groups += [new] * (places[item] == len(groups))

    read = {load.buffer for each in groups for load in each.inputs}
    for each in groups:
        for buffer in (buffer for folding in each.levels for buffer in folding.outputs.values() if buffer in read):
            each.outputs[Output(buffer, natural(buffer.dims), buffer.dims)] = loops.load(buffer)
    return groups


def costly_repeats(graph: tensor.Graph, kernels: Sequence[Group]) -> set[int]:
    """Where two kernels both work out a costly function of every element: the last node after it that they share."""
    found = set()
    for first, second in combinations(kernels, 2):
        follows: set[int] = set()
        for k in sorted(first.nodes & second.nodes):
            node = graph.nodes[k]
            is_costly = node.op == "map" and node.attribute[0].program.function.cost >= tuning.WORTH_HOISTING
            if (is_costly and node.dims == first.dims) or not follows.isdisjoint(node.args):
                follows.add(k)
        found.update(sorted(follows)[-1:])
    return found


def _needed(loops: Loops, results: Sequence[Buffer]) -> list[tuple[Folding | Store, list[Load]]]:
    makers, needed = {buffer.maker for buffer in results}, []
    for item in reversed(loops.work):
        if item in makers:
            needed.append((item, loops.loads_of(item.roots)))
            makers.update(load.buffer.maker for load in needed[-1][1])
    return needed[::-1]
