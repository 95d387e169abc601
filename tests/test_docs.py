"""The docs' examples run, and the public interface stays as it was released."""

import inspect
import re
import tomllib

import pytest
from samples import ROOT

import kgen
from kgen.cli import parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.on_device] * (page.name == "cuda.md"))
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_python_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks(page, "python")), {})


def test_spec_examples_are_those_of_the_example_file():
    example = tomllib.loads((ROOT / "examples/my_ops.toml").read_text())
    for block in blocks(ROOT / "docs/specs.md", "toml"):
        ((family, tables),) = tomllib.loads(block).items()
        assert all(table.items() <= example[family][name].items() for name, table in tables.items())


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def interface():
    def signature(function):
        parameters = inspect.signature(function).parameters.values()
        return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])

    for module in (kgen, kgen.cuda, kgen.ops):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}{signature(value) if inspect.isfunction(value) else ''}"
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        yield from (f"kgen {name} {flag}" for action in command._actions for flag in action.option_strings)


def test_the_public_interface_is_pinned():
    """A line may be added to data/interface.txt, but none may change or go."""
    assert sorted(interface()) == (ROOT / "tests/data/interface.txt").read_text().splitlines()
