"""Makes a kernel of each group. It depends on dtypes and expressions alone, so any shapes share it."""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kgen.ir.dtypes import BOOL, DTYPES
from kgen.ir.scalar import Function, Node, walk
from kgen.schedule.buffers import Buffer, Load, Step
from kgen.schedule.composite import FoldOfGraphs, MapOfGraph, Member, RowProgram, unused
from kgen.schedule.groups import Group
from kgen.schedule.kernels import Kernel
from kgen.spec.model import SOLE_FIELD, Computation, Elemwise, Reduce, Row, Scan

_RESERVED = ("index", "count", "out", *(f"{kind}{number}" for kind in ("out", "kept") for number in range(32)))


def identifier(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]", "", name).lstrip("_0123456789")
    return plain[:48] or "f"


def step_of(group: Group, function_name: str, doc: str, file: str, *, is_stencil: bool, fewest_held: float) -> Step:
    """A kernel that reads nothing gets a buffer that nothing makes, since each must have an input.

    A map with `fewest_held` single numbers or more keeps them in registers, and so takes no arrays in their places.
    """
    loops, lead, graph = group.loops, group.lead, group.loops.graph
    labels = loops.loads_of(filter(None, {folding.labels for folding in group.levels}))
    roots = [*(x for each in group.levels for x in each.elements.values()), *group.outputs.values()]
    used = loops.loads_of(roots)
    loads = [load for load in group.inputs if load in used or load not in labels]
    loads = sorted(loads, key=lambda load: math.inf if load.buffer.parameter is None else load.buffer.parameter)
    loads = loads or [Load(Buffer("unused", BOOL, ()), ())]
    names: list[str] = []

    def leaf_for(buffer: Buffer) -> Node:
        names.append(unused(identifier(buffer.name), (*_RESERVED, *names)))
        return graph.input(names[-1], buffer.dtype)

    leaves = {loops.load(*load): leaf_for(load.buffer) for load in loads}
    inputs = {node.value: node.dtype for node in leaves.values()}
    for buffer in (buffer for folding in group.levels for buffer in folding.outputs.values()):
        leaves[loops.load(buffer)] = leaf_for(buffer)

    members, fields = [], list[str]()
    for folding in group.levels:
        for key in folding.elements:
            fields.append(unused(identifier(folding.op.program.spec.name if key == SOLE_FIELD else key), fields))
        own = dict(zip(folding.elements, fields[-len(folding.elements) :], strict=True))
        outputs = {key: leaves[loops.load(buffer)] for key, buffer in folding.outputs.items()}
        elements = graph.replaced(folding.elements, leaves).results
        members.append(Member(folding.op.program, own, elements, outputs, folding.op.raw))
    several = len(group.outputs) > 1
    results = {f"out{k if several else ''}": node for k, node in enumerate(group.outputs.values())}
    function = graph.replaced(results, leaves)

    program: Any
    parts: list[Any]
    kind: type[Computation]
    axes = lead.axes if lead else frozenset()
    if not lead:
        numbers = [name for name, load in zip(inputs, loads, strict=True) if not load.buffer.dims]
        held = numbers if (1 if is_stencil else fewest_held) <= len(numbers) < len(inputs) else []
        kind, program = Elemwise, MapOfGraph(inputs, function, held, is_stencil)
        parts = [function, held] if is_stencil else [function, *held]
    elif group.is_row:
        placements = [load.placement for load in loads] + [output.placement for output in group.outputs]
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

    name, dtype = identifier(function_name), next(iter(inputs.values()))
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
        viewed=frozenset(DTYPES[name] for node in walk(roots) if node.op == "bitcast" for name in node.value),
        **keys,
    )
    flags = (lead.exclusive, lead.reverse) if lead else (False, False)
    read = [loops.loads_of(folding.roots) for folding in group.levels]
    spans = tuple(frozenset(k for k, load in enumerate(loads) if load in each) for each in read)
    needs_elements = any(folding.op.needs_elements for folding in group.levels)
    for output in group.outputs:
        output.buffer.like = tuple(_in_memory(group, output.buffer.like))
    kernel, size = Kernel(spec, dtype, (), *flags, over=lead.over if lead else ""), lead.size if lead else 0
    return Step(kernel, group.dims, axes, loads + labels, list(group.outputs), spans, needs_elements, group.nodes, size)


def _in_memory(group: Group, loads: Iterable[Load]) -> Iterator[Load]:
    """What a buffer is laid out by, with that of another in its place where the kernel doesn't read it."""
    for load in loads:
        is_read = any(load.buffer is each.buffer for each in group.inputs)
        if is_read or load.buffer.parameter is not None or load.buffer.is_order:
            yield load
        else:
            moves = dict(enumerate(load.placement, -len(load.placement)))
            yield from _in_memory(group, [each.moved(moves) for each in load.buffer.like])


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
