"""A trace that keeps a whole call as one graph: its inputs, and the values that Python asks for on the way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import ref as weak

import numpy as np

from kgen.frontend.numpy.values import Scalar, Snapshot
from kgen.frontend.scope import leaves
from kgen.frontend.scope.nodes import Leaf
from kgen.frontend.tracing import sites
from kgen.frontend.tracing.arrays import Array
from kgen.frontend.tracing.operations import Tracing
from kgen.frontend.tracing.pending import Pending
from kgen.frontend.tracing.trace import Settings
from kgen.frontend.tracing.tracers import Number, Tracer, is_tracer
from kgen.gradients import nodes, programs
from kgen.gradients.programs import Program
from kgen.ir.tensor import LAST, Input, Tensor, walk
from kgen.runtime import arrays, device, tensors
from kgen.runtime.recorder import Recorder

_HARMLESS = (
    "a branch",
    "`in`",
    "format()",
    "hash()",
    "int()",
    "repr()",
    "round()",
    "str()",
    "trunc()",
    "print",
    "keeping",
)

_innermost: ContextVar["WholeTrace | None"] = ContextVar("capture", default=None)


class Given:
    """The source of a parameter that is no leaf."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Unflushed(Pending):
    """A cut only marks what is to be in memory there."""

    anchors: list[Tensor]

    def flush(self, first: Sequence[Array] = ()) -> None:
        for array in (x for x in self._live() if not x.root):
            array.become(nodes.stored(array.tensor, self.anchors), None)
        self._arrays = []
        self.costs.cut()


class WholeTrace(Tracing):
    """With `is_pure`, whatever would forbid a replay is an error."""

    def __init__(
        self,
        recorder: Recorder,
        leaves: Sequence[Leaf],
        settings: Settings,
        places: sites.Sites,
        *,
        is_pure: bool = False,
    ) -> None:
        super().__init__(recorder.aside(), leaves, settings, places, None)
        self._is_pure = is_pure
        self.pending = pending = _Unflushed(self.symbols, self.pending.interpreter, settings.options, lambda _: None)
        self.costs, self.anchors = pending.costs, list[Tensor]()
        pending.anchors = self.anchors
        self.inputs: dict[Array, Tensor] = {}  # the caller's arrays, each with its parameter
        self.feeds_autograd = False
        self._is_active: dict[Tensor, bool] = {}  # whether a gradient could flow through it
        self._known: dict[Tensor, Any] = {}  # values that have been worked out for Python
        self._adopted: dict[int, tuple[Any, Tracer]] = {}
        self._reshapes: list[tuple[weak[Array], weak[Array]]] = []

    @contextmanager
    def within(self, traces: Iterable[Any]) -> Iterator[None]:
        """While it is open, it takes the operations of those, and of any capture that this thread has open."""
        before = _innermost.get()
        outers = {x for x in (*traces, before) if x and x.is_open and not x.inner}
        for outer in outers:
            self.on_host &= outer.on_host
            self.has_tensors |= outer.has_tensors
            outer.inner = self
        _innermost.set(self)
        try:
            yield
        finally:
            _innermost.set(before)
            for outer in outers:
                outer.inner = None
            self.is_open, self.sites.root = False, None
            self._adopted.clear()
            self.symbols.views.clear()
            self.pending.release()

    # ---- The caller's arrays ----

    def proxy(self, k: int) -> Any:
        found = super().proxy(k)
        if is_tracer(found):
            self._note_input(found._array, self.leaves[k].node.value, self.leaves[k].taken.now)
        return found

    def adopted(self, value: Any, name: str = "x") -> Tracer:
        """For an array that is no leaf, or an outer trace's."""
        if is_tracer(value):
            dtype, shape, is_scalar = value.dtype, value._trace.plain(value.shape), value._array.is_scalar
        else:
            like = arrays.as_array(self.name, tensors.detached(self.name, value))
            dtype, shape, is_scalar = like.dtype, like.shape, isinstance(value, np.generic)
        array = self._parameter(dtype, shape, Input(name, len(self.leaves) + len(self.inputs), Given(value)))
        array.is_scalar = is_scalar
        self._note_input(array, value, value if is_tracer(value) else tensors.detached(self.name, value))
        return self.tracer(array)

    def argument(self, name: str) -> Callable[[Any], Any]:
        """Adopts each array anew, so that two that are the same have gradients of their own."""
        return lambda x: (
            self.adopted(x, name)
            if is_tracer(x) or leaves.is_array(x) or (isinstance(x, np.floating) and not isinstance(x, Number))
            else self.own(x)
        )

    def traced(self, value: Any) -> Any:
        """An array of any kind as one of this trace's."""
        return value if is_tracer(value) else self._constant(np.array(self.plain(value)))

    def differentiate(self, tracers: Iterable[Any]) -> None:
        self._is_active |= {x._array.tensor: x._array.tensor.dtype.is_float for x in tracers if x._array.tensor}

    def _note_input(self, array: Array, given: Any, value: Any) -> None:
        array.variable = None
        if not array.tensor:
            array.real = value
            return
        needs_grad = tensors.is_tensor(given) and tensors.needs_grad(given)
        self.inputs[array], self._known[array.tensor], self._is_active[array.tensor] = array.tensor, value, needs_grad
        self.feeds_autograd |= needs_grad

    def _parameter(self, dtype: np.dtype, shape: Sequence[int], given: Input) -> Array:
        dims, kind = self.symbols.fixed(shape), arrays.known_dtype(dtype)
        return Array(
            dtype, dims, kind and Tensor(self.symbols, "parameter", (), kind, dims, given), None, False, self.on_host
        )

    def own(self, value: Any) -> Any:
        if isinstance(value, Number) and value._trace is not self:
            return value._trace.pin(value)
        if is_tracer(value) and value._trace is not self and not value._trace.is_open:
            value = value._trace.real(value)
        if (value._trace is not self) if is_tracer(value) else type(value) is not np.ndarray and leaves.is_array(value):
            key = id(value._array if is_tracer(value) else value)
            if key not in self._adopted:
                self._adopted[key] = value, self.adopted(value)
            return self._adopted[key][1]
        return value

    def _constant(self, value: Any) -> Tracer:
        snapshot = Snapshot(value)
        array = self._parameter(snapshot.array.dtype, snapshot.array.shape, Input("constant", LAST, snapshot))
        array.is_scalar = isinstance(value, np.generic)
        if array.tensor:
            self._known[array.tensor] = snapshot.array
        else:
            array.real = value
        return self.tracer(array)

    def _sharers(self, root: Array) -> list[Array]:
        pairs = [(a(), b()) for a, b in self._reshapes]
        return [other for pair in pairs for own, other in (pair, pair[::-1]) if own is root and other]

    # ---- Where Python needs values ----

    def values(self, tracer: Tracer, what: str) -> Any:
        if (x := tracer._array.tensor) and self._flows(x) and (what not in _HARMLESS or self._is_lost(what)):
            raise sites.cannot_trace(f"{what} would take a value out of the gradient", "keep it as an array")
        self.forbid_replay(f"{what} needs an array's values")
        found = self._value(tracer)
        if is_tracer(found):
            return found._trace.values(found, what)
        if device.library_of(found):
            from kgen.frontend.tracing.devices import values_of

            found = values_of(found)
        return np.array(found)[()] if tracer._array.is_scalar else np.array(found)

    def _compute(self, found: Sequence[Array]) -> None:
        """Each is computed as its values are asked for."""

    def real(self, tracer: Tracer) -> Any:
        """Of one that outlives the call."""
        if (x := tracer._array.tensor) and self._flows(x) and self._is_lost("keeping"):
            raise sites.cannot_trace("autograd cannot follow a value that is kept and not returned", "return it")
        return self._value(tracer)

    def memory(self, tracer: Tracer) -> Any:
        found = self.values(tracer, "a plain array")
        found.flags.writeable = False
        return found

    def give_up(self, reason: str) -> None:
        self.forbid_replay(reason)

    def forbid_replay(self, reason: str) -> None:
        if self._is_pure:
            raise sites.cannot_trace(reason, "do that outside the function")
        super().forbid_replay(reason)

    def _is_lost(self, what: str) -> bool:
        return what == "keeping" and self.feeds_autograd

    def _flows(self, x: Tensor) -> bool:
        for each in walk([x], self._is_active.__contains__):
            self._is_active[each] = each.dtype.is_float and any(self._is_active[arg] for arg in each.args)
        return self._is_active[x]

    def _value(self, tracer: Tracer) -> Any:
        """What it takes on the way is kept too, so that a loop's tests don't each start from the beginning."""
        if not tracer._array.tensor:
            return tracer._array.real
        if tracer._array.tensor not in self._known:
            if self.sites.is_in_loop():
                self.pending.flush()
            x, known = tracer._array.tensor, self._known
            order = list(walk([x], known.__contains__))
            wanted = list(dict.fromkeys([*(each for each in order if each.op in ("stored", "product")), x]))
            ends = dict.fromkeys(arg for each in order for arg in each.args if arg in known and arg.op != "parameter")
            given = {
                each: Tensor(self.symbols, "parameter", (), each.dtype, each.dims, Input("x", LAST, Given(known[each])))
                for each in ends
            }
            new = nodes.replaced([x], given, keeps_checks=True)
            program, inputs = self.program(
                [new[each] for each in wanted], [new[each] for each in order if each.op in nodes.ANCHORS]
            )
            known |= zip(wanted, self._outside(program, [self._detached(each) for each in inputs]), strict=True)
        found = self._known[tracer._array.tensor]
        return arrays.as_array(self.name, found) if tensors.is_tensor(found) and found.is_cpu else found

    def _outside(self, program: Program, inputs: Sequence[Any]) -> Any:
        outer = [x._trace for x in inputs if is_tracer(x) and x._trace.inner is self]
        for trace in outer:
            trace.inner = None
        try:
            return program(*inputs)
        finally:
            for trace in outer:
                trace.inner = self

    def _detached(self, source: Any) -> Any:
        if type(source) is Scalar:
            return source.value
        if type(source) is Snapshot:
            return source.array
        return tensors.detached(self.name, source.value) if type(source) is Given else self.leaves[source].taken.now

    # ---- The result ----

    def owner_of(self, array: Array) -> Array:
        """The one whose memory it may have, in the plain function."""
        root = array.root or array
        return next((x for x in self._sharers(root) if x in self.inputs), root)

    def suits_any_shape(self, outputs: Sequence[Tensor]) -> bool:
        given = {dim for x in self.inputs.values() for dim in self.symbols.settled(x.dims)}
        made = {dim for x in outputs for dim in self.symbols.settled(x.dims)}
        return made <= {None, *given} and not self.symbols.shows_shapes and not self.symbols.has_fixed_extents

    def program(
        self, outputs: Sequence[Tensor], anchors: Sequence[Tensor], first: Sequence[Tensor] = ()
    ) -> tuple[Program, list[Any]]:
        """With the source of each input. They start with those that are `first`, whether it reads them or not."""
        roots, sources = [*first, *outputs, *(x for x in anchors if x.op == "check")], dict[tuple[Any, Any], Tensor]()
        own: dict[Tensor, Tensor] = {}
        for x in (x for x in walk(roots) if x.op == "parameter"):
            name, _, source = x.attribute
            if type(source) is Snapshot and not self.on_host:
                own[x] = Tensor(self.symbols, "array", (), x.dtype, x.dims, source)
            else:
                fresh = Tensor(self.symbols, "parameter", (), x.dtype, x.dims, Input(name, len(sources), len(sources)))
                own[x] = sources.setdefault((source, x.dtype), fresh)
        new = nodes.replaced(roots, own, keeps_checks=True)
        made = programs.program(
            self.settings.options,
            list(sources.values()),
            [new[x] for x in outputs],
            [new[x] for x in anchors if x in new],
        )
        return made, [source for source, _ in sources]
