"""Calls of the mesh-indexing ops."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgen.plan import mesh, shapes
from kgen.plan.kernels import Kernel
from kgen.runtime import arrays, device
from kgen.runtime.arrays import Array
from kgen.runtime.calls import Call, keep
from kgen.runtime.library import Library
from kgen.runtime.native import Binding, Status
from kgen.spec import dtypes
from kgen.spec.dtypes import DType
from kgen.spec.model import Mesh


class _Plan(NamedTuple):
    """For arrays that the kernel can take as they come."""

    binding: Binding
    codes: bytes
    axes: list[int]  # as the caller names them, in order
    shape: shapes.Extents


def _key(data: Any, value: Any, indices: Any) -> tuple[object, ...] | None:
    """All that a call's checks depend on, if it has only NumPy's arrays. A gather's `value` is its `out`."""
    if type(data) is not np.ndarray or type(indices) is not dict or not indices:
        return None
    key: list[object] = [data.shape, data.dtype]
    for axis, array in indices.items():
        if type(axis) is not int or type(array) is not np.ndarray:
            return None
        key += axis, array.shape, array.dtype
    if type(value) is np.ndarray:
        return (*key, value.shape, value.dtype)
    return tuple(key) if value is None else None


class _MeshCall(Call[Mesh]):
    def __init__(self, library: Library, spec: Mesh, promote: bool = True) -> None:
        super().__init__(library, spec, promote)
        self._bindings: dict[tuple[np.dtype, np.dtype], Binding] = {}
        self._plans: dict[object, _Plan] = {}

    def __call__(self, *operands: Any) -> Any:
        data, second, third = operands
        value, indices = (third, second) if self.spec.action == "get" else (second, third)
        key = _key(data, value, indices)
        if (plan := self._plans.get(key)) and (result := self._try_plan(plan, data, value, indices)) is not None:
            return result
        result = self._dispatch(operands)
        if key and not plan:
            self._keep_plan(key, data, result if value is None else value, indices)
        return result

    def _keep_plan(self, key: object, data: Array, value: Array, indices: dict[int, Array]) -> None:
        selection, is_native = self._select(data, indices), all(x.dtype.isnative for x in (data, *indices.values()))
        if is_native and value.shape == selection.shape and self._working(data) == arrays.dtype_of(data.dtype):
            axes = sorted(indices, key=lambda axis: axis % data.ndim)
            keep(self._plans, key, _Plan(self._binding(data, value), selection.codes, axes, selection.shape))

    def _try_plan(self, plan: _Plan, data: Array, value: Array | None, indices: dict[int, Array]) -> Array | None:
        """What was written, or None if the call needs copies or must fail."""
        value = np.empty(plan.shape, data.dtype) if value is None else value
        written, read = (value, data) if self.spec.action == "get" else (data, value)
        ready = (data, value, *map(indices.__getitem__, plan.axes))
        if not written.flags.writeable or any(np.may_share_memory(written, x) for x in (read, *ready[2:])):
            return None
        return None if self.library.runtime.mesh(plan.binding.address, id(ready), plan.codes) else written

    def _working(self, data: Array) -> DType:
        dtype = arrays.dtype_of(data.dtype)
        return dtype.working if self.spec.action == "incr" else dtype

    def _select(self, data: Any, indices: Any) -> mesh.Selection:
        recognise = partial(device.recognise, self.spec.name)
        return mesh.select(self.spec.name, data.shape, indices, recognise, batched=self.spec.batched)

    def _on_device(self, inputs: list[Any], outputs: list[Any], indices: Any, selection: mesh.Selection) -> bool:
        """Indices in a list are in no array's memory, so they go to wherever the data is."""
        given: list[Any] = [index for index in indices.values() if isinstance(index, np.ndarray)]
        given += [index for index in selection.indices.values() if type(index) is device.DeviceArray]
        return device.is_used(self.spec.name, [*inputs, *given], outputs)

    def _run(self, data: Array, value: Array, selection: mesh.Selection) -> None:
        """`data` has its bytes in the machine's order, and `value` has the selection's shape."""
        written = value if self.spec.action == "get" else data
        indices = (
            index.copy() if np.may_share_memory(index, written) else index for index in selection.indices.values()
        )
        ready = (data[selection.window], value, *indices)
        if (
            self.library.runtime.mesh(self._binding(data, value).address, id(ready), selection.codes)
            == Status.BAD_INDEX
        ):
            raise mesh.index_error(self.spec.name, data.shape, selection)

    def _binding(self, data: Array, value: Array) -> Binding:
        key = data.dtype, value.dtype
        if key not in self._bindings:
            dtype = arrays.dtype_of(data.dtype)
            operands = [(data.dtype, dtype), (value.dtype, dtype)]
            inputs = 1 if self.spec.action == "get" else 2
            binding = self.library.bind(Kernel(self.spec, dtype), operands[:inputs], operands[inputs:])
            self._bindings.setdefault(key, binding)
        return self._bindings[key]


class GatherCall(_MeshCall):
    def _checked(self, operands: Sequence[Any]) -> Any:
        op, (x, indices, out) = self.spec.name, operands
        x = arrays.as_array(op, x)
        dtype, selection = self.kernel(x).dtype, self._select(x, indices)
        targets = arrays.as_targets(op, out, 1)
        for target in targets:
            arrays.check_shape(op, target, selection.shape)
            arrays.check_cast(op, dtype, target.dtype)
        if self._on_device([], [x, *targets], indices, selection):
            from kgen.runtime.cuda.mesh import gather

            return arrays.returned([gather(self.library, self.spec, x, selection, targets)], out)
        is_direct = bool(targets) and x.dtype.isnative and not np.may_share_memory(x, targets[0])
        result = targets[0] if is_direct else np.empty(selection.shape, dtype.numpy)
        self._run(x if x.dtype.isnative else x.view(dtype.numpy), result, selection)
        if not x.dtype.isnative:
            result.byteswap(inplace=True)
        if targets and not is_direct:
            np.copyto(targets[0], result, casting="unsafe")
        return arrays.returned([result], out)


class ScatterCall(_MeshCall):
    """set and incr."""

    written = 0

    def _checked(self, operands: Sequence[Any]) -> Any:
        data, value, indices = operands
        target = arrays.as_target(self.spec.name, data, "data")
        dtype, selection = self.kernel(target).dtype, self._select(target, indices)
        value = self._value(value, dtype, target, selection)
        if self._on_device([value], [target], indices, selection):
            from kgen.runtime.cuda.mesh import scatter

            scatter(self.library, self.spec, target, value, selection)
            return data
        value = value.copy() if np.may_share_memory(value, target) else value
        value = value if value.shape == selection.shape else np.broadcast_to(value, selection.shape)
        if target.dtype.isnative and self._working(target) == dtype:
            self._run(target, value, selection)
        else:
            self._run_apart(target, value, selection, self._working(target))
        return data

    def _value(self, given: Any, dtype: DType, data: Any, selection: mesh.Selection) -> Any:
        op, weak = self.spec.name, dtypes.WEAK.get(type(given))
        if weak and dtypes.promote(dtype, weak) == dtype:
            given = arrays.from_number(op, given, dtype.numpy)
        value = arrays.as_array(op, given)
        if isinstance(given, list | tuple) and (value.size == 0 or (value.dtype.kind == "i" and dtype.kind == "u")):
            for extreme in (value.min(initial=0), value.max(initial=0)):
                arrays.from_number(op, int(extreme), dtype.numpy)  # raises if it doesn't fit
            value = value.astype(dtype.numpy)  # a list has no dtype of its own to insist on
        arrays.check_cast(op, arrays.dtype_of(value.dtype), data.dtype, "the value", "data")
        if not shapes.broadcasts_to(value.shape, selection.shape):
            shape = selection.shape
            raise ValueError(f"{op}: cannot broadcast the value, of shape {value.shape}, to the selected shape {shape}")
        return value

    def _run_apart(self, data: Array, value: Array, selection: mesh.Selection, working: DType) -> None:
        """Works on a copy of what is selected, in `working`: sums are then rounded only once."""
        shape = data.shape
        if any(np.any((index < -shape[axis]) | (index >= shape[axis])) for axis, index in selection.indices.items()):
            raise mesh.index_error(self.spec.name, shape, selection)
        view = data[selection.window]
        places, compact = [np.arange(extent) for extent in view.shape], {}
        for axis, index in selection.indices.items():
            places[axis], inverse = np.unique(index.astype(np.intp) % max(1, shape[axis]), return_inverse=True)
            compact[axis] = inverse.reshape(index.shape)
        where = np.ix_(*places) if places else ...
        part = np.array(view[where], working.numpy)
        self._run(part, value, mesh.Selection(..., compact, selection.shape))
        with np.errstate(over="ignore"):
            view[where] = part
