"""Library steps: operations that the arrays' own library does, on real arrays."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kgen.frontend.numpy import dispatch, effects, views
from kgen.frontend.numpy.effects import Effects
from kgen.frontend.scope import libraries
from kgen.frontend.tracing import keys, sites, templates
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.costs import Work
from kgen.frontend.tracing.plans import with_keywords
from kgen.frontend.tracing.report import Launched
from kgen.frontend.tracing.results import Results
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Intercepted, Number, Proxy, is_tracer
from kgen.function import Function
from kgen.runtime import arrays, device
from kgen.spec.model import Diag, Mesh

_GIVE_VIEWS = ("atleast_", "broadcast_arrays", "diag", "imag", "mT", "real", "unstack")  # and those that are probed


def library_step(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
    """`reason` says why no kernel does it. There is none for work that is too small for one."""
    operands, name = (*args, *kwargs.values()), dispatch.name_of(function)
    given = list(templates.items(operands))
    tracers = [x for x in given if is_tracer(x)]
    is_basic = function in (operator.getitem, operator.setitem) and keys.is_basic(args[1])
    is_element = is_basic and keys.picks_element(args[0], args[1])
    is_slice = is_basic and not is_element and function is operator.getitem
    is_kernel = isinstance(getattr(function, "spec", None), Mesh | Diag) and is_tracer(args[0]) and not trace.backend
    is_listed = bool(reason and tracers) and not is_slice and not is_kernel
    if not trace.on_host and tracers and libraries.is_third_party(function):  # it may well be NumPy code
        trace.forbid_replay(f"kgen cannot see into {name}")
        return function(*args, **kwargs)
    trace.refuse_if_strict(reason, is_listed and any(x._array.from_arguments for x in tracers))
    if trace.settings.is_generic and tracers:
        raise sites.cannot_trace("it takes a slice, or has a step that is no kernel", "")
    if not _can_follow(function, operands, given):
        trace.give_up(f"it hands {name} something that kgen cannot see into")
        if not trace.is_open:
            return plainly(trace, function, args, kwargs)

    outcome = effects_of(function, args, kwargs)
    may_share = not trace.backend or is_slice or function in views.PROBED or name.startswith(_GIVE_VIEWS)
    if trace.backend and any(is_tracer(x) and not x._array.in_numpy for x in outcome.written or ()):
        _check_lazy_write(function, args[0])
    _prepare(trace, tracers, outcome, may_share)
    if not outcome.is_stable or any(type(x) in (np.ndarray, Intercepted) for x in given):
        trace.forbid_replay(f"{name} may have effects, or results whose shapes depend on values")
    call = _in_library(function, tracers, is_basic and function is operator.getitem)
    parts = [_template(trace, x, outcome) for x in operands]
    variable = trace.pending.call(with_keywords(call, tuple(kwargs)), *parts, writes=bool(outcome.written))
    result = trace.pending.value(variable.ref)

    trace.needs_quiet |= not is_slice
    if is_listed and trace.report:
        trace.report.library_steps.append(name)
        trace.note(f"library step {name}: {reason}")
    if is_kernel:
        note_kernel(trace, function, args[0]._array)
    returned = Results(trace, name, given, outcome.written or (), may_share).traced(result, variable)
    if is_element and is_tracer(returned) and not returned._array.in_numpy:  # its library has given a view
        element = new_array(returned._array.tensor.copied(), [returned._array], False)
        element.is_scalar = True
        returned = trace.tracer(trace.pending.add(element))
    if trace.is_open:
        sizes = [math.prod(trace.symbols.shape(x._array.dims)) for x in tracers]
        trace.count(Work(1 if is_element else max(sizes, default=2)))
    return returned


def plainly(trace: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Once the trace is over."""
    if trace.has_tensors:
        for tracer in filter(is_tracer, effects_of(function, args, kwargs).written or ()):
            trace.note_write(tracer._array)
    result = function(*map(trace.plain, args), **{key: trace.plain(x) for key, x in kwargs.items()})
    return next((x for x in args if is_tracer(x) and x._array.real is result), result)


def device_view(function: Callable[..., Any]) -> Callable[..., Any]:
    from kgen.frontend.tracing import devices

    return partial(devices.view, function)


def copy(target: Any, source: Any) -> None:
    if device.library_of(target):
        from kgen.frontend.tracing import devices

        devices.copy(target, source)
    else:
        target[...] = source


def note_kernel(trace: Trace, op: Any, data: Array) -> None:
    """Of diag or a mesh op, which runs as a step of its own."""
    if trace.report:
        trace.pending.lower()
        kernel = op.kernel(arrays.placeholder((), data.dtype))
        trace.report.launched.append(Launched(kernel, (kernel.dtype,) * 2))
        trace.note(f"{op.spec.family} kernel {kernel.name}")


def _can_follow(function: Any, operands: Sequence[Any], given: Sequence[Any]) -> bool:
    """Not if the library could run the user's code, keep an array in an object, or change a list that holds tracers."""
    for x in given:
        if not (isinstance(x, Proxy) or type(x) is np.ndarray or templates.is_constant(x) or libraries.is_service(x)):
            return False
        if is_tracer(x) and x.dtype.hasobject:
            return False
    if function is print or isinstance(function, Function) or effects.is_numpys(function):
        return True
    return not any(type(x) in (list, dict) and _has_proxies(x) for x in operands)


def _has_proxies(value: Any) -> bool:
    return any(isinstance(x, Proxy) for x in templates.items(value))


def effects_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Effects:
    if isinstance(function, Function):
        written = templates.items(args[function.written])  # type: ignore[attr-defined]
        return Effects(True, [x for x in written if x is not None])
    return effects.of(function, args, kwargs, lambda x: is_tracer(x) or type(x) is np.ndarray)


def _check_lazy_write(function: Any, target: Any) -> None:
    """Dask has no views, and assigns to an array by changing its graph."""
    if function is not operator.setitem or target._array.is_shared:
        raise sites.cannot_trace("Dask cannot make this write to an argument or a view", "make a new array")


def _prepare(trace: Trace, tracers: Sequence[Any], outcome: Effects, may_share: bool) -> None:
    """Puts its arrays in memory, and before a write all others too. The plan then holds only for these shapes."""
    if not tracers:
        return
    if outcome.written is None or outcome.written:
        trace.pending.flush()
    for tracer in tracers:
        trace.pending.realise(tracer._array)
        tracer._array.is_shared |= may_share
    for tracer in filter(is_tracer, outcome.written or ()):
        trace.note_write(tracer._array)
    trace.has_steps = True
    trace.symbols.guarded.update(k for k, leaf in enumerate(trace.leaves) if leaf.array is not None)


def _template(trace: Trace, value: Any, outcome: Effects) -> Any:
    def leaf(x: Any) -> Any:
        if is_tracer(x):
            return trace.template(x._array)
        if isinstance(x, Number):
            return trace.symbols.pin(x._symbol)
        return x._target if type(x) is Intercepted else x

    return value if outcome.written is None and not _has_proxies(value) else templates.template_of(value, leaf)


def _in_library(function: Any, tracers: Sequence[Any], is_view: bool) -> Any:
    """Dask's arrays take NumPy's own functions, as kgen's ops take any."""
    elsewhere = next((x for x in tracers if not x._array.in_numpy), None)
    if elsewhere is None or elsewhere._trace.backend or isinstance(function, Function):
        return function
    return device_view(function) if is_view else on_device(function, elsewhere._trace.real(elsewhere))


def on_device(function: Any, owner: Any) -> Any:
    from kgen.frontend.tracing import devices

    if found := devices.library_function(function, owner):
        return found
    problem = f"neither kgen nor {device.library_of(owner)} has NumPy's {dispatch.name_of(function)} for a device"
    raise sites.cannot_trace(problem, "do that outside the fused function")
