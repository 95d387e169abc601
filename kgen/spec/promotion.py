"""From the dtypes of a call's operands to those that its kernel works in."""

from collections.abc import Sequence

from kgen.ir import dtypes
from kgen.ir.dtypes import DType
from kgen.spec.model import Computation, Spec


def computed_in(spec: Computation, given: Sequence[DType], *, promote: bool = True) -> DType:
    common = dtypes.promote(*given)
    dtype = spec.resolve(common, promote=promote)
    if dtype is None:
        raise unsupported(spec, dtypes.default(common))
    return dtype


def unsupported(spec: Spec, dtype: DType) -> TypeError:
    return TypeError(f"{spec.name}: cannot take {dtype}; it takes {', '.join(map(str, spec.dtypes))}")
