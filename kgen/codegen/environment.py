"""The jinja2 environment."""

import marshal
import sys
from collections.abc import MutableMapping
from functools import cache
from typing import Any

import jinja2

from kgen.codegen.c import lanes
from kgen.resources import TEMPLATES, generator_fingerprint
from kgen.toolchain import cache as entries


class _Loader(jinja2.FileSystemLoader):
    """Compiled templates are kept in the compile cache."""

    def load(
        self, environment: jinja2.Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> jinja2.Template:
        def compiled() -> bytes:
            source, path, _ = self.get_source(environment, name)
            return marshal.dumps(environment.compile(source, name, path))

        entry = entries.name_for("template", ".code", name, generator_fingerprint(), jinja2.__version__, sys.version)
        code = marshal.loads(entries.kept(entry, compiled))
        return jinja2.Template.from_code(environment, code, globals or {})


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=_Loader(TEMPLATES),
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
    environment.filters.update(each=_each)
    return environment


def _each(items: list[Any], pattern: str, separator: str = ", ") -> str:
    """`pattern` for each item, joined. Its fields are the item's attributes."""
    return separator.join(pattern.format(**item._asdict()) for item in items)


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)
