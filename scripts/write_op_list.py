"""Write docs/op-list.md from the built-in specs."""

from itertools import groupby
from pathlib import Path

from kgen.ir import dtypes
from kgen.spec import catalog
from kgen.spec.model import Computation, Spec

OPENING = """# The built-in ops

`make generate` writes this page from the specs in `kgen/spec/builtin/`. [Ops](ops.md) has the rules that they share.
"""


def row(spec: Spec) -> str:
    call, mode = spec.name, ""
    if isinstance(spec, Computation):
        call, mode = f"{spec.name}({', '.join(spec.args)})", spec.megdnn
    doc = " ".join(spec.doc.split()).replace("|", r"\|").replace("*", r"\*")
    return f"| `{call}` | {mode} | {', '.join(dtypes.abbreviate(spec.dtypes))} | {doc} |\n"


def page() -> str:
    sections = [
        f"\n## {Path(file).stem.capitalize()}\n\n| op | MegDNN mode | dtypes | result |\n|---|---|---|---|\n"
        + "".join(map(row, specs))
        for file, specs in groupby(catalog.builtin(), lambda spec: spec.file)
    ]
    return OPENING + "".join(sections)


if __name__ == "__main__":
    (Path(__file__).resolve().parents[1] / "docs/op-list.md").write_text(page(), encoding="utf-8")
