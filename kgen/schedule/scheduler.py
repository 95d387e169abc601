"""The schedule of a tensor graph. It depends on no array or extent, so the turns of a loop find the same one."""

import math
from functools import lru_cache
from typing import NamedTuple

from kgen import tuning
from kgen.ir.tensor import Graph
from kgen.schedule.buffers import Buffer, Load, Output, Schedule, Step, natural


class Options(NamedTuple):
    name: str  # of the function that the kernels are named after
    doc: str = ""
    file: str = ""
    rows: bool = True  # a kernel may make several passes over each row
    specialises: bool = False  # other ranks and numbers may get other kernels, where those are far quicker
    holds_numbers: bool = False  # a map keeps its single numbers in registers, even where nothing else specialises
    stencils: bool = False  # its maps read sections of arrays
    is_backward: bool = False  # several of its kernels read what follows from a row's number
    stores_costly: bool = False  # what two kernels would each compute; on a device, memory costs more than that
    spare: int = 0  # operands that a kernel must have room for, for each field of its folds' states


@lru_cache(1024)
def schedule(graph: Graph, options: Options) -> Schedule:
    """An op's call has no need of the passes, which are imported for the first graph that has."""
    if step := _own_kernel(graph):
        return Schedule([step], [output.buffer for output in step.outputs])
    from kgen.schedule import groups, inline, steps

    worth_hoisting = tuning.WORTH_SHARING if options.is_backward else tuning.WORTH_HOISTING
    loops, results = inline.inline(graph, worth_hoisting * options.specialises)
    kernels = groups.group(loops, results, options.rows, options.spare)
    if options.stores_costly and (stored := groups.costly_repeats(graph, kernels)):
        loops, results = inline.inline(graph, worth_hoisting * options.specialises, stored)
        kernels = groups.group(loops, results, options.rows, options.spare)
    named = options.name, options.doc, options.file
    fewest = 1 if options.holds_numbers else tuning.WORTH_HOLDING if options.specialises else math.inf
    made = [steps.step_of(each, *named, is_stencil=options.stencils, fewest_held=fewest) for each in kernels]
    return Schedule(made, results)


def _own_kernel(graph: Graph) -> Step | None:
    """For a graph of one op that has a kernel. Each output is the op's, in another shape or dtype or as it is."""
    nodes, outputs = graph.nodes, [graph.nodes[number] for number in graph.outputs]
    node = next((node for node in nodes if node.op in ("map", "fold")), None)
    if not node or not (op := node.attribute[0]).kernel:
        return None
    inputs, last = [_parameter(graph, k) for k in node.args], outputs[0]
    last = nodes[last.args[0]] if last.op == "cast" else last
    dims = node.dims if last.op == "reshape" else last.dims
    placement = tuple([natural(node.dims)[axis] for axis in last.attribute]) if last.op == "view" else natural(dims)
    like = tuple(load for load in inputs if load.buffer.dims == dims and (node.op == "map" or op.over))[:1]
    stores = [Output(Buffer("result", each.dtype, each.dims, like=like), placement, dims) for each in outputs]
    if node.op == "map":
        return Step(op.kernel, last.dims, frozenset(), inputs, stores)
    return Step(op.kernel, op.dims, op.axes, inputs, stores, needs_elements=op.needs_elements, size=op.size)


def _parameter(graph: Graph, number: int) -> Load:
    """Or a view of one, that keeps the order of its axes."""
    node = graph.nodes[number]
    if node.op == "view":
        (buffer, _), places = _parameter(graph, node.args[0]), zip(natural(node.dims), node.attribute, strict=True)
        return Load(buffer, tuple([place for place, axis in places if axis is not None]))
    return Load(Buffer(node.attribute, node.dtype, node.dims, number), natural(node.dims))
