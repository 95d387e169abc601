"""`kgen.vjp` and `kgen.grad`, on either target."""

import dataclasses
import gc
import weakref
from types import SimpleNamespace

import array_programs
import layers
import numpy as np
import pytest
from samples import ROOT
from slopes import assert_slopes, draw

import kgen
from kgen import ops

slow = pytest.mark.exhaustive
mine = kgen.load(ROOT / "examples/my_ops.toml")
FOLDS = kgen.load(
    [
        kgen.Scan(
            name="rotations",
            dtypes="float64",
            args=["x", "y"],
            init={"re": 1, "im": 0},
            read={"re": "x", "im": "y + index / count"},
            apply={"re": "a.re * b.re - a.im * b.im", "im": "a.re * b.im + a.im * b.re"},
            write=["re", "im * re"],
        ),
        kgen.Scan(name="saturating", dtypes="float64", args="x", init=0, apply="tanh(a + b)", sequential=True),
        kgen.Reduce(
            name="log_sum_exp",
            dtypes="float64",
            args="x",
            init={"top": "lowest", "sum": 0},
            read={"top": "x", "sum": "dtype(1)"},
            let={"new": "maximum(a.top, b.top)"},
            apply={
                "top": "new",
                "sum": "where(new == -inf, 0, a.sum * exp(a.top - new) + b.sum * exp(b.top - new))",
            },
            write="top + log(sum)",
            commutative=True,
        ),
    ]
)
INDEX = np.array([2, 0, 2])


@pytest.fixture
def on_target(targeted):
    return lambda function: targeted(SimpleNamespace(f=function)).f


def recurrence(x, w):
    h, out = np.zeros(x.shape[1]), np.zeros_like(x)
    for t in range(len(x)):
        out[t] = h = np.tanh(h * w + x[t])
    return out


def writes(x):
    y = x * 2
    y[1:, ::2] = x[:-1, ::2] ** 2
    y[0] += y[2]
    y[y > 1.5] = 0
    y[[0, 0, 1]] = x[:3] * y[:3]
    np.add.at(y, ([1, 1], [0, 0]), x[0, :2])
    return y


def until_large(x):
    while (x * x).sum() < 100:
        x = x * 1.5 + np.sin(x)
    return x[x > 2.3]


def scales_its_argument(x, y):
    x *= y
    return x.sum()


def descends(x, rate):
    return x - rate * kgen.grad(lambda y: (np.sin(y * x) * rate).sum())(x)


CASES = {
    "broadcast": (ops.mul, draw(3, 1, 4), draw(2, 1)),
    "several outputs": (mine.polar, draw(3), draw(3, seed=1)),
    "softmax": (layers.softmax, draw(3, 5)),
    "recurrence": (lambda a, x: mine.linear_recurrence(a, x, 1), draw(2, 7, 3), draw(2, 7, 3, seed=1)),
    "slices": (lambda x: x[1:, ::-1] * x[:-1] + x.diagonal()[:3, None], draw(4, 4)),
    "nested": (kgen.fuse(descends), draw(3, 3), 0.5),
}
SLOW_CASES = {
    "not quite a softmax": (lambda x: (e := np.exp(x - x.max(0))) / e.sum(1, keepdims=True), draw(3, 3)),
    "a softmax's parts": (lambda x: ((e := np.exp(x - x[0])) / e.sum(0, keepdims=True), e), draw(3, 3)),
    "layer norm": (layers.layer_norm, draw(3, 5), draw(5), draw(5, seed=1)),
    "moments": (lambda x: (x.mean(0) * x.std(), np.ptp(x, 1), np.nanmax(x)), draw(3, 4)),
    "product over two axes": (lambda x: x.prod((0, 2)), draw(2, 3, 2)),
    "scan over all axes": (lambda x: (np.cumprod(x), ops.cumsum(x, exclusive=True)), draw(2, 3)),
    "a user's sum": (mine.rms, draw(3, 4)),
    "a user's maximum": (mine.cummax, draw(9)),
    "coupled fields": (lambda x: FOLDS.log_sum_exp(x, 1), draw(3, 40)),
    "sequential": (lambda x: FOLDS.saturating(x, 0, reverse=True), draw(9, 2)),
    "empty": (lambda x: (x.sum(0), x.prod(0), np.cumprod(x, 0)), draw(0, 3)),
    "one long": (lambda x: (x.max(0), x.prod(0), np.cumprod(x, 0), np.cumsum(x[0, 0])), draw(1, 3)),
    **{
        f"not commuting, {exclusive=}, {reverse=}": (
            lambda x, y, options=options: FOLDS.rotations(x, y, -1, **options),
            draw(2, 9),
            draw(9),
        )
        for exclusive in (False, True)
        for reverse in (False, True)
        for options in [{"exclusive": exclusive, "reverse": reverse}]
    },
    "a split": (lambda x: np.multiply(*np.split(x, 2, 1)) + x[:, 1:3] + x[0, ::-2], draw(3, 4)),
    "joins": (lambda x: np.pad(np.roll(x, 1, 0), 1, "edge") ** 2, draw(3, 4)),
    "windows": (lambda x: np.lib.stride_tricks.sliding_window_view(x, 3).prod(-1), draw(7)),
    "gathers": (lambda x, k: x[k] * x[:, k].sum(), draw(3, 4), INDEX),
    "writes": (writes, draw(4, 4)),
    "a loop": (recurrence, draw(40, 3), draw(3)),
    "an argument": (scales_its_argument, draw(3), draw(3, seed=1)),
    "diag": (lambda x: ops.diag(ops.diag(x, 1), 1) * np.diag(x).sum(), draw(3)),
    "mesh": (lambda x, k: ops.mesh_indexing(x, {0: k, 2: [1, 1]}), draw(3, 2, 4), INDEX),
    "set": (lambda x, y, k: ops.set_mesh_indexing(x * 1, y, {0: k, 1: slice(1, 3)}), draw(3, 4), draw(3, 2), INDEX),
    "incr": (
        lambda x, y, k: ops.batched_incr_mesh_indexing(x * 1, y, {1: k}),
        draw(2, 4),
        draw(3),
        INDEX[None].repeat(2, 0),
    ),
    "second order of folds": (kgen.grad(lambda x: (layers.softmax(x) ** 2).prod()), draw(2, 3)),
    "second order of a scan": (
        kgen.grad(lambda a, x: (mine.linear_recurrence(a, x, 0) ** 2).sum(), (0, 1)),
        draw(5),
        draw(5),
    ),
    "second order of writes": (kgen.grad(lambda x: (writes(x) ** 2).sum()), draw(4, 4)),
}
ON_HOST = {
    "matrix products": (lambda a, b: (np.tanh(a @ b), b[:, 0] @ b, a[0].dot(b[:, 1])), draw(2, 3, 4), draw(4, 5)),
    "einsum": (
        lambda a, b: (np.einsum("bij,bjk->kbi", a, b), np.einsum("...ii,j", a[:, :, :3], b[0, 0])),
        draw(2, 3, 4),
        draw(2, 4, 5),
    ),
    "tensordot": (
        lambda a, b: (np.tensordot(a, b, ([0, 2], [0, 1])), np.inner(a, b[0].T)),
        draw(2, 3, 4),
        draw(2, 4, 5),
    ),
    "branches and masks": (until_large, draw(6)),
    "a library step on indices": (lambda x: x[np.argsort(x)] * np.eye(4)[1], draw(4)),
}


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=slow) for name in SLOW_CASES)])
@pytest.mark.sampled
def test_finite_differences(on_target, name):
    assert_slopes(*(CASES | SLOW_CASES)[name], on_target=on_target)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (k > 0)) for k, name in enumerate(ON_HOST)])
def test_finite_differences_through_library_steps(name):
    assert_slopes(*ON_HOST[name])


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[slow] * (seed > 1)) for seed in range(12)])
def test_a_random_program(on_target, seed):
    array_programs.check_gradient(seed, on_target)


def slopes_of(function, *values):
    return kgen.grad(lambda x: function(x).sum())(np.array(values, float)).tolist()


def test_kinks_are_pytorchs():
    assert slopes_of(lambda x: ops.softplus(x) + ops.logsigmoid(x) * 4, 0) == [2.5]
    assert slopes_of(lambda x: ops.relu(x) + abs(x), -1, 0, 1) == [-1, 0, 2]
    assert slopes_of(lambda x: np.maximum(x, 1).sum() + x.max(), 0, 1, 1, 1, 1) == [0, 0.75, 0.75, 0.75, 0.75]
    assert slopes_of(lambda x: np.clip(x, 0, 1), -1, 0, 1, 2) == [0, 1, 1, 0]
    assert slopes_of(lambda x: np.linalg.norm(x) + x.std(), 0, 0) == [0, 0]


def test_the_side_that_is_not_taken_leaks_no_nan(load):
    spec = '[elemwise.root]\ndtypes = ["float"]\nargs = ["x"]\nexpr = "where(x > 0, sqrt(x) * log(x), 0)"'
    assert slopes_of(lambda x: np.where(x > 0, np.sqrt(x), 0), -1, 0, 4) == [0, 0, 0.25]
    assert slopes_of(load(spec).root, -1, 0, 1) == [0, 0, 1]
    assert slopes_of(kgen.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum()), -1, 0, 4) == [0, 0, -1 / 32]


def gradient_of_products(x, parts):
    """Of the sum of the products of those parts of x, term by term."""
    return [sum(np.prod([x[k] for k in part if k != i]) for part in parts if i in part) for i in range(len(x))]


PRODUCTS = {
    "prod": (lambda x: x.prod(), [range(5)]),
    "cumprod": (lambda x: x.cumprod(), [range(k + 1) for k in range(5)]),
    "backwards": (lambda x: ops.cumprod(x, reverse=True), [range(k, 5) for k in range(5)]),
    "rolling": (lambda x: kgen.rolling(ops.prod, x, window=3), [range(max(0, k - 2), k + 1) for k in range(5)]),
    "grouped": (lambda x: kgen.grouped(ops.prod, x, labels=np.arange(5) % 2, size=2), [(0, 2, 4), (1, 3)]),
}


@pytest.mark.parametrize(
    "name", ["prod", "backwards", *(pytest.param(x, marks=slow) for x in ("cumprod", "rolling", "grouped"))]
)
def test_products_with_an_infinity(name):
    function, parts = PRODUCTS[name]
    gradient = kgen.grad(lambda x: function(x).sum())
    for x in np.where(np.eye(5), np.inf, [2.0, 3, 4, 5, 6]):
        np.testing.assert_array_equal(gradient(x), gradient_of_products(x, parts))


def test_products_with_zeros_and_powers_at_zero():
    assert slopes_of(np.cumprod, 2, 0, 3) == [1, 8, 0]
    assert slopes_of(ops.prod, 2, 0, 3) == [0, 6, 0]
    by_base, by_exponent = kgen.grad(lambda x, y: (x**y).sum(), (0, 1))(np.zeros(3), np.array([0.0, 1, 2]))
    assert (by_base.tolist(), by_exponent.tolist()) == ([0, 1, 0], [0, 0, 0])


def test_a_specs_grad_replaces_the_derived_one_wherever_it_is_called(load):
    own = load("""
        [elemwise.fake_round]
        dtypes = ["float"]
        args = ["x", "step"]
        expr = "rint(x) * step"
        grad = { x = "dy * y" }

        [elemwise.twice]
        dtypes = ["float"]
        args = ["x"]
        expr = "2 * fake_round(x, x)"
    """)
    gradients = kgen.vjp(own.fake_round, np.array([2.25]), np.array([3.0]))[1](np.ones(1))
    assert np.ravel(gradients).tolist() == [6, 2]
    assert slopes_of(own.twice, 2.25) == [2 * (4.5 + 2)]
    with pytest.raises(kgen.SpecError, match=r"grad: unknown argument 'z'"):
        load('[elemwise.f]\ndtypes = ["float"]\nargs = ["x"]\nexpr = "x"\ngrad.z = "dy"')
    with pytest.raises(kgen.SpecError, match=r"grad.x: unknown name 'dz'"):
        load('[elemwise.f]\ndtypes = ["float"]\nargs = ["x"]\nexpr = "x"\ngrad.x = "dz"')


@slow
@pytest.mark.parametrize(
    "name", ["abs", "asinh", "acosh", "atanh", "fast_tanh", "silu", "gelu", "softplus", "relu6", "hsigmoid", "h_swish"]
)
def test_megdnns_gradients_agree(name):
    low, high = {"acosh": (1.1, 7), "atanh": (-0.99, 0.99)}.get(name, (-7, 7))
    x, dy = np.linspace(low, high, 62), draw(62)
    (dx,) = kgen.vjp(getattr(ops, name), x)[1](dy)
    np.testing.assert_allclose(dx, getattr(ops, f"{name}_grad")(x, dy), 1e-9, 1e-15)


@slow
def test_megdnns_gradients_of_outputs_and_slopes_agree():
    x, slope, dy = np.linspace(-3, 3, 64), draw(64, seed=1), draw(64)
    for name in ("sigmoid", "tanh"):
        y, pullback = kgen.vjp(getattr(ops, name), x)
        np.testing.assert_allclose(pullback(dy)[0], getattr(ops, f"{name}_grad")(y, dy), 1e-12)
    np.testing.assert_allclose(kgen.vjp(ops.prelu, x, slope)[1](dy)[0], ops.prelu_grad(x, dy, slope), 1e-12)
    np.testing.assert_allclose(kgen.vjp(ops.relu, x)[1](dy)[0], ops.switch_gt0(x, dy), 1e-12)


@slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_gradient_has_its_arguments_dtype(dtype):
    def layer(x, w):
        return layers.softmax(ops.gelu(x @ w)) * x.max(1, keepdims=True)

    args = draw(3, 4).astype(dtype), draw(4, 4).astype(dtype)
    exact = kgen.vjp(layer, *(x.astype(float) for x in args))[1](draw(3, 4))
    for ours, theirs in zip(kgen.vjp(layer, *args)[1](draw(3, 4).astype(dtype)), exact, strict=True):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours.astype(float), theirs, atol=0.01)


def test_containers_and_numbers():
    @dataclasses.dataclass
    class Layer:
        weight: np.ndarray
        size: int

    def function(layer, inputs, scale):
        return {"y": layer.weight * inputs["x"] * scale, "k": inputs["k"] + 1}

    x = np.array([1.0, 2.0])
    _, pullback = kgen.vjp(function, Layer(x, 2), {"x": x, "k": np.arange(2), "unused": x}, 3.0)
    layer, inputs, scale = pullback({"k": None, "y": x})
    assert (layer.weight.tolist(), inputs["x"].tolist(), inputs["unused"].tolist()) == ([3, 12], [3, 12], [0, 0])
    assert layer.size is inputs["k"] is scale is None
    assert kgen.grad(lambda x: x * x)(3.0) == 6


def test_an_inner_gradient_does_not_confuse_its_argument_with_an_outer_ones():
    assert kgen.grad(lambda a: kgen.grad(lambda b: a * b * b)(2.0))(3.0) == 4
    assert kgen.grad(lambda a: a * kgen.grad(lambda b: a + b)(a))(3.0) == 1


def test_no_array_is_kept_alive():
    x = np.ones(3)
    alive, gradient = weakref.ref(x), kgen.grad(lambda x: np.array([x[0] * 2, x[1]]).sum() if x[0] > 0 else 0.0)
    gc.disable()
    try:
        assert gradient(x).tolist() == [2, 1, 0]
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_a_pullback_does_not_see_later_changes():
    x = np.array([1.0, 2.0])
    y, pullback = kgen.vjp(np.square, x)
    x[:], y[:] = 0, 0
    assert pullback(np.ones(2))[0].tolist() == [2, 4]


def test_state_and_effects_are_those_of_each_call():
    state, rng, seen = {"scale": 2.0}, np.random.default_rng(0), []

    def noisy(x):
        seen.append(mask := rng.random(2) + 1)
        return (x * mask * state["scale"]).sum()

    scaled = kgen.grad(lambda x: (x * x * state["scale"]).sum())
    for state["scale"] in (2.0, 3.0, 3.0, 4.0):
        assert scaled(np.ones(2)).tolist() == [2 * state["scale"]] * 2
        np.testing.assert_allclose(kgen.grad(noisy)(np.ones(2)), seen[-1] * state["scale"])
    assert len(seen) == 4
    assert (kgen.explain(scaled, np.ones(2)).replays, kgen.explain(kgen.grad(noisy), np.ones(2)).replays) == (
        True,
        False,
    )


def writes_through_a_reshape(x):
    y = x * 2
    y.reshape(2, 2)[0] = 0
    return y.sum()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: np.sort(x)[0], kgen.TraceError, r"test_vjp.py:\d+.*no gradient for sort"),
        (lambda x: np.fft.fft(x).real.sum(), kgen.TraceError, "no gradient for fft"),
        (lambda x: x.sum() * float(x[0]), kgen.TraceError, r"float\(\) would take a value out"),
        (lambda x: (x * 1).sort() or x[0], kgen.TraceError, "sort, which writes"),
        (writes_through_a_reshape, kgen.TraceError, "reshape"),
        (lambda x: x * 2, TypeError, "must return one float"),
        (lambda x: x[np.array([7])].sum(), IndexError, "index 7"),
    ],
)
def test_what_has_no_gradient_is_an_error(function, error, message):
    with pytest.raises(error, match=message):
        kgen.grad(function)(draw(4))


def test_bad_arguments():
    with pytest.raises(TypeError, match="must be a float array"):
        kgen.grad(np.sum)(np.arange(3))
    with pytest.raises(TypeError, match="argnums"):
        kgen.grad(np.sum, 1)(draw(3))
    with pytest.raises(ValueError, match=r"dy has the shape \(2,\), and must have \(3,\)"):
        kgen.vjp(np.square, draw(3))[1](draw(2))
    with pytest.raises(ValueError, match="overlap"):
        kgen.vjp(scales_its_argument, x := draw(3), x[::-1])


def test_the_backward_pass_is_fused_and_keeps_little():
    x, weight = draw(6, 50), draw(50)
    _, pullback = kgen.vjp(layers.rms_norm, x, weight)
    assert sorted(np.size(each) for each in pullback.kept if np.ndim(each)) == [6, 50, 300]
    families = [each.kernel.spec.family for each in kgen.explain(pullback, x).launched]
    assert families == ["elemwise", "row", "reduce"]  # the first has just a number for each row
    assert "sigmoid" in kgen.source(kgen.grad(lambda x: ops.softplus(x).sum()), x)


@slow
def test_a_loops_turns_share_kernels():
    def report(turns):
        return kgen.explain(kgen.grad(lambda x, w: recurrence(x, w).sum(), (0, 1)), draw(turns, 3), draw(3))

    short, long = report(60), report(240)
    assert long.kernels <= short.kernels + 2
    assert long.launches <= 4.2 * short.launches
