"""A plan's steps as those of a routine."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from kgen.frontend.interfaces import NoInterfaceError
from kgen.frontend.numpy.values import Verifier
from kgen.frontend.portable.numbers import Numbers
from kgen.frontend.portable.tracing import Empty, Part
from kgen.frontend.tracing import loops, meshes, plans
from kgen.frontend.tracing.plans import Allocate, Call, Drop, Kernels, Operand, Ref, Symbol
from kgen.ir.dtypes import INT64, DType
from kgen.ir.symbols import Dims
from kgen.runtime import arrays
from kgen.runtime.views import UNUSED
from kgen.schedule.buffers import Buffer, Placement, Step, axes_of, natural
from kgen.schedule.kernels import Kernel
from kgen.schedule.routines import MOST_AXES, Apply, Constant, Name, Number, Repeat, apply
from kgen.spec.model import Elemwise

MOST_CONSTANT = 1 << 22  # elements

_CALL = Name("call")


class Lowering:
    """A variable of the plan's has one of the routine's, and an *owner*: two with different ones share no memory."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers, self._steps = numbers, list[Apply]()
        self._views: dict[object, Name] = {}
        self._owners: dict[object, object] = {}
        self.kernels: dict[str, Kernel] = {}
        self.views = 0
        self.written: set[object] = set()  # owners
        self.read_as: dict[int, set[DType]] = {}  # for each input that is a number, the dtypes that kernels get it in

    def take(self, variable: int, argument: Any) -> None:
        self._keep(variable, argument, variable)

    def run(self, steps: Sequence[plans.Step], results: Sequence[tuple[Ref, Apply]]) -> None:
        """`results` has each one's variable and its output."""
        places = _places(steps, results)
        for k, step in enumerate(steps):
            outputs = {variable: output for (place, variable), output in places.items() if place == k}
            if type(step) is Drop:
                self._drop(step.variable)
            elif type(step) is Kernels:
                self._kernels(step, outputs)
            elif type(step) is Allocate:
                self._keep(step.result, outputs.get(step.result) or _new(step.dtype, step.shape))
            elif type(step) is Call:
                self._call(step, outputs)
        for variable, output in results:
            if output not in places.values():
                self._do("kgen_copy", output, self._views[variable])

    def steps(self) -> list[Apply | Repeat]:
        def repeats(steps: Iterable[Any]) -> list[Apply | Repeat]:
            return [Repeat(repeats(x.steps), x.turns) if type(x) is plans.Loop else x for x in steps]

        return repeats(loops.rolled(self._steps))  # type: ignore[arg-type]

    def _do(self, function: str, *args: Any) -> None:
        self._steps.append(apply(function, _CALL, *args))

    def _keep(self, variable: object, view: Any, owner: object = None) -> Name:
        taken = set(self._views.values())
        number, name = next((k, Name(f"v[{k}]")) for k in count() if f"v[{k}]" not in taken)
        self._do("kgen_keep", apply("&", name), view)
        self._drop(variable)
        self._views[variable], self._owners[variable] = name, object() if owner is None else owner
        self.views = max(self.views, number + 1)
        return name

    def _drop(self, variable: object) -> None:
        if variable in self._views:
            self._do("kgen_drop", apply("&", self._views.pop(variable)))

    # ---- Kernels ----

    def _kernels(self, step: Kernels, outputs: dict[int, Apply]) -> None:
        """Only the last kernel writes straight to a target, and only to one that it cannot overwrite before reading."""
        schedule, last = step.schedule, step.schedule.steps[-1]
        targets = {schedule.results[k]: target for k, target in step.targets.items()}
        memory: dict[Buffer, Any] = {x: self._parameter(step, x) for x in schedule.inputs}
        dense = {out.buffer for each in schedule.steps for out in each.outputs if out.dims != out.buffer.dims}
        given = {x: outputs[k] for x, k in zip(schedule.results, step.results, strict=False) if k in outputs}
        memory |= {x: output for x, output in given.items() if x not in dense}
        for buffer in (out.buffer for out in last.outputs if out.buffer in targets and out.buffer not in dense):
            if self._is_safe(step, targets[buffer], natural(buffer.dims)) and len(targets) == 1:
                memory[buffer] = self._operand(targets.pop(buffer), None)
        for k, each in enumerate(schedule.steps):
            for buffer in (out.buffer for out in each.outputs if out.buffer not in memory):
                memory[buffer] = self._keep(buffer, _new(buffer.dtype.numpy, self._shape(step, buffer.dims)))
            self._launch(step, each, memory)
            wanted = {*schedule.results, *(x.buffer for later in schedule.steps[k + 1 :] for x in later.inputs)}
            for buffer in [x for x in self._views if type(x) is Buffer and x not in wanted]:
                self._drop(buffer)
        for buffer, target in targets.items():
            self._do("kgen_copy", self._operand(target, None), memory[buffer])
        for buffer in (x for x in given if x in dense):
            self._do("kgen_copy", given[buffer], memory[buffer])
        self.written.update(self._owners[target.source] for target in step.targets.values())
        for buffer, variable in zip(schedule.results, step.results, strict=False):
            if buffer in self._views:
                self._drop(variable)
                self._views[variable], self._owners[variable] = self._views.pop(buffer), object()
            else:
                self._keep(variable, memory[buffer])
        for buffer in targets:
            self._drop(buffer)

    def _is_safe(self, step: Kernels, target: Operand, placement: Placement) -> bool:
        last = step.schedule.steps[-1]
        for buffer, own in (load for load in last.inputs if load.buffer.parameter is not None):
            read = step.parameters[buffer.parameter or 0][0]
            is_same = read.key == target.key and own == placement and isinstance(last.kernel.spec, Elemwise)
            if type(read.source) is Ref and self._owners[read.source] == self._owners[target.source] and not is_same:
                return False
        return True

    def _shape(self, step: Kernels, dims: Dims) -> tuple[Any, ...]:
        return self._numbers.shape(tuple([dim if dim is None else step.extents[dim] for dim in dims]))

    def _launch(self, kernels: Kernels, step: Step, memory: dict[Buffer, Any]) -> None:
        kernel, ndim, shape = step.kernel, len(step.dims), partial(self._shape, kernels)
        views = [
            _arranged(memory[buffer], placement, ndim, broadcasts=k > 0)
            for k, (buffer, placement) in enumerate(step.inputs)
        ]
        reached = {axis for load in step.inputs for axis in load.placement}
        if not isinstance(kernel.spec, Elemwise) and not reached.issuperset(filter(None, natural(step.dims))):
            views[0] = apply("kgen_repeated", views[0], shape(step.dims))
        for buffer, placement, dims in step.outputs:
            view = memory[buffer]
            if dims != buffer.dims:
                view = apply("kgen_reshaped", view, *_counted(shape(dims)))
            views.append(_arranged(view, placement, ndim))
        self.kernels[kernel.name] = kernel
        axes = [axis + ndim for axis in sorted(step.axes)]
        if kernel.over:
            options: list[Any] = [*axes, step.size, *[step.needs_elements] * (kernel.over == "grouped")]
        else:
            options = [] if isinstance(kernel.spec, Elemwise) else [Name(hex(sum(1 << axis for axis in axes)))]
        self._do(f"kgen_launch_{kernel.kind}", kernel, tuple(views), *options)

    def _parameter(self, step: Kernels, buffer: Buffer) -> Any:
        if buffer.parameter is None:
            return _constant(UNUSED)
        return self._operand(*step.parameters[buffer.parameter])

    def _operand(self, operand: Operand, dtype: DType | None) -> Any:
        source, part, number = operand
        if type(source) is Symbol and dtype:
            view: Name | Apply = self._number(source, dtype)
        else:
            view = self._views[source] if type(source) is Ref else _constant(np.asarray(source))
        if part:
            view = _part(view, part.start, part.shape, part.steps)
        if number is None:
            return view
        return _one(Number(apply("kgen_address", view) if number < 0 else apply("kgen_stride", view, number), INT64))

    def _number(self, symbol: int, dtype: DType) -> Apply:
        if type(value := self._numbers[symbol]) is not Name:
            return _constant(arrays.from_number("", value, dtype.numpy))
        if dtype.is_float and dtype.size == 1:
            raise NoInterfaceError(f"a kernel takes a number in {dtype}")
        for source in self._numbers.sources(symbol):
            self.read_as.setdefault(source, set()).add(dtype)
        return _one(Number(value, dtype))

    # ---- All else ----

    def _call(self, step: Call, outputs: dict[int, Apply]) -> None:
        function: Any = step.call.function
        numbers, given = self._numbers, [self._views[x] for x in step.call.parts if type(x) is Ref]
        if type(function) is Part:
            part = _part(given[0], [numbers[k] for k in function.start], numbers.shape(function.dims), function.steps)
            self._keep(step.result, part, self._owners[step.call.parts[0]])
        elif type(function) is Empty:
            self._keep(step.result, outputs.get(step.result) or _new(function.dtype, numbers.shape(function.dims)))
        elif type(function) is meshes.Scattering:
            self._scatter(function, step.call.parts)
        elif type(function) is Verifier:
            for view, dtype, (kind, low, high) in zip(given, function.dtypes, function.bounds, strict=True):
                status = Name("KGEN_BAD_INDEX" if kind is IndexError else "KGEN_BAD_ARGUMENT")
                self._do("kgen_check", view, dtype.kind == "i", low, high, status)
        else:
            raise NoInterfaceError("it has a step that is no kernel")

    def _scatter(self, scattering: meshes.Scattering, refs: Sequence[Any]) -> None:
        """It works on copies of an index or a value in the table's own memory, and of a table whose axes it merges."""
        op, first, merged, operands = scattering.op, scattering.first, scattering.merged, scattering.operands
        (shape, dtype), owner, views = operands[0], self._owners[refs[0]], [self._views[x] for x in refs]
        if op.spec.action == "incr" and dtype.working != dtype:
            raise NoInterfaceError(f"it adds to scattered elements of {dtype}")
        copied = [k for k, x in enumerate(refs) if (self._owners[x] == owner if k else merged > 1)]
        for k in copied:
            views[k] = self._keep(("copy", k), _new(operands[k][1].numpy, operands[k][0]))
            self._do("kgen_copy", views[k], self._views[refs[k]])
        table: Name | Apply = views[0]
        kernel = Kernel(op.spec, dtype)
        if merged > 1:
            shape = (*shape[:first], math.prod(shape[first : first + merged]), *shape[first + merged :])
            table = apply("kgen_reshaped", table, *_counted(shape))
        self._do("kgen_launch_mesh", kernel, table, first, *views[1:])
        if merged > 1:
            self._do("kgen_copy", self._views[refs[0]], views[0])
        for k in copied:
            self._drop(("copy", k))
        self.kernels[kernel.name] = kernel
        self.written.add(owner)


def _places(steps: Sequence[plans.Step], results: Sequence[tuple[Ref, Apply]]) -> dict[tuple[int, int], Apply]:
    """For each result that can be made in its output, its step and variable. No check may fail after that."""
    wanted, found = dict(reversed(results)), dict[tuple[int, int], Apply]()
    for k, step in reversed(list(enumerate(steps))):
        function: Any = step.call.function if type(step) is Call else None
        if type(function) is Verifier:
            break
        for variable in _made_by(step):
            if (output := wanted.pop(variable, None)) and type(function) is not Part:
                found[k, variable] = output
    return found


def _made_by(step: plans.Step) -> Sequence[Any]:
    return step.results if type(step) is Kernels else [step.result] if isinstance(step, Allocate | Call) else ()


def _counted(items: Sequence[Any]) -> tuple[int, tuple[Any, ...]]:
    if len(items) > MOST_AXES:
        raise NoInterfaceError(f"it has an array of more than {MOST_AXES} axes")
    return len(items), tuple(items)


def _new(dtype: np.dtype, shape: Sequence[Any]) -> Apply:
    return apply("kgen_new", _CALL, dtype.itemsize, *_counted(shape))


def _one(number: Number) -> Apply:
    return apply("kgen_constant", number, number.dtype.size, 0, ())


def _constant(array: Any) -> Apply:
    if array.size > MOST_CONSTANT:
        raise NoInterfaceError(f"it reads a constant of more than {MOST_CONSTANT} elements")
    dtype = arrays.dtype_of(array.dtype)
    bits = array.astype(dtype.numpy).tobytes() or bytes(dtype.size)
    return apply("kgen_constant", Constant(bits, dtype), dtype.size, *_counted(array.shape))


def _part(view: Any, start: Sequence[Any], shape: Sequence[Any], steps: Iterable[Iterable[int]]) -> Apply:
    return apply("kgen_section", view, tuple(start), *_counted(shape), tuple([k for step in steps for k in step]))


def _arranged(view: Any, placement: Placement, ndim: int, *, broadcasts: bool = False) -> Any:
    has_axes = len(placement) <= ndim if broadcasts else len(placement) == ndim
    if has_axes and all(axis in (0, own) for own, axis in enumerate(placement, -len(placement))):
        return view
    return apply("kgen_arranged", view, *_counted([-1 if axis is None else axis for axis in axes_of(placement, ndim)]))
