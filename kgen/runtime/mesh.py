"""Calls of the mesh-indexing ops."""

from collections.abc import Sequence
from functools import partial
from sys import modules
from typing import Any, NamedTuple

import numpy as np

from kgen.ir import dtypes, shapes
from kgen.ir.dtypes import DType
from kgen.runtime import arrays, device, tensors
from kgen.runtime.arrays import Array
from kgen.runtime.calls import Call, keep
from kgen.runtime.library import Library
from kgen.runtime.native import Entry, Status
from kgen.schedule import mesh
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Mesh


class _Plan(NamedTuple):
    """For arrays that the kernel can take as they come."""

    entry: Entry
    codes: bytes
    axes: list[int]  # as the caller names them, in order
    shape: shapes.Extents


class _Operands(NamedTuple):
    """Of a call that has only NumPy's arrays, as `arrays.as_array` gives them."""

    data: Array
    value: Array | None  # a gather's `out`
    indices: dict[int, Array]
    key: tuple[object, ...]  # all that the call's checks depend on


def _plain(data: Any, value: Any, indices: Any) -> _Operands | None:
    if type(data) is not np.ndarray or type(indices) is not dict or not indices:
        return None
    data, views = data.view(), {}
    key: list[object] = [data.shape, data.dtype]
    for axis, array in indices.items():
        if type(axis) is not int or type(array) is not np.ndarray:
            return None
        views[axis] = array = array.view()
        key += axis, array.shape, array.dtype
    if type(value) is np.ndarray:
        return _Operands(data, value := value.view(), views, (*key, value.shape, value.dtype))
    return _Operands(data, None, views, tuple(key)) if value is None else None


class _MeshCall(Call[Mesh]):
    def __init__(self, library: Library, spec: Mesh, promote: bool = True) -> None:
        super().__init__(library, spec, promote)
        self._entries: dict[tuple[np.dtype, np.dtype], Entry] = {}
        self._plans: dict[object, _Plan] = {}

    def __call__(self, *operands: Any) -> Any:
        if "torch._dynamo" in modules and tensors.is_compiling():
            return tensors.uncompiled(self.__call__, *operands)
        data, second, third = operands
        value, indices = (third, second) if self.spec.action == "get" else (second, third)
        plain = _plain(data, value, indices)
        plan = plain and self._plans.get(plain.key)
        if plain and plan and (result := self._try_plan(plan, plain)) is not None:
            return result if value is None else operands[self.written]
        result = self._dispatch(operands)
        if plain and not plan:
            self._keep_plan(plain, result if plain.value is None else plain.value)
        return result

    def _keep_plan(self, plain: _Operands, value: Array) -> None:
        data, _, indices, key = plain
        selection, is_native = self._select(data, indices), all(x.dtype.isnative for x in (data, *indices.values()))
        if is_native and value.shape == selection.shape and self._working(data) == arrays.dtype_of(data.dtype):
            axes = sorted(indices, key=lambda axis: axis % data.ndim)
            keep(self._plans, key, _Plan(self._entry(data, value), selection.codes, axes, selection.shape))

    def _try_plan(self, plan: _Plan, plain: _Operands) -> Array | None:
        """What was written, or None if the call needs copies or must fail."""
        data, value, indices, _ = plain
        value = np.empty(plan.shape, data.dtype) if value is None else value
        written, read = (value, data) if self.spec.action == "get" else (data, value)
        ready = (plan.codes, data, value, *map(indices.__getitem__, plan.axes))
        if not written.flags.writeable or any(np.may_share_memory(written, x) for x in (read, *indices.values())):
            return None
        return None if plan.entry(ready) else written

    def _working(self, data: Array) -> DType:
        dtype = arrays.dtype_of(data.dtype)
        return dtype.working if self.spec.action == "incr" else dtype

    def _select(self, data: Any, indices: Any) -> mesh.Selection:
        op = self.spec.name
        return mesh.select(op, data.shape, indices, partial(arrays.as_indices, op), batched=self.spec.batched)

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
        if self._entry(data, value)((selection.codes, data[selection.window], value, *indices)) == Status.BAD_INDEX:
            raise mesh.index_error(self.spec.name, data.shape, selection)

    def _entry(self, data: Array, value: Array) -> Entry:
        key = data.dtype, value.dtype
        if key not in self._entries:
            dtype = arrays.dtype_of(data.dtype)
            operands = [(data.dtype, dtype), (value.dtype, dtype)]
            inputs = 1 if self.spec.action == "get" else 2
            binding = self.library.bind(Kernel(self.spec, dtype), operands[:inputs], operands[inputs:])
            self._entries[key] = binding.entry(self.library.runtime.mesh)
        return self._entries[key]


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
