"""The docs' examples run, and the public interface stays as it was released."""

import importlib.util
import inspect
import os
import re
import shutil
import subprocess
import sys
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path

import pytest
import write_op_list
from samples import ROOT

import kgen
from kgen.cli import parser

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MARKS = {"cuda.md": pytest.mark.on_device, "deployment.md": pytest.mark.exhaustive}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def assert_prints(command, expected):
    """A command that shows no output must succeed. In output, `...` stands for any text."""
    done = subprocess.run(["sh", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    is_right = OutputChecker().check_output(expected, done.stdout, ELLIPSIS) if expected else done.returncode == 0
    assert is_right, f"$ {command}\n{done.stdout}"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working folder with the examples, and the commands `kgen` and `python`."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "bin").mkdir()
    for name, command in (("python", ""), ("kgen", "-m kgen")):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" {command} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=MARKS.get(page.name, ()))
        for page in PAGES
        if {"python", "console"} & dict(blocks(page)).keys()
    ],
)
def test_examples(page):
    """A block that opens with a file's name is added to that file. `sh` blocks install or run the tests."""
    names = {"__name__": "page"}
    for language, text in blocks(page):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            with open(file[1], "a") as opened:
                opened.write(text)
        elif language == "python":
            if "import torch" not in text or importlib.util.find_spec("torch"):
                exec(text, names)
        elif language == "console":
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                assert_prints(command, expected)


def test_the_list_of_ops_is_what_the_specs_give():
    assert (ROOT / "docs/op-list.md").read_text() == write_op_list.page(), "run `make generate`"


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
