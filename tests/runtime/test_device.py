"""What only a device call has: streams, other libraries' arrays, the error tracker and the variants.

These run with `--target cuda`, on a GPU or, from test_cuda.py, in the emulator.
"""

import ctypes.util
import gc
import importlib
import itertools
import tarfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from device import harness
from samples import ROOT, assert_same, output_of, python, summable
from scipy import special

import kgen
from kgen import ops, package
from kgen.cuda import deferred_errors, to_device, to_host
from kgen.runtime.cuda import driver, plans, queue
from kgen.runtime.device import recognise
from kgen.schedule import layouts
from kgen.stamp import FORMAT_VERSION

pytestmark = pytest.mark.on_device
emulated = pytest.mark.skipif(not harness.is_emulated(), reason="needs the emulator")

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def launched(monkeypatch):
    """The variants that have been launched."""
    names, launch = [], plans.Launch.__call__

    def noting(self, *rest):
        names.append(self.variant)
        launch(self, *rest)

    monkeypatch.setattr(plans.Launch, "__call__", noting)
    return names


def waits():
    return ctypes.CDLL(None).emulator_waits()


def test_results_are_of_the_callers_kind(device_library):
    make, *_ = device_library
    x = make(X).T
    for result, expected in [
        (ops.add(x, to_device(X.T)), 2 * X.T),
        (ops.argmax(x, axis=0), X.T.argmax(0)),
        (ops.cumsum(x), X.T.cumsum()),
        (ops.diag(x, -1), np.diag(X.T, -1)),
        (ops.mesh_indexing(x, {0: make(np.array([3, 0])), 1: slice(1, None)}), X.T[[3, 0], 1:]),
    ]:
        assert type(result) is type(x)
        assert_same(to_host(result), expected)


def test_work_is_in_order_with_the_callers_stream(device_library):
    make, new_stream, _ = device_library
    x, out, seen = make(np.zeros(1 << 22, np.float32)), make(np.zeros(1 << 22, np.float32)), np.zeros(4, np.float32)
    with new_stream() as stream, driver.device(0).current("test"):
        last = (1 << 24) - 16
        driver.call("cuMemsetD8Async", recognise("test", x).address, 0x40, 1 << 24, stream)
        ops.negate(x, out)
        driver.call("cuMemcpyDtoHAsync_v2", seen.ctypes.data, recognise("test", out).address + last, 16, stream)
        driver.call("cuStreamSynchronize", stream)
    assert seen.view(np.uint32).tolist() == [0xC0404040] * 4


@emulated
def test_a_call_waits_only_to_check_indices():
    x, index = to_device(X), to_device(np.array([1, 1]))
    before = waits()
    ops.add(x, 1), ops.sum(x), ops.cumsum(x, out=x.reshape(-1)), ops.diag(x), ops.mesh_indexing(x, {0: slice(2)})
    with deferred_errors():
        ops.incr_mesh_indexing(x, 1, {0: index}), ops.mesh_indexing(x, {1: [0]})
        assert waits() == before
    ops.mesh_indexing(x, {0: [-3, 2]})  # a list is checked on the host
    ops.mesh_indexing(x, {0: index})
    assert waits() == before + 2


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["mesh_indexing", "set_mesh_indexing", "incr_mesh_indexing"])
def test_a_bad_index_raises_as_on_the_host_and_touches_nothing(name, dtype):
    host = [X.astype(dtype), np.full((2, 3), 7, dtype)]
    indices = {0: np.array([0, 1], np.int8), 1: np.array([0, 2**64 - 1, 9], np.uint64)}
    device, messages = [*map(to_device, host)], set()
    for (data, value), where in [(host, indices), (device, {axis: to_device(i) for axis, i in indices.items()})]:
        arguments, options = ([data, where], {"out": value}) if name[0] == "m" else ([data, value, where], {})
        with pytest.raises(IndexError) as caught:
            getattr(ops, name)(*arguments, **options)
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert [to_host(array).tolist() for array in device] == [X.tolist(), [[7] * 3] * 2]


def test_deferred_errors():
    x, seen = to_device(X), {}

    def block():
        with deferred_errors():
            ops.incr_mesh_indexing(x, 1, {0: [0]})
            ops.set_mesh_indexing(x, 50, {0: [1, 3]})
            seen["gathered"] = ops.mesh_indexing(x, {1: [0, 4]})
            ops.incr_mesh_indexing(x, 1, {0: [2]})

    with pytest.raises(IndexError, match="set_mesh_indexing: index 3 at position 1"):
        block()
    assert_same(to_host(x), X + np.array([[1], [0], [1]], np.float32))
    assert_same(to_host(seen["gathered"]), np.zeros((3, 2), np.float32))
    assert to_host(ops.mesh_indexing(x, {0: [1]})).tolist() == [[4, 5, 6, 7]]


def test_host_and_device_arrays_do_not_mix():
    x = to_device(X)
    for call in [
        lambda: ops.add(x, X),
        lambda: ops.add(x, [1, 2, 3, 4]),
        lambda: ops.add(x, 1, out=X.copy()),
        lambda: ops.sum(X, axis=0, out=x[0]),
        lambda: ops.diag(x, out=np.empty(3)),
        lambda: ops.mesh_indexing(x, {0: np.array([0])}),
        lambda: ops.set_mesh_indexing(X.copy(), 1, {0: to_device([0])}),
    ]:
        with pytest.raises(TypeError, match="some arrays are on the host and some on a device"):
            call()
    assert_same(to_host(ops.add(x, np.float64(0.5))), X + np.float64(0.5))
    with pytest.raises(ValueError, match="must be aligned"):
        ops.abs(harness.view_of(x, 1, (2,), (4,), X.dtype))


@pytest.fixture
def planned(monkeypatch):
    """The ops whose calls were made in full, and not replayed."""
    names, make = [], queue.Queue.__init__

    def noting(self, op, *rest):
        names.extend({op} - {"to_host"})
        make(self, op, *rest)

    monkeypatch.setattr(queue.Queue, "__init__", noting)
    return names


def test_a_call_is_replayed_on_other_arrays(device_library, planned):
    make, *_ = device_library
    fused = kgen.fuse(lambda x, scale: {"row": x * scale - x.max(1, keepdims=True), "column": x.sum(0)})
    for host in (X, X[::-1] * 3):
        planned.clear()
        x, rows = make(host), make(host[:2, 1].astype(np.int64) % 3)
        assert_same(to_host(ops.cumsum(x, axis=1)), host.cumsum(1))
        assert_same(to_host(ops.mesh_indexing(x, {0: rows, 1: [2]})), host[to_host(rows)][:, [2]])
        results = fused(x, scale=2.0)
        assert_same(to_host(results["row"]), host * 2 - host.max(1, keepdims=True))
        assert_same(to_host(results["column"]), host.sum(0))
        assert ops.incr_mesh_indexing(x, 1, {1: slice(None)}) is x
        assert_same(to_host(x), host + 1)
    assert planned == []
    with pytest.raises(IndexError, match="index 7 at position 1"):
        ops.mesh_indexing(x, {0: make(np.array([0, 7])), 1: [2]})
    assert planned == []


def test_a_changing_number_and_a_captured_array_need_no_new_plan(device_library, planned):
    make, *_ = device_library
    x, weights = make(X), make(X[0])
    fused = kgen.fuse(lambda x, t: (x * weights + t).sum(1) * (1 - t))
    for t in (0.5, 2.0, -3.0):
        planned.clear()
        assert_same(to_host(fused(x, t)), (X * X[0] + t).sum(1) * (1 - t))
        assert_same(to_host(ops.add(x, t)), X + t)
    assert planned == []


def test_a_fused_function_views_writes_and_branches_on_the_device():
    def function(x):
        x[1:, ::2] += x[:-1, ::2] * 2
        x[0] = 7
        y = (x * 2).T
        y -= 1
        return (y if y.max() > 0 else -y)[::-1].reshape(-1)[2:5] * float(x[1, 0]), x[-1]

    fused, host, x = kgen.fuse(function), X.copy(), to_device(X)
    for _ in range(3):
        for actual, expected in zip(fused(x), function(host), strict=True):
            assert_same(to_host(actual), expected)
        assert_same(to_host(x), host)


def test_an_element_is_a_copy_and_a_reshape_is_a_view_where_numpys_is():
    def function(x):
        x[0, 0], x[0, 1] = x[0, 1], x[0, 0]
        first = total = x[1, 0]
        total += x[1, 1]
        for part in (x[:, :4].reshape(2, 2, 2), x[:, ::2].reshape(-1), x[:, :4].reshape(-1), x[:, ::2].ravel()):
            part += 1
        return x - first + total

    fused, host = kgen.fuse(function), np.arange(12, dtype=np.float32).reshape(2, 6)
    x = to_device(host)
    for _ in range(3):
        assert_same(to_host(fused(x)), function(host))
        assert_same(to_host(x), host)


@pytest.mark.parametrize("function", [lambda x: np.median(x), lambda x: x[x > 0], lambda x: np.float32(x)])
def test_a_step_that_the_library_lacks_is_not_done_on_the_host(function):
    with pytest.raises(kgen.TraceError, match="device"):
        kgen.fuse(function)(to_device(X))


def test_a_replay_notices_how_its_arrays_share_memory():
    size, starts = 40_000, (0, 1, 4, 39_996, 40_000, 80_000)
    for a, b, c in itertools.product(starts, repeat=3):
        host = np.arange(3 * size, dtype=np.int32)
        whole = to_device(host)
        views = {start: whole[start : start + size] for start in (a, b, c)}  # the same object, where they coincide
        assert ops.sub(views[a], views[b], out=views[c]) is views[c]
        host[c : c + size] = host[a : a + size] - host[b : b + size]
        assert_same(to_host(whole), host)


def test_a_replay_notices_what_else_has_changed():
    x, shift = to_device(X + 1), to_device(X)
    for number in (0.0, -0.0, 0, np.float64(0), np.float32(-0.0)):
        assert_same(to_host(ops.mul(x, number)), (X + 1) * number)
    shifted = kgen.fuse(lambda y: y - shift)
    assert [to_host(shifted(y)).max() for y in (shift, x)] == [0, 1]
    ops.sum(x, axis=1)
    with pytest.raises(TypeError, match="axis"):
        ops.sum(x, axis=1.0)


@pytest.mark.skipif(harness.is_emulated(), reason="needs PyTorch on a GPU")
def test_autograd_sees_a_write():
    import torch

    x = torch.ones(3, device="cuda")
    for _ in range(2):  # in full, and replayed
        loss = (torch.ones_like(x, requires_grad=True) * x).sum()
        ops.negate(x, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with pytest.raises(TypeError, match="out="):
        ops.negate(x.requires_grad_(), out=x)


def test_there_and_back():
    for host in (X.T, X.astype(">f8"), np.float16(3), np.empty((0, 2)), X > 3):
        assert_same(to_host(to_device(host)), host)


def test_many_python_threads_and_their_memory():
    x = to_device(X)
    gc.collect()
    before = len(type(x.gpudata).spare)
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: to_host(ops.sum(ops.add(x, n))), range(16))
    assert list(totals) == [66 + 12 * n for n in range(16)]
    assert before <= len(type(x.gpudata).spare) <= before + 8
    assert_same(x.copy().T.get(), X.T)


@pytest.mark.parametrize("wide", [False, True])
def test_every_variant_is_reached_and_right(launched, monkeypatch, wide):
    if wide:  # as for arrays of gigabytes
        monkeypatch.setattr(layouts, "fits_32_bits", lambda axes: False)
    monkeypatch.setattr(ops, "_ops", package.open_builtin())  # with no calls to replay
    device, rng = harness.OnDevice(ops), np.random.default_rng(0)
    for view in [(1, 700_001, 1), (300, 8, 1), (40, 333, 1), (1, 90_000, 3), (50, 3, 40), (2, 3000, 8)]:
        x = summable(rng, np.dtype("float32"), view)
        np.testing.assert_array_equal(device.sum(x, axis=1), x.sum(1))
        np.testing.assert_array_equal(device.cumsum(x, axis=1), x.cumsum(1))
    np.testing.assert_array_equal(device.prod(np.sign(x + 0.01), axis=1), np.sign(x + 0.01).prod(1))
    for y in (x, x[0, 0], x[..., ::-1]):
        assert_same(device.add(x, y), x + y)
    for axis in (1, 2):
        assert_same(device.mesh_indexing(x, {axis: np.array([5, 5, 0])}), x.take([5, 5, 0], axis))
    for y in (x[0], x[0, 0], x[0, 0, 1:]):
        assert_same(device.diag(y), np.diag(y))
    narrow = {"broadcast", "strided", "elements", "across"}
    expected = {"contiguous", "rows", "long_rows", "columns", "merge", "fold_chunks", "partials", "check", "report"}
    expected |= {"short_rows", "along", "extract", "spread", "spread_strided"}
    expected |= {"strided64", "rows64", "elements64"} if wide else narrow
    assert set(launched) == expected


def test_a_large_fold_is_compiled_for_its_short_axis():
    device, rng = harness.OnDevice(ops), np.random.default_rng(0)
    for view in [(11_001, 5, 10), (2, 3, 90_001), (50, 3, 40)]:
        x = summable(rng, np.dtype("float32"), view)
        np.testing.assert_array_equal(device.argmax(x, axis=1), x.argmax(1))
        np.testing.assert_array_equal(device.cumsum(x, axis=1, reverse=True), x[:, ::-1].cumsum(1)[:, ::-1])
    modules = [key for key in driver.device(0).loaded if len(key) == 3 and key[1].name == "cumsum_float32_reverse"]
    assert {(), (("FIXED_B", 3),), (("FIXED_B", 5),)} <= {build.constants for _, _, build in modules}


def test_mixed_dtypes_and_strides_take_one_launch(launched):
    x, y = to_device(X.astype(np.int8)).T, to_device(X.T.astype(np.float16))
    out = ops.add(x, y, out=to_device(np.empty((4, 3))))
    assert launched == ["strided"]
    assert_same(to_host(out), 2.0 * X.T.astype(np.float64))


@pytest.mark.parametrize(("shape", "launches"), [((64, 40), 1), ((3, 70, 45), 3), ((31, 200), 1)])
def test_a_transposed_operand_is_taken_in_tiles_and_their_edges(launched, shape, launches):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    y = np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)[..., ::-1, :]
    assert_same(harness.OnDevice(ops).sub(x, y), x - y)
    assert launched == ["strided"] * launches


@pytest.mark.parametrize("length", [33, 127, 510, 4094, 8191])
def test_rows_that_start_and_end_inside_a_pack(length):
    """Just under what a team or a tile takes, so that starting early spills into one more."""
    device, whole = harness.OnDevice(ops), summable(np.random.default_rng(0), np.dtype("float32"), (4, length + 2))
    fused = harness.OnDevice(SimpleNamespace(centred=kgen.fuse(lambda x, w: x * w - x.max(1, keepdims=True))))
    for x in (whole[:, 1:-1], whole[:, :-2].copy()):
        np.testing.assert_array_equal(device.sum(x, axis=1), x.sum(1))
        np.testing.assert_array_equal(device.argmax(x, axis=1), x.argmax(1))
        np.testing.assert_array_equal(device.cumsum(x, axis=1), x.cumsum(1))
        np.testing.assert_array_equal(device.cumsum(x, axis=1, reverse=True), x[:, ::-1].cumsum(1)[:, ::-1])
        np.testing.assert_array_equal(fused.centred(x, x[1]), x * x[1] - x.max(1, keepdims=True))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_package_runs(tmp_path, monkeypatch, version):
    with tarfile.open(ROOT / f"tests/data/formats/package-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.syspath_prepend(tmp_path)
    stored = harness.OnDevice(importlib.import_module(f"format{version}.ops"))
    for shape in [(300, 9), (70, 45), (5, 1001), (2, 40_003), (1, 700_001), (9000, 9)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert_same(stored.leaky_relu(x, np.asfortranarray(x)), np.where(x > 0, x, x * x))
        for axis in (0, 1):
            assert_same(stored.cummax(x, axis), np.maximum.accumulate(x, axis))
            np.testing.assert_allclose(stored.rms(x, axis), np.sqrt((x.astype(float) ** 2).mean(axis)), rtol=1e-5)
        if version > 1:
            np.testing.assert_allclose(stored.softmax(x), special.softmax(x.astype(float), -1), rtol=1e-5)


def test_out_of_memory():
    x = to_device(np.ones(1 << 20))
    with pytest.raises(MemoryError, match="the device is out of memory"):
        ops.diag(x)
    assert to_host(ops.sum(x)) == 1 << 20


def test_the_process_exits_cleanly():
    program = "import kgen, numpy; x = kgen.cuda.to_device(numpy.ones(99999)); y = kgen.ops.cumsum(x)"
    done = python("-c", program)
    assert (done.returncode, done.stderr) == (0, "")


@emulated
@pytest.mark.parametrize(
    ("before", "settings", "message"),
    [
        ("", {"LD_PRELOAD": None}, "CudaError: there is no NVIDIA driver"),
        ("", {"EMULATOR_INIT_STATUS": 100}, "CudaError: the NVIDIA driver finds no device"),
        ("", {"EMULATOR_INIT_STATUS": 34}, "CudaError: the NVIDIA driver cannot start (CUDA error 34)"),
        ("sys.modules['pycuda'] = None", {}, "CudaError: device arrays need PyCUDA; install it"),
        ("", {"PATH": "", "CUDA_HOME": None, "CUDA_PATH": None}, "NoCompilerError: nvcc was not found; install"),
    ],
)
def test_what_is_missing_is_named(before, settings, message):
    if "LD_PRELOAD" in settings and ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    done = python("-c", f"import sys, kgen\n{before}\nkgen.ops.abs(kgen.cuda.to_device([1]))", **settings)
    assert message in done.stderr.splitlines()[-1]


def test_an_array_of_another_context_is_refused():
    program = """
import pycuda.driver, pycuda.gpuarray
pycuda.driver.init()
context = pycuda.driver.Device(0).make_context()
try:
    ops.abs(pycuda.gpuarray.empty(3, np.float32))
except kgen.cuda.CudaError as error:
    print(error)
context.pop()
"""
    assert "pycuda.autoprimaryctx" in output_of(program)


def test_source_for_device_arrays():
    assert "KGEN_KERNEL kgen_cumsum_float32_rows" in kgen.source(ops.cumsum, to_device(X), axis=1, target="cuda")
