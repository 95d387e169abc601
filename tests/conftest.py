import importlib
import math
import os
import random
import sys
import tempfile
from collections import defaultdict
from types import SimpleNamespace

import pytest
import samples
from device import stand_ins
from device.harness import OnDevice, allocate_exactly, is_emulated

import kgen
from kgen.cli import main

TARGETED = {"ops", "targeted"}


def pytest_addoption(parser):
    parser.addoption("--fuzz-cases", type=int, default=300, help="how many random calls test_fuzz.py makes")
    parser.addoption("--programs", type=int, default=24, help="how many random programs test_programs.py fuses")
    parser.addoption("--target", choices=["c", "cuda"], default="c", help="where the conformance tests run their ops")
    parser.addoption("--exact-memory", action="store_true", help="on a device, allocate without pools")
    parser.addoption("--whole", action="store_true", help="other toolchains run all the cases, and not a sample")
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run a fixed sample of the tests")


def draw(cases, one_in):
    """A fixed sample, which is another one for each compiler and instruction set."""
    rng = random.Random(cases[0].name + os.environ.get("CC", "") + os.environ.get("KGEN_ISA", ""))
    return rng.sample(cases, math.ceil(len(cases) / one_in))


def pytest_collection_modifyitems(config, items):
    """A test that asks for one of TARGETED runs on either target, and any other on just one.

    Samples are drawn from each test's cases, and from each file's tests that have no parameters.
    """
    on_cuda, groups, kept = config.getoption("--target") == "cuda", defaultdict(list), set()
    for item in items:
        if on_cuda == ("on_device" in item.keywords) or TARGETED & {*item.fixturenames}:
            groups[item.path, item.name != item.originalname and item.originalname].append(item)
    for (_, has_cases), cases in groups.items():
        kept.update(draw(cases, config.getoption("--one-in")))
        if has_cases and cases[0].get_closest_marker("sampled"):
            for case in {case for case in cases if "float32" not in case.name} - {*draw(cases, 7)}:
                case.add_marker("exhaustive")
    items[:] = [item for item in items if item in kept]


def pytest_configure(config):
    """Unless a cache is named, a run starts cold, in a folder that its workers share."""
    if config.getoption("--exact-memory"):
        allocate_exactly()
    samples.ODD_BYTES = config.getoption("--target") == "c"
    if "KGEN_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kgen-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["KGEN_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def three_threads():
    """More than one whatever the machine has, and a count that shares work unevenly."""
    kgen.set_num_threads(3)


@pytest.fixture(params=["cupy", "torch"])
def device_library(request, monkeypatch):
    return stand_ins.install(request.param, monkeypatch) if is_emulated() else stand_ins.real(request.param)


@pytest.fixture(scope="session")
def generated_ops(tmp_path_factory):
    """`from generated import ops`, after generating all the built-in specs."""
    parent = tmp_path_factory.mktemp("package")
    assert main(["generate", "-o", str(parent / "generated")]) == 0
    sys.path.insert(0, str(parent))
    module = importlib.import_module("generated.ops")
    sys.path.remove(str(parent))
    assert module.__file__.startswith(str(parent))
    return module


@pytest.fixture
def sample(pytestconfig):
    """Options that keep a run of the suite on another toolchain short."""
    return [] if pytestconfig.getoption("--whole") else ["--one-in=10", "--fuzz-cases=300"]


@pytest.fixture(scope="session")
def targeted(pytestconfig):
    """Makes a module's ops run on the target under test."""
    return OnDevice if pytestconfig.getoption("--target") == "cuda" else lambda module: module


@pytest.fixture(scope="session")
def ops(generated_ops, targeted):
    return targeted(generated_ops)


@pytest.fixture
def fuse(targeted):
    """`kgen.fuse`, for the target under test."""
    return lambda function: targeted(SimpleNamespace(f=kgen.fuse(function))).f


@pytest.fixture
def load(tmp_path):
    """`kgen.load` of a spec's text."""

    def load_text(text):
        (tmp_path / "my_ops.toml").write_text(text, encoding="utf-8")
        return kgen.load(tmp_path / "my_ops.toml")

    return load_text
