"""What follows from a state field that only ever holds some element's position, as in argmax.

Such a field fits in 32 bits wherever B does. And where a kernel knows that all of `b` lies after
all of `a`, comparing their positions is a constant, and the tie-breaking around it falls away.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, product

from kgen.ir.dtypes import BOOL
from kgen.ir.primitives import PRIMITIVES
from kgen.ir.scalar import Function, Graph, Node, walk
from kgen.spec.programs import FoldProgram

# All that comparisons can tell apart about two values.
_ORDERED = ((0.0, 1.0), (1.0, 1.0), (1.0, 0.0))
_UNORDERED = ((math.nan, 1.0), (1.0, math.nan), (math.nan, math.nan))


def position_fields(program: FoldProgram) -> list[str]:
    """The fields that read `index`, and that `apply` only chooses between and compares."""
    apply, init = program.apply(program.state), program.init(program.state)
    return [
        name
        for name, node in program.read.results.items()
        if node is program.index and _is_only_chosen(apply, name) and _fits_32_bits(init.results[name])
    ]


def _fits_32_bits(init: Node) -> bool:
    return init.is_const and (init.value in init.dtype.limits or abs(init.value) < 2**31)


def _is_only_chosen(apply: Function, name: str) -> bool:
    held: set[Node] = set()
    for node in apply.nodes():
        values = node.args[1:] if node.op == "where" else node.args
        if node.op == "input" and node.value in (f"a.{name}", f"b.{name}"):
            held.add(node)
        elif held.intersection(node.args):
            if not held.issuperset(values):
                return False
            if node.op in ("where", "minimum", "maximum"):
                held.add(node)
            elif not _is_comparison(node):
                return False
    return all((node in held) == (field == name) for field, node in apply.results.items())


def assume_in_order(graph: Graph, apply: Function, positions: list[str]) -> Function:
    """`apply`, given that `a` and `b` each hold an element and that a's come first."""
    rank = {f"{side}.{name}": order for name in positions for order, side in enumerate("ab")}
    new: dict[Node, Node] = {}
    for node in apply.nodes():
        args = [new[arg] for arg in node.args]
        if _is_comparison(node) and all(arg.op == "input" and arg.value in rank for arg in args):
            new[node] = graph.const(_compare(node.op, *(rank[arg.value] for arg in args)))
        else:
            rebuilt = graph.node(node.op, args, node.dtype, node.value)
            new[node] = _shortest(graph, rebuilt) if node.dtype == BOOL else rebuilt
    results = {name: new[node] for name, node in apply.results.items()}
    return Function(results, {new[node]: name for node, name in apply.names.items() if node in new})


def _is_comparison(node: Node) -> bool:
    return node.op in PRIMITIVES and PRIMITIVES[node.op].predicate


def _compare(op: str, a: float, b: float) -> bool:
    fold = PRIMITIVES[op].fold
    assert fold
    return bool(fold(a, b))


def _shortest(graph: Graph, condition: Node) -> Node:
    """A cheaper condition with the same truth table, if it only compares two values."""
    pair = [node for node in walk([condition]) if node.op == "input"]
    if len(pair) != 2 or pair[0].dtype != pair[1].dtype:
        return condition
    cases = _ORDERED + (_UNORDERED if pair[0].dtype.is_float else ())
    worlds = [dict(zip(pair, case, strict=True)) for case in cases]
    wanted = [_truth(condition, world) for world in worlds]
    if None not in wanted:
        for candidate in _conditions(graph, *pair):
            if all(_truth(candidate, world) == truth for world, truth in zip(worlds, wanted, strict=True)):
                return min(condition, candidate, key=lambda node: len(list(walk([node]))))
    return condition


def _conditions(graph: Graph, p: Node, q: Node) -> Iterator[Node]:
    """Conditions on two values, the cheapest first."""
    atoms = [graph.call(op, *pair) for op in ("<", "<=", "==") for pair in ((p, q), (q, p))]
    if p.dtype.is_float:
        atoms += [graph.call(op, value, value) for op in ("==", "!=") for value in (p, q)]
    atoms += [graph.call("~", atom) for atom in atoms]
    yield from atoms
    for pair, op in product(combinations(atoms, 2), "&|"):
        yield graph.call(op, *pair)


def _truth(condition: Node, world: Mapping[Node, float]) -> bool | None:
    """The condition's value, or None if it does more than compare the world's two values."""
    truth: dict[Node, bool] = {}
    for node in walk([condition]):
        if node in world:
            continue
        if _is_comparison(node) and all(arg in world for arg in node.args):
            truth[node] = _compare(node.op, *(world[arg] for arg in node.args))
        elif node.dtype != BOOL or not all(arg in truth for arg in node.args):
            return None
        elif node.is_const:
            truth[node] = node.value
        elif node.op == "where":
            truth[node] = truth[node.args[1] if truth[node.args[0]] else node.args[2]]
        elif node.op == "~":
            truth[node] = not truth[node.args[0]]
        else:
            truth[node] = _compare(node.op, *(truth[arg] for arg in node.args))
    return truth[condition]
