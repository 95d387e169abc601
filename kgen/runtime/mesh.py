"""Calls of the mesh-indexing ops."""

from typing import Any

import numpy as np

from kgen.plan import mesh, promotion
from kgen.plan.kernels import Kernel
from kgen.runtime import arrays
from kgen.runtime.arrays import Array
from kgen.runtime.library import Library
from kgen.runtime.native import Binding, Status
from kgen.spec import dtypes
from kgen.spec.dtypes import DType
from kgen.spec.model import Mesh


class _MeshCall:
    def __init__(self, library: Library, spec: Mesh) -> None:
        self._library, self._spec = library, spec
        self._bindings: dict[tuple[np.dtype, np.dtype], Binding] = {}

    def kernel(self, data: Any, *_: Any) -> Kernel:
        dtype = arrays.dtype_of(arrays.as_array(self._spec.name, data).dtype)
        if dtype not in self._spec.dtypes:
            raise promotion.unsupported(self._spec, dtype)
        return Kernel(self._spec, dtype)

    def _select(self, data: Array, indices: Any) -> mesh.Selection:
        return mesh.select(self._spec.name, data.shape, indices, batched=self._spec.batched)

    def _run(self, data: Array, value: Array, selection: mesh.Selection) -> None:
        """`data` has its bytes in the machine's order, and `value` has the selection's shape."""
        written = value if self._spec.action == "get" else data
        binding = self._bindings.get((data.dtype, value.dtype)) or self._bind(data.dtype, value.dtype)
        indices = (
            index.copy() if np.may_share_memory(index, written) else index for index in selection.indices.values()
        )
        ready = (data[selection.window], value, *indices)
        if self._library.runtime.mesh(binding.address, id(ready), selection.codes) == Status.BAD_INDEX:
            raise mesh.index_error(self._spec.name, data.shape, selection)

    def _bind(self, data: np.dtype, value: np.dtype) -> Binding:
        dtype = arrays.dtype_of(data)
        operands = [(data, dtype), (value, dtype)]
        inputs = 1 if self._spec.action == "get" else 2
        binding = self._library.bind(Kernel(self._spec, dtype), operands[:inputs], operands[inputs:])
        return self._bindings.setdefault((data, value), binding)


class GatherCall(_MeshCall):
    def __call__(self, x: Any, indices: Any, out: Any) -> Any:
        op = self._spec.name
        x = arrays.as_array(op, x)
        dtype, selection = self.kernel(x).dtype, self._select(x, indices)
        target = None if out is None else arrays.as_targets(op, out, 1)[0]
        if target is not None:
            arrays.check_shape(op, target, selection.shape)
            arrays.check_cast(op, dtype, target.dtype)
        is_direct = target is not None and x.dtype.isnative and not np.may_share_memory(x, target)
        result = target if is_direct and target is not None else np.empty(selection.shape, dtype.numpy)
        self._run(x if x.dtype.isnative else x.view(dtype.numpy), result, selection)
        if not x.dtype.isnative:
            result.byteswap(inplace=True)
        if target is not None and not is_direct:
            np.copyto(target, result, casting="unsafe")
        return arrays.returned([result], out)


class ScatterCall(_MeshCall):
    """set and incr."""

    def __call__(self, data: Any, value: Any, indices: Any) -> Any:
        target = arrays.as_target(self._spec.name, data, "data")
        dtype, selection = self.kernel(target).dtype, self._select(target, indices)
        value = self._value(value, dtype, target, selection)
        if target.dtype.isnative and (self._spec.action == "set" or dtype.working == dtype):
            self._run(target, value, selection)
        else:
            self._run_apart(target, value, selection, dtype.working if self._spec.action == "incr" else dtype)
        return data

    def _value(self, given: Any, dtype: DType, data: Array, selection: mesh.Selection) -> Array:
        op = self._spec.name
        if (
            type(given) in (int, float)
            and dtypes.promote(dtype, dtypes.WEAK_INT if type(given) is int else dtypes.WEAK_FLOAT) == dtype
        ):
            try:
                given = np.array(float(given) if dtype.is_float else given, dtype.numpy)
            except OverflowError as error:
                raise OverflowError(f"{op}: {error}") from None
        value = arrays.as_array(op, given)
        if isinstance(given, list | tuple) and (value.size == 0 or (value.dtype.kind == "i" and dtype.kind == "u")):
            value = np.array(given, dtype.numpy)  # a list has no dtype of its own to insist on
        arrays.check_cast(op, arrays.dtype_of(value.dtype), data.dtype, "the value", "data")
        if np.may_share_memory(value, data):
            value = value.copy()
        try:
            return value if value.shape == selection.shape else np.broadcast_to(value, selection.shape)
        except ValueError:
            raise ValueError(
                f"{op}: cannot broadcast the value, of shape {value.shape}, to the selected shape {selection.shape}"
            ) from None

    def _run_apart(self, data: Array, value: Array, selection: mesh.Selection, working: DType) -> None:
        """Works on a copy of what is selected, in `working`: sums are then rounded only once."""
        shape = data.shape
        if any(np.any((index < -shape[axis]) | (index >= shape[axis])) for axis, index in selection.indices.items()):
            raise mesh.index_error(self._spec.name, shape, selection)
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
