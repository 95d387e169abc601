"""Traces a call for the C library. Nothing runs, and slices keep their extents as symbols.

A slice is a step here, which gives a variable of its own. What has no such rule fixes the extents that it meets.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary
from weakref import ref as weak

import numpy as np

from kgen.frontend.numpy import creation, dispatch, values
from kgen.frontend.numpy.values import Snapshot
from kgen.frontend.scope import libraries
from kgen.frontend.scope.nodes import Leaf
from kgen.frontend.tracing import keys, sites, steps, templates
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.operations import Tracing
from kgen.frontend.tracing.pending import Pending
from kgen.frontend.tracing.plans import Ref
from kgen.frontend.tracing.trace import Settings
from kgen.frontend.tracing.tracers import Intercepted, Number, Tracer, is_tracer
from kgen.gradients import indexing
from kgen.ir.symbols import Dims
from kgen.ir.tensor import LAST, Input, Tensor
from kgen.runtime import arrays
from kgen.runtime.recorder import Recorder
from kgen.spec.model import Diag, Mesh
from kgen.transforms import demands


class Part(NamedTuple):
    """The function of a step that takes a `Section` whose start and extents are symbols."""

    start: tuple[int, ...]
    dims: Dims
    steps: tuple[tuple[int, ...], ...]


class Empty(NamedTuple):
    """And of one that makes an array."""

    dims: Dims
    dtype: np.dtype


def slice_bound(given: int, extent: int, step: int) -> int:
    return slice(given, None, step).indices(extent)[0]


def slice_length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


class _Unrun(Pending):
    def run(self) -> None:
        """The steps are only written down."""

    def realise(self, array: Array) -> Ref:
        if array.root and not array.variable:
            base, symbols = self.realise(array.root), self.symbols
            symbols.fix(array.root.dims)
            start, shape, moves = demands.source(array.tensor, [array.root.tensor])[1]
            part = Part(tuple(map(symbols.constant, start)), symbols.fixed(shape), moves)
            self.hold(array, self.call(part, base))  # type: ignore[arg-type]
        return super().realise(array)


class Portable(Tracing):
    small = -1

    def __init__(self, recorder: Recorder, leaves: Sequence[Leaf], settings: Settings, places: sites.Sites) -> None:
        super().__init__(recorder.aside(), leaves, settings, places, None)
        self.symbols.is_portable = True
        self.pending = _Unrun(self.symbols, self.pending.interpreter, settings.options, lambda _: None)
        self.costs = self.pending.costs
        self._parts: WeakKeyDictionary[Array, tuple[Array, Part]] = WeakKeyDictionary()
        self._known: dict[Tensor, Any] = {}  # the constants
        self._reshapes: list[tuple[weak[Array], weak[Array]]] = []

    def given(self, k: int) -> Ref:
        return Ref(k)

    def traced(self, value: Any, *, is_read_only: bool = False) -> Any:
        """An array as a constant. Anything else stays as it is."""
        if type(value) is not np.ndarray or not (dtype := arrays.known_dtype(value.dtype)):
            return value
        snapshot, dims = Snapshot(value), self.symbols.fixed(value.shape)
        tensor = Tensor(self.symbols, "parameter", (), dtype, dims, Input("constant", LAST, snapshot))
        array = Array(dtype.numpy, dims, tensor, from_arguments=False)
        array.is_read_only, self._known[tensor] = is_read_only, snapshot.array
        snapshot.array.flags.writeable = False  # a library's write to it would be lost
        return self.tracer(array)

    def values(self, tracer: Tracer, what: str) -> Any:
        if (found := self._known.get(tracer._array.tensor)) is None:
            _refuse(f"{what} needs an array's values")
        return found

    def note_write(self, array: Array) -> None:
        """A reshape is a copy here, where NumPy's may be a view."""
        for pair in ([each() for each in pair] for pair in self._reshapes):
            if all(pair) and self._owner(array) in pair:
                _refuse("it writes to the memory of a reshape")
        super().note_write(array)

    def _owner(self, array: Array) -> Array:
        array = array.root or array
        return self._owner(self._parts[array][0]) if array in self._parts else array

    def _is_left_to_numpy(self, function: Any, args: Sequence[Any], found: Sequence[Array], key: Any) -> bool:
        """Work on constants, unless a number that may vary has a part in it."""
        if not found:
            return function not in creation.FILLED
        given = list(templates.items(tuple(args)))
        if sum(map(is_tracer, given)) < len(found) or steps.effects_of(function, args, {}).written:  # as by `out=`
            return False
        return self._are_known(given) and not any(isinstance(x, Number) for x in given)

    def _are_known(self, given: Sequence[Any]) -> bool:
        return all(x._array.tensor in self._known for x in given if is_tracer(x))

    def _library_step(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        given = list(templates.items((*args, *kwargs.values())))
        if libraries.role_of(function) is libraries.Role.EFFECTFUL or any(type(x) is Intercepted for x in given):
            _refuse(f"{dispatch.name_of(function)} may have effects")
        if self._are_known(given) and not any(map(is_tracer, steps.effects_of(function, args, kwargs).written or ())):
            return templates.mapped(steps.plainly(self, function, args, kwargs), partial(self._made_by_numpy, given))
        if not isinstance(getattr(function, "spec", None), Mesh | Diag):
            _refuse(f"{dispatch.name_of(function)} is a library step: {reason}")
        return indexing.of_op(self, function, args)

    def _made_by_numpy(self, given: Sequence[Any], result: Any) -> Any:
        """Each constant is a copy, so neither a view nor its base may be written to."""
        shared = [
            x._array for x in filter(is_tracer, given) if np.may_share_memory(result, self._known[x._array.tensor])
        ]
        for array in shared:
            array.is_read_only = True
        return self.traced(result, is_read_only=bool(shared))

    def _apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], key: Any = None) -> Any:
        is_indexed = function in (operator.getitem, operator.setitem) and is_tracer(args[0]) and keys.is_basic(args[1])
        is_indexed = is_indexed and not self._is_left_to_numpy(function, args, [args[0]._array], None)
        if is_indexed and (found := self._part_of(args[0]._array, args[1])):
            return self._indexed(*found, *args)
        is_join = function in (np.concatenate, np.stack) and kwargs.keys() <= {"axis"} and 0 < len(args) < 3
        if is_join and type(args[0]) in (list, tuple) and all(map(is_tracer, args[0])):
            return self._joined(function, *args, **kwargs)
        function = {np.empty: np.zeros, np.ndarray: np.zeros, np.empty_like: np.zeros_like}.get(function, function)
        result = super()._apply(function, args, kwargs)
        if is_tracer(result) and result._array.view and not result._array.root:
            self._reshapes.append((weak(result._array), weak(self._owner(result._array.view.base))))
            result._array.view = None
        return result

    def _part_of(self, array: Array, key: Any) -> tuple[Array, Part] | None:
        """Of its root. None if the key takes every element, or the array is not the whole of that."""
        root, symbols, items = array.root or array, self.symbols, list(key if type(key) is tuple else [key])
        axes, tensor = list[int | None](range(len(array.dims))), array.tensor
        while tensor is not root.tensor and tensor.op == "view":
            axes, tensor = [k if k is None else tensor.attribute[k] for k in axes], tensor.args[0]
        if tensor is not root.tensor or not axes or array.is_read_only or all(map(_takes_all, items)):
            return None
        values.placeholder(array.tensor)[templates.mapped(tuple(items), self._peek)]  # raises as NumPy does
        place = next((k for k, item in enumerate(items) if item is ...), len(items))
        items[place : place + 1] = [slice(None)] * (len(axes) - sum(x is not None and x is not ... for x in items))

        start, dims, moves, own = [symbols.constant(0)] * len(root.dims), list[int | None](), [], iter(axes)
        for item in items:
            axis = None if item is None else next(own)
            dim = None if axis is None else root.dims[axis]
            first, dim, step = self._along(slice(None) if item is None else item, dim)
            if axis is not None:
                start[axis] = first
            if step:
                dims.append(dim)
                moves.append(tuple([step * (k == axis) for k in range(len(root.dims))]))
        return root, Part(tuple(start), tuple(dims), tuple(moves))

    def _along(self, item: Any, dim: int | None) -> tuple[int, int | None, int]:
        """The first position, the extent and the step, which for an integer is 0."""
        symbols, (zero, one) = self.symbols, map(self.symbols.constant, (0, 1))
        extent = symbols.size([dim])
        if type(item) is not slice:
            place = self._symbol(item)
            symbols.expects(operator.lt, place, extent)
            symbols.expects(operator.ge, symbols.apply(operator.add, place, extent), zero)
            return symbols.apply(operator.mod, place, extent), None, 0
        if _takes_all(item):
            return zero, dim, 1
        step = 1 if item.step is None else operator.index(self.plain(item.step))
        ends, by = (
            (zero, extent) if step > 0 else (symbols.apply(operator.sub, extent, one), symbols.constant(-1)),
            symbols.constant(step),
        )
        first, end = (
            default if given is None else symbols.apply(slice_bound, self._symbol(given), extent, by)
            for given, default in zip((item.start, item.stop), ends, strict=True)
        )
        return first, symbols.as_dim(symbols.apply(slice_length, first, end, by)), step

    def _symbol(self, index: Any) -> int:
        if isinstance(index, Number) and type(self._peek(index)) is int:
            return int(index._symbol)
        return self.symbols.constant(min(max(operator.index(index), -(2**62)), 2**62))

    def _peek(self, value: Any) -> Any:
        return self.symbols.values[value._symbol] if isinstance(value, Number) else value

    def _indexed(self, root: Array, part: Part, base: Any, key: Any, *assigned: Any) -> Any:
        if assigned and is_tracer(assigned[0]) and self._parts.get(assigned[0]._array) == (root, part):
            return None  # the end of `base[key] += other`
        view = self._made(part, root.dtype, self.pending.realise(root))
        view._array.is_shared = root.is_shared = True
        view._array.leaves, self._parts[view._array] = root.leaves, (root, part)
        if assigned:
            return self.apply(operator.setitem, (view, ..., *assigned), {})
        if not keys.picks_element(base, key):
            return view
        element = self._new(view._array.tensor.copied(), [view._array])._array
        element.is_scalar = True
        return self.tracer(element)

    def _joined(self, function: Any, pieces: Sequence[Any], axis: Any = 0) -> Any:
        if (axis := self.plain(axis)) is None:
            pieces, axis = [x.ravel() for x in pieces], 0
        dtype = function([values.placeholder(x._array.tensor) for x in pieces], axis).dtype  # raises as NumPy does
        pieces = [np.expand_dims(x, axis) for x in pieces] if function is np.stack else pieces
        axis, symbols, ends = axis % pieces[0].ndim, self.symbols, [0]
        for piece in pieces:
            ends.append(ends[-1] + piece.shape[axis])
        dims = list(symbols.broadcast([(*x._array.dims[:axis], None, *x._array.dims[axis + 1 :]) for x in pieces]))
        dims[axis] = symbols.as_dim(self._symbol(ends[-1]))
        whole = self._made(Empty(tuple(dims), dtype), dtype)
        for piece, first, end in zip(pieces, ends, ends[1:], strict=False):
            whole[(*[slice(None)] * axis, slice(first, end))] = piece
        return whole

    def _made(self, step: Any, dtype: np.dtype, *operands: Ref) -> Any:
        variable = self.pending.call(step, *operands)
        variable.is_writable = True
        return self.tracer(self.pending.hold(Array(dtype, step.dims), variable))

    def _new(self, tensor: Any, found: Sequence[Array]) -> Any:
        return self.tracer(self.pending.add(new_array(tensor, found, True)))


def _takes_all(item: Any) -> bool:
    return item is None or item is ... or (type(item) is slice and item.start is item.stop is item.step is None)


def _refuse(reason: str) -> NoReturn:
    raise sites.cannot_trace(reason, "")
