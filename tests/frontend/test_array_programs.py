"""Slices, writes, joins, gathers and loops are kernels or free views, with NumPy's meaning, on either target."""

import copy

import array_programs
import ml_dtypes
import numpy as np
import pytest
import scipy.special

import kgen
from kgen import ops as builtin


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--programs")))


@pytest.fixture
def strict(fuse):
    return lambda function: fuse(kgen.fuse(function, strict=True))


@pytest.fixture
def check(strict):
    def compare(function, *args, rtol=1e-12):
        fused = strict(function)
        for _ in range(3):
            ours, theirs = ([np.copy(x) if isinstance(x, np.ndarray) else x for x in args] for _ in range(2))
            results = [x if type(x) is tuple else (x,) for x in (fused(*ours), function(*theirs))]
            for actual, expected in zip((*results[0], *ours), (*results[1], *theirs), strict=True):
                np.testing.assert_allclose(actual, expected, rtol, strict=True)

    return compare


def draw(*shape, dtype=float):
    return (np.random.default_rng(len(shape)).random(shape) * 9 + 1).astype(dtype)


def test_a_random_program_is_all_kernels_and_agrees_with_numpy(strict, seed):
    array_programs.run_case(strict, seed)


def test_random_programs_catch_a_lost_write():
    with pytest.raises(AssertionError, match="def program"):
        [array_programs.run_case(lambda f: lambda x, y: f(x.copy(), y), seed) for seed in range(20)]


SMALL_GAPS = {
    "average": lambda x: (np.average(x), np.average(x, 1, x[0]), np.average(x.astype(int), weights=x > 3)),
    "select": lambda x: np.select([x > 7, x[0] > 4], [x, 2], default=-x),
    "isclose": lambda x: (
        np.isclose(x, x[0], 0.3),
        np.isclose(x / (x > 5), np.inf),
        np.isclose(x * np.nan, np.nan, equal_nan=True),
    ),
    "polyval": lambda x: (np.polyval([2, 0, -1.5], x), np.polyval(x[0, :3], x)),
    "nanargmax": lambda x: (np.nanargmax(np.where(x > 8, np.nan, x), 1), np.nanargmin(np.where(x < 2, np.nan, x))),
    "real": lambda x: np.asarray(x).real + np.real(x),
    "scipy": lambda x: (
        scipy.special.xlogy(x // 5, x // 5),
        scipy.special.logit(x / 10),
        scipy.special.logit(0.5 + x / 1e9),
    ),
    "namespace": lambda x: (xp := x.__array_namespace__()).concat([xp.abs(x), xp.flip(x)], axis=1),
    "outer": lambda x: (np.outer(x, x[0]), np.subtract.outer(x[0], x)),
    "gradient": lambda x: (*np.gradient(x, 2.0, 0.3), np.gradient(x.astype(int), axis=0, edge_order=2)),
    "diff": lambda x: (np.diff(x, 2), np.diff(x > 4, axis=0), np.diff(x, append=x[:, :1])),
    "stacks": lambda x: (np.hstack([x, x > 3]), np.column_stack([x[0], x[1]]), np.dstack([x, x]), np.append(x[0], 2)),
    "ranges": lambda x: x[0, 0] * np.arange(1, 3, 0.25) + np.linspace(0, 1, 8, endpoint=False),
    "take": lambda x: (
        np.take(x, [3, -1]),
        x.take(x[0].astype(int) * 9, 1, mode="wrap"),
        np.take(x[0], [-4, 70], mode="clip"),
    ),
    "tables": lambda x: (np.full(5000, x[0, 0])[k := x.astype(int)], np.full(5000, 2.0)[k], np.take([1.5] * 10, k)),
    "mesh": lambda x: (builtin.mesh_indexing(x * 2, {0: x[0].astype(int) % 5}) + 1, builtin.diag(x[0] + 1) * 2),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SMALL_GAPS)
@pytest.mark.sampled
def test_numpys_functions(check, name):
    check(SMALL_GAPS[name], draw(5, 7), rtol=1e-7 if name == "scipy" else 1e-12)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "bool", "int8", "uint16", "int64"])
def test_a_lookup_in_a_table_of_any_dtype(strict, dtype):
    table, codes = draw(256, dtype=dtype)[::-1], np.arange(1001, dtype=np.uint8)
    assert strict(lambda table, codes: table[codes])(table, codes).tobytes() == table[codes].tobytes()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, k: x[k] + 1, IndexError, "index 5 .* axis 0"),
        (lambda x, k: x[0, -4 - k], IndexError, "index -9 .* axis 1"),
        (lambda x, k: x.__setitem__(k, 0), IndexError, "index 5"),
        (lambda x, k: np.add.at(x, (k - 1, 2 * k), 1), IndexError, "index 10 .* axis 1"),
        (lambda x, k: np.nanargmax(x * np.nan, 0), ValueError, "All-NaN"),
        (lambda x, k: np.average(x, weights=x * 0), ZeroDivisionError, "sum to zero"),
    ],
)
def test_an_error_that_depends_on_values_comes_before_its_step_writes(strict, function, error, message):
    def program(x, k):
        x[0] = 7
        function(x, k)
        x[1] = 7
        return x * 1

    fused = strict(program)
    if error is IndexError:
        for _ in range(2):
            fused(draw(5, 7), np.array([1, 2]))
    x, expected = draw(5, 7), draw(5, 7)
    expected[0] = 7
    with pytest.raises(error, match=message):
        fused(x, np.array([1, 5]))
    np.testing.assert_array_equal(x, expected)


def five_points(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    return u


@pytest.mark.parametrize("shape", [(3, 3), (9, 12), (700, 301), (5, 9000), (3000, 4)])
@pytest.mark.parametrize("order", "CF")
def test_a_stencil_in_place_reads_the_old_values(check, shape, order):
    check(five_points, np.asarray(draw(*shape), order=order), 3)


@pytest.mark.parametrize("shift", [1, 5, 4000, 70_000])
def test_a_long_vector_is_shifted_in_place_either_way(check, shift):
    def shifts(x):
        x[shift:] += x[:-shift]
        x[::-1][shift:] += x[::-1][:-shift]
        return x

    check(shifts, draw(200_003))


def test_arrays_made_inside_can_be_filled_in_parts(check):
    def assemble(x, k):
        a, b, c = np.ndarray((80, 70)), np.zeros((80, 70), np.float32), np.empty_like(x)
        a[:40], a[40:], c[...] = 1, k, x[::-1]
        b[1::2, :7] = x[0]
        b[b > 5] = k
        np.copyto(c[1:], x[:-1])
        a[3].fill(k + 1)
        return a, b, c

    check(assemble, draw(5, 7), 2.5)


def test_an_assignment_casts_as_numpy_does(check):
    def assign(x, y):
        y[0], y[1], y[2:4] = x[0] * -1, 2.9, x[None, :2] > 4
        return y

    check(assign, draw(5, 7), np.zeros((5, 7), np.int16))


def test_a_view_follows_its_array_through_writes(check):
    def follow(x):
        y = x * 2
        row, corner, before = y[1], y[:2, :2].T, y[1, 1]
        y += 1
        first = row * 1
        corner *= 3
        y[...] = y[::-1]
        return first, row * 1, corner * 1, before * 1

    check(follow, draw(5, 7))


def test_a_read_only_view_stays_so(strict):
    def writes(x):
        (x * 2).diagonal()[0] = 1

    with pytest.raises((ValueError, kgen.TraceError), match="read-only"):
        strict(writes)(draw(3, 3))


def launches(function, *args):
    report = kgen.explain(kgen.fuse(function, strict=True), *args)
    return report.kernels, report.launches


def test_what_shares_a_kernel():
    x, codes = draw(60, 70), np.arange(200, dtype=np.uint8)
    assert launches(five_points, x, 100) == (1, 100)
    assert launches(lambda x: np.diff(np.diff(x, axis=0)) * 2, x) == (1, 1)
    assert launches(lambda x: np.split(x.T, 2)[1][::-1].diagonal(), x) == (0, 0)
    assert launches(lambda table, codes: np.sqrt(table[codes]) + 1, draw(256), codes) == (1, 1)
    assert launches(lambda x: np.tril(x) + np.outer(x[:, 0], x[0]), x) == (1, 1)
    assert launches(lambda x: np.concatenate([np.exp(x), x * 2], 1), x) == (1, 1)
    assert launches(lambda x: np.concatenate([np.exp(x), x[:, :9] * 2], 1), x) == (2, 2)
    assert launches(lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1), x) == (1, 4)
    assert launches(lambda x: (p := np.pad(x, 1))[2:, 1:-1] - p[1:-1, :-2], x) == (1, 4)


def test_a_costly_value_is_stored_and_a_cheap_one_computed_again():
    def smoothed(function):
        return lambda x: (y := function(x))[2:] + y[1:-1] + y[:-2]

    assert launches(smoothed(np.negative), draw(99)) == (1, 1)
    assert launches(smoothed(np.exp), draw(99)) == (2, 2)


def test_a_chain_of_stencils_stays_within_a_kernels_operands(check):
    def chain(x):
        for _ in range(12):
            x = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]
        return sum(x[k : k + 2] for k in range(40))

    check(chain, draw(70, 30))
    assert launches(chain, draw(70, 30))[0] <= 6


def test_a_scatter_reads_what_was_pending_beside_a_reshape(check):
    def scatters(x, k):
        y, z = x * 2, (x + 1).reshape(2, 4)
        x[k // 2] = y[::-1]
        np.add.at(x, (k // 3).reshape(2, 4).ravel(), (x * 3).reshape(2, 4).ravel())
        return z

    def after_a_library_step(x, k):
        y, z = np.sort(x) * 2, (x + 1).reshape(2, 4)
        x[k] = y
        return z

    check(scatters, draw(8), np.arange(8))
    assert_like_plain(after_a_library_step, draw(8), np.arange(8)[::-1])


def test_a_repeated_operation_writes_to_its_own_out(check):
    def clips(x):
        a, b, c = x + 1, x + 1, x + 1
        np.clip(x, out=a, max=a)
        np.clip(x, out=b, max=c)
        return a, b, c

    check(clips, draw(8))


def test_views_of_views_can_go_on_for_long(check):
    def consumes(x):
        rest = x = x + 1
        for _ in range(1500):
            rest = rest[1:]
        x += 1
        return rest * 2

    check(consumes, draw(1510))


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except (TypeError, ValueError, OverflowError) as error:
        result = type(error)
    return repr(result), args


def assert_like_plain(function, *args, fused=None):
    fused = fused or kgen.fuse(function)
    for _ in range(3):
        np.testing.assert_equal(outcome(fused, args), outcome(function, args))


def write_through_ravel(y):
    y.ravel()[1] = 99
    return y


CORNERS = {
    "a list with too many axes": lambda x: x[0].__setitem__(slice(2), [[1, 2]]),
    "too many axes to add at": lambda x: np.add.at(x[0], [1, 2], x[:1, :2]),
    "an axis that is false": lambda x: np.take(x, [1], False),
    "an axis that is a float": lambda x: np.repeat(np.concatenate([x, x], 0.0), 2, 0.0),
    "an extent that is true": lambda x: np.zeros((5000, True)),
    "a view by a computed index": lambda x: x[0][x[0].argmax(), ...].fill(0),
    "a base": lambda x: (y := x + 1)[1:].base is y,
    "an index in floats": lambda x: np.nanargmax(x, out=x[0, 0, ...]),
    "an unsigned index that wraps": lambda x: x[x.astype(np.uint64)[0] * 0 - 1],
    "a signed choice": lambda x: np.select([x > 5], [2], x.astype(np.uint8)),
    "swapped bytes": lambda x: np.gradient(x.astype(">f4")),
    "a short spacing": lambda x: np.gradient(x.astype(np.int8), np.float16(0.3), axis=0, edge_order=2).round(9),
    "a triangle's layout": lambda x: write_through_ravel(np.tril(x.T)),
    "a tile's layout": lambda x: write_through_ravel(np.tile(x.T, 1)),
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_of_numpy(name):
    assert_like_plain(CORNERS[name], draw(4, 5))


@pytest.mark.parametrize("function", [lambda x, n: np.add.at(x, [0, 0], n), np.append, lambda x, n: np.full(5000, n)])
def test_a_later_calls_integer_may_not_fit(function):
    def program(x, n):
        return function(x, n)

    fused = kgen.fuse(program)
    for number in (2, 300, -1, 2**63, 2**70):
        assert_like_plain(program, draw(4, dtype=np.uint8), number, fused=fused)
