"""`kgen.rolling` and `kgen.grouped`, against plain loops."""

from functools import partial

import numpy as np
import pytest
import reference
from samples import assert_same, disguise, random, summable

import kgen
from kgen import ops as builtin
from kgen.spec import catalog

REDUCTIONS = [spec.name for spec in catalog.builtin() if spec.family == "reduce"]
SCANS = [spec.name for spec in catalog.builtin() if spec.family == "scan"]
PLAIN = {"sum_sqr": lambda x, axis: np.square(x.astype(np.sum(x[:0]).dtype)).sum(axis), "cumsum": np.cumsum}
# They reach one slot and many, in place and transposed, with segments and chunks, and ends that fill no vector.
SHAPES = [(1,), (3,), (37,), (5003,), (700, 3), (3, 700), (90, 70), (2, 41, 5), (3, 9, 67)]

MINE = """
[reduce.digits]  # order matters
dtypes = ["uint32"]
args = ["x"]
init = { value = "0", scale = "1" }
read = { value = "x", scale = "uint32(31)" }
apply = { value = "a.value * b.scale + b.value", scale = "a.scale * b.scale" }
write = "value"

[reduce.places]
dtypes = ["int64"]
args = ["x", "w"]
init = { total = "0", share = "0" }
read = { total = "x * index * w", share = "x * count" }
apply = { total = "a.total + b.total", share = "a.share + b.share" }
write = ["total + count", "share"]

[reduce.halving]
dtypes = ["int64"]
args = ["x"]
init = "5"
apply = "a // 2 + b"

[scan.ranks]
dtypes = ["int64"]
args = ["x"]
init = "7"
read = "x * count"
apply = "a // 2 + b"
write = "value + 1000 * index + count"
"""


def plain(name, x, axis):
    if name in reference.FOLDS:
        return reference.folded(name, x, axis)
    return PLAIN.get(name, getattr(np, name, None))(x, axis)


def by_windows(name, x, window, axis):
    x, found = np.moveaxis(x, axis, 0), []
    for i in range(len(x)):
        first = max(0, i - window + 1)
        found.append(plain(name, x[first : i + 1], 0) + (first if name.startswith("arg") else np.False_))
    return np.moveaxis(np.array(found), 0, axis)


def by_groups(name, x, labels, size, axis, fill):
    x = np.moveaxis(x, axis, 0)
    sample = plain(name, np.ones_like(x, shape=(1, *x.shape[1:])), 0)
    found = np.full((len(x) if name in SCANS else size, *x.shape[1:]), fill, sample.dtype)
    for group in np.unique(labels[labels >= 0]):
        places = np.flatnonzero(labels == group)
        own = plain(name, x[places], 0)
        found[places if name in SCANS else group] = places[own] if name.startswith("arg") else own
    return np.moveaxis(found, 0, axis)


def values_for(rng, name, dtype, shape):
    if not reference.is_float(dtype):
        return random(rng, dtype, shape)
    x = rng.choice([-1, 1, 1, 2, 0.5], shape).astype(dtype) if "prod" in name else summable(rng, dtype, shape)
    x[rng.random(shape) < (0.3 if name.startswith(("nan", "ffill")) else 0.002)] = np.nan
    return x


def assert_agrees(name, actual, x, compute):
    """Floats are compared with float64, within a few roundings of the result's dtype."""
    with np.errstate(all="ignore"):
        expected = compute(x.astype(np.float64) if reference.is_float(x.dtype) else x)
        if expected.dtype.kind != "f":
            assert_same(actual, expected)
            return
        assert actual.dtype == (x.dtype if reference.is_float(x.dtype) else np.float64)
        rounded = expected.astype(actual.dtype).astype(np.float64)
    rtol = {2: 2.0**-7, 4: 1e-6, 8: 1e-12}[actual.itemsize]
    atol = rtol * (
        np.abs(x.astype(np.float64)).max() if "mean" in name and x.dtype.kind in "iu" else name == "logsumexp"
    )
    np.testing.assert_allclose(actual.astype(np.float64), rounded, rtol, atol)


def cases(names):
    """Each op in float32, and in two other dtypes that go round with the ops."""
    for k, name in enumerate(names):
        own = [dtype.numpy for dtype in catalog.builtin().specs[name].dtypes if dtype.name != "float32"]
        for dtype in dict.fromkeys([np.dtype("float32"), own[k % len(own)], own[(5 * k + 2) % len(own)]]):
            marks = [pytest.mark.exhaustive] * (dtype != "float32" and k % 6 != 1)
            yield pytest.param(name, dtype, id=f"{name}-{dtype.name}", marks=marks)


@pytest.fixture
def rolling(targeted):
    return targeted(kgen).rolling


@pytest.fixture
def grouped(targeted):
    return targeted(kgen).grouped


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    (path := tmp_path_factory.mktemp("specs") / "mine.toml").write_text(MINE)
    return kgen.load(path)


def labels_for(rng, length):
    size = int(rng.choice([1, 3, 40, 2 * length]))
    labels = rng.integers(-1, size, length)
    return np.sort(labels) if rng.random() < 0.4 else labels, size


@pytest.mark.parametrize(("name", "dtype"), [*cases(REDUCTIONS)])
def test_each_reduction_in_windows(rolling, name, dtype):
    rng = np.random.default_rng(list(f"{name}{dtype}".encode()))
    for shape in SHAPES:
        x, axis = values_for(rng, name, dtype, shape), int(np.argmax(shape) if rng.random() < 0.8 else -1)
        window = int(rng.choice([1, 2, 3, 7, 8, 9, 20, 75, 10**12][: 6 if "prod" in name else 8 + (x.size < 999)]))
        x = x[:700] if name in ("logsumexp", *reference.FOLDS) else x  # their references are slow
        actual = rolling(getattr(builtin, name), disguise(rng, x), window=window, axis=axis)
        assert_agrees(name, actual, x, partial(by_windows, name, window=window, axis=axis))


@pytest.mark.parametrize(("name", "dtype"), [*cases(REDUCTIONS + SCANS)])
def test_each_fold_in_groups(grouped, name, dtype):
    rng = np.random.default_rng(list(f"{name}{dtype}".encode()))
    for shape in SHAPES:
        x, axis = values_for(rng, name, dtype, shape), int(np.argmax(shape) if rng.random() < 0.8 else -1)
        x = x[:300] if "prod" in name or x.itemsize == 2 else x
        labels, size = labels_for(rng, x.shape[axis])
        labels, size = labels % 300 if size > 300 else labels, min(size, 333)
        actual = grouped(
            getattr(builtin, name), disguise(rng, x), labels=disguise(rng, labels), size=size, axis=axis, fill=True
        )
        assert_agrees(name, actual, x, partial(by_groups, name, labels=labels, size=size, axis=axis, fill=1))


def digits(x):
    value = np.zeros(x.shape[1:], np.uint32)
    for row in x:
        value = value * np.uint32(31) + row
    return value


@pytest.mark.parametrize("shape", [(20_011, 1), (3001, 3), (301, 200)])
@pytest.mark.parametrize("window", [5, 64, 700, 2900])
def test_windows_keep_their_order(rolling, mine, shape, window):
    x = random(np.random.default_rng(window), np.uint32, shape)
    running = [np.zeros(shape[1], np.uint32)]
    for row in x:
        running.append(running[-1] * np.uint32(31) + row)
    expected, running = np.array(running[1:]), np.array(running)
    expected[window:] -= running[1 : max(1, len(running) - window)] * np.uint32(pow(31, window, 2**32))
    assert_same(rolling(mine.digits, x, window=window, axis=0), expected)
    assert_same(rolling(mine.digits, x.T.copy(), window=window), expected.T)


@pytest.mark.parametrize(("shape", "size"), [((150_001, 1), 3), ((90_001, 1), 2100), ((9001, 24), 50), ((80, 1100), 7)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_groups_keep_their_order(grouped, mine, shape, size, order):
    rng = np.random.default_rng(size)
    x, labels = random(rng, np.uint32, shape).copy(order), rng.integers(-1, size, shape[0])
    labels[: len(labels) // 2].sort()
    expected = np.zeros((size, shape[1]), np.uint32)
    for group in range(size):
        rows = x[labels == group]
        expected[group] = (rows * np.cumprod([1, *[31] * len(rows)], dtype=np.uint32)[-2::-1, None]).sum(0, np.uint32)
    assert_same(grouped(mine.digits, x, labels=labels, size=size), expected)


@pytest.mark.parametrize("shape", [(2500,), (40, 9)])
def test_index_and_count(rolling, grouped, mine, shape):
    rng = np.random.default_rng(3)
    x, labels = rng.integers(0, 99, shape), rng.integers(-1, 6, shape[0])
    weighed = 2 * (x.T * np.arange(len(x))).T
    windows = [slice(max(0, i - 10), i + 1) for i in range(len(x))]
    for parts, results in (
        (windows, rolling(mine.places, x, 2, window=11, axis=0)),
        ([labels == group for group in range(7)], grouped(mine.places, x, 2, labels=labels, size=7)),
    ):
        assert_same(results[0], [weighed[part].sum(0) + len(x[part]) for part in parts])
        assert_same(results[1], [x[part].sum(0) * len(x[part]) for part in parts])


@pytest.mark.parametrize("shape", [(2500,), (40, 9)])
def test_sequential_folds(rolling, grouped, mine, shape):
    def halved(rows, start):
        states = [np.full(shape[1:], start)]
        for row in rows:
            states.append(states[-1] // 2 + row)
        return np.array(states)

    rng = np.random.default_rng(4)
    x, labels = rng.integers(0, 999, shape), rng.integers(-1, 6, shape[0])
    expected = [halved(x[max(0, i - 8) : i + 1], 5)[-1] for i in range(len(x))]
    assert_same(rolling(mine.halving, x, window=9, axis=0), expected)
    assert_same(grouped(mine.halving, x, labels=labels, size=7), [halved(x[labels == g], 5)[-1] for g in range(7)])
    expected = np.full(shape, 7)
    for group in range(6):
        count = (labels == group).sum()
        expected[labels == group] = halved(x[labels == group] * count, 7)[1:] + count
    assert_same(grouped(mine.ranks, x, labels=labels), (expected.T + 1000 * np.arange(len(x))).T)


def test_nothing_is_subtracted(rolling, grouped):
    assert rolling(builtin.sum, np.array([np.inf, 1, 2]), window=2).tolist() == [np.inf, np.inf, 3]
    assert rolling(builtin.sum, np.array([1e30, 1, 2]), window=2).tolist() == [1e30, 1e30, 3]
    assert rolling(builtin.std, 1e9 + np.array([0, 2, 2]), window=2).tolist() == [0, 1, 0]
    x = np.full(300_000, 0.1, np.float32)
    np.testing.assert_allclose(rolling(builtin.sum, x, window=100_000)[-1], 100_000 * np.float64(x[0]), 1e-6)
    np.testing.assert_allclose(
        grouped(builtin.sum, x, labels=np.zeros(len(x), int), size=1), len(x) * np.float64(x[0]), 1e-6
    )


def test_results_do_not_depend_on_threads():
    rng = np.random.default_rng(5)
    x, labels, found = rng.normal(size=600_000), rng.integers(0, 50, 600_000), []
    for threads in (1, 2, 5):
        kgen.set_num_threads(threads)
        found.append([kgen.rolling(builtin.sum, x, window=33), kgen.grouped(builtin.sum, x, labels=labels)])
        assert_same(np.concatenate(found[-1]), np.concatenate(found[0]))


def test_empty_groups_and_axes(rolling, grouped, mine):
    x, labels = np.array([1.0, 2, 4]), np.array([2, -1, 2])
    assert grouped(builtin.sum, x, labels=labels).tolist() == [0, 0, 5]
    assert grouped(builtin.sum, x, labels=labels, size=4, fill=-1).tolist() == [-1, -1, 5, -1]
    assert_same(grouped(builtin.mean, x, labels=labels), [np.nan, np.nan, 2.5])
    assert grouped(builtin.cumsum, x, labels=labels).tolist() == [1, 0, 5]
    assert grouped(builtin.sum, x, labels=np.full(3, -1)).shape == (0,)
    assert grouped(builtin.sum, x[:0], labels=labels[:0], size=2).tolist() == [0, 0]
    assert grouped(builtin.sum, np.ones((3, 0)), labels=labels).shape == (3, 0)
    assert rolling(builtin.max, x[:0], window=3).shape == (0,)
    assert [x.tolist() for x in grouped(mine.places, labels, 1, labels=labels, fill=(8, 9))] == [[8, 8, 6], [9, 9, 8]]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint64"])
def test_labels_of_any_integer_dtype(grouped, dtype):
    labels = (np.arange(9000) % 3).astype(dtype)
    assert grouped(builtin.sum, np.ones(9000), labels=labels).tolist() == [3000] * 3
    labels[77] = np.iinfo(dtype).max
    with pytest.raises(IndexError, match=f"label {np.iinfo(dtype).max} "):
        grouped(builtin.sum, np.ones(9000), labels=labels, size=3)


@pytest.mark.parametrize("shape", [(99_000,), (50, 3000), (50, 0)])
@pytest.mark.parametrize("name", ["sum", "cumsum", "max"])
def test_nothing_is_written_before_an_error(grouped, name, shape):
    x, labels = np.ones(shape), np.arange(shape[0]) % 3
    out = np.full((shape[0] if name == "cumsum" else 4, *shape[1:]), 7.0)
    if name == "max":
        with pytest.raises(ValueError, match="max: group 3 is empty"):
            grouped(builtin.max, x, labels=labels, size=4, out=out)
    for labels[-1] in (4, -2):
        with pytest.raises(IndexError, match=f"label {labels[-1]} at position {len(x) - 1} is out of range for 4"):
            grouped(getattr(builtin, name), x, labels=labels, size=4, out=out)
    assert (out == 7).all()


def test_out_may_be_an_input(rolling, grouped):
    x = np.arange(5000.0)
    assert rolling(builtin.sum, x, window=2, out=x) is x
    assert_same(x, np.maximum(2 * np.arange(5000.0) - 1, 0))
    labels = np.array([1, 0, 1])
    assert grouped(builtin.cumsum, labels, labels=labels, out=labels).tolist() == [1, 0, 2]


X, LABELS = np.ones(3), np.array([0, 1, 0])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: kgen.rolling(builtin.sum, X, window=0), ValueError, "window must be at least 1"),
        (lambda: kgen.rolling(builtin.sum, X, window=2.0), TypeError, "window must be an integer"),
        (lambda: kgen.rolling(builtin.sum, X, window=2, axis=1), np.exceptions.AxisError, "axis 1"),
        (lambda: kgen.rolling(builtin.sum, X, window=2, axis=None), TypeError, "axis must be an integer"),
        (lambda: kgen.rolling(builtin.sum, 1.0, window=2), np.exceptions.AxisError, "dimension 0"),
        (lambda: kgen.rolling(builtin.sum, X, X, window=2), TypeError, "sum takes 1 array, not 2"),
        (lambda: kgen.rolling(builtin.sum, X, window=2, out=X[:2]), ValueError, "out has shape"),
        (lambda: kgen.rolling(builtin.cumsum, X, window=2), TypeError, "cumsum is no reduce op"),
        (lambda: kgen.rolling(np.sum, X, window=2), TypeError, "expected a function of kgen's, such as ops.sum"),
        (lambda: kgen.grouped(builtin.add, X, X, labels=LABELS), TypeError, "add is no reduce op or scan"),
        (lambda: kgen.grouped(builtin.sum, X, labels=LABELS[:1]), ValueError, "1 labels, but axis 0 has 3"),
        (lambda: kgen.grouped(builtin.sum, X[:1], labels=LABELS), ValueError, "3 labels, but axis 0 has 1"),
        (lambda: kgen.grouped(builtin.sum, X, labels=X), TypeError, "labels must be integers, not float64"),
        (lambda: kgen.grouped(builtin.sum, X, labels=list("aba")), TypeError, "np.unique"),
        (lambda: kgen.grouped(builtin.sum, X, labels=[LABELS]), ValueError, "must be a vector"),
        (lambda: kgen.grouped(builtin.sum, X, labels="shop"), ValueError, "one for each element, not 'shop'"),
        (lambda: kgen.grouped(builtin.sum, X, labels=[~np.uint64(0)] * 3, size=2), IndexError, f"label {2**64 - 1} "),
        (lambda: kgen.grouped(builtin.sum, X, labels=LABELS, size=-1), ValueError, "groups, not -1"),
        (lambda: kgen.grouped(builtin.sum, X, labels=LABELS << 60), ValueError, "there can be from 0 to"),
        (lambda: kgen.grouped(builtin.argmax, X, labels=LABELS, fill=np.nan), TypeError, "cannot hold fill=nan"),
        (lambda: kgen.grouped(builtin.sum, X, labels=LABELS, fill=X), ValueError, "fill must be one number"),
    ],
)
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
