"""Calls of the mesh-indexing ops."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kgen.frontend.ops.calls import Op
from kgen.ir import dtypes, shapes
from kgen.ir.dtypes import DType
from kgen.runtime import arrays, device, guards
from kgen.runtime.arrays import Array
from kgen.runtime.executable import Empty, GuardError
from kgen.runtime.library import Library
from kgen.runtime.native import Entry, Layout, Status
from kgen.runtime.recorder import Recorder, Value
from kgen.schedule import mesh
from kgen.schedule.kernels import Kernel
from kgen.spec.model import Mesh


class _MeshOp(Op[Mesh]):
    def _guarded(self, recorder: Recorder, given: Value, selection: mesh.Selection, ndim: int) -> list[Value]:
        """The indices that are arrays, in the order of their axes."""
        recorder.is_repeatable &= type(given.now) is dict
        recorder.same_type(given)
        recorder.is_repeatable &= guards.constant(recorder, recorder.call(tuple, given))
        indices = {}
        for name in given.now:
            index, axis = recorder.item(given, name), shapes.axis_number(self.name, name, ndim)
            if hasattr(index.now, "shape"):
                indices[axis] = self._array(recorder, index, selection.indices[axis])
                recorder.is_repeatable &= type(index.now) is not np.ndarray or index.now.dtype.isnative
            else:
                recorder.is_repeatable &= _is_short(index.now) and guards.constant(recorder, index)
        return [indices.get(axis) or recorder.call(np.asarray, x) for axis, x in selection.indices.items()]

    def _array(self, recorder: Recorder, given: Value, array: Any, *, is_written: bool = False) -> Value:
        """The runtime trusts its shape, so it gets a view whose shape no other thread can change."""
        given = recorder.call(np.ndarray.view, given) if type(given.now) is np.ndarray else given
        return guards.array(recorder, given, array, is_written=is_written)

    def _note_launch(self, recorder: Recorder, data: Value, value: Value, indices: list[Value], selection: Any) -> None:
        """A later call can skip to the kernel, if this one has given it the arrays as they came."""
        is_plain = data.now.dtype.isnative and self._working(data.now) == arrays.dtype_of(data.now.dtype)
        is_whole = all(part in (slice(None), ...) for part in selection.window)
        recorder.is_repeatable &= is_plain and is_whole and value.now.shape == selection.shape
        if recorder.is_repeatable:
            entry = _entry(self.library, self.spec, data.now.dtype, value.now.dtype)
            recorder.note(None, partial(self._launch, entry, selection.codes), data, value, *indices)

    def _launch(self, entry: Entry, codes: bytes, data: Array, value: Array, *indices: Array) -> None:
        written, read = (value, data) if self.spec.action == "get" else (data, value)
        needs_copies = any(np.may_share_memory(written, x) for x in (read, *indices))
        if needs_copies or not written.flags.writeable or entry((codes, data, value, *indices)):
            raise GuardError

    def _working(self, data: Array) -> DType:
        dtype = arrays.dtype_of(data.dtype)
        return dtype.working if self.spec.action == "incr" else dtype

    def _select(self, data: Any, indices: Any) -> mesh.Selection:
        op = self.name
        return mesh.select(op, data.shape, indices, partial(arrays.as_indices, op), batched=self.spec.batched)

    def _on_device(self, inputs: list[Any], outputs: list[Any], indices: Any, selection: mesh.Selection) -> bool:
        """Indices in a list are in no array's memory, so they go to wherever the data is."""
        given: list[Any] = [index for index in indices.values() if isinstance(index, np.ndarray)]
        given += [index for index in selection.indices.values() if type(index) is device.DeviceArray]
        return device.is_used(self.name, [*inputs, *given], outputs)

    def _move(self, data: Array, value: Array, selection: mesh.Selection) -> None:
        """`data` has its bytes in the machine's order, and `value` has the selection's shape."""
        written = value if self.spec.action == "get" else data
        indices = (
            index.copy() if np.may_share_memory(index, written) else index for index in selection.indices.values()
        )
        entry = _entry(self.library, self.spec, data.dtype, value.dtype)
        if entry((selection.codes, data[selection.window], value, *indices)) == Status.BAD_INDEX:
            raise mesh.index_error(self.name, data.shape, selection)


def _is_short(index: Any) -> bool:
    return not isinstance(index, list | tuple) or len(index) <= 64


@lru_cache(256)
def _entry(library: Library, spec: Mesh, data: np.dtype, value: np.dtype) -> Entry:
    dtype, inputs = arrays.dtype_of(data), 1 if spec.action == "get" else 2
    operands = [(Layout(data), dtype), (Layout(value), dtype)]
    return library.bind(Kernel(spec, dtype), operands[:inputs], operands[inputs:]).entry(library.runtime.mesh)


class GatherOp(_MeshOp):
    def _call(self, recorder: Recorder, operands: Sequence[Any]) -> Any:
        op, (x, indices, out) = self.name, operands
        x = arrays.as_array(op, x)
        dtype, selection = self.kernel(x).dtype, self._select(x, indices)
        targets = arrays.as_targets(op, out, 1)
        for target in targets:
            arrays.check_shape(op, target, selection.shape)
            arrays.check_cast(op, dtype, target.dtype)
        on_device = self._on_device([], [x, *targets], indices, selection)
        source, given = self._array(recorder, recorder.arguments[0], x), guards.items(recorder, recorder.arguments[-1])
        picks = self._guarded(recorder, recorder.arguments[1], selection, x.ndim)
        written = [self._array(recorder, *pair, is_written=True) for pair in zip(given, targets, strict=True)]
        if on_device:
            from kgen.runtime.cuda import replays
            from kgen.runtime.cuda.mesh import gather

            work = partial(gather, self.library, self.spec, x, selection, targets)
            return self._returned(
                recorder, replays.record(recorder, [source, *picks], written, lambda: [work()]), given
            )
        is_direct = bool(targets) and x.dtype.isnative and not np.may_share_memory(x, targets[0])
        result = targets[0] if is_direct else np.empty(selection.shape, dtype.numpy)
        self._move(x if x.dtype.isnative else x.view(dtype.numpy), result, selection)
        if not x.dtype.isnative:
            result.byteswap(inplace=True)
        if targets and not is_direct:
            np.copyto(targets[0], result, casting="unsafe")
        made = written[0] if written else recorder.note(result, Empty(dtype.numpy, selection.shape))
        self._note_launch(recorder, source, made, picks, selection)
        return self._returned(recorder, [made], given)


class ScatterOp(_MeshOp):
    """set and incr."""

    written = 0

    def _call(self, recorder: Recorder, operands: Sequence[Any]) -> Any:
        data, value, indices = operands
        target = arrays.as_target(self.name, data, "data")
        dtype, selection = self.kernel(target).dtype, self._select(target, indices)
        value = self._value(value, dtype, target, selection)
        on_device, (given, given_value, _) = self._on_device([value], [target], indices, selection), recorder.arguments
        written = self._array(recorder, given, target, is_written=True)
        picks = self._guarded(recorder, recorder.arguments[2], selection, target.ndim)
        if type(given_value.now) in (int, float, list, tuple):  # its dtype has followed from the data's
            recorder.is_repeatable &= _is_short(given_value.now) and guards.constant(recorder, given_value)
            read = recorder.call(np.asarray, value)
        else:
            read = self._array(recorder, given_value, value)
        if on_device:
            from kgen.runtime.cuda import replays
            from kgen.runtime.cuda.mesh import scatter

            work = partial(scatter, self.library, self.spec, target, value, selection)
            replays.record(recorder, [read, *picks], [written], lambda: work() or [])
        else:
            self._scatter(target, value, selection)
            self._note_launch(recorder, written, read, picks, selection)
        return self._returned(recorder, [], [given])

    def _scatter(self, data: Array, value: Array, selection: mesh.Selection) -> None:
        value = value.copy() if np.may_share_memory(value, data) else value
        value = value if value.shape == selection.shape else np.broadcast_to(value, selection.shape)
        if data.dtype.isnative and self._working(data) == arrays.dtype_of(data.dtype):
            self._move(data, value, selection)
        else:
            self._move_apart(data, value, selection, self._working(data))

    def _value(self, given: Any, dtype: DType, data: Any, selection: mesh.Selection) -> Any:
        op, weak = self.name, dtypes.WEAK.get(type(given))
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

    def _move_apart(self, data: Array, value: Array, selection: mesh.Selection, working: DType) -> None:
        """Works on a copy of what is selected, in `working`: sums are then rounded only once."""
        shape = data.shape
        if any(np.any((index < -shape[axis]) | (index >= shape[axis])) for axis, index in selection.indices.items()):
            raise mesh.index_error(self.name, shape, selection)
        view = data[selection.window]
        places, compact = [np.arange(extent) for extent in view.shape], {}
        for axis, index in selection.indices.items():
            places[axis], inverse = np.unique(index.astype(np.intp) % max(1, shape[axis]), return_inverse=True)
            compact[axis] = inverse.reshape(index.shape)
        where = np.ix_(*places) if places else ...
        part = np.array(view[where], working.numpy)
        self._move(part, value, mesh.Selection(..., compact, selection.shape))
        with np.errstate(over="ignore"):
            view[where] = part
