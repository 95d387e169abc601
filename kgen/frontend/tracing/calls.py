"""A call of a fused function on tracers, from its sandbox to its result and its plan."""

import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kgen.frontend.numpy import values
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.scope.nodes import Kind, Node, Scope
from kgen.frontend.scope.sandbox import Sandbox
from kgen.frontend.scope.unwrapping import Unwrapper
from kgen.frontend.tracing import errstate, graphs, plain, templates
from kgen.frontend.tracing.arrays import Array, kept_by
from kgen.frontend.tracing.pending import Write
from kgen.frontend.tracing.plans import Plan, Ref, Symbol
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Intercepted, Number, Proxy, Tracer, is_tracer
from kgen.ir import dtypes
from kgen.runtime import arrays, tensors

NOT_RUN = object()  # for a result that a replay of the plan has yet to give


class _NotNewError(Exception):
    """A later call could not make such a result anew."""


def call(trace: Trace, scope: Scope, out: Any) -> tuple[Any, Plan | None]:
    """The result, and a plan if later calls may replay it. A rehearsal changes nothing, and has no result."""
    proxies = proxies_for(trace, scope)
    sandbox, trace.sites.root = Sandbox(scope, proxies, copies_all=bool(trace.report)), sys._getframe()
    if reason := scope.obstacle or scope.effect:
        trace.forbid_replay(reason)
    try:
        try:
            result = errstate.quietly(sandbox.call)
            if changed := next(sandbox.changed(), None):
                trace.forbid_replay(f"it changes {changed.name or 'a global'}")
            if scope.out and (delivered := _delivered(trace, result, [proxies[x] for x in scope.out])) is not None:
                result, out = delivered, None
            elif scope.out:
                trace.forbid_replay("no kernel can write its results to out=")
            plan = _plan(trace, result, scope, sandbox) if trace.is_open else None
        except BaseException as error:
            if not trace.report:
                with suppress(KeyError):  # a kernel could not be built or run, so there are no values to hand back
                    _end(trace, sandbox)(error)
            raise
        if trace.report:
            trace.pending.lower()
        if trace.report or (plan and not trace.pending.has_run and not trace.backend):
            return NOT_RUN, plan
        result = _end(trace, sandbox)(result)
        return (result if out is None else plain.deliver(trace.name, result, out)), plan
    finally:
        sandbox.release()
        trace.release()


def proxies_for(trace: Trace, scope: Scope) -> dict[Node, Any]:
    proxies = {leaf.node: trace.proxy(k) for k, leaf in enumerate(trace.leaves)}
    for node in (node for node in scope.nodes if node.kind == Kind.LIBRARY):
        if not (scope.reads.compares_identity and node in scope.direct):
            proxies[node] = Intercepted(trace, trace.settings.service(node.value))
    if not scope.reads.tests_classes:  # so that np.ndarray(shape) is traced as np.empty is
        made = (node for node in scope.nodes if node.value is np.ndarray and node not in scope.direct)
        proxies |= {node: Intercepted(trace, np.ndarray) for node in made}
    return proxies


def _delivered(trace: Trace, result: Any, outs: Sequence[Any]) -> Any:
    """Has kernels write to `out=`. None if they cannot."""
    make, items = plain.results_in(result)
    if len(items) != len(outs):
        raise ValueError(f"{trace.name}: out must hold {len(items)} array{'s' * (len(items) > 1)}, not {len(outs)}")
    if not trace.is_open:
        return None
    if trace.pending.postponed:
        trace.pending.flush()
    try:
        made = [values.as_tensor(trace.symbols, graphs.operand(trace, item)) for item in items]
    except NoKernelError:
        return None
    for tensor, out in zip(made, outs, strict=True):
        arrays.check_shape(trace.name, values.placeholder(out._array.tensor), tensor.shape)
        arrays.check_cast(trace.name, tensor.dtype, out.dtype)
        trace.symbols.broadcast([tensor.dims, out._array.dims])
    if not trace.reason:  # nothing else can have kept them
        trace.pending.forget([item._array for item in items if is_tracer(item)])
    for out in outs:
        trace.note_write(out._array)
    writes = [Write(out._array, None, tensor) for out, tensor in zip(outs, made, strict=True)]
    trace.pending.postponed = writes, kept_by([item._array for item in items if is_tracer(item)])
    trace.pending.flush()
    return make(*outs)


def _plan(trace: Trace, result: Any, scope: Scope, sandbox: Sandbox) -> Plan | None:
    seen, exported = set(sandbox.originals()), dict[Array, Any]()

    def check(value: Any) -> Any:
        if isinstance(value, Tracer | Number) and value._trace is trace:
            found.extend([value._array] if isinstance(value, Tracer) else [])
        elif not all(map(templates.is_constant, value if type(value) is tuple else [value])):
            if id(value) in seen or not templates.opened(value, records=True):
                raise _NotNewError
            seen.add(id(value))
        return value

    def refer(value: Any) -> Any:
        if isinstance(value, Number):
            return Symbol(value._symbol)
        return _exported(trace, value._array, exported) if is_tracer(value) else value

    found: list[Array] = []
    try:
        templates.template_of(result, check, records=True)
    except (_NotNewError, RecursionError):
        trace.forbid_replay("it returns an object that is not new, or is no container of arrays")
    if scope.reads.catches and trace.has_steps:
        trace.forbid_replay("it can catch an exception from a step")
    trace.pending.flush(found)  # so that a kernel has its outputs in the order of the results
    if trace.reason:
        return None
    template = templates.template_of(result, refer, records=True)
    return Plan(trace.symbols, trace.pending.all_steps(), template, trace.needs_quiet)


def _exported(trace: Trace, array: Array, made: dict[Array, Any]) -> Ref:
    """A variable that has it as the caller gets it."""
    ref: Ref = array.variable.ref
    if ref < len(trace.leaves):
        return ref if type(trace.leaves[ref].node.value) is list else trace.given(ref)
    if array.in_numpy and array not in made:
        if trace.has_tensors:
            is_new = not array.is_shared and dtypes.is_numpys(array.dtype)
            made[array] = trace.pending.call(sys.modules["torch"].from_numpy if is_new else tensors.from_array, ref)
        elif array.is_scalar and not array.variable.holds_scalar:
            made[array] = trace.pending.call(operator.getitem, ref, ())
    return made[array].ref if array in made else ref


def _end(trace: Trace, sandbox: Sandbox) -> Unwrapper:
    """Closes the trace, and hands the function's changes back."""
    export, exported = plain.exporter(trace.leaves), dict[int, Any]()

    def leaf(value: Any) -> Any:
        real = trace.plain(value) if isinstance(value, Proxy) else value
        return exported.setdefault(id(real), export(real)) if isinstance(real, np.ndarray | np.generic) else real

    trace.close()
    unwrap = Unwrapper(leaf, sandbox.originals())
    sandbox.write_back(unwrap)
    plain.write_lists_back(trace.leaves)
    return unwrap
