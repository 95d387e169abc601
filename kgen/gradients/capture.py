"""A trace that runs nothing, and keeps a whole call as one graph. A write makes an array stand for a new tensor."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn
from weakref import ref as weak

import numpy as np

from kgen.frontend.numpy import creation, dispatch, values
from kgen.frontend.numpy import indexing as numpy_indexing
from kgen.frontend.numpy.dispatch import Lowered
from kgen.frontend.numpy.values import NoKernelError, Scalar, Snapshot
from kgen.frontend.scope import leaves, libraries
from kgen.frontend.tracing import graphs, pytorch, queries, sites, steps, templates, views, writes
from kgen.frontend.tracing.arrays import Array
from kgen.frontend.tracing.operations import Tracing
from kgen.frontend.tracing.pending import Pending
from kgen.frontend.tracing.tracers import Intercepted, Number, Tracer, is_tracer
from kgen.gradients import indexing, nodes, products, programs, running
from kgen.gradients.programs import Program
from kgen.ir import sections
from kgen.ir.dtypes import FLOAT32
from kgen.ir.tensor import LAST, Input, Tensor, walk
from kgen.runtime import arrays, device, tensors
from kgen.spec.model import Diag, Mesh
from kgen.transforms import demands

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


class Capture(Tracing):
    def start(self, *, is_pure: bool = False) -> None:
        self._is_pure = is_pure
        self.pending.__class__, self.anchors = _Unflushed, list[Tensor]()
        self.pending.anchors = self.anchors  # type: ignore[attr-defined]
        self.inputs: dict[Array, Tensor] = {}  # the caller's arrays, each with its parameter
        self.feeds_autograd = False
        self._is_active: dict[Tensor, bool] = {}  # whether a gradient could flow through it
        self._known: dict[Tensor, Any] = {}  # values that have been worked out for Python
        self._adopted: dict[int, tuple[Any, Tracer]] = {}
        self._reshapes: list[tuple[weak[Array], weak[Array]]] = []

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

    # ---- Operations ----

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.inner:
            return self.inner.apply(function, args, kwargs)
        if not self.is_open:
            return steps.plainly(self, function, args, kwargs)
        if function is operator.setitem and views.is_assigned_back(*args):
            return None
        self.begin()
        args, kwargs = templates.mapped((tuple(args), dict(kwargs)), self.own)
        if (answer := queries.answer(self, function, args, kwargs)) is not None:
            return answer
        tracers = [x for x in templates.items((*args, *kwargs.values())) if is_tracer(x)]
        if self.has_tensors and tracers:
            pytorch.check_function(function)
        if isinstance(getattr(function, "spec", None), Mesh | Diag):
            return indexing.of_op(self, function, args)
        if function is np.diag and tracers:
            return indexing.diag(self, *args, **kwargs)
        try:
            if tracers or function in creation.FUNCTIONS:
                return self._recorded(function, args, kwargs, tracers)
        except NoKernelError:
            if function in (operator.getitem, operator.setitem, np.add.at) and (key := self._decided(args[1])):
                return self.apply(function, (args[0], key, *args[2:]), kwargs)
        return self._library_step(function, args, kwargs, tracers)

    def _recorded(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], tracers: Sequence[Any]) -> Any:
        found = [x._array for x in tracers]
        if function in graphs.ASSIGNMENTS:
            return self._write(found[0], graphs.assignment(self, function, args, kwargs, found))
        if function is operator.imatmul:
            args[0][...] = args[0] @ args[1]
            return args[0]
        if rule := products.FUNCTIONS.get(dispatch.function_of(function)):
            results, make, outs = [Lowered(self._product(rule, args, kwargs))], None, list[int]()
        else:
            results, make, outs, function = graphs.operation(self, function, args, kwargs)
        results = [x._replace(result=nodes.checked(x.result, x.check, self.anchors)) for x in results]
        self._note([x.result for x in results])
        if outs:
            for update in writes.to_outs(self, results, outs, function, found):
                self._write(found[update.place], update)
            return tracers[outs[0]] if len(outs) == 1 else tuple([tracers[k] for k in outs])
        if not results[0].is_view or not is_tracer(args[0]) or found[0].is_scalar:
            return graphs.making(results, make, found)(self, found)
        key = views.key_of(function, args)
        made = [self.tracer(self._view(found[0], x, key)) for x in results]
        return make(made) if make else made[0]

    def _product(self, rule: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
        def multiply(a: Tensor, b: Tensor) -> Tensor:
            dtype = FLOAT32 if self.on_host and a.dtype.working != a.dtype else a.dtype  # BLAS has no 16-bit floats
            return nodes.product(a.cast(dtype), b.cast(dtype), self.anchors).cast(a.dtype)

        count = 1 if rule is products.trace else len(args) if rule is products.einsum else 2
        given = [graphs.operand(self, x) for x in args]
        given[:count] = [x if type(x) is str else values.as_tensor(self.symbols, x) for x in given[:count]]
        options = {key: graphs.operand(self, x) for key, x in kwargs.items()}
        return dispatch.call(rule.__name__, rule, [multiply, *given], options)  # type: ignore[no-any-return]

    def _view(self, base: Array, made: Lowered, key: Any) -> Array:
        """A reshape may be a view or a copy, so it is an error to write to one of two that share."""
        if made.result.op != "reshape":
            view = base.viewed(made.result, np.copy, (), key)
            view.is_read_only |= made.is_read_only
            return view
        array, root = Array(base.dtype, made.result.dims, made.result, None, False, self.on_host), base.root or base
        self._reshapes = [pair for pair in self._reshapes if all(each() for each in pair)]
        sharers = [root, *self._sharers(root)]
        self._reshapes += [(weak(array), weak(other)) for other in sharers]
        return self.pending.add(array)

    def _sharers(self, root: Array) -> list[Array]:
        pairs = [(a(), b()) for a, b in self._reshapes]
        return [other for pair in pairs for own, other in (pair, pair[::-1]) if own is root and other]

    def _write(self, array: Array, change: writes.Update | writes.Scatter) -> None:
        root = array.root or array
        if array.is_read_only:
            raise ValueError(f"{self.name}: assignment destination is read-only")
        if self._sharers(root):
            raise sites.cannot_trace("there is no gradient through a write to a reshape's memory", "copy the reshape")
        if isinstance(change, writes.Scatter):
            gather, check, _ = numpy_indexing.gathered(change.selection)
            (table, *indices), value = gather.args, nodes.checked(change.tensor, check, self.anchors)
            new = nodes.scattered(table, value, indices, change.adds, self.anchors)
            part = demands.source(table, [root.tensor])[1]
        else:
            new, part = change.tensor, change.part or sections.whole(root.tensor.shape)
        made = nodes.updated(root.tensor, part, new, self.anchors)
        self._note([made])
        root.become(made, None)
        self.pending.add(root)

    def _decided(self, key: Any) -> tuple[Any, ...] | None:
        """With indices for its masks and numbers for its single elements, if it has any."""
        given, found = key if type(key) is tuple else (key,), list[Any]()
        for x in given:
            if (is_tracer(x) or type(x) in (np.ndarray, list)) and np.ndim(x) and self.traced(x).dtype == bool:
                found += np.nonzero(self.plain(x))
            else:
                found.append(templates.mapped(x, lambda each: int(each) if is_tracer(each) and not each.ndim else each))
        return tuple(found) if any(map(operator.is_not, templates.items(given), templates.items(found))) else None

    def _library_step(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], tracers: Sequence[Any]
    ) -> Any:
        """It is made at once, and its results are constants. If a gradient reaches one, that is an error."""
        name, outcome = dispatch.name_of(function), steps.effects_of(function, args, kwargs)
        if tracers or not outcome.is_stable:
            self.forbid_replay(f"it calls {name}")
        if tracers and libraries.is_third_party(function):  # it may well be NumPy code
            return function(*args, **kwargs)
        if any(map(is_tracer, outcome.written or ())):
            self._refuse(f"{name}, which writes to an array")
        active = [x._array.tensor for x in tracers if x._array.tensor and self._flows(x._array.tensor)]
        given = templates.mapped((args, kwargs), partial(self._for_library, outcome.written is None))
        for owner in [x for x in templates.items(given) if device.library_of(x)][:1]:
            function = steps.on_device(function, owner)
        return templates.mapped(function(*given[0], **given[1]), partial(self._result, name, active))

    def _for_library(self, may_write: bool, value: Any) -> Any:
        """A write by a function that kgen doesn't know would be lost, so it is made to fail."""
        if not is_tracer(value):
            return self.plain(value)
        found = self._value(value)
        found = found._trace.values(found, "a library") if is_tracer(found) else found
        if type(found) is np.ndarray and may_write:
            (found := found.view()).flags.writeable = False
        return found

    def _result(self, name: str, active: Sequence[Tensor], result: Any) -> Any:
        if not (type(result) is np.ndarray or device.library_of(result) or (active and isinstance(result, np.inexact))):
            if active and not (templates.is_constant(result) and not isinstance(result, float | complex)):
                self._refuse(name)
            return Intercepted(self, result) if libraries.is_service(result) else result
        made = self.adopted(result, name) if device.library_of(result) else self._constant(result)
        self.inputs.pop(made._array, None)
        if active and not (x := made._array.tensor):
            self._refuse(name)
        if active and x.dtype.is_float:
            made._array.become(Tensor(self.symbols, "opaque", (x, *active), x.dtype, x.dims, name), None)
            made._array.tensor.line = sites.line()
        return made

    def _constant(self, value: Any) -> Tracer:
        snapshot = Snapshot(value)
        array = self._parameter(snapshot.array.dtype, snapshot.array.shape, Input("constant", LAST, snapshot))
        array.is_scalar = isinstance(value, np.generic)
        if array.tensor:
            self._known[array.tensor] = snapshot.array
        else:
            array.real = value
        return self.tracer(array)

    def _note(self, results: Sequence[Tensor]) -> None:
        line = sites.line() or False
        new = list(walk(results, lambda x: x.line is not None))
        self.costs.add(graphs.work_of(self, results), False)
        for x in new:
            x.line = line

    def inlined(self, program: Program, inputs: Sequence[Any]) -> tuple[Any, ...]:
        inputs = [self.own(x) for x in inputs]
        extents, made = running.extents_for(self, program, inputs), list[Tensor]()
        for k, (node, line) in enumerate(zip(program.graph.nodes, program.lines, strict=True)):
            if node.op == "parameter":
                made.append(values.as_tensor(self.symbols, graphs.operand(self, inputs[k]), node.dtype))
                continue
            made.append(x := nodes.tensor_of(self.symbols, node, [made[arg] for arg in node.args], extents))
            x.line = line or False
            self.anchors += [x] * (x.op in nodes.ANCHORS)
        results = [Lowered(made[k].copied()) for k in program.graph.outputs]
        return graphs.making(results, tuple, [])(self, [])  # type: ignore[no-any-return]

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

    def _refuse(self, name: str) -> NoReturn:
        way_out = "write it with operations that have one, or do it outside the function"
        raise sites.cannot_trace(f"kgen has no gradient for {name}", way_out)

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
