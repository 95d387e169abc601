"""A call of a fused function that is left to NumPy, and what any call needs to hand real arrays back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kgen.frontend.scope.nodes import Leaf, Scope
from kgen.frontend.scope.sandbox import Sandbox
from kgen.frontend.scope.unwrapping import Unwrapper
from kgen.frontend.tracing import errstate, templates
from kgen.frontend.tracing.tracers import is_tracer
from kgen.runtime import arrays, tensors


def call(name: str, scope: Scope, out: Any) -> Any:
    """The function sees other libraries' arrays, and lists of numbers, as NumPy's."""
    converted = [leaf for leaf in scope.leaves if is_converted(leaf) and not leaf.is_out]
    sandbox = Sandbox(scope, {leaf.node: leaf.array for leaf in converted})
    before = [(leaf, leaf.array.tobytes()) for leaf in converted if tensors.is_tensor(leaf.node.value)]
    unwrap = Unwrapper(exporter(scope.leaves), sandbox.originals())
    try:
        result = sandbox.call() if errstate.is_touched(scope.reads.attributes) else errstate.quietly(sandbox.call)
    finally:
        if converted:
            sandbox.write_back(unwrap)
            write_lists_back(converted)
        sandbox.release()
        for leaf in (leaf for leaf, content in before if content != leaf.array.tobytes()):
            tensors.note_written(leaf.node.value)
    return deliver(name, result, out) if out is not None else unwrap(result) if converted else result


def deliver(name: str, result: Any, out: Any) -> Any:
    """Copies results to the arrays in `out=`, which they may overlap."""
    (make, items), outs = results_in(result), list(out) if type(out) in (tuple, list) else [out]
    if any(map(is_tracer, outs)):  # the call is part of another's trace
        for item, target in zip([np.copy(item) for item in items], outs, strict=True):
            np.maximum(item, item, out=target)  # a copy that checks dtypes, and joins the graph
        return make(*outs)
    targets, made = arrays.as_targets(name, out, len(items)), [np.array(arrays.as_array(name, x)) for x in items]
    for array, target in zip(made, targets, strict=True):
        arrays.check_shape(name, target, array.shape)
        arrays.check_cast(name, arrays.dtype_of(array.dtype), target.dtype)
    for array, target, given in zip(made, targets, outs, strict=True):
        errstate.quietly(np.copyto, target, array, casting="unsafe")
        if tensors.is_tensor(given):
            tensors.note_written(given)
    return make(*outs)


def results_in(result: Any) -> tuple[Callable[..., Any], list[Any]]:
    """Those that `out=` has an array for, and a function that puts others in their places."""
    return templates.opened(result, records=True) or (lambda only: only, [result])


def is_converted(leaf: Leaf) -> bool:
    return leaf.array is not None and not isinstance(leaf.node.value, np.ndarray | np.generic)


def write_lists_back(leaves: Sequence[Leaf]) -> None:
    for leaf in leaves:
        if type(given := leaf.node.value) is list and np.asarray(given).tobytes() != leaf.array.tobytes():
            given[:] = leaf.array.tolist()


def exporter(leaves: Sequence[Leaf]) -> Callable[[Any], Any]:
    """Gives an array as the caller gets it: its own for a view of that, and a tensor if it has passed any."""
    own = [leaf for leaf in leaves if leaf.array is not None and type(leaf.node.value) is not list]
    given = {id(array): leaf.node.value for leaf in own for array in (leaf.array, leaf.node.value)}
    as_tensors = any(tensors.is_tensor(leaf.node.value) and leaf.node.in_arguments for leaf in leaves)
    return lambda value: given.get(
        id(value), tensors.from_array(value) if as_tensors and id(value) not in given else value
    )
