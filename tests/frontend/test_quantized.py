"""data/megengine-quantized.json.gz holds 98 calls recorded from ElemwiseMultiType on the CPU, in MegEngine 1.13.0."""

import gzip
import inspect
import json
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from samples import ROOT, assert_same, output_of

import kgen
from kgen import Quantized, ops
from kgen.cli import main

CASES = json.loads(gzip.decompress((ROOT / "tests/data/megengine-quantized.json.gz").read_bytes()))
STORAGE = ["int8", "uint8", "int16", "int32"]
X, Y, OUT = Quantized("uint8", 0.05, 121), Quantized("uint8", 0.04, 134), Quantized("uint8", 0.07, 99)
BYTES = np.arange(256, dtype=np.uint8)
PAIRS = np.repeat(BYTES, 256), np.tile(BYTES, 256)

exhaustive = pytest.mark.exhaustive


@pytest.fixture
def quantized(targeted):
    """`kgen.quantized`, for the target under test."""
    return lambda *args, **kwargs: targeted(SimpleNamespace(f=kgen.quantized(*args, **kwargs))).f


def decode(codes, q):
    return (codes.astype(np.int64) - q.zero_point).astype(np.float32) * q.scale


def steps_of(real, q):
    with np.errstate(all="ignore"):
        return (real.astype(np.float32) / q.scale).astype(np.float64)


def encode(real, q, rounding="even"):
    steps, limits = np.nan_to_num(steps_of(real, q)), np.iinfo(q.dtype)
    whole = np.rint(steps) if rounding == "even" else np.trunc(steps + np.copysign(0.5, steps))
    return np.clip(whole + q.zero_point, limits.min, limits.max).astype(q.dtype)


def assert_differs_only_at_halves(actual, expected, steps):
    """By one code, where the steps are within a few of float32's roundings of a half."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    gaps = abs(actual.astype(int) - expected)
    assert gaps.max() <= 1
    assert (abs(steps[gaps > 0] % 1 - 0.5) < 1e-4).all()


def test_all_recorded_calls_are_there():
    assert len(CASES) == 98


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("arity", [1, 2, 3])
def test_recorded_calls(quantized, arity, dtype):
    """Each call is a row, with its formats as that channel's, so that all modes share a few kernels."""
    cases = [case for case in CASES if (len(case["inputs"]), case["output"]["dtype"]) == (arity, dtype)]
    modes = [case["mode"] for case in cases]

    def by_row(formats):
        return Quantized(dtype, *([[each[key]] for each in formats] for key in ("scale", "zero_point")))

    def each_mode(row, *operands):
        real = np.select([row == k for k in range(len(modes))], [ops.elemwise(mode, *operands) for mode in modes])
        return real, real

    inputs = [by_row([case["inputs"][k] for case in cases]) for k in range(arity)]
    output = by_row([case["output"] for case in cases])
    codes = [np.array([case["codes"][k] for case in cases], dtype) for k in range(arity)]
    rows = np.arange(len(modes), dtype=np.int8)[:, None]
    actual, real = quantized(each_mode, [None, *inputs], [output, None], rounding="away")(rows, *codes)
    expected = np.array([case["result"] for case in cases], dtype)
    assert_differs_only_at_halves(actual, expected, steps_of(real, output))


@pytest.mark.filterwarnings("ignore:.*quantized tensor creation functions")
def test_quantising_and_adding_agree_with_pytorch(quantized):
    torch = pytest.importorskip("torch")
    real = np.append(np.random.default_rng(0).normal(0, 6, 50_000), np.arange(-300, 300) * 0.035).astype(np.float32)
    theirs = torch.quantize_per_tensor(torch.from_numpy(real), float(OUT.scale), 99, torch.quint8)
    ours = quantized(ops.positive, [None], OUT)(real)
    assert_differs_only_at_halves(ours, theirs.int_repr().numpy(), steps_of(real, OUT))

    x, y = (torch.from_numpy(decode(codes, q)) for codes, q in zip(PAIRS, (X, Y), strict=True))
    given = [torch.quantize_per_tensor(v, float(q.scale), int(q.zero_point), torch.quint8) for v, q in ((x, X), (y, Y))]
    theirs = torch.ops.quantized.add(*given, float(OUT.scale), 99).int_repr().numpy()
    assert_differs_only_at_halves(quantized(ops.add, [X, Y], OUT)(*PAIRS), theirs, steps_of((x + y).numpy(), OUT))


def formats_of(dtype):
    limits = np.iinfo(dtype)
    zero_points = (0, 1, limits.min, limits.max, limits.max // 3)
    return [Quantized(dtype, scale, zero) for scale in (1, 0.5, 0.1, 3e-39, 1e30) for zero in zero_points]


@pytest.mark.parametrize("rounding", ["even", "away"])
@pytest.mark.parametrize("dtypes", [STORAGE[:3], STORAGE[3:]], ids=["narrow", "int32"])
def test_encoding_is_exact(quantized, dtypes, rounding):
    wholes = np.array([0, 1, 2, 126, 127, 128, 254, 255, 256, 32767, 32768, 65535, 2**23 - 1, 2**24, 2**31, 2**32])
    real = np.concatenate([wholes, wholes + 0.5, wholes * 0.1 + 0.05, [np.inf, np.nan, 3e38, 1e-45]], dtype=np.float32)
    real = np.concatenate([real, np.nextafter(real, 0), np.nextafter(real, np.inf)])
    real = np.concatenate([real, -real])
    for formats in zip(*map(formats_of, dtypes), strict=True):
        results = quantized(lambda x: [x] * len(dtypes), [None], formats, rounding=rounding)(real)
        for actual, q in zip(results, formats, strict=True):
            assert_same(actual, encode(real, q, rounding))


def test_decoding_is_exact(quantized):
    rng = np.random.default_rng(0)
    codes = [
        np.append([x.min, x.max, 0], rng.integers(x.min, x.max, 99)).astype(x.dtype) for x in map(np.iinfo, STORAGE)
    ]
    for formats in zip(*map(formats_of, STORAGE), strict=True):
        for actual, *given in zip(quantized(lambda *xs: xs, formats, [None] * 4)(*codes), codes, formats, strict=True):
            with np.errstate(over="ignore"):
                assert_same(actual, decode(*given))


def test_a_half_rounds_before_the_zero_point_is_added(quantized):
    """TVM's issue 11872."""
    assert quantized(ops.positive, [None], Quantized("int8", 0.5, 1))(np.float32([0.25])) == 1


def test_channels_and_reductions(quantized):
    x = np.random.default_rng(0).integers(-128, 128, (3, 5, 37), np.int8)
    q, out = Quantized("int8", [[0.25], [0.5], [1], [2], [4]], np.arange(37)), Quantized("int16", [1, 2, 3, 4, 5], -7)
    total = quantized(ops.sum, [q], out)
    for _ in range(2):
        assert_same(total(x, axis=2), encode(decode(x, q).sum(2), out))


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("int8", marks=exhaustive)])
def test_a_table_gives_what_the_arithmetic_does(quantized, dtype):
    f, codes = quantized(ops.sin, [Quantized(dtype, 0.05, 3)], Quantized(dtype, 0.009, 100)), BYTES.view(dtype)
    table, picks = f(codes), np.random.default_rng(0).integers(256, size=(40, 1999))
    x = codes[picks]
    for key in (..., np.s_[:, :777], np.s_[:, :31], np.s_[:, ::2], np.s_[0, :1025]):
        assert_same(f(x[key]), table[picks[key]])
    assert_same(f(np.broadcast_to(x[:, :1], x.shape)), table[picks[:, :1]].repeat(1999, 1))
    assert_same(f(x, out=x), table[picks])


def test_arguments_and_results(quantized):
    x, y = PAIRS
    expected, out = encode(decode(x, X) + decode(y, Y), OUT), np.empty_like(x)
    add = quantized(ops.add, [X, Y], OUT)
    assert add(y=y, x=x, out=out) is out
    assert_same(out, expected)
    assert_same(add(x[::-3], y[::-3]), expected[::-3])
    assert_same(add(x[:3], y[:3]), expected[:3])


@exhaustive
def test_modes_specs_and_fused_functions(quantized, load):
    x, y = PAIRS
    module = load('[elemwise.gap]\ndtypes = ["float"]\nargs = ["a", "b"]\nexpr = "abs(a - b)"')
    expected = encode(abs(decode(x, X) - decode(y, Y)), OUT)
    for op in (module.gap, kgen.fuse(lambda a, b: abs(a - b), strict=True)):
        assert_same(quantized(op, [X, Y], OUT)(x, y), expected)
    assert_same(quantized(partial(ops.elemwise, "LT"), [X, Y], OUT)(x, y), encode(decode(x, X) < decode(y, Y), OUT))
    assert_same(quantized(np.multiply, [X, None], OUT)(x, 1.5), encode(decode(x, X) * 1.5, OUT))


def test_within_another_fused_function(fuse):
    channels = Quantized("uint8", [[0.1], [0.2]], 7)
    add, real = kgen.quantized(ops.add, [X, Y], channels), kgen.quantized(ops.positive, [channels], None)
    x, y = (each.reshape(2, -1) for each in PAIRS)
    expected = decode(encode(decode(x, X) + decode(y, Y), channels), channels)
    assert_same(fuse(lambda x, y: real(add(x, y)))(x, y), expected)
    report = kgen.explain(lambda x, y: real(add(x, y)), x, y)
    assert (report.kernels, report.library_steps, report.replays) == (1, [], True)


def test_formats_are_parameters_of_one_kernel():
    formats = [[X, Y, OUT], [X, X, X], [Quantized("uint8", 1)] * 3, [Quantized("uint8", 2, 255), X, Y]]
    for target in ("c", "cuda"):
        assert len({kgen.source(kgen.quantized(ops.add, q[:2], q[2]), *PAIRS, target=target) for q in formats}) == 1


def test_a_warm_call_runs_no_python():
    add, called = kgen.quantized(ops.add, [X, Y], OUT), []
    add(*PAIRS)
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        add(*PAIRS)
    finally:
        sys.setprofile(None)
    assert {*called} <= {"__call__", "is_compiling"}


def test_signatures():
    def names(*args):
        return list(inspect.signature(kgen.quantized(*args)).parameters)

    assert names(ops.add, [X, Y], OUT) == ["x", "y", "out"]
    assert names(ops.sum, [X], OUT) == ["x", "axis", "keepdims", "dtype", "out"]
    assert names(partial(ops.elemwise, "ADD"), [X, Y], OUT) == ["x0", "x1", "out"]


def test_pickling():
    add = pickle.loads(pickle.dumps(kgen.quantized(ops.add, [X, Y], OUT)))
    assert_same(add(*PAIRS), encode(decode(PAIRS[0], X) + decode(PAIRS[1], Y), OUT))
    assert pickle.loads(pickle.dumps(X)) == X != Y


@exhaustive
def test_tensors_and_dask():
    torch, da = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    x = PAIRS[0].reshape(-1, 4)
    for q in (X, Quantized("uint8", [0.1, 0.2, 0.3, 0.4], [1, 2, 3, 4])):
        relu, expected = kgen.quantized(ops.relu, [q], OUT), encode(reference.relu(decode(x, q)), OUT)
        assert_same(relu(torch.from_numpy(x)).numpy(), expected)
        assert_same(relu(da.from_array(x, (5000, 3))).compute(), expected)


def test_a_format_cannot_change():
    scale = np.ones(2, np.float32)
    q = Quantized("int8", scale)
    scale[0] = -1
    assert repr(q) == "Quantized('int8', scale=[1., 1.], zero_point=0)"
    with pytest.raises(ValueError, match="WRITEABLE"):
        q.scale.flags.writeable = True
    with pytest.raises(AttributeError):
        q.scale = scale


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        *(
            (partial(Quantized, "int8", scale), ValueError, "positive and finite")
            for scale in (0, -1, np.inf, np.nan, 1e-60, 1e60, 10**400, [1, 0])
        ),
        *((partial(Quantized, "uint8", 1, x), ValueError, "0 to 255") for x in (-1, 256, 0.5, np.nan, 2**70, [0, 300])),
        (partial(Quantized, "int32", 1, 2**31), ValueError, "not 2147483648"),
        (partial(Quantized, "int8", [1, 2], [1, 2, 3]), ValueError, "does not broadcast"),
        *((partial(Quantized, "int8", scale), TypeError, "real number") for scale in ("1", None, 1j)),
        *((partial(Quantized, x, 1), TypeError, "int8, uint8, int16 or int32") for x in ("float32", "int4", None)),
        (partial(kgen.quantized, "add", [X], X), TypeError, "expected an op"),
        (partial(kgen.quantized, ops.abs, X, X), TypeError, "must be a list"),
        (partial(kgen.quantized, ops.abs, ["int8"], X), TypeError, "a format is"),
        (partial(kgen.quantized, ops.abs, [X], []), ValueError, "at least one"),
        (partial(kgen.quantized, ops.add, [X], X), TypeError, "takes 2 operands, but `inputs` has 1"),
        (partial(kgen.quantized, ops.abs, [X, X], X), TypeError, "takes 1 operand, but `inputs` has 2"),
        (partial(kgen.quantized, ops.abs, [X], X, rounding="up"), ValueError, "rounding"),
        (lambda: kgen.quantized(ops.abs, [X], X)(BYTES.view("i1")), TypeError, "x must be codes of uint8, not int8"),
        (lambda: kgen.quantized(ops.abs, [X], X)(3), TypeError, "x must be codes of uint8, not int"),
        (lambda: kgen.quantized(ops.add, [X, X], X)(BYTES), TypeError, r"takes 2 operands \(x, y\), not 1"),
        (lambda: kgen.quantized(ops.abs, [X], [X, X])(BYTES), ValueError, "gives 1 result, but `output` has 2"),
        (lambda: kgen.quantized(ops.abs, [Quantized("uint8", [1, 2])], X)(BYTES), ValueError, "broadcast"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


SCRIPT = """
import kgen
from kgen import ops

fine, coarse = kgen.Quantized("int8", 0.5), kgen.Quantized("int16", [1, 2, 4], 10)
add = kgen.quantized(ops.add, [fine, fine], fine)
widen = kgen.quantized(ops.add, [fine, None], coarse)
"""


@exhaustive
@pytest.mark.parametrize("way", ["default", "add", "trace"])
def test_in_a_package(tmp_path, way):
    (script := tmp_path / "layers.py").write_text(SCRIPT)
    program = "x = np.int8([2, 100, 0]); print(m.add(x, x), m.widen(x, np.float32([1, 2, 8])))"
    options = ["--add=add(int8[8], int8[8])", "--add=widen(int8[3], float32[3])"] * (way == "add")
    if way == "trace":
        output_of(f"import layers as m; {program}", cwd=tmp_path, KGEN_TRACE="used.json")
        options = ["--only", str(tmp_path / "used.json")]
    assert main(["generate", str(script), *options, "-o", str(tmp_path / "mine"), "--build"]) == 0
    bare = {"cwd": tmp_path, "CC": "no-compiler", "KGEN_CACHE_DIR": tmp_path / "empty"}
    program += "; import pickle; print(pickle.loads(pickle.dumps(m.add))(x, x))"
    assert output_of(f"from mine import ops as m; {program}", **bare) == "[  4 127   0] [12 36 12]\n[  4 127   0]"
