"""Puts each operation into a whole call's graph. A write makes an array stand for a new tensor."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn
from weakref import ref as weak

import numpy as np

from kgen.frontend.numpy import creation, dispatch, values
from kgen.frontend.numpy import indexing as numpy_indexing
from kgen.frontend.numpy.dispatch import Lowered
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.scope import libraries
from kgen.frontend.tracing import graphs, pytorch, queries, sites, sizes, steps, templates, views, writes
from kgen.frontend.tracing.arrays import Array
from kgen.frontend.tracing.tracers import Intercepted, is_tracer
from kgen.gradients import indexing, nodes, products, running
from kgen.gradients.programs import Program
from kgen.gradients.whole import WholeTrace
from kgen.ir import sections
from kgen.ir.dtypes import FLOAT32
from kgen.ir.tensor import Tensor, walk
from kgen.runtime import device
from kgen.spec.model import Diag, Mesh
from kgen.transforms import demands


class Capture(WholeTrace):
    """What tracers call."""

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
        if (sized := sizes.sized(self, function, args, kwargs)) is not None:
            return sized
        tracers = [x for x in templates.items((*args, *kwargs.values())) if is_tracer(x)]
        if self.has_tensors and tracers:
            pytorch.check_function(function)
        if isinstance(getattr(function, "spec", None), Mesh | Diag):
            return indexing.of_op(self, function, args)
        if function in (np.array, np.asarray) and tracers and type(args[0]) in (list, tuple):
            return self.apply(function, (self.apply(np.stack, args[:1], {}), *args[1:]), kwargs)
        if function is np.diag and tracers:
            return indexing.diag(self, *args, **kwargs)
        try:
            if tracers or function in creation.FUNCTIONS:
                return self._recorded(function, args, kwargs, tracers)
        except NoKernelError:
            if function in (operator.getitem, operator.setitem, np.add.at) and (key := self._decided(args[1])):
                return self.apply(function, (args[0], key, *args[2:]), kwargs)
        return self._opaque_step(function, args, kwargs, tracers)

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
            dtype = FLOAT32 if self.on_host and a.dtype.is_storage else a.dtype  # BLAS has no storage floats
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

    def _opaque_step(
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

    def _refuse(self, name: str) -> NoReturn:
        way_out = "write it with operations that have one, or do it outside the function"
        raise sites.cannot_trace(f"kgen has no gradient for {name}", way_out)
