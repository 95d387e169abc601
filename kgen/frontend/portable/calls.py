"""From a call of a fused function to its routine."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.errors import TraceError
from kgen.frontend import signatures
from kgen.frontend.interfaces import Call, NoInterfaceError
from kgen.frontend.numpy import values
from kgen.frontend.portable.lowering import Lowering
from kgen.frontend.portable.numbers import Numbers
from kgen.frontend.portable.tracing import Portable
from kgen.frontend.scope.sandbox import Sandbox
from kgen.frontend.tracing import calls, errstate, graphs, templates
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.sites import Sites
from kgen.frontend.tracing.tracers import is_tracer
from kgen.ir.dtypes import FLOAT32
from kgen.runtime import arrays
from kgen.runtime.recorder import Recorder
from kgen.schedule.routines import MOST_AXES, Name, Operand, Routine, apply
from kgen.spec.fields import MAX_OPERANDS


def routine_of(call: Call, label: str) -> Routine:
    """Raises NoInterfaceError. The arrays that are no arguments are constants, and NumPy does the work on those."""
    fused, count = call.function, len(call.values) - len(call.keywords)
    args, kwargs = call.values[:count], dict(zip(call.keywords, call.values[count:], strict=True))
    recorder = Recorder(fused.name, fused.library, (*args, kwargs or None, None))
    scope = fused.survey(recorder)
    if reason := scope.obstacle or scope.effect:
        raise NoInterfaceError(reason)
    leaves = [leaf for leaf in scope.leaves if leaf.node.in_arguments]
    settings = fused.settings(scope)._replace(options=fused.options._replace(specialises=False), strict=True)
    numbers = [*scope.reads.numbers, *((type(number), number) for number in scope.numbers)]
    trace = Portable(recorder, leaves, settings, Sites(numbers, True))
    constants = {x.node: trace.traced(x.node.value, is_read_only=True) for x in scope.leaves if not x.node.in_arguments}
    sandbox = Sandbox(scope, calls.proxies_for(trace, scope) | constants, copies_all=True)
    try:
        trace.sites.root = sys._getframe()
        with warnings.catch_warnings(action="ignore"):
            results = _results(trace, errstate.quietly(sandbox.call))
        if changed := next(sandbox.changed(), None):
            raise NoInterfaceError(f"it changes {changed.name or 'a global'}")
        if trace.reason:
            raise NoInterfaceError(trace.reason)
        return _routine(trace, results, label, signatures.spell(fused.name, args, kwargs))
    except NoInterfaceError:
        raise
    except Exception as error:  # the function runs in Python, so it is this trace that cannot follow it
        raise NoInterfaceError(error.problem if isinstance(error, TraceError) else str(error)) from None
    finally:
        sandbox.release()


def _results(trace: Portable, result: Any) -> list[Array]:
    """Each has a variable."""
    found = []
    for item in (item for item in templates.items(result, records=True) if item is not None):
        if is_tracer(item) and not item._array.root:
            found.append(item._array)
        else:
            tensor = values.as_tensor(trace.symbols, graphs.operand(trace, item)).copied()
            found.append(trace.pending.add(new_array(tensor, [item._array] if is_tracer(item) else [], True)))
    trace.pending.flush(found)
    return found


def _routine(trace: Portable, results: Sequence[Array], label: str, spelled: str) -> Routine:
    leaves, steps = trace.leaves, trace.pending.all_steps()

    def lowered(places: dict[int, int]) -> tuple[Numbers, Lowering]:
        lowering = Lowering(numbers := Numbers(trace.symbols, [leaf.node.name for leaf in leaves]))
        for k in (k for k in places if leaves[k].array is not None):
            lowering.take(k, apply("kgen_argument", Name("call"), places[k]))
        outputs = [
            (x.variable.ref, apply("kgen_output", Name("call"), k, len(x.dims), numbers.shape(x.dims)))
            for k, x in enumerate(results, len(places))
        ]
        lowering.run(steps, outputs)
        return numbers, lowering

    read = lowered({k: k for k in range(len(leaves))})[0].numbers_read()  # the other numbers are built in
    places = {k: place for place, k in enumerate(k for k, x in enumerate(leaves) if x.array is not None or k in read)}
    numbers, lowering = lowered(places)
    narrow = {k for k, kinds in lowering.read_as.items() if all(kind.working == FLOAT32 for kind in kinds)}
    checks, dtypes = numbers.checks(places, narrow)
    dtypes |= {k: arrays.dtype_of(leaves[k].array.dtype) for k in places if k not in dtypes}
    inputs = [Operand(leaves[k].node.name, dtypes[k], k in lowering.written) for k in places]
    outputs = [Operand(f"out{k if len(results) > 1 else ''}", x.tensor.dtype) for k, x in enumerate(results)]
    if not (outputs or lowering.written) or not 0 < len(inputs) <= MAX_OPERANDS - len(outputs):
        raise NoInterfaceError(f"it needs an input, a result or a write, and at most {MAX_OPERANDS} arrays")
    if any(len(x.dims) > MOST_AXES for x in results) or any(np.ndim(x.array) > MOST_AXES for x in leaves):
        raise NoInterfaceError(f"it has an array of more than {MOST_AXES} axes")
    shapes, options, kernels = numbers.shapes(places), signatures.without_extents(spelled), [*lowering.kernels.values()]
    return Routine(label, options, *shapes, inputs, outputs, checks, lowering.views, lowering.steps(), kernels)
