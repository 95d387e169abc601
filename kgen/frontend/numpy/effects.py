"""What a library step may write, and whether the dtypes and shapes of its results follow from its operands'."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.frontend.numpy.dispatch import IN_PLACE, UFUNCS, Method, name_of
from kgen.frontend.scope import libraries
from kgen.frontend.scope.libraries import Role
from kgen.frontend.tracing import templates

# By how many of their first arguments may be arrays. An array in any other place could decide a shape, or be `out`.
_READERS = {
    1: """T all amax amin angle any argmax argmin argpartition argsort array array_split asanyarray asarray
        ascontiguousarray asfortranarray astype average block broadcast_to cholesky column_stack concat concatenate conj
        conjugate copy count_nonzero cumprod cumsum det diag diagflat diagonal diff dstack eigh eigvalsh empty_like
        expand_dims fft fft2 fftn fftshift flatten flip fliplr flipud gradient hsplit hstack ifft ifft2 ifftn ifftshift
        imag inv irfft irfft2 irfftn mT matrix_power max mean median min moveaxis nanargmax nanargmin nancumsum nanmax
        nanmean nanmedian nanmin nanstd nansum nanvar norm ones_like pad partition percentile pinv prod ptp qr quantile
        ravel real repeat reshape rfft rfft2 rfftn roll rot90 round sinc sliding_window_view slogdet sort split squeeze
        stack std sum svd swapaxes tile trace transpose tril triu unwrap vander var view vsplit vstack zeros_like""",
    2: """append convolve corrcoef correlate cov cross digitize dot full_like inner isclose isin kron outer polyval
        searchsorted solve take take_along_axis tensordot trapezoid vdot""",
    3: "clip interp where",
    32: "atleast_1d atleast_2d atleast_3d broadcast_arrays einsum meshgrid select",
}
_ARRAYS_TAKEN = {name: count for count, names in _READERS.items() for name in names.split()}
_ARRAY_KEYWORDS = ("out", "append", "initial", "left", "prepend", "right", "weights", "where")
_WRITERS = frozenset(["copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "setitem"])


class Effects(NamedTuple):
    is_stable: bool  # it can be made again without the Python around it
    written: Sequence[Any] | None  # the arrays; None if they could be any


def of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_array: Callable[[Any], bool]) -> Effects:
    def has_arrays(value: Any) -> bool:
        return any(map(is_array, templates.items(value)))

    name, outs = name_of(function), [x for x in templates.items(kwargs.get("out")) if x is not None]
    options = [x for key, x in kwargs.items() if key not in _ARRAY_KEYWORDS]
    if isinstance(function, np.ufunc):
        return Effects(True, [*args[function.nin :], *outs])
    if function in IN_PLACE or function in UFUNCS or function is divmod:
        return Effects(True, args[:1] if function in IN_PLACE else ())
    if function is operator.getitem:
        keys = args[1] if type(args[1]) is tuple else [args[1]]
        is_index = all(not has_arrays(key) or (is_array(key) and key.dtype.kind in "iu") for key in keys)
        return Effects(is_index, ())
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        count = {"at": 3, "outer": 2, "reduceat": 2}.get(function.__name__, 1)
        is_known = not has_arrays([*args[count:], *options])
        return Effects(is_known, [*args[: function.__name__ == "at"], *outs] if is_known else None)
    if not is_numpys(function):
        return Effects(False, None)
    if name in _WRITERS or function in (Method("sort"), Method("partition")):
        return Effects(True, args[:1] or None)
    if not has_arrays([*args, *kwargs.values()]):
        return Effects(True, ())
    is_known = name in _ARRAYS_TAKEN and not has_arrays([*args[_ARRAYS_TAKEN[name] :], *options])
    if not is_known or "overwrite_input" in kwargs or (name == "where" and len(args) < 3):
        return Effects(False, None)
    return Effects(name != "polyval" or is_array(args[1]), outs)


def is_numpys(function: Any) -> bool:
    """Whether it is a method, an operator or a function that has no effects but on its arrays."""
    return type(function) is Method or libraries.role_of(function) in (Role.INERT, Role.PURE)
