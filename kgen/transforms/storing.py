"""Chooses between computing a tensor again for each section of it that is read, and storing it.

Each tensor that is stored is the *owner* of those that its kernel computes on the way. An owner that reads a
concatenation is made region by region, so that each launch reads just one of the pieces.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction
from itertools import pairwise, product
from typing import NamedTuple

from kgen import tuning
from kgen.ir import sections
from kgen.ir.sections import Section
from kgen.ir.tensor import Tensor, walk
from kgen.transforms import demands
from kgen.transforms.demands import BARRIERS, MOVES

_LEAVES = ("parameter", "constant", "index", "empty")


class _Need(Enum):
    ANY = auto()
    FOLDED = auto()  # the kernel is not a plain map, so it has one region and no gathers
    PIECE = auto()  # it must come from memory, so that all regions share a kernel
    TABLE = auto()  # it must be one array in memory


@dataclass(eq=False)
class Owner:
    tensor: Tensor
    seams: set[tuple[int, int]] = field(default_factory=set)  # each an axis and a position
    gathers: bool = False
    is_full: bool = False  # it has had to store a concatenation, which would have made too many regions
    sliced: set[Tensor] = field(default_factory=set)  # other owners, of which it reads less or more than the whole

    @property
    def is_apart(self) -> bool:
        """Whether it shares no kernel."""
        return bool(self.seams) or self.gathers

    def regions(self) -> list[Section]:
        shape = self.tensor.shape
        bounds = [sorted({0, n, *(k for own, k in self.seams if own == axis)}) for axis, n in enumerate(shape)]
        return [
            sections.box([first for first, _ in spans], tuple(end - first for first, end in spans))
            for spans in product(*map(pairwise, bounds))
        ]


class _Demand(NamedTuple):
    owner: Owner
    part: Section
    need: _Need
    share: Fraction = Fraction(1)  # of the section, that lies within the pieces that it has been passed on to


def owners(results: Sequence[Tensor], written: Sequence[Owner]) -> list[Owner]:
    """All that is to be stored on the way to the results and the writes, each after those that it reads."""
    tensors = list(walk([*results, *(owner.tensor for owner in written)]))
    costs, joins = _costs(tensors), _joins(tensors)
    asked: dict[Tensor, set[_Demand]] = defaultdict(set)
    for owner in written:
        asked[owner.tensor].add(_Demand(owner, sections.whole(owner.tensor.shape), _Need.ANY))
    found, wanted = [], set(results)
    for tensor in reversed(tensors):
        own = {demand for demand in asked.pop(tensor, ()) if 0 not in demand.part.shape}
        if tensor in wanted or _must_store(tensor, own, costs[tensor], tensor in joins):
            found.append(Owner(tensor))
            for owner, part, need, _ in own:
                if need is _Need.TABLE or part.axes(tensor.shape) is None:
                    owner.sliced.add(tensor)
            own = {_Demand(found[-1], sections.whole(tensor.shape), _Need.ANY)} if 0 not in tensor.shape else set()
        for demand in own:
            for arg, each in _passed_on(tensor, demand):
                asked[arg].add(each)
    return _with_folds_apart(found[::-1], written, results)


def _must_store(tensor: Tensor, own: set[_Demand], cost: int, has_joins: bool) -> bool:
    op, needs = tensor.op, {demand.need for demand in own}
    if not own or op in MOVES or (op == "parameter" and tensor.dims):  # a number has no address
        return False
    if _Need.TABLE in needs or op == "iota":
        return True
    if op in _LEAVES:
        return False
    if op == "concatenate":
        return _Need.FOLDED in needs or not _can_split(tensor, own)
    if _Need.PIECE in needs or (op == "gather" and _Need.FOLDED in needs):
        return True
    if op in BARRIERS:
        return len({demand.owner for demand in own}) > 1 or any(x.part.axes(tensor.shape) is None for x in own)
    parts, size = {(demand.part, demand.share) for demand in own}, math.prod(tensor.shape)
    copies = max(Counter(owner for owner, _ in {demand[:2] for demand in own}).values()) - 1  # in one kernel
    elements = [math.prod(part.unrepeated().shape) * share for part, share in parts]
    again = min(copies, sum(elements) // max(1, size))  # of each element
    is_costly = again * cost > tuning.WORTH_STORING or copies * cost > tuning.MOST_REPEATED
    return is_costly or max(elements) > size or (has_joins and (again > 0 or any(x.owner.is_full for x in own)))


def _can_split(joined: Tensor, own: Iterable[_Demand]) -> bool:
    found: dict[Owner, set[tuple[int, int]]] = {}
    for owner, part, *_ in own:
        if (seams := demands.seams(joined, part)) is None:
            return False
        found.setdefault(owner, set(owner.seams)).update(seams)
    full = [owner for owner, seams in found.items() if _regions(seams) > tuning.MOST_REGIONS and seams != owner.seams]
    for owner in full:
        owner.is_full = True
    return not full


def _regions(seams: Iterable[tuple[int, int]]) -> int:
    return math.prod(count + 1 for count in Counter(axis for axis, _ in seams).values())


def _passed_on(tensor: Tensor, demand: _Demand) -> list[tuple[Tensor, _Demand]]:
    owner, part, need, share = demand
    if tensor.op == "concatenate":
        owner.seams |= demands.seams(tensor, part) or set()
        need = _Need.PIECE if tensor is not owner.tensor and _regions(owner.seams) > tuning.MOST_VARIANTS else need
        share /= tensor.shape[axis := tensor.attribute]
        return [(x, _Demand(owner, own, need, share * x.shape[axis])) for x, own in demands.pieces(tensor, part)]
    need = _Need.FOLDED if tensor.op in BARRIERS else need
    passed = [(arg, _Demand(owner, own, need, share)) for arg, own in demands.arguments(tensor, part)]
    if tensor.op == "gather":
        owner.gathers, table = True, tensor.args[0]
        passed.append((table, _Demand(owner, sections.whole(table.shape), _Need.TABLE)))
    return passed


def _with_folds_apart(found: list[Owner], written: Sequence[Owner], results: Sequence[Tensor]) -> list[Owner]:
    """A fold must not be repeated for each region, nor have a gather in its kernel."""
    stored, folds = {owner.tensor for owner in found}, list[Tensor]()
    for owner in (owner for owner in (*found, *written) if owner.is_apart and owner.tensor.op not in BARRIERS):
        inner = [owner.tensor, *walk(owner.tensor.args, lambda x: x in stored or x.op in BARRIERS)]
        folds += [arg for x in inner for arg in x.args if arg.op in BARRIERS and arg not in stored]
    if not folds:
        return found
    for owner in written:
        owner.seams, owner.gathers, owner.is_full, owner.sliced = set(), False, False, set()
    return owners([*results, *folds], written)


def _costs(tensors: Iterable[Tensor]) -> dict[Tensor, int]:
    """Of computing each from the nearest slices. What it reads twice counts twice."""
    costs: dict[Tensor, int] = {}
    for tensor in tensors:
        own = tensor.attribute[0].program.function.cost if tensor.op == "map" else tensor.op in ("primitive", "gather")
        below = 0 if tensor.op in ("slice", *BARRIERS) else sum(costs[arg] for arg in tensor.args)
        costs[tensor] = min(own + below, tuning.WORTH_STORING + 1)
    return costs


def _joins(tensors: Iterable[Tensor]) -> set[Tensor]:
    """Those whose own expressions read a concatenation."""
    found: set[Tensor] = set()
    for tensor in tensors:
        if tensor.op == "concatenate" or (tensor.op not in BARRIERS and not found.isdisjoint(tensor.args)):
            found.add(tensor)
    return found
