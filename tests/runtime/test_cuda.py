"""The CUDA target without a GPU: nvcc compiles it, and the emulator in device/ runs it."""

import importlib.util
import platform
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from device import harness
from samples import ROOT, SANITIZED_SAMPLE, output_of, python, run_tests

from kgen.cli import main
from kgen.toolchain import nvcc

has_toolkit = shutil.which("nvcc") and importlib.util.find_spec("pycuda") and platform.machine() == "x86_64"
needs_toolkit = pytest.mark.skipif(not has_toolkit, reason="needs nvcc and PyCUDA on x86-64; see docs/cuda.md")
slow = pytest.mark.toolchains

SHARDS = 4


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return harness.build_emulator(tmp_path_factory.mktemp("emulator"))


@pytest.fixture
def sanitized(emulator):
    """Stacks are not guarded, since fibers have their own, and shared arrays only in a whole program.

    That flag is for here alone: where shared arrays are thread-local, kernels built with it corrupt the heap.
    """
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    return emulator | {
        "LD_PRELOAD": f"{library} {emulator['LD_PRELOAD']}",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "EMULATOR_FLAGS": "-fsanitize=address --param asan-stack=0 -fwhole-program",
        "EMULATOR_ONE_BLOCK": 1,
    }


def test_the_host_needs_nothing_of_cuda():
    program = "import sys; ops.sum(np.ones(3)); print({'kgen.runtime.cuda', 'pycuda'} & set(sys.modules))"
    assert output_of(program) == "set()"


@pytest.mark.exhaustive
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_a_tensors_traits_change_with_each_reason_to_refuse_it():
    program = """
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from kgen.runtime.cuda.libraries import LIBRARIES
x, traits, seen = torch.ones(3), LIBRARIES["torch"].traits, []
def noting(y):
    seen.append(traits(x))
    return y + 1
make_fx(noting)(x), make_fx(noting, pre_dispatch=True)(x), torch.jit.trace(noting, x, check_trace=False)
with torch.inference_mode():
    frozen = x.clone()
with forward_ad.dual_level():
    seen += map(traits, [forward_ad.make_dual(x, x), frozen, x.clone().requires_grad_()])
print(len(seen), traits(x) in seen, traits(x) == traits(x.clone()))
"""
    assert output_of(program) == "6 False True"


@needs_toolkit
@pytest.mark.exhaustive
def test_streams_errors_and_variants(emulator):
    run_tests(["device", "launch_plans", "docs", "check"], "--target=cuda", **emulator)


@slow
@needs_toolkit
@pytest.mark.parametrize(
    "names",
    [
        "megengine elemwise",
        "axis indexing",
        "user_specs hard_cases fuzz",
        "fuse exact_results regrouping",
        "rounding limits sequential quantized",
        "array_programs",
        "float8 bit_casts short_axes",
        "vjp",
        "windows_and_groups fused_windows_and_groups windows_and_groups_vjp",
    ],
)
def test_conformance(emulator, pytestconfig, names):
    sample = ["--fuzz-cases=3000"] if pytestconfig.getoption("--whole") else ["--fuzz-cases=600", "--one-in=4"]
    run_tests(names.split(), "--target=cuda", *sample, **emulator)


@slow
@needs_toolkit
def test_the_torch_compile_backend(emulator, pytestconfig):
    pytest.importorskip("torch")
    run_tests(["backend"], "--target=cuda", f"--one-in={1 if pytestconfig.getoption('--whole') else 4}", **emulator)


@slow
@needs_toolkit
def test_under_the_address_sanitizer(sanitized):
    options = ["--target=cuda", "--exact-memory", *SANITIZED_SAMPLE, "-s"]
    run_tests(["axis", "indexing", "fuzz", "fuse"], *options, **sanitized)


def planted(tmp_path, header, old, new, call, settings):
    """Runs a package in which one header has been changed, and prints whether its result is right."""
    package = tmp_path / "planted"
    assert (
        main(["generate", "-o", str(package), "--ops=sum,cumsum,abs", "--dtypes=int64", "--target=cuda", "--force"])
        == 0
    )
    path = package / "cuda/include/kgen" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    program = f"""
import numpy as np, kgen.cuda as cuda, planted.ops as ops, device.harness
device.harness.allocate_exactly()
x = np.arange(400_001)
print(all(np.array_equal(cuda.to_host(ops.{call}(cuda.to_device(x))), np.{call}(x)) for _ in range(3)))
"""
    return python("-c", program, cwd=tmp_path, **settings)


@needs_toolkit
@pytest.mark.parametrize(
    ("header", "old", "new", "call"),
    [
        ("lanes.cuh", "__syncthreads();", "", "sum"),
        ("board.cuh", "wait_for(watched, seen) == SO_FAR", "wait_for(watched, seen) != NOTHING", "cumsum"),
    ],
    ids=["a missing barrier", "a look-back that stops too soon"],
)
@pytest.mark.exhaustive
def test_the_emulator_catches(emulator, tmp_path, header, old, new, call):
    assert planted(tmp_path, header, old, old, call, emulator).stdout == "True\n"
    assert planted(tmp_path, header, old, new, call, emulator).stdout == "False\n"


@needs_toolkit
@pytest.mark.parametrize(
    ("header", "old", "new", "call"),
    [
        ("map.cuh", "first + Op::PACK <= size", "first < size", "abs"),
        ("lanes.cuh", "parts[WARPS];", "parts[WARPS - 1];", "sum"),
    ],
    ids=["global memory", "shared memory"],
)
def test_the_sanitizer_catches_an_overrun_of(sanitized, tmp_path, header, old, new, call):
    assert "buffer-overflow" in planted(tmp_path, header, old, new, call, sanitized).stderr


@needs_toolkit
def test_building_ahead_of_time_needs_no_driver(tmp_path):
    command = ["-m", "kgen", "generate", "--ops=abs", "--dtypes=int8", "--target=cuda", "--build"]
    settings = {"cwd": tmp_path, "KGEN_CACHE_DIR": tmp_path / "cache"}
    assert "for sm_90, sm_75" in python(*command, "--arch=sm_90,sm_75", **settings).stdout
    assert [path.read_bytes()[:4] for path in (tmp_path / "generated/bin").glob("*/abs*.cubin")] == [b"\x7fELF"] * 2
    assert ".entry kgen_abs_float32_contiguous" in python("-m", "kgen", "show", "abs", "--target=cuda", "--asm").stdout


@needs_toolkit
def test_what_nvcc_and_the_gpu_must_be(tmp_path):
    def build(arch, **settings):
        command = ["-m", "kgen", "generate", "--ops=abs", "--dtypes=int8", "--target=cuda", "--build", f"--arch={arch}"]
        return python(*command, cwd=tmp_path, KGEN_CACHE_DIR=tmp_path / "cache", **settings).stderr

    assert "needs a GPU of sm_70 or later, not sm_61" in build("sm_61")
    assert "needs IEEE arithmetic" in build("sm_90", NVCC_APPEND_FLAGS="--use_fast_math")
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.0, V12.0.140'\n")
    (tmp_path / "nvcc").chmod(0o755)
    assert "needs CUDA 12.1 or later" in build("sm_90", PATH=tmp_path)
    assert build("sm_990") == ""
    assert b".entry kgen_abs_int8_contiguous" in next(tmp_path.glob("generated/bin/sm_990/abs*")).read_bytes()


@needs_toolkit
def test_a_built_package_needs_no_nvcc(emulator, tmp_path):
    program = "from slim import ops; print(kgen.cuda.to_host(ops.{}(kgen.cuda.to_device([-1]))))"
    arch = output_of("print(kgen.cuda.driver.device(0).arch)", **emulator)
    flags = ["--ops=abs,negate", "--dtypes=int64", "--target=cuda", "--build", f"--arch={arch}"]
    assert python("-m", "kgen", "generate", "-o", tmp_path / "slim", *flags, **emulator).returncode == 0
    next((tmp_path / "slim/bin").glob("*/negate*")).unlink()
    bare = emulator | {"cwd": tmp_path, "PATH": tmp_path, "CUDA_HOME": None, "CUDA_PATH": None}
    assert output_of(program.format("abs"), **bare) == "[1]"
    message = python("-c", "import kgen; " + program.format("negate"), **bare).stderr
    assert f"--add negate_int64 --target cuda --arch {arch}" in message


@slow
@needs_toolkit
def test_nvcc_compiles_fused_kernels(tmp_path):
    scripts = [ROOT / f"examples/{name}.py" for name in ("layers", "gated_recurrence")]
    flags = ["--dtypes=float32", "--add=softmax(float16)", "--add=layer_norm(bfloat16, float32, float64)"]
    done = python("-m", "kgen", "generate", *scripts, *flags, "--target=cuda", "--build", "--arch=sm_90", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("generated/bin/sm_90/softmax*.cubin"))) == 8


@slow
@needs_toolkit
@pytest.mark.parametrize(("arch", "first", "step"), [*(("sm_90", n, SHARDS) for n in range(SHARDS)), ("sm_75", 0, 23)])
def test_nvcc_compiles_kernels_without_spills(generated_ops, pytestconfig, tmp_path, arch, first, step):
    """Many files go to one run of nvcc, each in a namespace of its own."""
    folder = Path(generated_ops.__file__).parent / "cuda"
    files = sorted(folder.rglob("*.cu"))[first::step]
    if not pytestconfig.getoption("--whole"):  # cumsum's flags stand for those of the other scans
        files = [path for path in files if "cumsum" in path.name or not re.search("exclusive|reverse", path.name)]
        files = random.Random(0).sample(files, len(files) // 3)
    headers = "".join(f'#include "{header}"\n' for header in sorted(folder.rglob("*.cuh")))
    for start in range(0, len(files), 40):
        batch = files[start : start + 40]
        included = (f'namespace file{number} {{\n#include "{path}"\n}}\n' for number, path in enumerate(batch))
        (tmp_path / "batch.cu").write_text(f"#define KGEN_FLOAT16\n{headers}{''.join(included)}")
        flags = [*(flag for flag in nvcc.FLAGS if flag != "-w"), f"-arch={arch}", f"-I{folder}/include", "-Xptxas=-v"]
        done = subprocess.run(["nvcc", *flags, "-cubin", "batch.cu"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert done.stderr.count("Compiling entry") == sum(path.read_text().count("KGEN_KERNEL") for path in batch)
        assert re.findall(r"properties for (\w+)\n.* [1-9]\d* bytes spill", done.stderr) == []
