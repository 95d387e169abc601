"""Runs a program by tracing it, as if it were a fused function. So it has their kernels, plans and executables."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.frontend.fused import Fused
from kgen.frontend.numpy import values
from kgen.frontend.numpy.values import Check, Scalar
from kgen.frontend.scope.nodes import Scope
from kgen.frontend.tracing import checks, graphs, steps, writes
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.operations import Tracing
from kgen.frontend.tracing.tracers import is_tracer
from kgen.gradients import nodes
from kgen.ir import sections
from kgen.ir.tensor import LAST, Input, Tensor
from kgen.runtime import device
from kgen.transforms import demands


class Runner(Fused):
    may_run_plain = False

    def __init__(self, program: Any) -> None:
        super().__init__(program)
        self.name, self.options, self.program = program.options.name, program.options, program

    def parameter_names(self, count: int) -> list[str]:
        return list(self.program.names)

    def why_plain(self, scope: Scope) -> str:
        return ""

    def _note_kernel(self, call: str, target: str, kernel: str) -> None:
        """A package has no call of that name."""


def run(trace: Tracing, program: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
    was_held, trace.is_held = trace.is_held, True
    try:
        return _Run(trace, program).outputs(inputs)
    finally:
        trace.is_held = was_held


class _Run:
    """A node's value is an `Array`, or just a tensor if it reads no memory. It is let go after its last reader."""

    def __init__(self, trace: Tracing, program: Any) -> None:
        self._trace, self._program, self._nodes = trace, program, program.graph.nodes
        self._values: dict[int, Any] = {}
        self._last = {arg: k for k, node in enumerate(self._nodes) for arg in node.args}
        self._last |= dict.fromkeys(program.graph.outputs, len(self._nodes))
        self._owners: list[int] = []  # for each node, the one whose memory it may have

    def outputs(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        trace, taken = self._trace, set(range(len(inputs)))
        self._extents = extents_for(trace, self._program, inputs)
        for k, node in enumerate(self._nodes):
            self._settle()
            self._owners.append(k)
            self._values[k] = self._input(inputs[k], k) if node.op == "parameter" else self._value(k)
            for done in {each for each in (*node.args, k) if self._last.get(each, k) == k}:
                del self._values[done]
            if node.op == "stored" and (k + 1 == len(self._nodes) or self._nodes[k + 1].op != "stored"):
                trace.pending.is_in_loop = True
                trace.pending.flush()
        self._settle()
        results = []
        for k in self._program.graph.outputs:
            is_own = self._owners[k] not in taken and type(self._values[k]) is Array and not self._values[k].root
            array = self._values[k] if is_own else self._copy(self._values[k])
            array.is_scalar = not array.dims
            results.append(trace.tracer(array))
            taken.add(self._owners[k])
        return tuple(results)

    def _settle(self) -> None:
        if self._trace.pending.postponed:
            self._trace.pending.flush()

    def _input(self, given: Any, k: int) -> Any:
        dtype, operand = self._nodes[k].dtype, graphs.operand(self._trace, given)
        if not is_tracer(given):
            return values.as_tensor(self._trace.symbols, operand, dtype)
        return given._array if operand.dtype == dtype else self._new(operand.cast(dtype), [given._array])

    def _value(self, k: int) -> Any:
        trace, node = self._trace, self._nodes[k]
        args, symbols = [self._values[arg] for arg in node.args], trace.symbols
        x = nodes.tensor_of(symbols, node, list(map(_tensor, args)), self._extents)
        x.line, found = self._program.lines[k] or False, [arg for arg in args if type(arg) is Array]
        if node.op == "size":
            symbols.shows_shapes = True
            return values.typed(symbols, Scalar(symbols, symbols.size(x.attribute), "count"), x.dtype)
        if node.op == "array":
            return Tensor(symbols, "parameter", (), x.dtype, x.dims, Input("constant", LAST, x.attribute))
        if node.op in nodes.WRITES:
            return self._written(k, x, args)
        if node.op == "product":
            return trace.apply(np.matmul, list(map(self._for_library, args)), {})._array
        if node.op == "check":
            checks.checked(trace, x.args[0], Check(x.args[1:], x.attribute), found)
        if node.op in ("check", "stored", "opaque"):
            return self._copy(args[0])
        if found and found[0].dims and self._nodes[self._owners[node.args[0]]].op not in nodes.WRITES:
            if node.op in demands.MOVES:
                self._owners[k], (part,) = self._owners[node.args[0]], demands.arguments(x, sections.whole(x.shape))
                function = device.section_of if trace.on_host else steps.device_view(device.section_of)
                return found[0].viewed(x, function, [part[1]])
            if node.op == "reshape" and _is_dense(found[0]):
                self._owners[k] = self._owners[node.args[0]]
                return trace.apply(np.reshape, [trace.tracer(found[0]), x.shape], {})._array
        return self._new(x, found) if found else x

    def _written(self, k: int, x: Tensor, args: Sequence[Any]) -> Array:
        trace, old = self._trace, self._nodes[k].args[0]
        is_free = self._nodes[old].op in nodes.WRITES and self._last[old] == k
        target: Array = args[0] if is_free else self._copy(args[0])
        if x.op == "update":
            found = [target, *(arg for arg in args[1:] if type(arg) is Array)]
            new = x.args[1].broadcast_to(trace.symbols.fixed(x.attribute.shape)).copied()
            writes.write([writes.Update(0, x.attribute, new, None)], trace, found)
        else:
            value, *indices = (trace.tracer(arg if type(arg) is Array else self._copy(arg)) for arg in args[1:])
            trace.apply(
                np.add.at if x.attribute else operator.setitem, [trace.tracer(target), tuple(indices), value], {}
            )
        return target

    def _for_library(self, value: Any) -> Any:
        return self._trace.tracer(value if type(value) is Array and _is_dense(value) else self._copy(value))

    def _copy(self, value: Any) -> Array:
        return self._new(_tensor(value).copied(), [value] if type(value) is Array else [])

    def _new(self, x: Tensor, found: Sequence[Array]) -> Array:
        array = new_array(x, found, self._trace.on_host)
        array.from_arguments = True
        return self._trace.pending.add(array)


def extents_for(trace: Tracing, program: Any, inputs: Sequence[Any]) -> list[int]:
    """The trace's symbol for each of the program's extents. Only for a C function may they differ in a later call."""
    symbols, found = trace.symbols, dict[int, int]()
    for node, given in zip(program.graph.nodes, inputs, strict=False):
        dims, shape = (
            given._array.dims if is_tracer(given) else None,
            [1 if k is None else program.extents[k] for k in node.dims],
        )
        if (own := np.shape(given) if dims is None else symbols.shape(dims)) != tuple(shape):
            raise ValueError(f"{trace.name}: {node.attribute} has the shape {own}, and must have {tuple(shape)}")
        for number, dim in zip(node.dims, dims or (), strict=False):
            if number is not None and dim is not None:
                (found[number],) = symbols.broadcast([(dim,), (found.get(number),)])  # type: ignore[assignment]
        if dims and not trace.settings.is_generic:
            symbols.fix(dims)
    symbols.shows_ranks = True
    return [found.get(k) or symbols.constant(extent) for k, extent in enumerate(program.extents)]


def _tensor(value: Any) -> Tensor:
    return value.tensor if type(value) is Array else value  # type: ignore[no-any-return]


def _is_dense(array: Array) -> bool:
    """Whether any library can view it: it repeats no element, and steps only forwards."""
    part = demands.source(array.tensor, [(array.root or array).tensor])[1]
    return part == part.unrepeated() and all(k >= 0 for step in part.steps for k in step)
