"""A spec's read, apply and write as the steps of a fold over blocks. Each is one fused kernel."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.fusion import folds, values
from kgen.fusion.function import Fused
from kgen.fusion.stand_ins import Array
from kgen.fusion.trace import Folding
from kgen.fusion.values import Value
from kgen.plan.kernels import Kernel
from kgen.runtime.arrays import dtype_of
from kgen.runtime.library import Library
from kgen.spec.dtypes import INT64, DType
from kgen.spec.graph import Node
from kgen.spec.programs import FoldProgram


class Job(NamedTuple):
    library: Library
    name: str
    dtype: DType
    axes: tuple[int, ...]
    exclusive: bool
    reverse: bool
    results: tuple[np.dtype, ...]

    @property
    def program(self) -> FoldProgram:
        return self.library.fold_program(Kernel(self.library.catalog.specs[self.name], self.dtype))

    @property
    def record(self) -> np.dtype:
        return np.dtype([(name, dtype.working.numpy) for name, dtype in self.program.state.items()], align=True)


@Fused
def folded(job: Job, first: Any, step: Any, count: Any, *inputs: Array) -> list[Array]:
    """The state of a block whose elements are at `first`, `first + step` and so on."""
    parts = [x.value.cast(job.dtype) for x in inputs]
    elements = folds.read(job.program, parts, index=_index(parts[0], first, step), count=_whole(parts[0], count))
    return list(map(Array, _fold(job, parts, elements).values()))


@Fused
def joined(job: Job, *fields: Array) -> list[Array]:
    return list(map(Array, _fold(job, [x.value for x in fields], _state(job, fields)).values()))


@Fused
def before(job: Job, *fields: Array) -> list[Array]:
    """For each block, the state of those that a scan visits earlier."""
    states = _fold(job, [x.value for x in fields], _state(job, fields), scans=True, exclusive=True, reverse=job.reverse)
    return [Array(states[name]) for name in job.program.state]


@Fused
def written(job: Job, count: Any, *fields: Array) -> list[Array]:
    parts = [x.value for x in fields]
    return _write(job, parts, _state(job, fields), count=_whole(parts[0], count))


@Fused
def scanned(job: Job, first: Any, count: Any, *arrays: Array) -> list[Array]:
    """`arrays` are the fields of the state before a block, and then the block's inputs."""
    program, size = job.program, len(job.program.state)
    parts = [x.value.cast(job.dtype) for x in arrays[size:]]
    graph, whole = parts[0].trace.graph, _whole(parts[0], count)
    elements = folds.read(program, parts, index=_index(parts[0], first, 1), count=whole)
    own = _fold(job, parts, elements, scans=True, exclusive=job.exclusive, reverse=job.reverse)
    sides = {f"a.{name}": node for name, node in _state(job, arrays[:size]).items()}
    sides |= {f"b.{name}": own[name].node for name in program.state}
    state = graph.adopted(program.apply(program.state), sides).results
    index = graph.call("+", own["index"].node, _whole(parts[0], first))
    return _write(job, parts, state, count=whole, index=index)


def _fold(
    job: Job, parts: Sequence[Value], elements: Mapping[str, Node], scans: bool = False, **flags: bool
) -> dict[str, Value]:
    trace = parts[0].trace
    dims = trace.broadcast([part.dims for part in parts])
    axes = frozenset(axis - len(dims) for axis in job.axes)
    return folds.states(Folding(job.program, elements, dims, axes, scans, raw=True, **flags), trace)


def _write(job: Job, parts: Sequence[Value], state: Mapping[str, Node], **others: Node) -> list[Array]:
    program, trace = job.program, parts[0].trace
    leaves = {f"a.{name}": node for name, node in state.items()}
    nodes = trace.graph.adopted(program.write(program.state), leaves | others).results
    made = (values.combined(trace, parts, nodes[key], dtype) for key, dtype in program.outputs.items())
    return [Array(value.cast(dtype_of(dtype))) for value, dtype in zip(made, job.results, strict=True)]


def _state(job: Job, fields: Sequence[Array]) -> dict[str, Node]:
    return {name: field.value.node for name, field in zip(job.program.state, fields, strict=True)}


def _whole(beside: Value, number: Any) -> Node:
    return values.typed(beside.trace, values.operands(beside.trace, [number])[0], INT64).node


def _index(beside: Value, first: Any, step: Any) -> Node:
    graph = beside.trace.graph
    return graph.call("+" if step > 0 else "-", _whole(beside, first), graph.input("index", INT64))
