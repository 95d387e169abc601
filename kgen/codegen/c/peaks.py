"""Finds `exp(x - max(x))` in a row kernel. The exponential then has a cheaper form with the same result."""

from collections.abc import Iterator
from typing import NamedTuple

from kgen.ir.scalar import Node, walk
from kgen.schedule.composite import Pass, Stages


class _Peak(NamedTuple):
    """A row's maximum."""

    known: str  # the leaf that later stages read it from
    element: Node
    kept: set[str]  # the leaves that they may read the element from

    def shifts(self, node: Node) -> bool:
        """Whether `node` is exp(element - peak)."""
        if node.op != "exp" or node.args[0].op != "-":
            return False
        left, right = node.args[0].args
        return _leaf(right) == self.known and (left is self.element or _leaf(left) in self.kept)


def cheaper_calls(stages: Stages) -> list[dict[Node, str]]:
    """The C functions to call for some nodes: of each pass, and last of the stages that follow."""
    roots = [[*each.fold.read.results.values(), *_written(each).values()] for each in stages.passes]
    roots.append([*stages.write.results.values(), *stages.finish.results.values()])
    calls: list[dict[Node, str]] = [{} for _ in roots]
    for level, each in enumerate(stages.passes):
        for peak in _peaks(each):
            for later in range(level + 1, len(roots)):
                calls[later] |= dict.fromkeys(filter(peak.shifts, walk(roots[later])), "exp_nonpositive")
    return calls


def _peaks(each: Pass) -> Iterator[_Peak]:
    fold, written = each.fold, _written(each)
    for field, join in fold.apply(fold.state).results.items():
        sides = {f"a.{field}", f"b.{field}"}
        if join.op != "maximum" or not join.dtype.is_float or {*map(_leaf, join.args)} != sides:
            continue
        element = fold.read.results[field]
        kept = {name for name, node in each.kept.items() if node is element}
        for name, result in written.items():
            if _leaf(result) == f"a.{field}":
                yield _Peak(f"k.{name}", element, kept)


def _written(each: Pass) -> dict[str, Node]:
    return dict(each.fold.write(each.fold.state).results)


def _leaf(node: Node) -> str:
    return str(node.value) if node.op == "input" else ""
