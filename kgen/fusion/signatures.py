"""A call of a fused function as text, such as `rms_norm(float32[8, 64], float32[64], eps=1e-05)`.

Traces hold these, and `kgen generate --add` takes them. A dtype with no shape stands for a matrix.
"""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.errors import shorten, unknown
from kgen.ir.dtypes import DTYPES, DType
from kgen.runtime.device import DeviceArray


def spell(name: str, values: Sequence[Any], keywords: Sequence[str]) -> str:
    labels = [""] * (len(values) - len(keywords)) + [f"{keyword}=" for keyword in keywords]
    return f"{name}({', '.join(label + _spelled(value) for label, value in zip(labels, values, strict=True))})"


def _spelled(value: Any) -> str:
    if type(value) in (np.ndarray, DeviceArray):
        return f"{value.dtype.name}[{', '.join(map(str, value.shape)) or '()'}]"
    is_dtype = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic | int | float))
    return repr(np.dtype(value).name if is_dtype else value)


def parse(text: str) -> tuple[str, list[Any], tuple[str, ...]]:
    """The function's name, its arguments, and the keywords of the last ones. Arrays have no memory."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and all(k.arg for k in call.keywords)):
            raise ValueError("it is not a call")
        values = [_parsed(each) for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {shorten(text)} as a call such as f(float32[8, 64], 0.5): {error}") from None
    return call.func.id, values, tuple(str(keyword.arg) for keyword in call.keywords)


def _parsed(tree: ast.expr) -> Any:
    match tree:
        case ast.Name(id="inf" | "nan") | ast.UnaryOp(operand=ast.Name(id="inf")):
            return float(ast.unparse(tree))
        case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)):
            if name not in DTYPES:
                raise ValueError(unknown("dtype", name, DTYPES))
            return example(DTYPES[name], *([ast.literal_eval(tree.slice)] if isinstance(tree, ast.Subscript) else []))
    return ast.literal_eval(tree)


def example(dtype: DType, shape: Any = (2, 2)) -> Any:
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)
