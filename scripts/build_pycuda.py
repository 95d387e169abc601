"""Build a wheel of PyCUDA for the Python that runs this, on a machine with nvcc and no driver.

PyPI has only PyCUDA's source, whose own set-up fails where nvcc is a wrapper script, or where
curand.h or libcuda is missing.
"""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "2026.1"


def cuda_headers() -> Path:
    """The folder of cuda.h, as nvcc itself finds it."""
    command = ["nvcc", "--dryrun", "-cubin", "nothing.cu"]
    settings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return next(Path(path) for path in re.findall(r'-I([^"\s]+)', settings) if Path(path, "cuda.h").exists())


def build(wheels: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, pip = Path(name), [sys.executable, "-m", "pip", "-q"]
        subprocess.run([*pip, "install", "setuptools", "wheel", "numpy"], check=True)
        download = ["download", "--no-deps", "--no-binary", "pycuda", "--no-build-isolation", "-d", name]
        subprocess.run([*pip, *download, f"pycuda=={VERSION}"], check=True)
        with tarfile.open(next(folder.glob("pycuda*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
        # The linker needs only the library's name. The driver's own is loaded in its place.
        empty = ["cc", "-shared", "-x", "c", os.devnull, "-Wl,-soname,libcuda.so.1", "-o", f"{name}/libcuda.so"]
        subprocess.run(empty, check=True)
        settings = {
            "CUDA_ROOT": str(cuda_headers().parent),
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [name],
            "CXXFLAGS": ["-g0", "-O1", "-w"],
            "LDFLAGS": ["-Wl,--no-as-needed", f"-L{name}", "-lcuda"],
        }
        source = folder / f"pycuda-{VERSION}"
        (source / "siteconf.py").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
        subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", str(wheels), str(source)], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the wheel goes")
    build(parser.parse_args().folder)
