"""A package's `c` folder builds alone. native/driver.c, in test_toolchains.py, tests what its functions compute."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import ROOT

from kgen.cli import main

CMAKE = shutil.which("cmake", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def build(source, folder, *flags, compiler="cc"):
    """Fails on a warning."""
    for command in (["-S", source, "-B", folder, f"-DCMAKE_C_COMPILER={compiler}", *flags], ["--build", folder, "-j4"]):
        done = subprocess.run([CMAKE, *command], capture_output=True, text=True)
        assert (done.returncode, done.stderr[:3000]) == (0, "")


def generate(folder, *flags):
    assert main(["generate", *map(str, flags), "--target=c", "-o", str(folder)]) == 0
    return folder / "c"


def test_the_example_program(tmp_path):
    generate(tmp_path / "kernels", "--ops=add,argmax,cumsum", "--dtypes=float32")
    build(ROOT / "examples/c", tmp_path / "build", f"-DKERNELS={tmp_path}/kernels")
    printed = subprocess.check_output([tmp_path / "build/classify"], text=True, env={})
    assert printed == "class 1, totals 10 9 4\nclass 2, totals 15 8 8\n"


def test_the_header_suits_c_plus_plus_whatever_the_names(tmp_path, generated_ops):
    (tmp_path / "odd.toml").write_text("""
        [scan.this]
        doc = "ends in a backslash \\\\"
        dtypes = ["int8"]
        args = ["new", "flags", "x", "x_layout", "workspace"]
        init = 0
        read = "new + flags + x + x_layout + workspace"
        apply = "a + b"
    """)
    sources = generate(tmp_path / "odd", tmp_path / "odd.toml")
    build(sources, tmp_path / "build", "-DKGEN_ISA=baseline")
    (tmp_path / "use.cpp").write_text("""
        #include "kgen.h"
        int main() {
            int8_t x[] = {1}, out = 0;
            const kgen_layout s{};
            return kgen_this_int8(x, s, x, s, x, s, x, s, x, s, KGEN_ALL_AXES, 0, &out, s, nullptr) + out;
        }
    """)
    strict = ["g++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*strict, f"-I{sources}/api", "use.cpp", "build/libkgen.a", "-pthread"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 5
    subprocess.run(
        [*strict, "-fsyntax-only", "-xc++", Path(generated_ops.__file__).parent / "c/api/kgen.h"], check=True
    )


def test_the_header_keeps_what_was_released(tmp_path):
    """A line may be added to data/header.txt, but none may change or go."""
    ops = "--ops=add,lt,argmax,sum,cumsum,diag,mesh_indexing,batched_set_mesh_indexing"
    text = (generate(tmp_path, ops, "--dtypes=bfloat16,int8") / "api/kgen.h").read_text()
    code = " ".join(" ".join(line.partition("//")[0] for line in text.splitlines() if line[:1] != "#").split())
    assert code.replace("; ", ";\n").splitlines() == (ROOT / "tests/data/header.txt").read_text().splitlines()


@pytest.mark.toolchains
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_builds_without_warnings(tmp_path, pytestconfig, compiler):
    """Every op in one dtype, which with `--whole` is all of them."""
    specs = [*(ROOT / "kgen/spec/builtin").glob("*.toml"), ROOT / "examples/layers.py"]
    chosen = (
        [] if pytestconfig.getoption("--whole") else ["--dtypes=" + {"gcc": "float16", "clang": "float32"}[compiler]]
    )
    build(generate(tmp_path / "all", *specs, *chosen), tmp_path / "build", compiler=compiler)
    assert (tmp_path / "build/libkgen.a").exists()
