"""Runs a recording's steps on arrays of certain shapes, on the host or on a device."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from kgen.fusion.recording import Recording
from kgen.fusion.steps import Step
from kgen.fusion.trace import Dims, Placement, Source, Store, axes_of, shape_of
from kgen.ir.shapes import Extents
from kgen.locks import delays_forks
from kgen.runtime import arrays, device
from kgen.runtime.device import DeviceArray
from kgen.runtime.library import Library
from kgen.runtime.native import Plan
from kgen.schedule.kernels import SHORT_LIMIT, Kernel
from kgen.spec.model import Elemwise, Reduce


class _View(NamedTuple):
    """How a kernel sees an array."""

    place: int  # in a call's list of arrays
    stored: Extents | None = None  # the shape that it is written in, if that is not its own
    shape: Extents | None = None  # None if it can be taken as it is
    axes: tuple[int | None, ...] = ()  # its axis for each of the kernel's, or None where it repeats
    is_reshape: bool = False  # only axes of extent 1 come or go
    ndim: int | None = None  # of the array, as it is stored

    def of(self, memory: Sequence[Any]) -> Any:
        array = memory[self.place]
        if self.stored is not None:
            array = device.viewed(array, self.stored, device.dense_strides(self.stored, array.dtype.itemsize))
        if self.shape is None:
            return array
        if self.is_reshape and type(array) is np.ndarray:
            return array.reshape(self.shape)
        return device.viewed(array, self.shape, [0 if axis is None else array.strides[axis] for axis in self.axes])

    def without(self, folded: set[int]) -> "_View":
        """The C runtime takes a result that lacks just the folded axes as it is."""
        order = iter(range(len(self.axes)))
        lacks_them = self.axes == tuple(None if axis in folded else next(order) for axis in range(len(self.axes)))
        return self._replace(shape=None) if lacks_them and self.ndim == len(self.axes) - len(folded) else self


class _Bound(NamedTuple):
    kernel: Kernel
    shape: Extents
    mask: int  # has a bit for each axis of B
    inputs: list[_View]
    outputs: list[_View]
    host_operands: Callable[[Sequence[Any]], tuple[Any, ...]]  # from a call's list of arrays
    plans: dict[tuple[np.dtype | None, ...], Plan]  # for the dtypes in `out=`


class Shortcut:
    """A call that only hands its arguments to one kernel. The runtime checks them, in far less time than Python."""

    __slots__ = ("arity", "dtype", "operands", "shape", "try_run")

    def __init__(self, step: _Bound, arity: int, shape: Extents | None, dtype: np.dtype) -> None:
        """`shape` is the result's, or None if that is laid out like the first argument."""
        self.try_run, self.arity, self.shape, self.dtype = step.plans[()].try_run, arity, shape, dtype
        self.operands = step.host_operands  # from the arguments and the result


class Launch:
    """`slots` are the tape's for this call. A call's arrays are its arguments, and then those made here."""

    def __init__(self, name: str, library: Library, recording: Recording, slots: Sequence[Any], count: int) -> None:
        self._name, self._library, self._slots, self._count = name, library, slots, count
        self._places: dict[Source, int] = {}
        self._fixed: list[Any] = []
        self._made: dict[int, tuple[Extents, np.dtype, int | None]] = {}  # with an argument to be laid out like
        self.steps = [self._bind(step) for step in recording.steps]
        self._results = [self._places[source] for source in recording.results]
        self._container = recording.container
        self.on_device = device.is_used(name, [*slots[:count], *self._fixed], [])
        self._checks = recording.checks and Launch(name, library, recording.checks, slots, count)
        self._slots = ()

    def __call__(self, arguments: Sequence[Any], out: Any) -> Any:
        if self._checks and (problem := self._checks(arguments, None)):
            raise ValueError(f"{self._name}: {problem}")
        memory = [*arguments, *self._fixed]
        if out is None and not self.on_device:
            self._run_on_host(memory, ())
            if not self._container:
                return x if (x := memory[self._results[0]]).ndim else x[()]
            results = [x if (x := memory[place]).ndim else x[()] for place in self._results]
        else:
            results = self._run_checked(memory, out)
        return self._container(results) if self._container else results[0]

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """To be asked for after a call without `out`."""
        if len(self.steps) != 1 or len(self._fixed) != 1 or self._container or self.on_device or self._checks:
            return None
        step, (shape, dtype, like) = self.steps[0], self._made[self._count]
        takes_all = {view.place for view in step.inputs} == set(range(self._count))
        if not (takes_all and isinstance(step.host_operands, itemgetter) and shape and like in (None, 0)):
            return None
        return Shortcut(step, self._count, shape if like is None else None, dtype)

    def kernels(self, arguments: Sequence[Any], out: Any, target: str) -> list[Kernel]:
        if target == "c":
            return [step.kernel for step in self.steps]
        given = dict(zip(self._results, arrays.as_targets(self._name, out, len(self._results)), strict=False))
        kinds = {place: dtype for place, (_, dtype, _) in self._made.items()}
        kinds |= {
            k: x.dtype for k, x in (*enumerate([*arguments, *self._fixed]), *given.items()) if hasattr(x, "dtype")
        }
        memories = ([arrays.dtype_of(kinds[view.place]) for view in step.inputs + step.outputs] for step in self.steps)
        return [self._library.on_device(step.kernel, memory) for step, memory in zip(self.steps, memories, strict=True)]

    def _run_checked(self, memory: list[Any], out: Any) -> list[Any]:
        targets = dict(zip(self._results, arrays.as_targets(self._name, out, len(self._results)), strict=False))
        for place, target in targets.items():
            arrays.check_shape(self._name, target, self._made[place][0])
            arrays.check_cast(self._name, arrays.dtype_of(self._made[place][1]), target.dtype)
        given = [x for x in memory if type(x) in (np.ndarray, DeviceArray)]
        on_device = device.is_used(self._name, given, list(targets.values()))

        # A kernel copes with its own overlaps, but it must not overwrite what a later one reads.
        last = {view.place for step in self.steps[-1:] for view in step.outputs}
        late = {k: x for k, x in targets.items() if k not in last and any(device.may_overlap(x, y) for y in given)}
        for place in targets.keys() - late.keys():
            memory[place] = targets[place]
        if on_device:
            self._run_on_device(memory, late)
        else:
            self._run_on_host(memory, tuple(x if x is None else x.dtype for x in map(memory.__getitem__, targets)))
            for place, target in late.items():
                np.copyto(target, memory[place])
        if out is None:
            return [memory[place].owner for place in self._results]
        return list(out) if isinstance(out, tuple | list) else [out]

    def _run_on_host(self, memory: list[Any], given: tuple[np.dtype | None, ...]) -> None:
        for step in self.steps:
            for view in step.outputs:
                if memory[view.place] is None:
                    shape, dtype, like = self._made[view.place]
                    memory[view.place] = (
                        np.empty(shape, dtype) if like is None else arrays.empty_like(memory[like], dtype)
                    )
            operands = step.host_operands(memory)
            plan = step.plans.get(given) or step.plans.setdefault(given, self._plan(step, operands))
            if plan.run(operands):
                arrays.run(self._name, plan, operands[: len(step.inputs)], operands[len(step.inputs) :])

    @delays_forks
    def _plan(self, step: _Bound, operands: Sequence[Any]) -> Plan:
        library, program = self._library, self._library.program(step.kernel)
        dtypes, count = [array.dtype for array in operands], len(step.inputs)
        taken = zip(dtypes[:count], program.inputs.values(), strict=True)
        made = zip(dtypes[count:], program.outputs.values(), strict=True)
        binding = library.bind(step.kernel, taken, made, axes=step.mask, shapes=[array.shape for array in operands])
        return Plan(
            library.runtime.map if isinstance(step.kernel.spec, Elemwise) else library.runtime.fold, binding, ()
        )

    def _run_on_device(self, memory: list[Any], late: dict[int, DeviceArray]) -> None:
        from kgen.runtime.cuda import elemwise, folds, queue

        with queue.open_queue(self._name, self._library, [*memory, *late.values()]) as work:
            work.is_repeatable = all(source.array is None for source in self._places)
            for place, (shape, dtype, _) in self._made.items():
                if memory[place] is None:
                    is_returned = place in self._results and place not in late
                    memory[place] = work.result(shape, dtype) if is_returned else work.workspace(shape, dtype)
            for step in self.steps:
                is_map, outputs = isinstance(step.kernel.spec, Elemwise), [view.of(memory) for view in step.outputs]
                for view in step.inputs:
                    if not is_map or view.shape is not None:
                        memory[view.place] = work.upload(memory[view.place])
                inputs = [view.of(memory) for view in step.inputs]
                if is_map:
                    elemwise.enqueue(work, self._library, step.kernel, inputs, outputs)
                else:
                    folds.enqueue(work, self._library, step.kernel, step.mask, inputs, outputs)
            for place, target in late.items():
                elemwise.copy(work, memory[place], target)

    def _shape(self, dims: Dims) -> Extents:
        return shape_of(dims, self._slots)

    def _bind(self, step: Step) -> _Bound:
        shape, kernel = self._shape(step.dims), step.kernel
        reached = {axis for leaf in step.inputs for axis in leaf.placement}
        covers = all(extent == 1 or axis in reached for axis, extent in enumerate(shape, -len(shape)))
        covers &= any(len(leaf.placement) >= len(shape) for leaf in step.inputs)
        inputs = [self._view(*leaf, shape, self._shape(leaf.source.dims), exact=False) for leaf in step.inputs]
        if not covers and not isinstance(kernel.spec, Elemwise):  # a fold takes its shape from its inputs
            source, placement = step.inputs[0]
            inputs[0] = _View(self._place(source), None, shape, axes_of(placement, len(shape)))
        outputs = [
            self._view(out.target, out.placement, shape, self._shape(out.dims), exact=True) for out in step.outputs
        ]
        length = int(np.prod([shape[axis] for axis in step.axes]))
        if isinstance(kernel.spec, Reduce) and self._library.program(kernel).read.uses("index"):
            kernel = kernel._replace(long=not 0 < length <= SHORT_LIMIT)
        axes = {axis + len(shape) for axis in step.axes}
        on_host = _picker([*inputs, *(view.without(axes) for view in outputs)])
        return _Bound(kernel, shape, sum(1 << axis for axis in axes), inputs, outputs, on_host, {})

    def _view(self, source: Source, placement: Placement, domain: Extents, own: Extents, *, exact: bool) -> _View:
        """With `exact` it has as many axes as the kernel. Else broadcasting supplies the first ones."""
        axes = axes_of(placement, len(domain))
        shape = tuple(1 if axis is None else own[axis] for axis in axes)
        in_order = all(axis in (0, position) for position, axis in enumerate(placement, -len(placement)))
        suits = in_order and (len(own) == len(domain) if exact else len(own) <= len(domain))
        stored = own if exact and isinstance(source.maker, Store) and source.maker.reshapes else None
        kept = [axis for axis in axes if axis is not None]
        return _View(self._place(source), stored, None if suits else shape, axes, kept == sorted(kept), len(own))

    def _place(self, source: Source) -> int:
        if source.slot is not None and source.slot < self._count and hasattr(self._slots[source.slot], "shape"):
            return source.slot
        if source not in self._places:
            place = self._places[source] = self._count + len(self._fixed)
            is_number = source.slot is not None
            number: Any = self._slots[source.slot] if source.slot is not None else None
            self._fixed.append(
                arrays.from_number(self._name, number, source.dtype.numpy) if is_number else source.array
            )
            if source.maker:
                shape = self._shape(source.dims)
                alike = (k for k, x in enumerate(self._slots[: self._count]) if getattr(x, "shape", None) == shape)
                is_free = len(shape) > 1 and not (isinstance(source.maker, Store) and source.maker.reshapes)
                self._made[place] = shape, source.dtype.numpy, next(alike, None) if is_free else None
        return self._places[source]


def _picker(views: Sequence[_View]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(views) > 1 and all(view.stored is None and view.shape is None for view in views):
        return itemgetter(*(view.place for view in views))
    return lambda memory: tuple([view.of(memory) for view in views])
