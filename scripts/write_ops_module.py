"""Write kgen/ops.py from the built-in specs. It is in git so that editors and type checkers see it."""

from pathlib import Path

from kgen.codegen.package import builtin_module
from kgen.resources import PACKAGE
from kgen.spec import catalog

if __name__ == "__main__":
    Path(PACKAGE, "ops.py").write_text(builtin_module(catalog.builtin()), encoding="utf-8")
