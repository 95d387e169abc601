import importlib
import os
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import kgen
from kgen.cli import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fuzz-cases", type=int, default=3000, help="how many random calls test_fuzz.py makes")


def pytest_configure(config):
    """Unless a cache is named, a run starts cold, in a folder that its workers share."""
    if "KGEN_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kgen-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["KGEN_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def three_threads():
    """More than one whatever the machine has, and a count that shares work unevenly."""
    kgen.set_num_threads(3)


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
def load(tmp_path):
    """`kgen.load` of a spec's text."""

    def load_text(text):
        (tmp_path / "my_ops.toml").write_text(text, encoding="utf-8")
        return kgen.load(tmp_path / "my_ops.toml")

    return load_text
