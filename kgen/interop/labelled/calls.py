"""An op's call with labelled operands, whichever library they are of."""

from collections.abc import Sequence
from typing import Any

from kgen.frontend.ops.elemwise import ElemwiseOp
from kgen.frontend.ops.folds import FoldOp, ReduceOp, ScanOp
from kgen.frontend.ops.grouped import GroupedOp
from kgen.frontend.ops.rolling import RollingOp
from kgen.function import backend_of, labeller_of
from kgen.interop.labelled.aligned import Aligned, Change, no_place
from kgen.interop.labelled.groups import BY_POSITION, groups_of
from kgen.ir import shapes
from kgen.runtime import arrays, device
from kgen.spec.model import Reduce

_OPTIONS: dict[type, tuple[str, ...]] = {
    ElemwiseOp: (),
    ReduceOp: ("axis", "keepdims", "dtype"),
    ScanOp: ("axis", "exclusive", "reverse", "dtype"),
    RollingOp: ("window", "axis"),
    GroupedOp: ("labels", "size", "axis", "fill"),
}


def call(library: type[Aligned], op: Any, operands: Sequence[Any]) -> Any:
    """NotImplemented leaves the call to the op, which refuses labelled arrays except as indices."""
    if type(op) not in _OPTIONS:
        return NotImplemented
    name, arity = op.name, len(op.spec.args)
    inputs, options = operands[:arity], dict(zip(_OPTIONS[type(op)], operands[arity:-1], strict=True))
    if len({labeller_of(x) for x in operands if not isinstance(x, BY_POSITION)} - {None}) > 1:
        raise TypeError(f"{name}: cannot mix pandas and xarray; convert one with to_xarray() or to_pandas()")
    labelled, out = [x for x in inputs if isinstance(x, library.kinds)], operands[-1]
    if out is not None and (labelled or labeller_of(out)):
        raise TypeError(f"{name}: out= cannot be used with labelled arrays; assign the result instead")
    if not labelled and labeller_of(options.get("labels")):
        options["labels"], options["size"], _ = groups_of(name, options["labels"], options["size"])
        return op(*inputs, *options.values(), out)
    if not labelled:
        return NotImplemented

    aligned = library(name, labelled, is_fold=isinstance(op, FoldOp))
    plain = [None if isinstance(x, library.kinds) else _plain(name, x, aligned) for x in inputs]
    change = _change(op, options, aligned) if isinstance(op, FoldOp) else Change()

    def run(bare: Sequence[Any]) -> tuple[Any, ...]:
        made = op(*bare, *options.values(), None)
        return made if isinstance(made, tuple) else (made,)

    results = aligned.apply(run, plain, change)
    return results[0] if len(results) == 1 else tuple(results)


def _plain(op: str, value: Any, aligned: Aligned) -> Any:
    """An input with no labels goes by position, and cannot add to the shape."""
    if type(value) in arrays.NUMBERS:
        return value
    array = value if backend_of(value) or device.library_of(value) else arrays.as_array(op, value)
    if not shapes.broadcasts_to(array.shape, aligned.shape):
        raise ValueError(f"{op}: an array of shape {array.shape} does not fit labelled ones of shape {aligned.shape}")
    if aligned.has_moved and array.size > 1:
        raise no_place(op)
    return array


def _change(op: FoldOp, options: dict[str, Any], aligned: Aligned) -> Change:
    """Also turns the options into those that the op takes with bare arrays."""
    name, ndim = op.name, len(aligned.dims)
    axis = options["axis"] = _numbered(name, options["axis"], aligned)
    axes = shapes.axis_numbers(name, axis, ndim, several=op.takes_several_axes)
    if isinstance(op, ScanOp) and ndim != 1 and (axis is None or not ndim):
        raise ValueError(f"{name}: a flattened result would have no labels; give an axis out of {aligned.dims}")
    if isinstance(op, GroupedOp):
        along = shapes.axis_number(name, axis, ndim)
        options["labels"], options["size"], names = groups_of(name, options["labels"], options["size"], aligned, along)
        options["fill"] = _bare_fill(name, options["fill"])
        if isinstance(op.spec, Reduce):
            return Change(axes, reduces=True, groups=names)
    return Change(axes, isinstance(op, ReduceOp), bool(options.get("keepdims")))


def _bare_fill(op: str, fill: Any) -> Any:
    """In xarray, a number such as `x.mean()` is a DataArray."""
    if type(fill) in (tuple, list):
        return [_bare_fill(op, each) for each in fill]
    if labeller_of(fill) and fill.ndim:
        raise ValueError(f"{op}: fill must be one number for each result, not a {type(fill).__name__}")
    return fill.data if labeller_of(fill) else fill


def _numbered(op: str, axis: Any, aligned: Aligned) -> Any:
    if isinstance(axis, tuple):
        return tuple([_numbered(op, item, aligned) for item in axis])
    if not isinstance(axis, str):
        return axis
    if axis not in aligned.dims:
        raise ValueError(f"{op}: there is no axis {axis!r}, only {aligned.dims}")
    return aligned.dims.index(axis)
