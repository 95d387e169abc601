"""The same tests on other instruction sets and compilers, and under the sanitizers."""

import os
import platform
import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from samples import ROOT, SANITIZED_SAMPLE, python, run_tests

from kgen.cli import main
from kgen.toolchain import compiler, isa

pytestmark = pytest.mark.toolchains

SKELETON_TESTS = ["axis", "constants", "indexing", "user_specs", "fuzz", "fuse"]
KERNEL_TESTS = ["elemwise", "hard_cases", "accuracy", "quantized", *SKELETON_TESTS]


def library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


@pytest.mark.parametrize("level", [level.name for level in isa.supported()[1:] if level.name != "neon"])
def test_lower_isa_level(sample, level):
    run_tests(KERNEL_TESTS, *sample, KGEN_ISA=level)


def test_clang(sample):
    run_tests(KERNEL_TESTS, *sample, CC="clang-19")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it has no AVX-512")
@pytest.mark.parametrize("command", ["gcc", "clang", "clang-19"])
def test_avx512_kernels_compile_whatever_this_cpu_has(generated_ops, pytestconfig, command):
    """As far as objects, since only the assembler sees a register of the wrong kind."""
    sources = Path(generated_ops.__file__).parent / "c"
    flags = [*compiler.FLAGS, *isa.LEVELS[0].flags, f"-I{sources}/include", "-c", "-o", os.devnull]
    kernels = sorted(sources.glob("*/*/*.c"))
    chosen = kernels if pytestconfig.getoption("--whole") else random.Random(0).sample(kernels, 40)
    chosen = [
        [path] for path in {*chosen, *(path for path in kernels if path.stem in ("sum_float32", "cumsum_float32"))}
    ]
    chosen += [[sources / "runtime/transposer.c", f"-DKGEN_ELEMENT_BYTES={size}"] for size in (1, 2, 4, 8)]
    constants = {
        "-DFIXED_B=13 -DKGEN_LAYOUTS=4": ("argmax_int8", "cumsum_float32"),
        "-DINTERLEAVED=1 -DSPACING=3": ("add_int8", "add_float16", "lt_float64"),
    }
    chosen += [[path, *own.split()] for own, names in constants.items() for path in kernels if path.stem in names]

    def errors(arguments):
        return subprocess.run([command, *flags, *arguments], capture_output=True, text=True).stderr

    assert "".join(ThreadPoolExecutor(os.cpu_count()).map(errors, chosen))[:3000] == ""


def sanitized():
    """NumPy takes each array from malloc at its exact size, so the sanitizer sees a byte too many."""
    command = "gcc -fsanitize=address,undefined -fno-sanitize-recover=all"
    return {"CC": command, "LD_PRELOAD": library("libasan.so"), "ASAN_OPTIONS": "detect_leaks=0"}


def test_address_and_undefined_behaviour_sanitizers(sample):
    run_tests(SKELETON_TESTS, "-s", *(SANITIZED_SAMPLE if sample else []), **sanitized())


@pytest.mark.parametrize("settings", [sanitized, lambda: {"CC": "clang-19", "KGEN_ISA": "baseline"}])
def test_stencils_and_gathers(sample, settings):
    chosen = ["--one-in=2", "--programs=4", "-k", "in_place or lookup or all_kernels"] if sample else []
    run_tests(["array_programs"], "-s", *chosen, **settings())


def test_the_address_sanitizer_sees_a_kernels_overrun():
    program = "import numpy as np, kgen; kgen.ops.abs(np.lib.stride_tricks.as_strided(np.ones(5000), (5001,)))"
    settings = {"CC": "gcc -fsanitize=address", "LD_PRELOAD": library("libasan.so"), "ASAN_OPTIONS": "detect_leaks=0"}
    assert "AddressSanitizer" in python("-c", program, **settings).stderr


def build_driver(folder, *command):
    """native/driver.c with the C library of the kernels that it calls."""
    script = ROOT / "examples/layers.py"
    specs = [*(ROOT / "kgen/spec/builtin").glob("*.toml"), script]
    ops = "add,tanh,sin,argmax,sum,cumsum,diag,mesh_indexing,batched_incr_mesh_indexing,incr_mesh_indexing,softmax"
    flags = [f"--ops={ops}", "--dtypes=float32", "--add=floor_div_int8", "--add=negate_float16", "--target=c"]
    assert main(["generate", *map(str, specs), *flags, "-o", str(folder / "package")]) == 0
    sources = folder / "package/c"
    files = [sources / path for path in re.findall(r"^  (\S+\.c)$", (sources / "CMakeLists.txt").read_text(), re.M)]
    flags = [*compiler.FLAGS, "-Wall", "-Wextra", "-Werror", f"-I{sources}/api", f"-I{sources}/include"]
    subprocess.run(
        [*command, *flags, ROOT / "tests/native/driver.c", *files, "-pthread", "-lm", "-o", folder / "driver"],
        check=True,
    )
    return folder / "driver"


def test_the_c_library_under_the_address_sanitizer(tmp_path):
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    driver = build_driver(tmp_path, "gcc", *sanitizers, *isa.chosen().flags)
    done = subprocess.run([driver], capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.stdout, done.stderr) == ("all right\n", "")


def test_thread_sanitizer(tmp_path):
    driver = build_driver(tmp_path, "gcc", "-fsanitize=thread", "-g")
    fixed_addresses = ["setarch", "-R"] if subprocess.run(["setarch", "-R", "true"]).returncode == 0 else []
    done = subprocess.run([*fixed_addresses, driver], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("all right\n", "")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run on it natively")
def test_aarch64(tmp_path):
    driver = build_driver(tmp_path, "aarch64-linux-gnu-gcc", "-static")
    assert subprocess.check_output(["qemu-aarch64", driver], text=True) == "all right\n"


@pytest.mark.parametrize("command", ["gcc", "clang", "clang-19"])
def test_no_kernel_has_a_warning(generated_ops, pytestconfig, command):
    sources = Path(generated_ops.__file__).parent / "c"
    flags = [
        *compiler.FLAGS,
        *isa.chosen().flags,
        "-Wall",
        "-Wextra",
        "-Wundef",
        "-fsyntax-only",
        f"-I{sources}/include",
    ]

    def warnings(paths):
        return subprocess.run([shutil.which(command), *flags, *paths], capture_output=True, text=True).stderr

    kernels = sorted(sources.glob("*/*/*.c"))
    skipped = [] if pytestconfig.getoption("--whole") else random.Random(command).sample(kernels, len(kernels) * 2 // 3)
    batches = np.array_split(np.array(sorted({*sources.rglob("*.c")} - {*skipped})), 8)
    assert "".join(ThreadPoolExecutor(os.cpu_count()).map(warnings, batches))[:3000] == ""


def test_the_coefficients_are_what_the_script_fits():
    assert python(ROOT / "scripts/fit_coefficients.py", "--check").returncode == 0
