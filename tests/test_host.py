"""kgen as a guest in someone's process."""

import importlib.util
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import assert_same, output_of, python

from kgen import ops
from kgen.runtime.threads import available_cores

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
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**files, "membership": "0::/pod/job"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_cores(str(tmp_path), str(tmp_path / "membership")) == cores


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
@pytest.mark.parametrize("calls", [20_000, pytest.param(1_000_000, marks=pytest.mark.toolchains)])
def test_memory_stays_flat_with_ever_new_shapes(calls):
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
