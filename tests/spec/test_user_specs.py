"""Users' specs get the same skeletons as the built-in ones, in all that the format allows."""

import contextlib
import itertools
import re

import numpy as np
import pytest
import reference
from samples import ROOT, assert_same, disguise, output_of, random, summable

import kgen
from kgen.cli import main
from kgen.toolchain import compiler, sources

pytestmark = pytest.mark.sampled

EXAMPLE = ROOT / "examples/my_ops.toml"
VIEWS = [(1, 1, 1), (2, 7, 1), (40, 10, 1), (3, 100, 1), (2, 333, 3), (2, 9, 70), (1, 150_001, 1), (1, 9000, 20)]
FLAGS = [{"exclusive": e, "reverse": r} for e, r in itertools.product([False, True], repeat=2)]


@pytest.fixture(scope="module")
def mine(targeted):
    return targeted(kgen.load(EXAMPLE))


@pytest.fixture
def load(load, targeted):
    return lambda text: targeted(load(text))


def sequential(step, start, *arrays, exclusive=False, reverse=False):
    """A scan along axis 1, one element at a time."""
    state = np.full(arrays[0][:, 0].shape, start, np.result_type(*arrays))
    result = np.empty(arrays[0].shape, state.dtype)
    for b in range(arrays[0].shape[1])[:: -1 if reverse else 1]:
        before, state = state, step(state, *(array[:, b] for array in arrays))
        result[:, b] = before if exclusive else state
    return result


def test_elementwise(mine):
    x = np.linspace(-3, 3, 99, dtype=np.float32)
    assert_same(mine.leaky_relu(x, 0.1), np.where(x > 0, x, x * 0.1))
    assert_same(mine.wrap(np.arange(-50, 50), 7), np.arange(-50, 50) % 7)
    assert_same(mine.wrap(x, 2), x - np.floor(x / 2) * 2)


def test_several_outputs(mine):
    x, y = np.linspace(-3, 3, 99), np.linspace(1, 2, 99)
    expected = np.hypot(x, y), np.arctan2(y, x)
    np.testing.assert_allclose(mine.polar(x, y), expected, rtol=1e-15)
    radius, angle = mine.polar(x, y, out=(y, x))
    assert (radius is y, angle is x) == (True, True)
    np.testing.assert_allclose((y, x), expected, rtol=1e-15)
    with pytest.raises(ValueError, match="out must hold 2 arrays, not 1"):
        mine.polar(x, y, out=x)


def test_reductions(mine):
    for view in VIEWS:
        x = random(np.random.default_rng(0), np.float32, view)
        np.testing.assert_allclose(mine.rms(x, axis=1), np.sqrt(np.mean(x.astype(float) ** 2, axis=1)), rtol=1e-6)
        assert_same(mine.argmin(x.round(), axis=1), x.round().argmin(1))


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_a_users_argmax_is_the_built_in_kernel(target):
    x, mine = np.ones(99, np.float32), kgen.load(EXAMPLE)
    own, builtin = (kgen.source(op, x, target=target).partition("#include")[2] for op in (mine.argmax, kgen.ops.argmax))
    assert own == builtin != ""


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_scans_that_do_not_commute(mine, flags):
    rng = np.random.default_rng(1)
    for view in VIEWS[:-2] + [(1, 40_001, 1), (1, 3000, 20)]:
        x, decay = summable(rng, np.float32, view), rng.choice(np.array([1, -1, 1, 0], np.float32), view)
        expected = sequential(lambda h, decay, x: decay * h + x, 0, decay, x, **flags)
        np.testing.assert_array_equal(mine.linear_recurrence(disguise(rng, decay), x, axis=1, **flags), expected)
        x[rng.random(view) < 0.9] = np.nan
        expected = sequential(lambda last, x: np.where(np.isnan(x), last, x), np.nan, x, **flags)
        assert_same(mine.forward_fill(x, axis=1, **flags), expected)


def test_a_scalar_argument_of_a_scan(mine):
    assert_same(mine.linear_recurrence(0.5, np.ones(3, np.float32)), np.array([1, 1.5, 1.75], np.float32))


HASH = """
[{family}.digits]
dtypes = ["uint8", "uint32", "uint64"]
args = ["x"]
init = {{ scale = 1, value = 0 }}
read = {{ scale = 31, value = "x" }}
apply = {{ scale = "a.scale * b.scale", value = "a.value * b.scale + b.value" }}
write = ["value", "scale"]
shapes = [{{ B = 7 }}, {{ B = 100, C = 1 }}, {{ B = 333, C = 3 }}, {{ C = 20 }}, {{ C = 1 }}]
"""


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
@pytest.mark.parametrize("family", ["reduce", "scan"])
def test_order_is_kept_in_every_kind_of_shape(load, family, dtype):
    digits = load(HASH.format(family=family)).digits
    for view in [*VIEWS[:-2], (3, 7, 90), (99, 7, 2), (1, 2000, 20), (1, 40_001, 1)]:
        x = random(np.random.default_rng(2), dtype, view)
        flags = {"reverse": True} if family == "scan" else {}
        expected = sequential(lambda value, x: value * 31 + x, 0, x, **flags)
        assert_same(digits(x, axis=1, **flags)[0], expected if family == "scan" else expected[:, -1])


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_scans_of_blocks_that_share_a_vector(load, flags, dtype):
    digits = load(HASH.format(family="scan").replace('value = "x"', 'value = "x + dtype(index)"')).digits
    for view in itertools.product([2, 21, 9001], [1, 2, 3, 8, 13], [1, 2, 5]):
        x, steps = random(np.random.default_rng(2), dtype, view), np.arange(view[1], dtype=dtype)[:, None]
        assert_same(digits(x, axis=1, **flags)[0], sequential(lambda value, x: value * 31 + x, 0, x + steps, **flags))


WEIGHTED = """
[{family}.weighted]
dtypes = ["uint8", "uint32", "uint64"]
args = ["x", "y"]
init = 0
read = "x * dtype(index) + y"
apply = "a + b"
write = "{write}"
commutative = true
shapes = [{{ C = 7 }}]
"""


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_narrow_blocks_keep_their_positions(load, dtype):
    """Several rows share a vector, and each length leaves another tail."""
    total = load(WEIGHTED.format(family="reduce", write="value")).weighted
    running = load(WEIGHTED.format(family="scan", write="value + dtype(index)")).weighted
    views = [*itertools.product([21], [2, 3, 5, 9, 16, 17, 33, 70, 131], [1, 2, 3, 7]), (1, 70_001, 2), (2, 9001, 7)]
    for view in views:
        x, y = (random(np.random.default_rng(seed), dtype, view) for seed in (0, 1))
        steps = np.arange(view[1]).astype(dtype)[:, None]
        terms = x * steps + y
        sums = terms.cumsum(1, dtype)
        assert_same(total(x, y, axis=1), sums[:, -1])
        assert_same(running(x, y, axis=1), sums + steps)
        assert_same(running(x, y, axis=1, exclusive=True), sums - terms + steps)


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
def test_short_rows_of_several_inputs(load, dtype):
    dot = load("""
        [reduce.dot]
        dtypes = ["float"]
        args = ["x", "y"]
        init = 0
        read = "x * y"
        apply = "a + b"
        commutative = true
    """).dot
    for rows, length in itertools.product([1, 17, 5000], range(1, 18)):
        x, y = (summable(np.random.default_rng(seed), dtype, (rows, length)) for seed in (0, 1))
        x[1::2, 0] = np.nan  # which the row before must not see
        for other in (y, y[0].copy(), y[::-1]):
            np.testing.assert_array_equal(dot(x, other, axis=1), (x * other).sum(1))


def test_a_compensated_sum_sees_its_products_rounded(load):
    compensated = load("""
        [reduce.compensated]
        dtypes = ["float32"]
        args = ["x", "y"]
        init = { sum = 0, lost = 0 }
        read = { sum = "x * y", lost = "dtype(0)" }
        let = { both = "a.sum + b.sum", part = "both - a.sum" }
        apply = { sum = "both", lost = "a.lost + b.lost + ((a.sum - (both - part)) + (b.sum - part))" }
        write = "float64(sum) + float64(lost)"
        commutative = true
    """).compensated
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 50, 1000)).astype(np.float32)
    np.testing.assert_array_equal(compensated(x, y, axis=1), (x * y).sum(1, np.float64))


def test_outputs_that_are_too_large_for_the_caches(load):
    both = load('[elemwise.both]\ndtypes = "int32"\nargs = ["x", "y"]\nexpr = ["x + y", "x - y"]').both
    x = np.arange(2001 * 1501, dtype=np.int32).reshape(2001, 1501)
    for y in (x[::-1].copy(), x[:, :1]):
        for actual, expected in zip(both(x, y), (x + y, x - y), strict=True):
            assert_same(actual, expected)


def test_index_count_and_fields_of_mixed_types(load):
    ops = load("""
        [reduce.centre]
        dtypes = ["float32", "int8"]
        args = ["x", "w"]
        init = { moment = 0, any = "False", n = 0 }
        read = { moment = "float64(x) * index", any = "x > w", n = "int16(x != 0)" }
        apply = { moment = "a.moment + b.moment", any = "a.any | b.any", n = "a.n + b.n" }
        write = ["moment / count", "any", "n"]
        commutative = true

        [scan.running_mean]
        dtypes = ["float16"]
        args = ["x"]
        init = 0
        apply = "a + b"
        write = "dtype(value / (index + 1))"
        carry = "float64"
    """)
    for view, dtype in itertools.product(VIEWS, [np.dtype("float32"), np.dtype("int8")]):
        x, steps = summable(np.random.default_rng(3), dtype, view), np.arange(view[1])[:, None]
        moment, above, n = ops.centre(x, 4, axis=1)
        np.testing.assert_array_equal(moment, (x * steps).sum(1) / view[1])
        assert_same(above, (x > 4).any(1))
        assert_same(n, (x != 0).sum(1).astype(np.int16))
        expected = (np.cumsum(x, 1, float) / (steps + 1)).astype(np.float16)
        np.testing.assert_array_equal(ops.running_mean(x.astype(np.float16), axis=1), expected)


EXPRESSIONS = [
    "x // y", "x % y", "x ** 2", "-x * -y", "x - (y - x)", "x - -1 * y", "- -x", "(x + y) * (x - y)", "3 - x", "x / y",
    "(x < y) & (y < 3) | ~(x == 1)", "(x < y) < (y < 2)", "where(x, y, 2)", "where(x < y, x > 1, y > 1)",
    "maximum(x, 2) + (x > y)", "float64(x) + y", "int16(x > y) * x", "bool(x) ^ bool(y)", "float16(x) * 1.5 > y",
]  # fmt: skip
INTEGER_EXPRESSIONS = ["x << 3 | y >> 1", "x & 5 + y", "~x ^ y", "x ** (y & 3)", "int64(x) << y", "x < -1", "x == 300"]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "float32", "float64"])
def test_expressions_mean_what_they_do_in_numpy(load, dtype):
    texts = EXPRESSIONS + INTEGER_EXPRESSIONS * ("int" in dtype)
    texts = [text for text in texts if not (dtype[0] == "u" and "-1 *" in text)]
    texts = [text for text in texts if not (dtype == "uint64" and "int64(x) <<" in text)]
    op = load(f'[elemwise.all]\ndtypes = "{dtype}"\nargs = ["x", "y"]\nexpr = {texts}').all
    rng = np.random.default_rng(4)
    x, y = (
        summable(rng, np.dtype(dtype), 500) if "float" in dtype else rng.integers(-9, 99, 500).astype(dtype)
        for _ in "xy"
    )
    names = {kind.name: kind.type for kind in reference.ALL} | {
        "where": np.where,
        "maximum": np.maximum,
        "x": x,
        "y": y,
    }
    for text, actual in zip(texts, op(x, y), strict=True):
        with np.errstate(all="ignore"):
            assert_same(actual, eval(text, names))


def test_a_cast_rounds_a_16_bit_float(load):
    expressions = ["x + y - x", "dtype(x + y) - x", "float32(y) * float16(0.1)"]
    op = load(f'[elemwise.f]\ndtypes = "float16"\nargs = ["x", "y"]\nexpr = {expressions}').f
    assert [result.item() for result in op(np.array([2048], np.float16), 1)] == [1, 0, np.float16(0.1)]


def test_a_specs_text_never_becomes_code(load, tmp_path):
    doc = 'a */ b """ c {{ 1 / 0 }} \\\n#error d ??/\n\\N é\\'
    ops = load(f"""
        [reduce.int]
        doc = '''{doc}'''
        dtypes = ["float32"]
        args = ["float", "LANES", "t", "vf32"]
        let.select_f32 = "float * LANES"
        let.t0 = "select_f32 + t"
        init = {{ struct = 0, linux = 0 }}
        read = {{ struct = "t0 * t0", linux = "where(vf32 > 0, vf32, 0)" }}
        apply = {{ struct = "a.struct + b.struct", linux = "a.linux + b.linux" }}
        write = "struct - linux"

        [elemwise.Any]
        dtypes = ["int8"]
        args = ["n", "run", "i", "NULL", "kgen_at", "compute", "out0", "ArrayLike"]
        expr = "n + run + i + NULL + kgen_at + compute + out0 + ArrayLike"
    """)
    assert ops.int(*[np.full(40, 2, np.float32)] * 4) == 40 * 34
    assert ops.Any(*[np.ones(1, np.int8)] * 8) == 8
    assert ops.int.__doc__.startswith(" ".join(doc.split()))
    assert main(["generate", str(tmp_path / "my_ops.toml"), "-o", str(tmp_path / "odd")]) == 0
    assert output_of("from odd import ops; print(ops.int(*[np.float32(2)] * 4))", cwd=tmp_path) == "34.0"


@pytest.mark.toolchains
@pytest.mark.parametrize(("family", "built_in"), [("elemwise", "negate"), ("reduce", "max"), ("scan", "cumsum")])
def test_an_argument_may_have_any_name_that_its_skeleton_uses(load, family, built_in):
    def spec(names):
        rest = "expr" if family == "elemwise" else 'init = 0\napply = "a + b"\nread'
        return f'[{family}.f]\ndtypes = "int32"\nargs = {names}\n{rest} = "{" + ".join(names)}"'

    def is_allowed(name):
        with contextlib.suppress(kgen.SpecError):
            return load(spec([name]))

    x, count = np.ones(99, np.int32), 1 if family == "elemwise" else 99
    own = kgen.source(getattr(kgen.ops, built_in), x)
    texts = compiler.with_headers(["own.c"], lambda path: own if path == "own.c" else sources.read_installed(path))
    code = re.sub("//.*", "", "".join(text for path, text in texts.items() if path == "own.c" or "skeleton" in path))
    names = list(filter(is_allowed, sorted({*re.findall(r"\b(?!kgen_)[a-z]\w*", code)})))
    assert len(names) > 20
    for first in range(0, len(names), 30):
        some = names[first : first + 30]
        assert load(spec(some)).f(*[x] * len(some)).max() == len(some) * count


def test_a_package_keeps_working_without_its_spec_file(tmp_path):
    copy = tmp_path / "my ops é.toml"
    copy.write_bytes(EXAMPLE.read_bytes())
    assert main(["generate", str(copy), "-o", str(tmp_path / "my_ops"), "--dtypes", "float32"]) == 0
    copy.unlink()
    assert output_of("from my_ops import ops; print(ops.cummax([1, 3, 2]))", cwd=tmp_path) == "[1 3 3]"
