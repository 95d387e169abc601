"""The parts of one step of a schedule, as they are run on blocks. Each is one kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.function import Function as Dispatcher
from kgen.ir import tensor
from kgen.ir.dtypes import BOOL, FLOAT64, INT64, DType
from kgen.ir.scalar import Function, Graph, Node
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Input, Numbering, Tensor
from kgen.locks import delays_forks
from kgen.runtime import arrays, guards, launch
from kgen.runtime.library import library_of
from kgen.runtime.recorder import Recorder, as_tuple
from kgen.schedule.buffers import Step
from kgen.schedule.composite import MapOfGraph, Resumed
from kgen.schedule.scheduler import Options, schedule
from kgen.spec.fields import MAX_OPERANDS
from kgen.spec.model import Computation, Fold, Scan
from kgen.spec.programs import FoldProgram, State

SPARE_OPERANDS = 3  # for each field of a state: a step here takes up to two states, with `index` and `count`

_POSITIONS = {"index": INT64, "count": INT64}


@dataclass(frozen=True)
class Job:
    op: str
    kernel: str  # its name, which covers all that the program computes
    axes: tuple[int, ...]
    scans: bool
    exclusive: bool
    reverse: bool
    needs_elements: bool
    over: str
    size: int
    program: Any = field(compare=False, repr=False)

    def __dask_tokenize__(self) -> str:
        return repr(self)

    @property
    def is_grouped(self) -> bool:
        return self.over == "grouped"

    @property
    def numbers(self) -> dict[str, DType]:
        """The inputs that a reduction's results read."""
        return {name: dtype for name, dtype in self.program.inputs.items() if self.write.uses(name)}

    @property
    def results(self) -> list[np.dtype]:
        return [dtype.numpy for dtype in self.program.outputs.values()]

    @property
    def _keeps_errors(self) -> bool:
        return self.scans and self.program.is_float_sum and not self.over

    @property
    def held(self) -> State:
        """The state that a kernel on the whole array would write from."""
        state: State = self.program.state if self._keeps_errors else self.program.carried_state
        return state

    @property
    def carried(self) -> State:
        """The state between blocks. A scan's sums would gather an error at each block in anything narrower."""
        sums = self.program.float_sums if self._keeps_errors else ()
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
    if (
        isinstance(spec, Fold)
        and len(step.inputs) + 2 * len(spec.program.state) + 3 + 2 * bool(kernel.over) > MAX_OPERANDS
    ):
        raise TypeError(f"{op}: a fold with so many fields and operands cannot take a Dask array; compute it first")
    axes = tuple(sorted(axis + len(step.dims) for axis in step.axes))
    flags = isinstance(spec, Scan), kernel.exclusive, kernel.reverse, step.needs_elements, kernel.over, step.size
    return Job(op, spec.name, axes, *flags, spec.program)


def mapped(job: Job, *inputs: Any) -> Any:
    return _part(_mapped, job)(*inputs)


def folded(job: Job, scans: bool, first: Any, count: Any, *blocks: Any) -> Any:
    """The state of a block, or with `scans` that at each element. Fields after the inputs are a state to go on from.

    A grouped fold has labels last, and before that state whether each element is its group's first.
    """
    return _part(_folded, job, scans, len(blocks) > len(job.program.inputs) + job.is_grouped)(first, count, *blocks)


def joined(job: Job, *fields: Any) -> Any:
    return _part(_joined, job)(*fields)


def applied(job: Job, *fields: Any) -> Any:
    """`fields` are those of two states."""
    return _part(_applied, job)(*fields)


def written(job: Job, count: Any, *fields: Any) -> Any:
    """The job's `numbers` come before the fields."""
    return _part(_written, job)(count, *fields)


def scanned(job: Job, index: Any, count: Any, *blocks: Any) -> Any:
    """`blocks` are a block's inputs, the state before it unless that has been taken in, and its own states."""
    return _part(_scanned, job)(index, count, *blocks)


class _Part(Dispatcher):
    """A map of its operands, or with `fold` a fold of them."""

    def __init__(self, name: str, job: Job) -> None:
        super().__init__(name, library_of((), None))
        self.graph, self.inputs, self._job = Graph(), dict[str, DType](), job
        self._build: Callable[[Sequence[Tensor]], list[Tensor]]

    def take(self, dtypes: Mapping[str, DType]) -> dict[str, Node]:
        """The next operands."""
        names = {name: f"x{k}" for k, name in enumerate(dtypes, len(self.inputs))}
        self.inputs |= {names[name]: dtype for name, dtype in dtypes.items()}
        return {name: self.graph.input(names[name], dtype.working) for name, dtype in dtypes.items()}

    def adopt(self, function: Function, leaves: Mapping[str, Node]) -> Mapping[str, Node]:
        return self.graph.adopted(function, leaves).results

    def apply(self, a: Mapping[str, Node], b: Mapping[str, Node]) -> Mapping[str, Node]:
        return self.adopt(self._job.program.apply(self._job.carried), _side("a", a) | _side("b", b))

    def map(self, results: Mapping[str, Node], dtypes: Mapping[str, DType]) -> None:
        program = MapOfGraph(self.inputs, Function(results, {}))
        program.outputs = dict(dtypes)
        self._build = lambda parts: tensor.mapped(tensor.Map(program), parts)

    def fold(self, program: FoldProgram, elements: Mapping[str, Node], scans: bool) -> None:
        reading = _Reading(program, self.inputs, Function(elements, {}), self._job.held)

        def build(parts: Sequence[Tensor]) -> list[Tensor]:
            job, symbols = self._job, parts[0].symbols
            dims, size = symbols.broadcast([x.dims for x in parts]), job.size + job.is_grouped
            kept = symbols.fixed([size]) if job.is_grouped else (dims[job.axes[0]] if job.over else None,)
            op = tensor.Fold(reading, dims, frozenset(axis - len(dims) for axis in job.axes), scans, raw=True)
            made = tensor.folded(op._replace(over=job.over, size=size, kept=kept), parts, keepdims=True)
            return [x.cast(x.dtype.working) for x in made]

        self._build = build

    @delays_forks
    def call_in_full(self, recorder: Recorder) -> Any:
        given = [arrays.as_array(self.name, x.now) for x in recorder.arguments]
        taken = [guards.array(recorder, *pair) for pair in zip(recorder.arguments, given, strict=True)]
        symbols = Symbols(self._job.op, [x.shape for x in given])
        parts = [
            Tensor(symbols, "parameter", (), arrays.dtype_of(x.dtype), symbols.dims_of(k), Input("x", k, k))
            for k, x in enumerate(given)
        ]
        numbering = Numbering(self._build(parts))
        extents = tuple(symbols.values[symbol] for symbol in numbering.extents)
        parameters = [taken[x.attribute.order] for x in numbering.parameters]
        made = launch.run(recorder, schedule(numbering.graph, Options(self.name)), extents, parameters, {})
        return recorder.call(as_tuple, *made)


class _Reading:
    """A fold that reads other elements, and gives the fields of its state."""

    needs_rounded = frozenset[str]()

    def __init__(self, program: FoldProgram, inputs: State, read: Function, outputs: State) -> None:
        self._program, self.inputs, self.read = program, inputs, read
        self.outputs = self.raw_outputs = outputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)


@lru_cache(256)
def _part(define: Callable[..., None], job: Job, *flags: bool) -> _Part:
    part = _Part(define.__name__.lstrip("_"), job)
    define(part, job, *flags)
    return part


def _mapped(part: _Part, job: Job) -> None:
    part.map(part.adopt(job.program.function, part.take(job.program.inputs)), job.program.outputs)


def _folded(part: _Part, job: Job, scans: bool, goes_on: bool) -> None:
    program, graph, leaves = job.program, part.graph, part.take(_POSITIONS)
    position = graph.input("index", INT64)
    if job.over == "rolling":  # which has a count of its own for each window
        del leaves["count"]
    leaves["index"] = graph.call("-" if job.reverse else "+", leaves["index"], position)
    elements = part.adopt(program.read, leaves | part.take(program.inputs))
    if goes_on:
        is_first = part.take({"": BOOL})[""] if job.is_grouped else graph.call("==", position, graph.const(0))
        program, both = Resumed(program), part.apply(part.take(job.carried), elements)
        elements = {name: graph.where(is_first, both[name], x) for name, x in elements.items()} | {
            program.flag: is_first
        }
    part.fold(program, elements, scans)


def _joined(part: _Part, job: Job) -> None:
    part.fold(job.program, part.take(job.carried), scans=False)


def _applied(part: _Part, job: Job) -> None:
    part.map(part.apply(part.take(job.carried), part.take(job.carried)), job.carried)


def _written(part: _Part, job: Job) -> None:
    leaves = part.take({"count": INT64}) | part.take(job.numbers) | _side("a", part.take(job.held))
    part.map(part.adopt(job.write, leaves), job.program.outputs)


def _scanned(part: _Part, job: Job) -> None:
    leaves = part.take(_POSITIONS) | part.take(job.program.inputs)
    is_whole = job.program.sequential or job.over
    state = part.take(job.held) if is_whole else part.apply(part.take(job.carried), part.take(job.carried))
    part.map(part.adopt(job.write, leaves | _side("a", state)), job.program.outputs)


def _side(side: str, state: Mapping[str, Node]) -> dict[str, Node]:
    return {f"{side}.{name}": node for name, node in state.items()}
