"""A call's launch plan: its numbers, the stream that it runs on, and its capture in a CUDA graph.

These run with `--target cuda`, on a GPU or, from test_cuda.py, in the emulator.
"""

import copy
import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from device import harness, stand_ins
from samples import assert_same, output_of

import kgen
from kgen import ops
from kgen.cuda import CudaError, deferred_errors, to_device, to_host
from kgen.runtime.cuda import driver, elemwise, queue
from kgen.runtime.device import recognise
from kgen.runtime.library import builtin

pytestmark = pytest.mark.on_device
emulated = pytest.mark.skipif(not harness.is_emulated(), reason="needs the emulator")

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def queues(monkeypatch):
    opened, make = [], queue.Queue.__init__
    monkeypatch.setattr(queue.Queue, "__init__", lambda self, *rest: make(self, *rest) or opened.append(self))
    return opened


def copying(operands, source, target):
    with queue.open_queue("test", builtin(), operands) as work:
        elemwise.copy(work, source, target)
    return work


def run_again(done, *numbers):
    done.plan.run([array.address for array in done.arrays], numbers)
    return to_host(done.arrays[-1].owner)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "uint64", "float64"])
def test_numbers_are_given_in_each_run(queues, dtype):
    x, first = to_device(np.ones((2, 7), dtype)), np.array(1, dtype)
    second = np.array(2**64 - 3 if dtype == "uint64" else -3, dtype)
    fold = kgen.fuse(lambda x, a: (x * a).max(1))
    for call in [
        lambda: ops.mul(x, first),
        lambda: fold(x, first),
        lambda: ops.set_mesh_indexing(x, first, {0: slice(None)}),
    ]:
        queues.clear()
        call()
        (done,) = queues
        assert [(number.dtype, number.item()) for number in done.numbers] == [(first.dtype, 1)]
        assert set(run_again(done, second).flat) == {second.item()}


def test_numbers_are_in_the_order_of_the_operands():
    out, a, b = recognise("test", to_device(X)), np.array(1, np.int8), np.array(2, ">f4")
    done = copying([a, out, b, a], b, out)
    assert list(map(id, done.numbers)) == [id(a), id(b)]
    assert set(run_again(done, a, np.array(8, ">f4")).flat) == {8}
    assert set(run_again(copying([out], b, out)).flat) == {2}  # no operand, and so a constant


def test_threads_share_a_script():
    first, number = recognise("test", to_device(X)), np.array(0, np.float32)
    done = copying([number, first], number, first)
    outs = [to_device(X) for _ in range(200)]

    def run(n):
        done.plan.run([int(outs[n].gpudata)], [np.array(n, np.float32)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(len(outs))))
    assert [to_host(out)[0, 0] for out in outs] == list(range(len(outs)))


def test_a_call_leaves_the_threads_context_as_it_was():
    program = """
import pycuda.driver
from kgen.runtime.cuda import driver
x = kgen.cuda.to_device([1, 2])
context = pycuda.driver.Device(0).make_context()
print([kgen.cuda.to_host(ops.sum(x)).item() for _ in range(2)], driver.ask("cuCtxGetCurrent") == context.handle)
context.pop()
"""
    assert output_of(program) == "[3, 3] True"


def test_a_result_is_a_whole_gpuarray():
    x = to_device(X)
    first, second = (ops.add(x, x) for _ in range(2))
    assert vars(first).keys() >= vars(to_device(X)).keys()
    assert first.gpudata != second.gpudata
    assert type(copy.copy(first.gpudata)) is int
    assert_same(second.T.copy().get(), 2 * X.T)


@emulated
def test_the_pool_gives_back_what_it_holds_when_memory_runs_short(monkeypatch):
    spare = type(to_device(X).gpudata).spare
    assert spare
    monkeypatch.setenv("EMULATOR_MEGABYTES", "1")
    with pytest.raises(MemoryError):
        to_device(np.empty(3_456_789))
    assert not spare


@emulated
def test_events_are_only_for_a_mix_of_streams(device_library):
    make, new_stream, _ = device_library
    x, other, events = make(X), to_device(X), ctypes.CDLL(None).emulator_events
    before = events()
    ops.add(x, other)
    with new_stream():
        doubled = ops.add(x, x)
        assert events() == before
        ops.negate(other, out=other)
        ops.add(doubled, other, out=other)
        assert events() == before + 2
        assert_same(to_host(other), X)
        assert_same(to_host(ops.add(other, ops.add(x, 1))), 2 * X + 1)


def test_deferred_errors_outlast_their_stream(device_library):
    make, new_stream, _ = device_library
    x, index = make(X), make(np.array([5]))
    with pytest.raises(IndexError, match="index 5"), deferred_errors(), new_stream():
        ops.mesh_indexing(x, {0: index})


def test_a_graph_repeats_its_calls(device_library):
    make, new_stream, capture = device_library
    host = np.arange(3 * 40_000).reshape(3, -1) % 7
    x, fused = make(host), kgen.fuse(lambda x, a: (x * a).sum(0) + x.max())

    def calls():
        ops.incr_mesh_indexing(x, 2, {0: [0, -1]})
        return ops.add(x, 1), ops.sum(x), ops.cumsum(x), fused(x, -3), ops.mesh_indexing(x, {1: [5, 2]})

    with new_stream() as stream:
        calls()
        with capture() as graph:
            results = calls()
        host[[0, -1]] += 2
        assert_same(to_host(x), host)  # nothing has run
        for _ in range(2):
            gc.collect()
            bystanders = [ops.add(x, 0), ops.cumsum(x)]
            driver.call("cuStreamSynchronize", stream)
            graph.replay()
            assert_same(to_host(bystanders[0]), host)
            host[[0, -1]] += 2
            expected = host + 1, host.sum(), host.cumsum(), -3 * host.sum(0) + host.max(), host[:, [5, 2]]
            for result, value in zip(results, expected, strict=True):
                assert_same(to_host(result), value)


def test_a_graphs_workspace_is_not_handed_out_again(device_library):
    make, new_stream, capture = device_library
    x = make(X[:, :3].copy())
    flipped = x.T
    with new_stream():
        ops.negate(flipped, out=x)  # by way of workspace
        with capture() as graph:
            ops.negate(flipped, out=x)
        later = ops.add(x, 100)  # of the same size
        graph.replay()
        assert_same(to_host(later), 100 - X[:, :3].T)
        assert_same(to_host(x), X[:, :3])


def test_what_cannot_be_captured_says_so_and_spares_the_graph(device_library):
    make, new_stream, capture = device_library
    x, index, other = make(X), make(np.array([1])), to_device(X)
    unseen = kgen.fuse(lambda x: x * x * x - x)

    def deferred():
        with deferred_errors():
            ops.mesh_indexing(x, {0: index})

    refused = [
        (lambda: ops.mesh_indexing(x, {0: index}), "mesh_indexing: .* indices are in range; give them as slices"),
        (deferred, "indices are in range"),
        (lambda: to_host(x), "to_host: .* after launching the graph"),
        (lambda: ops.add(x, other), "add: .* view them as arrays of the library that is capturing"),
        (lambda: ops.negate(other, out=other), "negate: .* on GPUArrays"),
    ]
    with new_stream():
        for call, _ in refused:
            call()
        ops.negate(x)
        with capture() as graph:
            for call, message in [
                *refused,
                (lambda: ops.mesh_indexing(x, {0: [3]}), "indices are in range"),
                (lambda: unseen(x), "make the same call once before the capture"),
            ]:
                with pytest.raises(CudaError, match=message):
                    call()
            result = ops.negate(x)
        graph.replay()
        assert_same(to_host(result), -X)


@emulated
def test_a_mix_of_streams_cannot_be_captured(monkeypatch):
    (tensor, new_stream, capture), (array, *_) = (stand_ins.install(name, monkeypatch) for name in ("torch", "cupy"))
    x, y = tensor(X), array(X)
    with new_stream():
        ops.add(x, y)
        with capture():
            for operands in [(x, y), (y, x)]:
                with pytest.raises(CudaError, match=r"add: .* different current streams"):
                    ops.add(*operands)


@emulated
@pytest.mark.parametrize("name", ["cuMemAlloc_v2", "cuStreamSynchronize", "cuCtxSynchronize"])
def test_the_emulator_forbids_under_capture(name):
    with driver.device(0).current("test"):
        stream = driver.ask("cuStreamCreate", 1)
        arguments = {"cuMemAlloc_v2": (0, 8), "cuStreamSynchronize": (stream,), "cuCtxSynchronize": ()}[name]
        with (
            pytest.raises(CudaError, match="cuStreamEndCapture failed with CUDA error 901"),
            stand_ins.captured(stream, stand_ins.GLOBAL),
            pytest.raises(CudaError, match=r"error 900 .* while a CUDA graph is being captured"),
        ):
            driver.call(name, *arguments)


def test_a_function_that_goes_on_after_a_write_is_planned_once(queues):
    def steps(u, v):
        for _ in range(3):
            v[1:] += np.roll(u, 1, 1)[:-1]
            u[:, 0] = v[:, 1]
        return u * v

    fused, given = kgen.fuse(steps), [(to_device(X + k), to_device(X * k)) for k in range(3)]
    fused(*given[0])
    queues.clear()
    results = [fused(*each) for each in given[1:]]
    assert not queues
    assert_same(to_host(results[1]), steps(X + 2, X * 2))
