"""The parts of one step of a fused function, as they are run on blocks. Each is one fused kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kgen.fusion import values
from kgen.fusion.function import Fused
from kgen.fusion.stand_ins import Array
from kgen.fusion.steps import Step
from kgen.fusion.trace import Folding
from kgen.ir.dtypes import FLOAT64, INT64, DType
from kgen.ir.scalar import Function, Node
from kgen.schedule.composite import Resumed
from kgen.spec.fields import MAX_OPERANDS
from kgen.spec.model import Computation, Fold, Scan
from kgen.spec.programs import FoldProgram, State

SPARE_OPERANDS = 3  # for each field of a state: a step here takes up to two states, with `index` and `count`


@dataclass(frozen=True)
class Job:
    op: str
    kernel: str  # its name, which covers all that the program computes
    axes: tuple[int, ...]
    scans: bool
    exclusive: bool
    reverse: bool
    needs_elements: bool
    program: Any = field(compare=False, repr=False)

    def __dask_tokenize__(self) -> str:
        return repr(self)

    @property
    def results(self) -> list[np.dtype]:
        return [dtype.numpy for dtype in self.program.outputs.values()]

    @property
    def held(self) -> State:
        """The state that a kernel on the whole array would write from."""
        state: State = self.program.state if self.scans and self.program.is_float_sum else self.program.carried_state
        return state

    @property
    def carried(self) -> State:
        """The state between blocks. A scan's sums would gather an error at each block in anything narrower."""
        sums = self.program.float_sums if self.scans and self.program.is_float_sum else ()
        return {**self.held, **dict.fromkeys(sums, FLOAT64)}

    @property
    def record(self) -> np.dtype:
        return np.dtype([(name, dtype.numpy) for name, dtype in self.carried.items()], align=True)

    @property
    def write(self) -> Function:
        function: Function = self.program.write(self.held)
        return function


def job_of(op: str, step: Step) -> Job:
    kernel, spec = step.kernel, step.kernel.spec
    assert isinstance(spec, Computation)
    if isinstance(spec, Fold) and len(step.inputs) + 2 * len(spec.program.state) + 3 > MAX_OPERANDS:
        raise TypeError(f"{op}: a fold with so many fields and operands cannot take a Dask array; compute it first")
    axes = tuple(sorted(axis + len(step.dims) for axis in step.axes))
    flags = isinstance(spec, Scan), kernel.exclusive, kernel.reverse, step.needs_elements
    return Job(op, spec.name, axes, *flags, spec.program)


@Fused
def mapped(job: Job, *inputs: Array) -> list[Array]:
    return _results(job, job.program.function, inputs, _named(job.program.inputs, inputs))


@Fused
def folded(job: Job, scans: bool, first: Array, count: Array, *arrays: Array) -> list[Array]:
    """The state of a block, or with `scans` that at each element. Fields after the inputs are a state to go on from."""
    program, graph = job.program, first.value.trace.graph
    position, size = graph.input("index", INT64), len(program.inputs)
    index = graph.call("-" if job.reverse else "+", first.value.node, position)
    leaves = _named(program.inputs, arrays[:size]) | {"index": index, "count": count.value.node}
    elements = graph.adopted(program.read, leaves).results
    if arrays[size:]:
        is_first = graph.call("==", position, graph.const(0))
        both = _applied(job, first, _named(job.carried, arrays[size:]), elements)
        elements = {name: graph.where(is_first, both[name], node) for name, node in elements.items()}
        program = Resumed(program)
        elements[program.flag] = is_first
    return _fold(job, program, arrays, elements, scans)


@Fused
def joined(job: Job, *fields: Array) -> list[Array]:
    return _fold(job, job.program, fields, _named(job.carried, fields), scans=False)


@Fused
def applied(job: Job, *fields: Array) -> list[Array]:
    """`fields` are those of two states."""
    state = _joined_pair(job, fields)
    return [_array(fields, state[name], dtype) for name, dtype in job.carried.items()]


@Fused
def written(job: Job, count: Array, *fields: Array) -> list[Array]:
    return _results(job, job.write, fields, _side("a", _named(job.held, fields)) | {"count": count.value.node})


@Fused
def scanned(job: Job, index: Array, count: Array, *arrays: Array) -> list[Array]:
    """`arrays` are a block's inputs, the state before it unless that has been taken in, and its own states."""
    size = len(job.program.inputs)
    state = _named(job.held, arrays[size:]) if job.program.sequential else _joined_pair(job, arrays[size:])
    leaves = _named(job.program.inputs, arrays[:size]) | {"index": index.value.node, "count": count.value.node}
    return _results(job, job.write, arrays, leaves | _side("a", state))


def _fold(
    job: Job, program: FoldProgram, parts: Sequence[Array], elements: Mapping[str, Node], scans: bool
) -> list[Array]:
    trace = parts[0].value.trace
    dims = trace.broadcast([part.value.dims for part in parts])
    folding = Folding(program, elements, dims, frozenset(axis - len(dims) for axis in job.axes), scans, raw=True)
    return [Array(values.of_source(trace, source)) for source in trace.fold(folding, job.held).values()]


def _joined_pair(job: Job, fields: Sequence[Array]) -> Mapping[str, Node]:
    size = len(job.carried)
    return _applied(job, fields[0], _named(job.carried, fields[:size]), _named(job.carried, fields[size:]))


def _applied(job: Job, beside: Array, a: Mapping[str, Node], b: Mapping[str, Node]) -> Mapping[str, Node]:
    return beside.value.trace.graph.adopted(job.program.apply(job.carried), _side("a", a) | _side("b", b)).results


def _results(job: Job, function: Function, parts: Sequence[Array], leaves: Mapping[str, Node]) -> list[Array]:
    nodes = parts[0].value.trace.graph.adopted(function, leaves).results
    return [_array(parts, nodes[key], dtype) for key, dtype in job.program.outputs.items()]


def _array(parts: Sequence[Array], node: Node, dtype: DType) -> Array:
    return Array(values.combined(parts[0].value.trace, [part.value for part in parts], node, dtype))


def _named(dtypes: State, arrays: Sequence[Array]) -> dict[str, Node]:
    return {name: x.value.cast(dtype).node for (name, dtype), x in zip(dtypes.items(), arrays, strict=True)}


def _side(side: str, state: Mapping[str, Node]) -> dict[str, Node]:
    return {f"{side}.{name}": node for name, node in state.items()}
