"""`kgen generate`, and the packages that it writes."""

import os
import re
import shutil
from pathlib import Path

import pytest
from samples import ROOT, output_of, python

from kgen.cli import main
from kgen.codegen import package
from kgen.spec import catalog


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc"}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my_ops"


@pytest.fixture
def generate(folder):
    return lambda *flags: main(["generate", "-o", str(folder), "--ops", "add,sum", "--dtypes", "f4", *flags])


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.exhaustive
def test_the_same_bytes_every_time(generated_ops, tmp_path):
    done = python(ROOT / "scripts/generate.py", cwd=tmp_path, PYTHONHASHSEED=7, KGEN_ISA="baseline", PYTHONPATH=None)
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "generated") == contents(Path(generated_ops.__file__).parent)


def test_the_files_in_git_are_fresh(generated_ops):
    """If not, run `make generate`."""
    assert (ROOT / "kgen/ops.py").read_text() == package.builtin_module(catalog.builtin())
    samples = re.findall(r"^!/generated/(c\w*/.*)", (ROOT / ".gitignore").read_text(), re.MULTILINE)
    assert 5 <= len(samples) < 20
    for path in samples:
        assert (ROOT / "generated" / path).read_text() == (Path(generated_ops.__file__).parent / path).read_text()


def test_generated_c_is_tidy(generated_ops):
    for path, text in contents(Path(generated_ops.__file__).parent).items():
        assert not (path.startswith("c") and re.search(rb"[ \t]\n|\n\n\n|.{125}", text)), path


def test_ops_and_dtypes_choose_the_kernels(generate, folder):
    assert generate("--ops", "ADD, max", "--dtypes", "half,unsigned") == 0
    names = {path.stem for path in (folder / "c/elemwise").rglob("*.c")}
    assert names == {f"add_{dtype}" for dtype in ("float16", "uint8", "uint16", "uint32", "uint64")}
    assert (folder / "c/reduce/max/max_uint8_C3.c").exists()
    program = "from my_ops import ops; print(ops.__all__, ops.add(np.int16(1), 2))"  # int16 is rendered on demand
    assert output_of(program, cwd=folder.parent) == "['add', 'elemwise', 'max', 'reduce'] 3"


def test_only_what_changed_is_touched(generate, folder):
    generate()
    kernel = folder / "c/elemwise/add/add_float32.c"
    mine = [folder / "notes.txt", folder / "c/reduce/sum/mine.c"]
    for path in mine:
        shutil.copy(kernel, path)
    os.utime(kernel, (0, 0))
    assert generate("--ops", "add") == 0
    assert kernel.stat().st_mtime == 0
    assert list((folder / "c/reduce").rglob("*.c")) == mine[1:]
    assert mine[0].exists()


def test_check_says_whether_the_folder_is_stale(generate, folder, capsys):
    assert generate("--check") == 1
    assert not folder.exists()
    generate()
    assert generate("--check") == 0
    assert generate("--check", "--ops", "add") == 1
    edit(folder / "c/include/kgen/abi.h", "= 32", "= 33")
    before = contents(folder)
    assert generate("--check") == 1
    assert "stale: c/include/kgen/abi.h" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize("ops", ["add,sum", "sum"])
def test_an_edit_is_not_lost(generate, folder, capsys, ops):
    generate()
    edit(folder / "c/elemwise/add/add_float32.c", "{x + y}", "{x - y}")
    before = contents(folder)
    assert generate("--ops", ops) == 1
    assert "add_float32.c; --force" in capsys.readouterr().err
    assert contents(folder) == before
    assert generate("--ops", ops, "--force") == 0
    assert generate("--ops", ops, "--check") == 0


@pytest.mark.parametrize("name", ["ops.py", "__init__.py", "specs", "c/runtime"])
def test_a_foreign_file_is_never_replaced(generate, folder, capsys, name):
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text("mine")
    assert generate("--force") == 1
    assert f"did not write: {name}" in capsys.readouterr().err
    assert contents(folder) == {name: b"mine"}


def test_an_interrupted_run_is_mended(generate, folder, monkeypatch):
    generate()
    whole = contents(folder)
    for survivors in (0, 3, len(whole) - 1):
        shutil.rmtree(folder)
        budget, replace = iter(range(survivors)), os.replace

        def failing(*paths, budget=budget, replace=replace):
            if next(budget, None) is None:
                raise KeyboardInterrupt
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            assert generate() == 130
        assert generate() == 0
        assert contents(folder) == whole


def test_a_run_that_fails_leaves_no_folder(generate, folder):
    assert generate("--add=nothing_float32", "-o", str(folder / "inner")) == 1
    assert not folder.exists()


@pytest.mark.parametrize("builds", [False, pytest.param(True, marks=pytest.mark.toolchains)])
@pytest.mark.exhaustive
def test_generators_that_race_all_succeed(generate, folder, builds):
    def race(*each):
        flags = ["-o", folder, "--target=c", *["--build", "--isa=baseline"] * builds]
        for racer in [python("-m", "kgen", "generate", *flags, *own, wait=False) for own in each]:
            assert (racer.communicate()[1], racer.returncode) == ("", 0)

    race(*[["--ops=add,sum", "--dtypes=f4"]] * 3)
    assert generate("--target=c", "--check", *["--build"] * builds) == 0
    added = ["exp_float32", "log_float32", "sin_float32"]
    race(*([f"--add={name}"] for name in added))
    assert main(["generate", "-o", str(folder), "--add=runtime", "--check"]) == 0
    assert {path.stem for path in folder.glob("c/elemwise/*/*.c")} == {"add_float32", *added}
    assert all(len(list(folder.glob(f"bin/*/{name}-*.so"))) == builds for name in added)


def test_a_run_does_not_wait_for_its_own_trace(folder):
    folder.mkdir()
    script = folder.with_name("warms_up.py")
    script.write_text("import kgen\nkgen.ops.add(1.0, 2.0)\ndouble = kgen.fuse(lambda x: x * 2)\n")
    done = python("-m", "kgen", "generate", script, "-o", folder, KGEN_TRACE=folder / "used.json", timeout=60)
    assert done.returncode == 0, done.stderr
    assert "add_float64" in (folder / "used.json").read_text()


def test_what_you_read_is_what_runs(generate, folder):
    generate()
    program = (
        "from my_ops import ops; print(ops.add(np.float32(5), 2), 'x - y' in kgen.source(ops.add, np.float32(5), 2))"
    )
    assert output_of(program, cwd=folder.parent) == "7.0 False"
    edit(folder / "c/elemwise/add/add_float32.c", "{x + y}", "{x - y}")
    assert output_of(program, cwd=folder.parent) == "3.0 True"
    edit(folder / "c/include/kgen/vector.h", "store_f32(void *p, vf32 v) {", "store_f32(void *p, vf32 v) { v *= 2;")
    assert output_of(program, cwd=folder.parent) == "6.0 True"


def test_calls_with_a_specs_extents_use_its_fixed_variants(generate, folder):
    generate()
    skeleton = folder / "c/include/kgen/skeleton/fold"
    edit(skeleton / "short.h", "write_total(all,", "write_total(widen(init()),")
    edit(skeleton / "fixed.h", "take_fixed_columns(t, totals, FOLD)", "*totals = widen(init())")
    program = "from my_ops import ops\nfor shape in (2, 10), (2, 11), (1, 99, 3), (1, 99, 4):"
    program += " print(ops.sum(np.ones(shape, 'f'), axis=1).max())"
    assert output_of(program, cwd=folder.parent).split() == ["0.0", "11.0", "0.0", "99.0"]


def test_a_failed_compile_shows_the_message_and_the_source(generate, folder, tmp_path):
    generate()
    edit(folder / "c/elemwise/add/add_float32.c", "{x + y}", "{x + oops}")
    done = python("-c", "import numpy, my_ops.ops as o; o.add(numpy.float32(1), 1)", cwd=folder.parent, TMPDIR=tmp_path)
    assert re.search(r"BuildError.*oops", done.stderr, re.DOTALL)
    assert "oops" in Path(re.search(r"Error: cannot compile (.*)", done.stderr)[1]).read_text()


def test_a_package_of_a_newer_format_says_so(generate, folder):
    generate()
    edit(folder / "manifest.toml", "format = 6", "format = 99")
    assert "format 99, but this kgen reads 6; upgrade" in python("-c", "import my_ops.ops", cwd=folder.parent).stderr


@pytest.mark.exhaustive
def test_a_package_passes_the_type_checker(generate, folder):
    pytest.importorskip("mypy")
    generate("--ops", "add,sum,cumsum,diag,mesh_indexing")
    (folder.parent / "use.py").write_text("from my_ops import ops\nops.add([1], 2)\nops.sum([1], axis='x')\n")
    report = python(
        "-m", "mypy", "--strict", "--follow-imports=silent", "use.py", "my_ops", cwd=folder.parent, MYPYPATH=ROOT
    )
    assert re.findall(r"^(\S+): error", report.stdout, re.MULTILINE) == ["use.py:3"]
