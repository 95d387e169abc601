"""Libraries whose arrays have an evaluator of their own. Each is loaded when one of its arrays is first seen."""

from functools import cache

from kgen.function import Backend, register_backend
from kgen.locks import delays_forks


@cache
@delays_forks
def _dask() -> Backend:
    from kgen.interop.dask import Dask

    return Dask()


register_backend("dask.array", "Array", _dask)
