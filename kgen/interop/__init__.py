"""Libraries whose arrays have labels, or an evaluator of their own. Each is loaded when one of those is first seen."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from kgen.function import Backend, Labeller, register_backend, register_labeller, torch_hooks
from kgen.locks import delays_forks


@cache
@delays_forks
def _dask() -> Backend:
    from kgen.interop.dask import Dask

    return Dask()


@cache
@delays_forks
def _pandas() -> Labeller:
    from kgen.interop.labelled import calls, pandas

    return partial(calls.call, pandas.Pandas)


@cache
@delays_forks
def _xarray() -> Labeller:
    from kgen.interop.labelled import calls, xarray

    return partial(calls.call, xarray.Xarray)


@cache
@delays_forks
def _autograd() -> Callable[..., Any]:
    from kgen.interop.torch import autograd

    return autograd.call


def _compiled(handle: Any, *operands: Any) -> Any:
    """torch.compile reads this one, and makes its import for real."""
    from kgen.interop.torch import compiled

    return compiled.call(handle, operands)


torch_hooks.update(autograd=lambda *given: _autograd()(*given), compiled=_compiled)
register_backend("dask.array", "Array", _dask)
register_labeller("pandas", ["Series", "DataFrame", "Categorical", "CategoricalIndex"], _pandas)
register_labeller("xarray", ["DataArray", "Dataset"], _xarray)
