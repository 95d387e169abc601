"""What a call of a fused function would do. It is made on copies, and runs only the kernels that Python waits for."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.frontend import history
from kgen.frontend.fused import Fused
from kgen.frontend.scope import leaves, libraries
from kgen.frontend.scope.nodes import Leaf
from kgen.frontend.tracing import calls
from kgen.frontend.tracing.report import Report
from kgen.function import backend_of
from kgen.runtime.device import DeviceArray
from kgen.runtime.recorder import Recorder, Value
from kgen.schedule.scheduler import Options


def rehearse(
    fused: Fused,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    options: Options | None = None,
    *,
    needs_values: bool = True,
) -> Report:
    """Without `needs_values`, zeros may stand in for the values, and do for those on a device."""
    keywords, report = dict(kwargs), Report(fused.name)
    out = None if fused.has_own_out else keywords.pop("out", None)
    recorder = Recorder(fused.name, fused.library, (*args, keywords or None, out))
    recorder.detaches = True
    scope = fused.survey(recorder)
    if reason := fused.why_plain(scope):
        report.reason, report.is_plain = reason, True
        return report
    copies, generators = [_copied(leaf, needs_values) for leaf in scope.leaves], dict[int, Any]()
    settings = fused.settings(scope)._replace(options=options or fused.options, service=lambda x: _apart(x, generators))
    settings = settings._replace(has_values=needs_values)
    trace = fused.trace(recorder, copies, settings, scope, scope.numbers, report)
    calls.call(trace, scope, out)
    is_elsewhere = any(leaves.is_elsewhere(leaf.taken.now) for leaf in scope.leaves)
    report.reason, report.is_plain = trace.reason, not is_elsewhere and history.is_better_plain(scope, trace)
    if any(backend_of(leaf.taken.now) for leaf in scope.leaves):
        report.reason = report.reason or "Dask's graph is built in each call"
    return report


def _apart(service: Any, copies: dict[int, Any]) -> Any:
    """A copy of a random generator, or the method of one."""
    owner = getattr(service, "__self__", service)
    if not libraries.is_generator(owner):
        return service
    copied = copy.deepcopy(owner, copies)
    return copied if owner is service else getattr(copied, service.__name__)


def _copied(leaf: Leaf, needs_values: bool) -> Leaf:
    """On the host. What is read-only needs no copy."""
    array = leaf.array
    if array is None or isinstance(leaf.taken.now, np.generic):
        return leaf
    if type(array) is DeviceArray and needs_values:
        from kgen.frontend.tracing.devices import values_of

        array = values_of(array.owner)
    elif leaves.is_elsewhere(leaf.taken.now):
        array = np.zeros(array.shape, array.dtype)
    elif array.flags.writeable:
        array = array.copy("K")
    return leaf._replace(taken=Value(array, leaf.taken.register), array=array)
