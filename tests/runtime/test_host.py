"""kgen as a guest in someone's process."""

import importlib.util
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import assert_same, output_of, python

import kgen
from kgen import ops
from kgen.runtime import threads

LARGE = "x = np.ones(1 << 21, np.float32)\n"
linux = pytest.mark.skipif(not sys.platform.startswith("linux"), reason="reads /proc")


def test_many_python_threads_at_once():
    def work(seed):
        x = np.random.default_rng(seed).integers(0, 99, 300_000).astype(["i4", "i8"][seed % 2])
        for _ in range(20):
            assert_same(ops.add(x, x), x + x)
            assert_same(ops.cumsum(x), np.cumsum(x))
        return True

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_the_gil_is_released():
    """Another thread sees the output while only part of it is written."""
    x, out = np.ones(1 << 24, np.float32), np.zeros(1 << 24, np.float32)
    ops.sin(x[:1], out[:1])
    for _ in range(50):
        out[...] = 0
        call = threading.Thread(target=ops.sin, args=(x, out))
        call.start()
        seen = set()
        while call.is_alive():
            seen.add(np.count_nonzero(out[:: 1 << 20].copy()))
        if seen - {0, 16}:
            return
    pytest.fail("no other thread ran during a call")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_runs_threaded_ops(method):
    program = f"""
import multiprocessing
{LARGE}ops.sum(x)
with multiprocessing.get_context({method!r}).Pool(2) as pool:
    print(pool.map_async(ops.sum, [x, x]).get(120) == [len(x)] * 2, ops.sum(x) == len(x))
"""
    assert output_of(program, KGEN_NUM_THREADS=3) == "True True"


def test_children_that_are_forked_during_a_first_call_finish(tmp_path):
    program = """
import os, signal, threading, time, warnings
warnings.simplefilter("ignore")
def calls():
    return ops.abs(np.int8([-1])) + kgen.fuse(lambda x: x + x)(np.int8([1])) == 3
thread, children = threading.Thread(target=calls), []
thread.start()
while thread.is_alive() and len(children) < 4:
    time.sleep(0.01)
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(int(not calls()))
    children.append(child)
print({os.waitpid(child, 0)[1] for child in children})
"""
    assert output_of(program, KGEN_CACHE_DIR=tmp_path) == "{0}"


def test_another_thread_may_reshape_an_operand():
    program = """
import sys, threading, warnings
warnings.simplefilter("ignore")
sys.setswitchinterval(1e-5)
x, total = np.ones(720), kgen.fuse(lambda x: (x * 2).sum())
calls = [lambda: ops.sum(x), lambda: ops.cumsum(x)[-1], lambda: ops.add(x, x).sum() / 2, lambda: total(x) / 2]
calls.append(lambda: ops.mesh_indexing(x, {0: index}).flat[1] * 720)
index, shapes, results = np.array([0, 1]), [(720,), (2, 3, 4, 5, 6), (24, 30), (2, 1, 1, 1, 1, 1, 1, 1, 1, 360)], set()
for x.shape in shapes:
    results.update(call() for call in calls)
thread = threading.Thread(target=lambda: results.update(call() for call in calls * 3000))
thread.start()
while thread.is_alive():
    for x.shape in shapes:
        pass
print(*results)
"""
    done = python("-c", f"import numpy as np, kgen; from kgen import ops\n{program}")
    assert (done.stdout, done.stderr) == ("720.0\n", "")


@pytest.mark.parametrize(
    ("compiler", "before", "after"),
    [
        ("gcc", "-ffinite-math-only -funsafe-math-optimizations", ""),
        ("gcc", "", "-ffinite-math-only"),
        *(
            pytest.param(compiler, *flags, marks=pytest.mark.toolchains)
            for compiler in ("gcc", "clang", "clang-19")
            for flag in ("-Ofast", "-ffast-math", "-funsafe-math-optimizations", "-ffp-contract=fast")
            for flags in ((flag, ""), ("", flag))
        ),
        *(
            pytest.param("clang-19", "", flag, marks=pytest.mark.toolchains)
            for flag in ("-fno-honor-nans", "-fno-honor-infinities", "-fno-signed-zeros", "-freciprocal-math")
        ),
    ],
)
def test_fast_math_is_harmless_or_refused(tmp_path, compiler, before, after):
    """A wrapper can put its flags after kgen's own."""
    (tmp_path / "cc").write_text(f'#!/bin/sh\nexec {compiler} {before} "$@" {after}\n')
    (tmp_path / "cc").chmod(0o755)
    program = """
import numpy as np, kgen
def f(x):
    return np.isnan(x), np.isinf(x), x * x - 1, x + 1e30 - 1e30, x / 3, x + 0.0, x * 0.5
x = np.concatenate([[np.nan, np.inf, -0.0, 1e-310], 1 + np.arange(99) / 2**30])
expected = [y.tobytes() for y in f(x)]
print(expected == [y.tobytes() for y in kgen.fuse(f)(x)] == [y.tobytes() for y in f(x)])
"""
    done = python("-c", program, CC=tmp_path / "cc", KGEN_CACHE_DIR=tmp_path)
    assert done.stdout == "True\n" or (after and "kgen needs IEEE arithmetic" in done.stderr)


@linux
def test_threads_start_when_needed_and_sleep_when_idle():
    program = f"""
import os, time
def tasks():
    return set(os.listdir("/proc/self/task"))
ops.negate(np.ones(9, np.float32))
time.sleep(0.1)
before = tasks()
{LARGE}ops.negate(x)
workers = tasks() - before
deadline = time.time() + 60
def awake():
    return any(open(f"/proc/self/task/{{task}}/stat").read().rpartition(")")[2].split()[0] != "S" for task in workers)
while awake() and time.time() < deadline:
    time.sleep(0.05)
print(len(workers), awake())
"""
    assert output_of(program, KGEN_NUM_THREADS=4) == "3 False"


@linux
def test_threads_follow_the_affinity():
    program = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(kgen.get_num_threads())"
    assert output_of(program, KGEN_NUM_THREADS=None) == "1"
    assert "KGEN_NUM_THREADS must be" in python("-c", "import kgen; kgen.ops.abs(1)", KGEN_NUM_THREADS="many").stderr


@pytest.mark.parametrize(
    ("openmp", "own", "count"),
    [("1", "", 1), (" 4,2", "", 4), ("1", "5", 5), ("99", "", 8), ("0", "", 8), ("", "", 8), ("all", "", 8)],
)
def test_threads_follow_what_a_launcher_sets(monkeypatch, openmp, own, count):
    monkeypatch.setattr(threads, "available_cores", lambda: 8)
    monkeypatch.setattr(threads, "_count", None)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setenv("KGEN_NUM_THREADS", own)
    assert kgen.get_num_threads() == count


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu,cpuacct/pod/cpu.cfs_quota_us": "200000", "cpu,cpuacct/pod/cpu.cfs_period_us": "100000"}, 2),
        ({"cpuacct,cpu/cpu.cfs_quota_us": "300000", "cpuacct,cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**files, "membership": "0::/pod/job"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert threads.available_cores(str(tmp_path), str(tmp_path / "membership")) == cores


def test_the_process_is_left_as_it_was(tmp_path):
    program = f"""
import os, signal
def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return os.getcwd(), dict(os.environ), handlers, blocked, np.geterr(), float(np.float32(1e-40) * np.float32(0.5))
before = state()
{LARGE}tiny = ops.mul(x * np.float32(1e-40), 0.5)
print(state() == before, tiny.min() == before[-1] > 0)
"""
    assert output_of(program, KGEN_CACHE_DIR=tmp_path, KGEN_NUM_THREADS=3) == "True True"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("order", [1, -1])
def test_beside_pytorch(order):
    steps = ["print(ops.sum(x).item())", "import torch; print(torch.from_numpy(x).sum().item())"][::order]
    assert output_of(LARGE + "\n".join(steps * 2)).split() == [f"{1 << 21}.0"] * 4


def test_mixed_dtypes_and_strides_need_no_full_size_temporary():
    x, y = np.ones((1000, 1000), ">i2").T, np.ones((1000, 2000), np.float32)[:, ::2]
    out = np.empty((1000, 1000))
    calls = [lambda: ops.add(x, y, out), lambda: ops.cumsum(x, 0, out=out), lambda: ops.mean(x, 1, out=out[0])]
    for call in calls:
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10_000


@linux
@pytest.mark.exhaustive
def test_memory_stays_flat_with_ever_new_shapes(pytestconfig):
    calls = 1_000_000 if pytestconfig.getoption("--whole") else 150_000
    program = f"""
def run(first, count):
    for n in range(first, first + count, 4):
        x = np.ones((2, 1 + n % 50, 4 + n // 50 % 7), np.float32)
        empty = np.empty((0, n + 11), np.float32)
        ops.add(x, x[0].T.copy().T), ops.sum(empty, axis=1), ops.cumsum(x, axis=1), ops.mesh_indexing(empty, {{1: [n]}})
    return int(open("/proc/self/statm").read().split()[1]) * 4096
before = run(0, 4000)
print(run(4000, {calls}) - before)
"""
    assert int(output_of(program)) < 1 << 20
