"""The compile cache, under races, damage and folders that cannot be used."""

import os
import shutil
import signal
import stat
import threading
import time

import pytest
from samples import on_a_disk, output_of, python

from kgen.toolchain import cache, isa

PROGRAM = "import numpy as np; from kgen import ops; print(ops.add(np.ones(3), 2))"
RESULT = "[3. 3. 3.]"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    root = tmp_path / "my cache é中"
    monkeypatch.setenv("KGEN_CACHE_DIR", str(root))
    return root / "entries"


def builds(**settings):
    """Runs PROGRAM and returns how many binaries it compiled."""
    done = python("-c", PROGRAM, KGEN_LOG=1, **settings)
    assert done.stdout.strip() == RESULT, done.stderr
    return done.stderr.count("kgen: built")


def wrapped_compiler(path, before=""):
    path.write_text(f'#!/bin/sh\n{before}\nexec {os.environ.get("CC", "cc")} "$@"\n')
    path.chmod(0o700)
    return f"'{path}'"


def test_a_warm_start_compiles_nothing_and_imports_little(folder):
    assert builds() == 2
    assert builds() == 0
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    heavy = "{'jinja2', 'rich', 'pycparser', 'subprocess', 'ml_dtypes'}"
    assert output_of(f"import sys; ops.add(np.ones(3), 2); print({heavy} & set(sys.modules))") == "set()"


def test_new_shapes_and_scalars_compile_nothing(folder):
    output_of("for n in range(11, 60): ops.sum(ops.add(np.ones((n, n)), n / 7), axis=n % 2)")
    assert sorted(path.name.partition("-")[0] for path in folder.glob("[!r]*.so")) == ["add_float64", "sum_float64"]


def test_racing_processes_compile_once(folder):
    racers = [python("-c", PROGRAM, wait=False, KGEN_LOG=1) for _ in range(16)]
    outputs = [racer.communicate() for racer in racers]
    assert [out.strip() for out, _ in outputs] == [RESULT] * 16
    assert sum(log.count("kgen: built") for _, log in outputs) == 2


def test_racing_threads_compile_once(folder):
    program = """
import numpy as np
from concurrent.futures import ThreadPoolExecutor
from kgen import ops
print(sum(ThreadPoolExecutor(16).map(lambda n: ops.add(np.ones(3), n)[0], range(16))))
"""
    done = python("-c", program, KGEN_LOG=1)
    assert (done.stdout.strip(), done.stderr.count("kgen: built")) == ("136.0", 2)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_build_that_is_cut_short(folder, tmp_path, number):
    hold, started = tmp_path / "hold", tmp_path / "started"
    hold.touch()
    compiler = wrapped_compiler(tmp_path / "cc", f"touch {started}; while [ -e {hold} ]; do sleep 0.05; done")
    ready = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    with python("-c", ready + PROGRAM, wait=False, CC=compiler, TMPDIR=tmp_path) as victim:
        while not started.exists():
            assert victim.poll() is None
            time.sleep(0.02)
        victim.send_signal(number)
        try:
            # Python exits with 1 if the interrupt comes as it makes a class, or as another thread calls eval.
            assert victim.wait(60) == -number or "KeyboardInterrupt" in victim.stderr.read()
        finally:
            hold.unlink()
    assert not list(folder.glob("*.so"))
    assert builds(CC=compiler) == 2


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:5000], lambda data: data[:99] + b"!" + data[100:]]
)
@pytest.mark.sampled
def test_a_damaged_entry_is_a_miss(folder, damage):
    builds()
    (entry,) = folder.glob("add*.so")
    entry.write_bytes(damage(entry.read_bytes()))
    assert builds() == 1
    shutil.copy(next(folder.glob("runtime*.so")), entry)
    assert builds() == 1


def test_another_compiler_or_cpu_is_a_miss(folder, tmp_path):
    compiler = wrapped_compiler(tmp_path / "cc")
    assert builds(CC=compiler) == 2
    assert builds(CC=wrapped_compiler(tmp_path / "cc", "# upgraded")) == 2
    if isa.chosen().name == "avx512":
        assert builds(CC=compiler, KGEN_ISA=None, NPY_DISABLE_CPU_FEATURES=None) == 0
        program = "from kgen.toolchain import isa; isa._CPU_FEATURES['AVX512BW'] = False; print(isa.chosen().name)\n"
        done = python("-c", program + PROGRAM, CC=compiler, KGEN_ISA=None, KGEN_LOG=1)
        assert (done.stdout.split()[0], done.stderr.count("kgen: built")) == ("avx2", 2)


def test_an_isa_that_the_cpu_lacks_is_refused():
    lacking = next(level.name for level in isa.LEVELS if level not in isa.supported())
    assert f"this CPU has no {lacking}" in python("-c", PROGRAM, KGEN_ISA=lacking).stderr


def test_no_compiler(folder, tmp_path):
    program = "import kgen\ntry: kgen.ops.exp(1.0)\nexcept kgen.BuildError as error: print(error)"
    message = python("-c", program, PATH=tmp_path, CC=None).stdout
    assert "no C compiler was found on PATH; install GCC or Clang" in message
    assert "set CC" in message


def assert_falls_back(tmp_path, before="", **settings):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    done = python("-W", "always", "-c", before + PROGRAM, TMPDIR=temporary, **settings)
    assert done.stdout.strip() == RESULT, done.stderr
    assert done.stderr.count("RuntimeWarning: kgen cannot use its cache") == 1
    assert not list(temporary.iterdir())


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert_falls_back(tmp_path, KGEN_CACHE_DIR=tmp_path / "file/cache")


def test_no_home(tmp_path):
    homeless = "import pwd; pwd.getpwuid = {}.__getitem__\n"
    assert_falls_back(tmp_path, homeless, KGEN_CACHE_DIR=None, XDG_CACHE_HOME=None, HOME=None, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["temporary"]


@pytest.mark.parametrize("options", ["size=8k", "nr_inodes=2", "ro", "noexec"])
def test_a_disk_that_is_full_or_restricted(tmp_path, options):
    assert_falls_back(tmp_path, KGEN_CACHE_DIR=tmp_path / "disk", prefix=on_a_disk(tmp_path / "disk", options))


def test_a_full_disk_under_the_compiler_too(tmp_path):
    disk = tmp_path / "disk"
    done = python("-c", PROGRAM, KGEN_CACHE_DIR=disk, TMPDIR=disk, prefix=on_a_disk(disk, "size=8k"))
    assert done.returncode == 1
    assert "No space left on device" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("error", ["ENOSPC", "EROFS"])
def test_a_folder_that_takes_no_writes(folder, tmp_path, error):
    """Simulated, for machines on which `on_a_disk` cannot mount one."""
    refusing = f"""
import errno, os, sys
def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith({str(folder)!r}) and arguments[2] & os.O_CREAT:
        raise OSError(errno.{error}, os.strerror(errno.{error}))
sys.addaudithook(refuse)
"""
    assert_falls_back(tmp_path, refusing)


@pytest.mark.parametrize("place", [".", ".."])
def test_nothing_is_loaded_from_where_others_can_write(folder, tmp_path, place):
    builds()
    (folder / place).chmod(0o777)
    assert builds() == 2
    assert_falls_back(tmp_path)


def test_clearing_while_programs_run(folder, capsys):
    done = threading.Event()

    def keep_clearing():
        while not done.wait(0.003):
            cache.clear()

    clearer = threading.Thread(target=keep_clearing)
    clearer.start()
    try:
        assert output_of("print([int(ops.add(np.ones(1, kind), 1)[0]) for kind in 'bhif' * 2])") == str([2] * 8)
    finally:
        done.set()
        clearer.join()


def test_info_and_clear_touch_only_entries(folder):
    builds()
    count = len([path for path in folder.iterdir() if path.suffix != ".lock"])
    (folder / "mine.so").touch()
    assert f": {count} entries" in python("-m", "kgen", "cache", "info").stdout
    assert f"removed {count} entries" in python("-m", "kgen", "cache", "clear").stdout
    assert [path.name for path in folder.iterdir()] == ["mine.so"]


def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 3500)
    for age, label in enumerate("abcad"):
        path = cache.fetch(cache.name_for(label, ".bin"), lambda: bytes(1000), lambda path, _: path)
        os.utime(path, (age, age))
    assert sorted(path.name[0] for path in folder.glob("*.bin")) == ["a", "c", "d"]
