"""The package is layered: no module imports itself, however indirectly or late."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import kgen


def imported(node, package, modules):
    """The names of the modules that a statement imports. A submodule does not stand for its package."""
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names}
    if isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        return {name if (name := f"{base}.{alias.name}") in modules else base for alias in node.names}
    return set()


def import_graph(root):
    """What each module of a package imports from it, in functions and for type checking too."""
    paths = {path: path.relative_to(root.parent).with_suffix("").parts for path in sorted(root.rglob("*.py"))}
    modules = {".".join(parts).removesuffix(".__init__"): path for path, parts in paths.items()}
    graph = {}
    for module, path in modules.items():
        package = ".".join(paths[path][:-1])
        nodes = ast.walk(ast.parse(path.read_bytes()))
        graph[module] = sorted({name for node in nodes for name in imported(node, package, modules)} & {*modules})
    return graph


def find_cycle(root):
    """The modules of one cycle, each importing the next, or none."""
    try:
        graphlib.TopologicalSorter(import_graph(root)).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_module_is_in_a_cycle():
    cycle = find_cycle(Path(kgen.__file__).parent)
    assert not cycle, " -> ".join(cycle)


@pytest.mark.parametrize(
    ("text", "cycle"),
    [
        ("import top.a", {"top.a", "top.sub.b"}),
        ("from ..a import name", {"top.a", "top.sub.b"}),
        ("def late():\n    from top import a", {"top.a", "top.sub.b"}),
        ("if TYPE_CHECKING:\n    from top.a import Name", {"top.a", "top.sub.b"}),
        ("from top import name", {"top", "top.a", "top.sub.b"}),
        ("from top import leaf", set()),
    ],
)
def test_a_planted_cycle_is_found(tmp_path, text, cycle):
    files = {"__init__": "from .a import name", "a": "from top.sub import b", "leaf": "import os", "sub/b": text}
    (tmp_path / "top/sub").mkdir(parents=True)
    for name, source in files.items():
        (tmp_path / f"top/{name}.py").write_text(source, encoding="utf-8")
    assert set(find_cycle(tmp_path / "top")) == cycle
