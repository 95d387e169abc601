"""A call of a fused function as text, such as `rms_norm(float32[8, 64], float32[64], eps=1e-05)`.

Traces hold these, and `kgen generate --add` takes them. A dtype with no shape stands for a matrix.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.errors import shorten, unknown
from kgen.frontend.scope.leaves import is_numbers
from kgen.ir.dtypes import DTYPES


def spell(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    parts = [*map(_argument, args), *(f"{keyword}={_argument(value)}" for keyword, value in kwargs.items())]
    return f"{name}({', '.join(parts)})"


def without_extents(text: str) -> str:
    return re.sub(rf"\b({'|'.join(DTYPES)})\[[^]]*\]", r"\1", text)


def _argument(value: Any) -> str:
    return _spelled(np.asarray(value) if is_numbers(value) else value)


def _spelled(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type):
        name = str(getattr(value.dtype, "name", value.dtype)).removeprefix("torch.")
        return f"{name}[{', '.join(map(str, value.shape)) or '()'}]"
    if type(value) is dict:
        return f"{{{', '.join(f'{key!r}: {_spelled(item)}' for key, item in value.items())}}}"
    if type(value) in (tuple, list):
        items = ", ".join(map(_spelled, value))
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    is_dtype = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic | int | float))
    return repr(np.dtype(value).name if is_dtype else value)


def parse(text: str, matrix: tuple[int, int] = (2, 2)) -> tuple[str, list[Any], tuple[str, ...]]:
    """The function's name, its arguments, and the keywords of the last ones. Arrays hold zeros."""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and all(k.arg for k in call.keywords)):
            raise ValueError("it is not a call")
        values = [_parsed(each, matrix) for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {shorten(text)} as a call such as f(float32[8, 64], 0.5): {error}") from None
    return call.func.id, values, tuple(str(keyword.arg) for keyword in call.keywords)


def _parsed(tree: ast.expr, matrix: tuple[int, int]) -> Any:
    match tree:
        case ast.Name(id="inf" | "nan") | ast.UnaryOp(operand=ast.Name(id="inf")):
            return float(ast.unparse(tree))
        case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)):
            if name not in DTYPES:
                raise ValueError(unknown("dtype", name, DTYPES))
            return np.zeros(
                ast.literal_eval(tree.slice) if isinstance(tree, ast.Subscript) else matrix, DTYPES[name].numpy
            )
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return (tuple if isinstance(tree, ast.Tuple) else list)(_parsed(item, matrix) for item in items)
        case ast.Dict(keys=keys, values=items):
            return {ast.literal_eval(key or tree): _parsed(item, matrix) for key, item in zip(keys, items, strict=True)}
    return ast.literal_eval(tree)
