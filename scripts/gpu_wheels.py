"""Collect in wheels/ what scripts/gpu_check.py needs on a machine with CUDA but no network.

Run it with the same Python version as that machine's, where there is a network and nvcc. NumPy,
SciPy, PyTorch and CuPy are expected to be there already.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# kgen's, PyCUDA's and the tests' needs. They are named one by one so that NumPy stays out.
PACKAGES = """cffi pycparser jinja2 markupsafe ml_dtypes platformdirs pytools mako siphash24 typing_extensions
    pytest iniconfig packaging pluggy pygments pytest-xdist execnet mpmath tomli_w"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "wheels")
    wheels = parser.parse_args().output
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder, "bin/python")
        subprocess.run([python, ROOT / "scripts/build_pycuda.py", wheels], check=True)
        download = ["download", "-q", "--no-deps", "--only-binary=:all:", "-d", wheels]
        subprocess.run([python, "-m", "pip", *download, *PACKAGES.split()], check=True)
    size = sum(path.stat().st_size for path in wheels.glob("*.whl"))
    print(f"{wheels} has {size / 2**20:.0f} MiB of wheels for Python {sys.version_info[0]}.{sys.version_info[1]}")


if __name__ == "__main__":
    main()
