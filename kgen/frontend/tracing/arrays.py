"""What a trace knows of each array."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kgen.ir.symbols import Dims
from kgen.ir.tensor import Tensor


class View(NamedTuple):
    """How NumPy makes it of the real base, if Python needs that."""

    base: "Array"
    function: Callable[..., Any]
    parts: Sequence[Any]  # templates for the other arguments
    key: Any  # if it is made by indexing, as `recipes.key_of` gives that
    depth: int  # how many views are between it and its root


class Array:
    """It is pending until it has a variable. A view needs none: it follows its root, through writes too."""

    __slots__ = (
        "__weakref__", "_over", "_tensor", "dims", "dtype", "from_arguments", "in_numpy", "is_read_only", "is_scalar",
        "is_shared", "keeps", "leaves", "real", "root", "variable", "view",
    )  # fmt: skip

    def __init__(
        self,
        dtype: np.dtype,
        dims: Dims,
        tensor: Tensor | None = None,
        keeps: Any = None,
        is_scalar: bool = False,
        in_numpy: bool = True,
        from_arguments: bool = True,
    ) -> None:
        self.dtype, self.dims = dtype, dims
        self._tensor: Any = tensor  # None for a dtype that kernels lack
        self.keeps = keeps  # the variables that its tensor reads, in nested lists
        self.is_scalar = is_scalar  # it stands for a NumPy scalar
        self.in_numpy = in_numpy  # and not on a device or in Dask
        self.from_arguments = from_arguments
        self.variable: Any = None
        self.view: View | None = None
        self.root: Array | None = None
        self.is_shared = False  # its memory may be that of another, which doesn't have it as its root
        self.is_read_only = False  # as NumPy makes some views
        self.leaves: frozenset[int] = _NONE  # whose memory it may share
        self.real: Any = None  # once the trace is over

    @property
    def tensor(self) -> Any:
        if self.root and self.root._tensor is not self._over:
            self._tensor, self._over = self._tensor.rebased(self._over, self.root._tensor), self.root._tensor
        return self._tensor

    def become(self, tensor: Tensor | None, keeps: Any) -> None:
        self._tensor, self.keeps, self.root, self.variable = tensor, keeps, None, None

    def viewed(self, tensor: Tensor, function: Callable[..., Any], parts: Sequence[Any], key: Any = None) -> "Array":
        """`tensor` must only move the elements of this one's, or take their bits as another dtype."""
        dtype = tensor.dtype.numpy if tensor.op == "bitcast" else self.dtype
        view = Array(dtype, tensor.dims, tensor, None, False, self.in_numpy, self.from_arguments)
        view.view = View(self, function, parts, key, self.view.depth + 1 if self.view else 0)
        view.root = self.root or self
        view._over, view.leaves, view.is_read_only = view.root._tensor, self.leaves, self.is_read_only
        return view

    _over: Any  # the root's tensor, when its own was made


_NONE: frozenset[int] = frozenset()


def kept_by(arrays: Sequence[Array]) -> list[Any]:
    return [(array.root or array).keeps for array in arrays]


def new_array(tensor: Tensor, found: Sequence[Array], in_numpy: bool) -> Array:
    """One that is computed from those."""
    from_arguments = any(x.from_arguments for x in found)
    return Array(tensor.dtype.numpy, tensor.dims, tensor, kept_by(found), False, in_numpy, from_arguments)
