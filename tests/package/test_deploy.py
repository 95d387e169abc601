"""Traces, trimmed and built packages, and what earlier releases stored."""

import json
import re
import shlex
import shutil
import tarfile

import pytest
from samples import ROOT, output_of, python

import kgen
from kgen.cli import main
from kgen.stamp import FORMAT_VERSION
from kgen.toolchain import isa

FORMATS = ROOT / "tests/data/formats"
APP = """
x = np.ones((99, 99), np.float32)
print(ops.add(x, x.T.astype(np.int8)).sum(), ops.sum(x[:, :10].copy(), axis=1)[0], ops.cumsum([1, 2], reverse=True))
"""
PRINTED = "19602.0 10.0 [3 2]"
USED = {
    "arithmetic.toml": {"c": ["add_float32"]},
    "conversions": {"c": ["as_float32_int8"]},
    "reductions.toml": {"c": ["cumsum_int64_reverse", "sum_float32_B10_C1"]},
}


def generate(*flags):
    return main(["generate", *map(str, flags)])


def kernels_in(folder):
    return sorted(path.stem for path in folder.glob("c*/*/*/*.c*") if "include" not in path.parts)


@pytest.fixture
def bare(tmp_path):
    """A machine with no compiler and an empty cache."""
    return {
        "cwd": tmp_path,
        "PATH": tmp_path / "nothing",
        "CC": None,
        "KGEN_CACHE_DIR": tmp_path / "empty",
        "KGEN_ISA": None,
    }


def test_a_trace_merges_processes_and_runs(tmp_path):
    settings = {"KGEN_TRACE": "used.json", "cwd": tmp_path}
    kinds = ["int8", "int16", "int32", "int64", "uint8", "float32"]
    program = "import os, numpy, kgen; os.chdir('/'); kgen.ops.add(*numpy.ones(2, '{}')); os._exit(0)"
    for racer in [python("-c", program.format(kind), wait=False, **settings) for kind in kinds]:
        assert racer.communicate() == ("", "")
    assert output_of(APP, **settings) == PRINTED
    merged = USED | {"arithmetic.toml": {"c": sorted(f"add_{kind}" for kind in kinds)}}
    assert json.loads((tmp_path / "used.json").read_text()) == {"version": 1, "kernels": merged}
    assert [path.name for path in tmp_path.iterdir()] == ["used.json"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mine", "is not a trace"),
        ('{"version": 1, "kernels": {"a": {"c": "add"}}}', "is not a trace"),
        ('{"version": 2}', "trace format 2, but this kgen reads 1; upgrade"),
    ],
)
def test_a_file_that_is_no_trace_is_refused_and_kept(tmp_path, capsys, text, message):
    (trace := tmp_path / "used.json").write_text(text)
    assert message in python("-c", "import kgen; kgen.ops.abs(1)", KGEN_TRACE=trace).stderr
    assert generate("--only", trace, "-o", tmp_path / "slim") == 1
    assert message in capsys.readouterr().err
    assert trace.read_text() == text


@pytest.mark.exhaustive
def test_a_built_package_runs_with_no_compiler(tmp_path, bare):
    slim, app = tmp_path / "slim", f"from slim import ops\n{APP}"
    assert generate("--only", FORMATS / "trace-1.json", "-o", tmp_path / "elsewhere", "--build") == 0
    (tmp_path / "elsewhere").rename(slim)
    assert kernels_in(slim) == sorted(name for file in USED.values() for name in file["c"])
    levels = [level.name for level in isa.of_this_architecture()]
    assert sorted(path.name.rpartition("-")[2] for path in (slim / "bin").iterdir()) == sorted(levels)
    for level in (level.name for level in isa.supported() if level.name in levels):
        done = python("-c", f"import numpy as np\n{app}", **bare | {"KGEN_ISA": level, "KGEN_LOG": 1})
        assert done.stdout.strip() == PRINTED, done.stderr
        assert set(re.findall(r"found .*-(\w+)/", done.stderr)) == {level}

    lacking = "from slim import ops; print(ops.exp(0.0))"
    message = python("-c", lacking, **bare).stderr
    assert "has no binary of exp_float64" in message
    assert main(shlex.split(re.search(r"^ +kgen (generate .*)", message, re.MULTILINE)[1])) == 0
    assert output_of(f"{lacking}\n{app}", **bare) == f"1.0\n{PRINTED}"
    assert not (tmp_path / "empty").exists()

    assert generate("--only", FORMATS / "trace-1.json", "-o", slim) == 0
    assert not list(slim.rglob("exp_*"))
    assert output_of(app, **bare) == PRINTED


def test_counting_the_groups_needs_no_kernel_from_outside_the_package(tmp_path):
    output_of("kgen.grouped(ops.sum, np.ones(2), labels=[0, 1])", KGEN_TRACE=(trace := tmp_path / "used.json"))
    assert json.loads(trace.read_text())["kernels"] == {"reductions.toml": {"c": ["sum_float64_grouped"]}}


def test_a_binary_that_is_stale_or_damaged_is_not_run(tmp_path, bare):
    assert generate("--ops=add", "--dtypes=f4,i1", "-o", tmp_path / "slim", "--build", "--isa=baseline") == 0
    program = "import numpy as np; from slim import ops; print(ops.add(np.{}(5), np.int8(2)))"
    assert output_of(program.format("float32"), **bare) == "7.0"
    source = tmp_path / "slim/c/elemwise/add/add_float32.c"
    source.write_text(source.read_text().replace("x + y}", "x - y}"))
    assert output_of(program.format("float32"), cwd=tmp_path) == "3.0"
    (binary,) = tmp_path.glob("slim/bin/*/add_int8*")
    binary.write_bytes(binary.read_bytes()[:5000])
    for dtype in ("float32", "int8"):
        assert f"no binary of add_{dtype}" in python("-c", program.format(dtype), **bare).stderr


@pytest.mark.exhaustive
def test_fused_functions_in_a_package(tmp_path, bare, capsys):
    script = shutil.copy(ROOT / "examples/layers.py", tmp_path / "my layers.py")
    flags = ["--ops=rms_norm,softmax", "--add", "rms_norm(float16[8, 64], float32[64], eps=0.1)", "--target=c"]
    assert generate(script, *flags, "-o", tmp_path / "slim", "--build", "--isa=baseline") == 0
    script.unlink()
    program = """
import pickle, numpy as np
from slim import ops
print(ops.__all__, pickle.loads(pickle.dumps(ops.rms_norm))(np.ones((2, 5, 7), "f2"), np.ones(7, "f4"), eps=3.0).max())
print(ops.softmax(np.ones(4, "f4"))[0], ops.softmax(np.ones(1 << 18, "f4"))[0] == 2**-18)
"""
    assert output_of(program, **bare) == "['rms_norm', 'softmax'] 0.5\n0.25 True"
    lacking = "from slim import ops; print(ops.softmax([[0.0, 0.0]]))"
    message = python("-c", lacking, **bare).stderr
    assert main(shlex.split(re.search(r"^ +kgen (generate .*softmax\(float64.*)", message, re.MULTILINE)[1])) == 0
    assert output_of(lacking, **bare) == "[[0.5 0.5]]"
    assert output_of(program, **bare).endswith("0.5\n0.25 True")

    assert generate(ROOT / "examples/box_filter.py", "-o", tmp_path / "bad", "--add=box_mean(uint32)") == 1
    assert re.search(r"missing 4 required.*say what it takes with --add", capsys.readouterr().err)


def test_a_trace_of_several_files(tmp_path, capsys):
    program = "import layers; layers.softmax(np.ones((3, 9)), 0); ops.abs(1); kgen.load('my_ops.toml').cummax([1])"
    output_of(program, cwd=ROOT / "examples", KGEN_TRACE=(trace := tmp_path / "used.json"))
    specs = [ROOT / "examples/layers.py", ROOT / "examples/my_ops.toml"]
    assert generate(*specs, "--only", trace, "-o", tmp_path / "slim") == 0
    assert "left out 1 kernels of the built-in specs" in capsys.readouterr().err
    assert re.fullmatch(r"cummax_int64 softmax_\w+_float64", " ".join(kernels_in(tmp_path / "slim")))


def test_specs_built_in_python_go_into_a_package(tmp_path):
    assert generate(ROOT / "examples/gated_recurrence.py", "-o", tmp_path / "mine") == 0
    assert generate("-o", tmp_path / "mine", "--add=gated_layer(float64, float64, float64)") == 0
    program = "from mine import ops; print(ops.recurrence(0.5, [1.0, 1.0]), ops.gated_layer(*np.zeros((3, 1, 1))))"
    assert output_of(program, cwd=tmp_path) == "[1.  1.5] [[0.]]"


def test_a_spec_of_format_1():
    assert kgen.load(FORMATS / "spec-1.toml").linear_recurrence(0.5, [1.0, 1.0]).tolist() == [1, 1.5]


def stored_package(folder, version):
    with tarfile.open(FORMATS / f"package-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"format{version}"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_package_opens_and_is_generated_anew_with_all_that_it_had(tmp_path, version):
    package = stored_package(tmp_path, version)
    program = (
        f"""
from format{version} import ops
x = np.ones((100, 100), np.float32)
print(ops.leaky_relu(-x.T, x.astype("i1") * 2).max(), ops.rms(x, 0)[0], ops.cummax([1, 3, 2]))
print(ops.rms(x[:, :3].copy(), 0), ops.rms(np.ones((500, 5, 40)), 1).min())
"""
        + "print(ops.softmax(x)[0, 0])" * (version > 1)
    )
    printed, had = "-2.0 1.0 [1 3 3]\n[1. 1. 1.] 1.0" + "\n0.01" * (version > 1), kernels_in(package)
    assert output_of(program, cwd=tmp_path) == printed
    for flags in ([], ["--check"], []):
        assert generate("-o", package, *flags) == 0
    assert f"format = {FORMAT_VERSION}" in (package / "manifest.toml").read_text()
    assert [re.sub(r"_[0-9a-f]{16}", "", name) for name in kernels_in(package)] == [
        re.sub(r"_[0-9a-f]{16}", "", name) for name in had
    ]
    assert generate("-o", package, "--add=wrap_int8") == 0
    assert {"rms_float32_C3", "wrap_int8"} < set(kernels_in(package))
    assert output_of(program, cwd=tmp_path) == printed
    assert generate("-o", package, "--ops=cummax", "--dtypes=int8") == 0
    assert (package / "specs/my_ops.toml").exists()
    assert set(kernels_in(package)) == {
        f"cummax_int8{flags}" for flags in ("", "_exclusive", "_reverse", "_exclusive_reverse")
    }


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("c/reduce/rms/rms_float32.c", "{}// mine"),
        ("c/runtime/fold.c", "// mine"),
        ("cuda/include/kgen/map.cuh", "{} "),
    ],
)
def test_an_edit_to_an_outdated_package_is_not_dropped(tmp_path, capsys, path, change):
    source = stored_package(tmp_path, 3) / path
    source.write_text(edited := change.format(source.read_text()))
    message = python("-c", "import format3.ops", cwd=tmp_path).stderr
    assert f"these are edited: {path}." in message
    assert f"kgen generate -o {tmp_path}/format3 --force" in message
    assert generate("-o", tmp_path / "format3") == 1
    assert path in capsys.readouterr().err
    assert source.read_text() == edited


def test_an_outdated_package_says_how_to_do_without_a_compiler(tmp_path, bare):
    stored_package(tmp_path, 3)
    program = "import numpy as np, format3.ops as o; print(o.rms(np.ones(3, 'f')))"
    command = re.search(r"kgen generate (.*)", python("-c", program, **bare).stderr)[1]
    assert generate(*shlex.split(command), f"--isa={isa.chosen().name}", "--target=c") == 0
    assert python("-c", program, **bare).stdout == "1.0\n"
