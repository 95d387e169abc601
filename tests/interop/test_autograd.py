"""Ops and fused functions on tensors that require grad."""

import layers
import numpy as np
import pytest
from samples import ROOT, output_of

import kgen
from kgen import ops
from kgen.gradients.specs import is_differentiable
from kgen.ir.dtypes import FLOAT64
from kgen.spec import catalog
from kgen.spec.model import Diag, Elemwise, Mesh

torch = pytest.importorskip("torch")
slow = pytest.mark.exhaustive

SPECS = [
    spec for spec in catalog.builtin() if FLOAT64 in spec.dtypes and is_differentiable(catalog.builtin(), spec, FLOAT64)
]
QUICK = ("gelu", "max", "cumsum")


def leaf(*shape, shift=0.0, dtype=torch.float64):
    values = np.random.default_rng([*shape, int(10 * abs(shift))]).random(shape) * 0.8 + 0.1 + shift
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def call_of(spec):
    """A function of float tensors, and some that it is smooth at."""
    op, index = getattr(ops, spec.name), torch.tensor([[2, 0, 2], [1, 1, 0]])
    if isinstance(spec, Diag):
        return lambda x, y: (op(x, 1), op(y, -1)), [leaf(3), leaf(3, 4)]
    if isinstance(spec, Mesh):
        indices = {1: index if spec.batched else index[0]}
        if spec.action == "get":
            return lambda x: op(x, indices), [leaf(2, 4)]
        return lambda x, y: op(x.clone(), y, indices), [leaf(2, 4), leaf(2, 3)]
    if not isinstance(spec, Elemwise):
        return lambda x: op(x, 1), [leaf(2, 4, 2)]
    shift = 1 if "acosh" in spec.name else 0 if spec.name.startswith(("log", "pow", "sqrt", "erfc", "log1p")) else -0.5
    return op, [leaf(*shape, shift=shift) for shape in [(2, 3), (3,), (2, 1), (1, 3)][: len(spec.args)]]


@pytest.mark.parametrize("spec", [pytest.param(x, id=x.name, marks=[slow] * (x.name not in QUICK)) for x in SPECS])
def test_gradcheck(spec):
    assert torch.autograd.gradcheck(*call_of(spec))


@pytest.mark.parametrize(
    "name", ["softplus", *(pytest.param(x, marks=slow) for x in ("prod", "pow", "set_mesh_indexing"))]
)
def test_gradgradcheck(name):
    assert torch.autograd.gradgradcheck(*call_of(catalog.builtin().specs[name]))


@slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("var", {"correction": 0}), ("std", {"correction": 0}), ("logsumexp", {}), ("cumprod", {}), ("nanmean", {})],
)
def test_a_fold_has_pytorchs_gradient_at_ties_and_zeros(name, options):
    rows = np.random.default_rng(0).standard_normal((4, 40))
    rows[0], rows[1] = 1.5, rows[1].round()
    rows[2, :3] = {"logsumexp": -np.inf, "nanmean": np.nan}.get(name, 0)
    x = torch.tensor(np.stack([rows, rows], axis=2), requires_grad=True)
    ours, theirs = getattr(ops, name)(x, 1), getattr(torch, name)(x, 1, **options)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)), rtol=1e-12, atol=1e-14)


@slow
def test_a_fused_function_to_second_order():
    mine = kgen.load(ROOT / "examples/my_ops.toml")

    @kgen.fuse
    def block(x, w):
        return layers.softmax(mine.linear_recurrence(np.tanh(x @ w), x, axis=0))[1:]

    assert torch.autograd.gradcheck(block, args := (leaf(4, 3), leaf(3, 3)))
    assert torch.autograd.gradgradcheck(block, args)


@slow
@pytest.mark.parametrize(
    ("name", "theirs"),
    [("relu6", "relu6"), ("hsigmoid", "hardsigmoid"), ("h_swish", "hardswish"), ("logsigmoid", "logsigmoid")],
)
def test_kinks(name, theirs):
    x = torch.tensor([-3.0, 0, 3, 6], requires_grad=True)
    ours, expected = (
        torch.autograd.grad(f(x).sum(), x) for f in (getattr(ops, name), getattr(torch.nn.functional, theirs))
    )
    torch.testing.assert_close(ours, expected)


def test_a_norm_keeps_its_inputs_and_a_number_for_each_row():
    x, weight, sizes = leaf(6, 50), leaf(50), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        y = layers.rms_norm(x, weight)
    assert sorted(sizes) == [6, 50, 300]
    expected = torch.nn.functional.rms_norm(x, [50], weight, 1e-6)
    torch.testing.assert_close(*(torch.autograd.grad((each * each).sum(), (x, weight)) for each in (y, expected)))


def test_versions_modes_and_checkpoints():
    from torch.utils.checkpoint import checkpoint

    x = leaf(3)
    for _ in range(2):
        y = ops.softplus(changed := x * 1)
        changed += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
        with torch.no_grad():
            assert not ops.softplus(x).requires_grad
        assert not ops.softplus(x.detach()).requires_grad
        for is_reentrant in (False, True):
            x.grad = None
            checkpoint(ops.softplus, x, use_reentrant=is_reentrant).sum().backward()
            torch.testing.assert_close(x.grad, x.sigmoid())
    assert not ops.argmax(x).requires_grad


def test_parameters_that_are_no_arguments():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(leaf(3))

        @kgen.fuse
        def forward(self, x):
            return x * (self.weight * 1)

    module, gain, x = Scale(), leaf(3, shift=1), leaf(3, shift=2)
    in_a_dict = kgen.fuse(lambda given: given["x"] * gain)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(module(x).sum(), (x, module.weight)), (module.weight, x))
        torch.testing.assert_close(torch.autograd.grad(in_a_dict({"x": x.detach()}).sum(), gain), (x,))


def test_a_write_to_an_argument_is_pytorchs():
    @kgen.fuse
    def square(x):
        x *= x
        return x

    y = (x := leaf(3)) * 1
    assert square(y) is y
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), (2 * x,))
    with pytest.raises(RuntimeError, match="leaf"):
        square(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_autograd_cannot_follow_is_an_error():
    from torch.autograd import forward_ad

    x, kept = leaf(3), []
    with pytest.raises(TypeError, match="out="):
        ops.softplus(x, out=torch.empty(3))
    with pytest.raises(kgen.TraceError, match="no gradient for sort"):
        kgen.fuse(lambda x: np.sort(x))(x)
    with pytest.raises(kgen.TraceError, match="kept and not returned"):
        kgen.fuse(lambda x: kept.append(x * 2))(x)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="tangent"):
        ops.softplus(forward_ad.make_dual(x, x))
    for transform in (torch.vmap, torch.func.jacrev, torch.func.jacfwd):
        with pytest.raises((TypeError, RuntimeError), match=r"transform|tangent"):
            transform(ops.softplus)(x)


@slow
def test_first_calls_in_a_whole_graph_of_torch_compile():
    program = """
import torch
mine, state = kgen.load("examples/my_ops.toml"), {"scale": 2.0}
centred = kgen.fuse(lambda x: (x - x.mean(axis=0) * state["scale"], x.argmax(axis=1)))
halves = kgen.fuse(lambda x: x[:, :2] * x[:, 2:])
def model(x, w):
    y, top = centred(mine.linear_recurrence(ops.sigmoid(x), x * w, axis=0))
    return halves(ops.elemwise("add", y, top[:, None])).sin() + ops.mesh_indexing(x, {1: [0, 0]})
compiled = torch.compile(model, fullgraph=True)
for rows, state["scale"] in ((3, 2.0), (3, 5.0), (6, 5.0), (7, 1.0)):
    args = torch.randn(rows, 4, requires_grad=True), torch.randn(4, requires_grad=True)
    results = compiled(*args), model(*args)
    torch.testing.assert_close(*((y, *torch.autograd.grad((y * y).sum(), args)) for y in results))
    with torch.no_grad():
        torch.testing.assert_close(compiled(*args), model(*args))
print("equal")
"""
    assert output_of(program, cwd=ROOT) == "equal"


@slow
def test_what_is_no_pure_op_breaks_the_graph():
    program = """
import torch
gain, calls = torch.ones(3, requires_grad=True), []
@kgen.fuse
def branches(x):
    calls.append(1)
    return x * 2 if x.sum() > 0 else -x
@kgen.fuse
def bumps(x):
    x += 1
    return x
scaled, slope = kgen.fuse(lambda x: x * gain), kgen.grad(lambda x: (x * x).sum())
compiled = torch.compile(lambda x: scaled(bumps(branches(x))) + slope(x), backend="aot_eager")
for sign in (1.0, -1.0):
    y = compiled(x := torch.full((3,), sign, requires_grad=True))
    print([each[0].item() for each in (y, *torch.autograd.grad(y.sum(), (x, gain)))], len(calls))
"""
    assert output_of(program) == "[5.0, 4.0, 3.0] 1\n[0.0, 1.0, 2.0] 2"
