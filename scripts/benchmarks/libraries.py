"""Each workload in each library, written as its users would for speed.

A function here takes the operands, the indices and an array for the result, which it uses if the library can.
It returns the call to time, which gives the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import Array, Workload

Call = Callable[[], Any]


def _key(indices: dict[int, Array]) -> Any:
    """A mesh op's indices in NumPy's notation."""
    return np.ix_(*indices.values()) if len(indices) > 1 else tuple(indices.get(d, slice(None)) for d in (0, 1))


def with_kgen(work: Workload, operands: list[Any], indices: dict[int, Any], out: Any) -> Call:
    from kgen import ops

    x, y = operands[0], operands[-1]
    if work.op == "diag":  # like its peers, it is fastest with fresh zeros
        return partial(ops.diag, x)
    if work.op == "mesh":
        return partial(ops.mesh_indexing, x, indices, out=out)
    if work.op == "incr":
        return partial(ops.incr_mesh_indexing, x, y, indices)
    options: dict[str, Any] = {} if work.axis is None else {"axis": work.axis}
    if work.op == "cumsum":
        options["dtype"] = x.dtype
    return partial(getattr(ops, work.op), *operands, **options, out=out)


def with_numpy(work: Workload, operands: list[Any], indices: dict[int, Any], out: Any) -> Call:
    from scipy import special

    x, y = operands[0], operands[-1]
    if work.op in ("mesh", "incr"):
        key, ((axis, index), *others) = _key(indices), indices.items()
        if work.op == "incr":
            return lambda: np.add.at(x, key, y) or x  # type: ignore[func-returns-value]
        return (lambda: x[key]) if others else partial(x.take, index, axis, out, "wrap")
    if work.op in ("sum", "max", "argmax", "cumsum"):
        return partial(getattr(x, work.op), work.axis, out=out, **({"dtype": x.dtype} if work.op == "cumsum" else {}))
    calls: dict[str, Call] = {
        "diag": partial(np.diag, x),
        "gelu": lambda: np.multiply(x, special.ndtr(x, out=out), out=out),
        "sigmoid": partial(special.expit, x, out=out),
        "erf": partial(special.erf, x, out=out),
        "floor_div": partial(np.floor_divide, x, y, out=out)
        if x.dtype.kind == "i"
        else lambda: np.floor(x / y, out=out),
    }
    return calls.get(work.op) or partial(getattr(np, work.op), *operands, out=out)


def with_torch(work: Workload, operands: list[Any], indices: dict[int, Any], out: Any) -> Call:
    import torch

    tensors, result = [torch.as_tensor(array) for array in operands], torch.as_tensor(out)
    x, y = tensors[0], tensors[-1]
    if work.op in ("mesh", "incr"):
        (axis, index), *others = ((axis, torch.as_tensor(index)) for axis, index in indices.items())
        if not others:
            select = partial(torch.index_select, x, axis, index, out=result)
            return select if work.op == "mesh" else partial(x.index_add_, axis, index, y)
        key = (index[:, None], others[0][1])
        return (lambda: x[key]) if work.op == "mesh" else partial(x.index_put_, key, y, accumulate=True)
    calls: dict[str, Call] = {
        "argmax": partial(torch.argmax, x, work.axis, out=result),
        "sum": partial(torch.sum, x, work.axis, out=result),
        "max": partial(torch.amax, x, work.axis, out=result),
        "cumsum": partial(torch.cumsum, x, work.axis or 0, dtype=x.dtype, out=result),
        "diag": partial(torch.diag, x, out=result),
        "gelu": partial(torch.nn.functional.gelu, x, out=result),
        "floor_div": partial(torch.floor_divide, x, y, out=result),
    }
    if work.op == "floor_div" and x.is_floating_point():
        return lambda: torch.div(x, y, out=result).floor_()
    return calls.get(work.op) or partial(getattr(torch, work.op), *tensors, out=result)


def with_jax(work: Workload, operands: list[Any], indices: dict[int, Any], out: Any) -> Call:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", (out.itemsize == 8 and work.op != "argmax") or "64" in work.dtype)
    if work.transposed:  # JAX's arrays have no strides
        operands = [operands[0], operands[1].T]
    arrays = [jnp.array(array) for array in operands]
    if work.op in ("mesh", "incr"):
        key = _key(indices)
        places = [jnp.array(part) for part in key if not isinstance(part, slice)]

        def rebuilt(parts: list[Any]) -> tuple[Any, ...]:
            return tuple(part if isinstance(part, slice) else parts.pop(0) for part in key)

        if work.op == "mesh":
            get = jax.jit(lambda x, parts: x[rebuilt(parts)])
            return lambda: get(arrays[0], places).block_until_ready()
        add = jax.jit(lambda x, y, parts: x.at[rebuilt(parts)].add(y), donate_argnums=0)

        def incr() -> Any:
            arrays[0] = add(*arrays, places).block_until_ready()
            return arrays[0]

        return incr
    functions: dict[str, Callable[..., Any]] = {
        "add": lambda x, y: x + (y.T if work.transposed else y),
        "floor_div": jnp.floor_divide if "int" in work.dtype else lambda x, y: jnp.floor(x / y),
        "sigmoid": jax.nn.sigmoid,
        "erf": jax.lax.erf,
        "gelu": partial(jax.nn.gelu, approximate=False),
        "cumsum": partial(jnp.cumsum, axis=work.axis, dtype=work.dtype),
        **{op: partial(getattr(jnp, op), axis=work.axis) for op in ("sum", "max", "argmax")},
    }
    function = jax.jit(functions.get(work.op) or getattr(jnp, work.op))
    return lambda: function(*arrays).block_until_ready()


LIBRARIES = {"kgen": with_kgen, "numpy": with_numpy, "torch": with_torch, "jax": with_jax}


def expected(work: Workload, operands: list[Array]) -> Array:
    """The right result, with floats in float64."""
    wide = [np.array(array, np.float64 if array.dtype.kind == "f" else array.dtype) for array in operands]
    if work.op == "floor_div" and work.dtype.startswith("float"):  # the floor of the rounded quotient
        working = np.promote_types(work.dtype, np.float32)
        return np.asarray(np.floor(operands[0].astype(working) / operands[1].astype(working)), np.float64)
    return np.asarray(with_numpy(work, wide, work.indices(), None)())
