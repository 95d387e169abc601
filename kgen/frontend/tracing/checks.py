"""Raises the errors that depend on an array's values, such as a bad index: at once, or on Dask when it is computed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kgen.frontend.numpy.values import Check
from kgen.frontend.tracing import sites
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.trace import Trace
from kgen.ir.tensor import Tensor
from kgen.runtime import device


def checked(trace: Trace, result: Tensor, check: Check, found: list[Array]) -> Tensor:
    """The result, to be read in its place. What that needs is added to `found`."""
    if trace.settings.is_generic:
        raise sites.cannot_trace("Python checks its arrays' values in each call", "")
    pending, trace.has_steps = trace.pending, True
    numbers = [new_array(x, found, trace.on_host) for x in check.numbers]
    pending.compute(numbers)
    refs = [x.variable.ref for x in numbers]
    if not trace.backend:
        verify = check.verify if trace.settings.has_values else partial(_indices_only, check.verify)
        pending.call(verify if trace.on_host else partial(_on_host, verify), *refs)
        pending.run()
        return result
    pending.compute([array := new_array(result, found, False)])
    found.append(pending.hold(array, pending.call(trace.backend.checked, array.variable.ref, *refs, check.verify)))
    return array.tensor  # type: ignore[no-any-return]


def _indices_only(verify: Callable[..., None], *numbers: Any) -> None:
    """Zeros in place of labels leave groups empty, which is no fault of the function's."""
    with suppress(ValueError):
        verify(*numbers)


def _on_host(verify: Callable[..., None], *numbers: Sequence[Any]) -> None:
    from kgen.frontend.tracing import devices

    verify(*(devices.values_of(x) if device.library_of(x) else x for x in numbers))
