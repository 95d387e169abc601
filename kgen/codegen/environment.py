"""The jinja2 environment."""

import re
from functools import cache
from typing import Any

import jinja2

from kgen.codegen.c import lanes
from kgen.resources import TEMPLATES


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
    )
    environment.globals.update(
        for_each=lanes.for_each,
        numbers=lanes.NUMBERS,
        signed=[lane for lane in lanes.NUMBERS if lane.dtype.kind == "i"],
        integers=[lane for lane in lanes.NUMBERS if lane.dtype.is_integer],
        floats=[lanes.F32, lanes.F64],
        conversions=list(lanes.conversions()),
    )
    environment.filters.update(each=_each, scoped=_scoped)
    return environment


def _each(items: list[Any], pattern: str, separator: str = ", ") -> str:
    """`pattern` for each item, joined. Its fields are the item's attributes."""
    return separator.join(pattern.format(**item._asdict()) for item in items)


def _scoped(text: str, suffix: str) -> str:
    """C with a suffix on each type and function that it defines, so that a file can hold it twice."""
    types = re.findall(r"^typedef .* (\w+);$", text, re.MULTILINE)
    functions = [rf"{name}(?=\()" for name in re.findall(r"^KGEN_INLINE \w+ (\w+)\(", text, re.MULTILINE)]
    pattern = rf"//.*|\b({'|'.join(types + functions)})\b"
    return re.sub(pattern, lambda match: f"{match[1]}_{suffix}" if match[1] else match[0], text)


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)
