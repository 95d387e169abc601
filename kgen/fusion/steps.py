"""Makes a kernel of each group. It depends on dtypes and expressions alone, so any shapes share it."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kgen.fusion.groups import Group, Output
from kgen.fusion.trace import Dims, Leaf, Source
from kgen.ir.dtypes import BOOL
from kgen.ir.scalar import Function, Node, walk
from kgen.schedule.composite import FoldOfGraphs, MapOfGraph, Member, RowProgram, unused
from kgen.schedule.kernels import Kernel
from kgen.spec.model import SOLE_FIELD, Computation, Elemwise, Reduce, Row, Scan

_RESERVED = ("index", "count", "out", *(f"{kind}{number}" for kind in ("out", "kept") for number in range(32)))


class Step(NamedTuple):
    kernel: Kernel
    dims: Dims
    axes: frozenset[int]
    inputs: list[Leaf]
    outputs: list[Output]
    spans: list[frozenset[int]]  # for each fold, the numbers of the inputs that it reads
    needs_elements: bool  # it has no result for an empty axis


def identifier(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]", "", name).lstrip("_0123456789")
    return plain[:48] or "f"


def step_of(group: Group, doc: str, file: str) -> Step:
    trace, lead, graph = group.trace, group.lead, group.trace.graph
    leaves = sorted(group.inputs, key=lambda leaf: math.inf if leaf.source.slot is None else leaf.source.slot) or [
        Leaf(Source("unused", BOOL, (), array=np.zeros((), bool)), ())
    ]
    names: list[str] = []

    def leaf_named(name: str, source: Source) -> Node:
        names.append(unused(identifier(name), (*_RESERVED, *names)))
        return graph.input(names[-1], source.dtype)

    stand_ins = {trace.read(*leaf): leaf_named(leaf.source.name, leaf.source) for leaf in leaves}
    inputs = {node.value: node.dtype for node in stand_ins.values()}
    for source in (source for folding in group.levels for source in folding.outputs.values()):
        stand_ins[trace.read(source)] = leaf_named(source.name, source)

    members, fields = [], list[str]()
    for folding in group.levels:
        for key in folding.elements:
            fields.append(unused(identifier(folding.program.spec.name if key == SOLE_FIELD else key), fields))
        own = dict(zip(folding.elements, fields[-len(folding.elements) :], strict=True))
        outputs = {key: stand_ins[trace.read(source)] for key, source in folding.outputs.items()}
        elements = graph.replaced(folding.elements, stand_ins).results
        members.append(Member(folding.program, own, elements, outputs, folding.raw))
    several = len(group.outputs) > 1
    results = {f"out{k if several else ''}": output.node for k, output in enumerate(group.outputs)}
    function = graph.replaced(results, stand_ins)

    program: Any
    parts: list[Any]
    kind: type[Computation]
    axes = lead.axes if lead else frozenset()
    if not lead:
        kind, program, parts = Elemwise, MapOfGraph(inputs, function), [function]
    elif group.is_row:
        placements = [leaf.placement for leaf in leaves] + [output.placement for output in group.outputs]
        per_row = frozenset(k for k, placement in enumerate(placements) if axes.isdisjoint(placement))
        levels = list(group.levels.values())
        passes = [[m for m, own in zip(members, levels, strict=True) if own == n] for n in range(max(levels) + 1)]
        kind, program = Row, RowProgram(graph, inputs, passes, function.results, per_row)
        parts = [
            function,
            *_functions(FoldOfGraphs(graph, inputs, members, _outputs(members))),
            (levels, sorted(per_row)),
        ]
    else:
        kind, program = Scan if lead.scans else Reduce, FoldOfGraphs(graph, inputs, members, function.results)
        parts = _functions(program)

    name, dtype = identifier(trace.name), next(iter(inputs.values()))
    keys: dict[str, Any] = {"expr": ()}
    if lead:
        keys = {"init": {}, "read": {}, "apply": {}, "write": (), "commutative": lead.program.commutative}
    spec = kind(
        name=f"{name}_{_digest([kind.family, doc, inputs, *parts])}",
        dtypes=(dtype,),
        doc=doc,
        file=file,
        fused=name,
        args=tuple(inputs),
        program=program,
        **keys,
    )
    flags = (lead.exclusive, lead.reverse) if lead else (False, False)
    read = [trace.leaves_of(folding.roots) for folding in group.levels]
    spans = [frozenset(k for k, leaf in enumerate(leaves) if leaf in each) for each in read]
    needs_elements = not trace.need_elements.isdisjoint(group.levels)
    return Step(Kernel(spec, dtype, (), *flags), group.dims, axes, leaves, group.outputs, spans, needs_elements)


def _outputs(members: Iterable[Member]) -> Mapping[str, Node]:
    return {node.value: node for member in members for node in member.outputs.values()}


def _functions(fold: FoldOfGraphs) -> list[Any]:
    """All that a kernel's text is made from."""
    states = (fold.state, fold.carried_state)
    return [
        fold.read,
        fold.carries,
        fold.verdict,
        *(f(s) for f in (fold.init, fold.apply, fold.write) for s in states),
    ]


def _digest(parts: Iterable[Any]) -> str:
    """Kernels are found by name, in packages and in the cache, so this has to cover all that they compute."""

    def spelled(part: Any) -> Any:
        if not isinstance(part, Function):
            return part
        numbers = {node: number for number, node in enumerate(walk(part.results.values()))}
        nodes = [(node.op, [numbers[arg] for arg in node.args], node.dtype.name, node.value) for node in numbers]
        return nodes, {name: numbers[node] for name, node in part.results.items()}

    return hashlib.sha256(repr(list(map(spelled, parts))).encode(errors="backslashreplace")).hexdigest()[:16]
