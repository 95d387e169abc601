"""Opens the files that a command is given: specs in TOML, and Python that defines fused functions or specs."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kgen.cli.common import UsageError
from kgen.errors import SpecError
from kgen.frontend.fused import Fused
from kgen.spec import catalog, declared, loader, programs
from kgen.spec.catalog import Catalog
from kgen.spec.loader import SpecFile


class Script(NamedTuple):
    file: SpecFile
    functions: dict[str, Fused]  # that it defines, by the names that it gives them


class Specs(NamedTuple):
    catalog: Catalog
    scripts: Sequence[Script] = ()

    @property
    def functions(self) -> dict[str, Fused]:
        return {name: function for script in self.scripts for name, function in script.functions.items()}


def open_specs(paths: Sequence[str], *, copies: bool = False) -> Specs:
    """With no paths, the built-in specs. Among a package's `copies`, specs built in Python have a file already."""
    if not paths:
        return Specs(catalog.builtin())
    files, scripts, built = [], [], []
    for path in dict.fromkeys(paths):
        if not path.endswith(".py"):
            files.append(loader.read(path))
            continue
        file, names = loader.read(path), _run(path)
        own = {name: x for name, x in names.items() if isinstance(x, Fused) and x.__module__ == names["__name__"]}
        scripts += [Script(file, {name: x for name, x in own.items() if not name.startswith("_")})] * bool(own)
        built += [
            x for x in {id(x): x for x in names.values()}.values() if isinstance(x, declared.Declared) and not copies
        ]
    specs = Specs(Catalog(files + ([declared.as_file(built)] if built else [])), scripts)
    programs.check(specs.catalog)
    names_taken = [*specs.catalog.specs, *(name for script in scripts for name in script.functions)]
    for name in (name for name in names_taken if names_taken.count(name) > 1):
        raise UsageError(f"two ops are named {name}; rename one")
    return specs


def users_code(action: Callable[[], Any], advice: str = "") -> Any:
    """Its error becomes one line, with the last place in the user's files."""
    try:
        return action()
    except SpecError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _scripts]
        problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames and frames[-1].filename not in problem else ""
        raise UsageError(place + problem + advice) from None


_scripts: set[str] = set()


def _run(path: str) -> dict[str, Any]:
    """Imports a file, which may import those beside it."""
    path = os.path.abspath(path)
    _scripts.add(path)
    spec = importlib.util.spec_from_file_location(f"_kgen_script_{len(sys.modules)}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, os.path.dirname(path))
    try:
        users_code(lambda: exec(compile(loader.read(path).text, path, "exec", dont_inherit=True), vars(module)))
    finally:
        sys.path.remove(os.path.dirname(path))
    return vars(module)
