"""A package's `c` folder builds alone. native/driver.c, in test_toolchains.py, tests what its functions compute."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_library import build, generate, library_sources
from samples import ROOT

from kgen.cli import main

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


@pytest.mark.exhaustive
def test_the_example_program(tmp_path):
    generate(tmp_path / "kernels", "--ops=add,argmax,cumsum", "--dtypes=float32")
    build(ROOT / "examples/c", tmp_path / "build", f"-DKERNELS={tmp_path}/kernels")
    printed = subprocess.check_output([tmp_path / "build/classify"], text=True, env={})
    assert printed == "class 1, totals 10 9 4\nclass 2, totals 15 8 8\n"


@pytest.mark.exhaustive
@pytest.mark.parametrize("machine", ["native", pytest.param("aarch64", marks=pytest.mark.toolchains)])
def test_the_camera_example(tmp_path, machine):
    calls = ["--add=prepare(uint8[480, 640, 3])", "--add=pick(int8[3])"]
    generate(tmp_path / "camera", ROOT / "examples/camera/camera.py", "--prefix=camera", *calls)
    flags, compiler, emulator = [f"-DKERNELS={tmp_path}/camera"], "cc", []
    if machine == "aarch64":
        flags += ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DCMAKE_EXE_LINKER_FLAGS=-static"]
        compiler, emulator = "aarch64-linux-gnu-gcc", ["qemu-aarch64"]
    build(ROOT / "examples/camera", tmp_path / "build", *flags, compiler=compiler)
    printed = subprocess.check_output([*emulator, tmp_path / "build/watch", tmp_path / "tensor"], text=True)

    y, x, c = np.ogrid[68:292, 138:362, :3]
    is_square = (abs(y - 180) < 80) & (abs(x - 250) < 80)
    centre = np.where(is_square, np.where(c == 1, 220, 30), (3 * x + 5 * y + 80 * c) % 256).astype(np.float32)
    reals = (centre - np.float32([123.675, 116.28, 103.53])) / np.float32([58.395, 57.12, 57.375])
    codes = np.clip(np.rint(reals / np.float32(0.0187)) - 14, -128, 127).transpose(2, 0, 1)
    assert np.array_equal(np.fromfile(tmp_path / "tensor", np.int8), codes.ravel())
    odds = np.exp(np.trunc(codes.mean((1, 2))) * 0.03)
    assert printed == f"the square is green, with a probability of {odds[1] / odds.sum():.2f}\n"


@pytest.mark.exhaustive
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
    strict = ["g++", "-std=c++11", *STRICT]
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


def scaling(folder, factor, *flags):
    """A package whose op `scale` multiplies by `factor`."""
    (spec := folder.with_suffix(".toml")).write_text(
        f'[elemwise.scale]\ndtypes = ["float32"]\nargs = ["x"]\nexpr = "where(isnan(x), -1, x * {factor})"'
    )
    return generate(folder, spec, *flags)


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=pytest.mark.toolchains)])
def test_two_prefixes_in_one_program_that_is_built_with_fast_math(tmp_path, compiler):
    scaling(tmp_path / "first", 2, "--prefix=twice")
    scaling(tmp_path / "second", 3, "--prefix=pool")  # the runtime has a pool.h too
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(both LANGUAGES C)
        add_subdirectory(first/c)
        set(BUILD_SHARED_LIBS ON)
        add_subdirectory(second/c)
        add_executable(both "{ROOT}/tests/native/prefixes.c")
        target_link_libraries(both PRIVATE twice pool)
    """)
    flags = ["-DKGEN_ISA=baseline", "-DCMAKE_C_FLAGS=-Ofast -ffast-math -ffinite-math-only -freciprocal-math"]
    build(tmp_path, tmp_path / "build", *flags, compiler=compiler)
    subnormal, nan_became, one_became = 1, 0xBF800000, (0x40000000, 0x40400000)
    lines = [f"{subnormal * n:x} {nan_became:x} {one:x}\n" for n, one in zip((2, 3), one_became, strict=True)]
    assert subprocess.check_output([tmp_path / "build/both"], text=True) == "".join(lines)
    includes = [f"-I{tmp_path}/{name}/c/api" for name in ("first", "second")]
    subprocess.run(["g++", *STRICT, *includes, "-fsyntax-only", "-xc++", ROOT / "tests/native/prefixes.c"], check=True)

    listed = subprocess.check_output(["nm", "-g", "--defined-only", tmp_path / "build/first/c/libtwice.a"], text=True)
    plain = re.findall(r" (\w \w+)(?<!_[0-9a-f]{12})$", listed, re.MULTILINE)
    assert sorted(plain) == ["W twice_scale_float32", "W twice_set_num_threads"]


def test_two_libraries_of_one_prefix_never_mix(tmp_path):
    def run(*command, cwd=tmp_path):
        return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout

    for name, factor in (("a", 2), ("b", 3)):
        sources = scaling(tmp_path / name, factor)
        run("cc", "-c", "-fPIC", "-Iinclude", *library_sources(sources), cwd=sources)
        run("ar", "rc", f"lib{name}.a", *sources.glob("*.o"))
        run("cc", "-shared", *sources.glob("*.o"), "-pthread", "-lm", "-o", f"lib{name}.so")
        (tmp_path / f"{name}.c").write_text(f"""
            #include "{name}/c/api/kgen.h"
            #include "{name}/c/api/kgen.h"
            float {name}(float x) {{
                const kgen_layout one = {{0}};
                kgen_set_num_threads(2);
                return kgen_scale_float32(&x, one, &x, one, NULL) ? 0 : x;
            }}
        """)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\nfloat a(float), b(float);\nint main(void) { printf("%g %g", a(1), b(1)); }'
    )
    for libraries in (["liba.a", "libb.a"], ["./libb.so", "./liba.so"], ["./liba.so", "libb.a"]):
        run("cc", "main.c", "a.c", "b.c", *libraries, "-pthread", "-lm")
        assert run("./a.out") == "2 3"
    with pytest.raises(subprocess.CalledProcessError) as lacking:
        run("cc", "main.c", "a.c", "b.c", "liba.a", "-pthread", "-lm")
    assert "kgen_scale_float32" in lacking.value.stderr
    with pytest.raises(subprocess.CalledProcessError) as both:
        run("cc", "-fsyntax-only", "-include", "a/c/api/kgen.h", "b.c")
    assert "two different libraries named kgen" in both.value.stderr


@pytest.mark.parametrize(
    "prefix",
    ["", "1st", "my-ops", "a b", "a\n", "../a", "größe", "int", "class", "_Bool", "stdint", "m", "all", "x" * 65],
)
def test_a_prefix_that_cannot_work_is_refused(tmp_path, capsys, prefix):
    with pytest.raises(SystemExit, match="2"):
        main(["generate", "--ops=add", f"--prefix={prefix}", "-o", str(tmp_path / "out")])
    assert re.fullmatch(r".*the prefix .*; choose another.*\n", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_a_package_keeps_its_prefix(tmp_path):
    def headers():
        return {path.name: path.read_text() for path in (tmp_path / "c/api").glob("*.h")}

    generate(tmp_path, "--ops=add", "--dtypes=int8", "--prefix=mine")
    generate(tmp_path, "--ops=add", "--dtypes=int8", "--check")
    generate(tmp_path, "--add=add_int16")
    generate(tmp_path, "--add=add_int16", "--check")
    assert list(headers()) == ["mine.h"]
    assert "kgen_status mine_add_int16(" in headers()["mine.h"]
    assert main(["generate", "-o", str(tmp_path), "--add=add_int16", "--check", "--prefix=kgen"]) == 1
    generate(tmp_path, "--add=add_int16", "--prefix=kgen")
    assert list(headers()) == ["kgen.h"]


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
