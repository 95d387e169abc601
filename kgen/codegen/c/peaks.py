"""Finds `exp(x - max(x))` in a row kernel. Both halves then have a cheaper form with the same result."""

from collections.abc import Iterator
from typing import NamedTuple

from kgen.ir.scalar import Node, walk
from kgen.schedule.composite import Pass, Stages


class _Peak(NamedTuple):
    """A row's maximum."""

    join: Node  # the `maximum` in its pass's `apply`
    known: str  # the leaf that later stages read it from
    element: Node
    kept: set[str]  # the leaves that they may read the element from
    is_shared: bool  # its pass also makes something else of it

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
            sign_matters = peak.is_shared
            for later in range(level + 1, len(roots)):
                shifted = dict.fromkeys(filter(peak.shifts, walk(roots[later])), "exp_nonpositive")
                sign_matters |= peak.known in map(_leaf, walk(roots[later], shifted))
                calls[later] |= shifted
            if not sign_matters:
                calls[level][peak.join] = "maximum_any_zero"
    return calls


def _peaks(each: Pass) -> Iterator[_Peak]:
    fold, written = each.fold, _written(each)
    joins = fold.apply(fold.state).results
    for field, join in joins.items():
        sides = {f"a.{field}", f"b.{field}"}
        if join.op != "maximum" or not join.dtype.is_float or {*map(_leaf, join.args)} != sides:
            continue
        element = fold.read.results[field]
        kept = {name for name, node in each.kept.items() if node is element}
        for name, result in written.items():
            if _leaf(result) == f"a.{field}":
                others = [node for key, node in written.items() if key != name]
                others += [node for key, node in joins.items() if key != field]
                yield _Peak(join, f"k.{name}", element, kept, not sides.isdisjoint(map(_leaf, walk(others))))


def _written(each: Pass) -> dict[str, Node]:
    return dict(each.fold.write(each.fold.state).results)


def _leaf(node: Node) -> str:
    return str(node.value) if node.op == "input" else ""
