"""kgen generates and runs when it is installed in a new environment, away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from samples import ROOT

pytestmark = pytest.mark.toolchains

SMOKE = """
import numpy as np, kgen, mine.ops
assert "site-packages" in kgen.__file__
x = np.ones((99, 2), np.float16).T
double = kgen.load(kgen.Elemwise(name="double", dtypes="float", args="x", expr="2 * x")).double
print(mine.ops.cumsum([1, 2]), kgen.ops.exp(0), kgen.fuse(lambda x: np.cumprod(double(x), 0) / x.max())(x).sum())
print("KGEN_KERNEL" in kgen.source(kgen.ops.argmax, x, target="cuda"))
"""


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pythons():
    """Those on PATH and pyenv's, from the oldest that kgen supports to the newest."""
    paths = [sys.executable, *filter(None, (shutil.which(f"python3.{minor}") for minor in range(11, 30)))]
    if shutil.which("pyenv"):
        paths += subprocess.run(["pyenv", "whence", "--path", "python3"], capture_output=True, text=True).stdout.split()
    ask = ["-c", "import ensurepip, sys; print(sys.version_info.minor)"]
    minors = {int(subprocess.run([path, *ask], capture_output=True).stdout or 0): path for path in paths}
    return [minors[minor] for minor in sorted(minors) if minor >= 11]


def assert_installs(folder, python, *requirements):
    run(python, "-m", "venv", "env", cwd=folder)
    run("env/bin/pip", "install", "-q", "--no-compile", *requirements, cwd=folder)
    run("env/bin/kgen", "generate", "--ops=cumsum", "-o", "mine", cwd=folder)
    assert run("env/bin/python", "-W", "error", "-c", SMOKE, cwd=folder) == "[1 3] 1.0 594.0\nTrue\n"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return folder


def test_the_wheel_with_the_oldest_numpy(tmp_path, dist):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (oldest,) = (each.replace(">=", "==") for each in dependencies if each.startswith("numpy"))
    assert_installs(tmp_path, pythons()[0], *dist.glob("*.whl"), oldest)


def test_the_sdist_on_the_newest_python(tmp_path, dist):
    assert_installs(tmp_path, pythons()[-1], *dist.glob("*.tar.gz"))


def test_a_git_url(tmp_path):
    """The repository is a new one, so that it has changes that are not committed yet."""
    git = ["git", f"--git-dir={tmp_path}/kgen.git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all")
    run(*git, f"--work-tree={ROOT}", "commit", "--no-gpg-sign", "-m", "All")
    assert_installs(tmp_path, sys.executable, f"git+file://{tmp_path}/kgen.git")
