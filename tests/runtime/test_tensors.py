"""PyTorch's tensors. Autograd and the tracers get the right answer or an error."""

import layers
import numpy as np
import pytest
from samples import output_of

import kgen
from kgen import ops

torch = pytest.importorskip("torch")


@pytest.fixture
def device(pytestconfig, targeted):
    if pytestconfig.getoption("--target") == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no device")
    return "cuda" if pytestconfig.getoption("--target") == "cuda" else "cpu"


@pytest.fixture
def calls(device):
    """Functions of a vector of three floats. Each has run twice, so whatever can be replayed has been."""
    weight = torch.ones(3, device=device)
    each = [ops.exp, ops.sum, ops.diag, layers.softmax, lambda x: ops.mesh_indexing(x, {0: [1]})]
    each += [lambda x: ops.add(weight, x), lambda x: ops.add(weight, weight, out=x)]
    for call in each * 2:
        call(torch.ones(3, device=device))
    return each


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int64", "uint8", "bool"])
@pytest.mark.sampled
def test_tensors_come_back_as_tensors(dtype):
    x = (torch.arange(48).reshape(6, 8) % 5).to(getattr(torch, dtype)).T[::2]
    wide = x.double()
    pairs = [
        (ops.maximum(x, x[:1]), torch.maximum(x, x[:1])),
        (ops.max(x), x.max()),
        (ops.argmax(x, 1), wide.argmax(1)),
        (ops.cumsum(x, 0, dtype="float32"), x.float().cumsum(0)),
        (ops.sum(x, 0, dtype=torch.bfloat16), wide.sum(0).bfloat16()),
        (ops.diag(x), x.diagonal()),
        (ops.mesh_indexing(x, {1: torch.tensor([5, 0])}), x[:, [5, 0]]),
        (kgen.fuse(lambda x: (np.where(x == x.max(0), x, x[None]),))(x)[0], x[None]),
    ]
    for actual, expected in pairs:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_tensors_are_not_copied_and_autograd_sees_a_write():
    whole = torch.zeros(4, 6, dtype=torch.bfloat16)
    part, weight = whole[:, ::2], torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
    loss = (part * weight).sum()
    assert ops.add(part, 2, out=part) is part
    assert ops.incr_mesh_indexing(part, 1, {0: [0]}) is part
    assert layers.rms_norm(part[1:], part[0], out=(rest := part[1:])) is rest
    assert whole.tolist() == [[3, 0] * 3] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert ops.sum(torch.ones(1).expand(1 << 31)) == 1 << 31  # a copy would take 8 GB


def test_tensors_that_cannot_be_taken():
    with pytest.raises(TypeError, match=r"out=.*detach"):
        ops.exp(np.ones(3), out=torch.ones(3, requires_grad=True))
    for tensor in (torch.ones(3, device="meta"), torch.ones(3).to_sparse(), torch.ones(3, dtype=torch.complex64)):
        with pytest.raises(TypeError, match="exp: cannot take"):
            ops.exp(tensor)


def test_a_parameter_is_taken_where_no_gradient_is_recorded(device):
    weight = torch.nn.Parameter(torch.ones(3, device=device))
    gain = torch.nn.Parameter(torch.tensor(1.0))
    scaled, amplified = kgen.fuse(lambda x: x * weight), kgen.fuse(lambda x: x * gain)
    for mode in (torch.no_grad, torch.inference_mode, torch.no_grad):
        with mode():
            assert ops.sum(weight) == 3
            assert scaled(weight).tolist() == amplified(weight).tolist() == [1, 1, 1]
            assert ops.mul(weight, 1, out=weight) is weight
        for call in (lambda: ops.sum(weight), lambda: scaled(weight.detach()), lambda: amplified(weight.detach())):
            assert call().requires_grad

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := ops.exp(x))
            return y

        @staticmethod
        def backward(context, dy):
            return ops.mul(dy, *context.saved_tensors)

    Exp.apply(weight * 2).sum().backward()
    torch.testing.assert_close(weight.grad, 2 * (weight.detach() * 2).exp())


def test_a_tensor_can_still_be_resized(device, calls):
    x, index = torch.ones(3, device=device), torch.zeros(1, dtype=torch.int64, device=device)
    for call in calls:
        call(x)
    ops.mesh_indexing(x, {0: index})
    total = kgen.fuse(lambda y: (x * y).sum())
    assert total(x[:1].clone()) == 12
    assert len(index.resize_(100)) == 100
    x.resize_(100_000).fill_(1)
    assert total(x[:1].clone()) == 100_000


def test_a_list_of_tensors_hides_nothing():
    x = torch.ones(3)
    assert ops.sum([x, x]) == 6
    assert len(x.resize_(100)) == 100
    y = torch.ones((), requires_grad=True)
    ops.sum([[y, 2.0], [y, y]]).backward()
    assert y.grad == 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
def test_no_tracer_takes_a_result_for_a_constant(device, calls):
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    def with_tangent(call):
        def run(x):
            with forward_ad.dual_level():
                return call(forward_ad.make_dual(x, x))

        return run

    transforms = [with_tangent, make_fx, torch.func.functionalize]
    transforms += [lambda call: lambda x: torch.jit.trace(call, x), lambda call: make_fx(call, pre_dispatch=True)]
    transforms += [lambda call: make_fx(call, tracing_mode="fake"), lambda call: lambda x: torch.vmap(call)(x[None])]
    transforms += [lambda call: lambda x: torch.func.jvp(call, (x,), (x,)), torch.func.jacrev]
    transforms += [lambda call: lambda _: torch.fx.symbolic_trace(call)]
    for transform in transforms:
        for call in calls:
            with pytest.raises(TypeError, match=r"^\w+: "):
                transform(_unary(call))(torch.ones(3, device=device))
    with forward_ad.dual_level():
        assert ops.sum(torch.ones(3, device=device)) == 3


def _unary(call):
    return lambda x: call(x)


def test_what_pytorch_would_not_write_to(device):
    x = torch.ones(3, device=device)
    with torch.inference_mode():
        frozen = torch.zeros(3, device=device)
    writes = [lambda out: ops.abs(x, out=out), lambda out: ops.set_mesh_indexing(out, 1, {0: [0, 1, 2]})]
    writes += [lambda out: ops.cumsum(x, out=(out,)), lambda out: layers.softmax(x, out=out)]
    for write in writes:
        with torch.inference_mode():
            write(frozen), write(frozen), frozen.zero_()
        for out, problem in ((frozen, "an inference tensor"), (torch.zeros(1, device=device).expand(3), "expanded")):
            with pytest.raises(ValueError, match=f"is {problem}"):
                write(out)
            assert not out.any()


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_tensor_that_is_more_or_less_than_its_memory(device, calls):
    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return super().__torch_function__(function, types, args, kwargs)

    class Tagged(torch.Tensor):
        tag = "mine"

    x, freed, part = (torch.ones(n, device=device) for n in (3, 3, 7))
    part = part[4:]
    for each in (freed, part):
        each.untyped_storage().resize_(0)  # as FSDP does
    for refused in (torch.masked.masked_tensor(x, x > 0), x.as_subclass(Logged), freed, part):
        for call in calls:
            with pytest.raises(TypeError, match=r"^\w+: cannot take"):
                call(refused)
    assert ops.sum(x.as_subclass(Tagged)) == 3


@pytest.mark.exhaustive
def test_first_calls_inside_torch_compile():
    program = """
import torch
centred = kgen.fuse(lambda x: x - x.var(axis=0))
def model(x):
    y = ops.cumsum(ops.exp(x.sin())) + centred(x * 2)
    return ops.diag(ops.mesh_indexing(y, {0: [2, 0]})).cos() + torch.from_numpy(ops.exp(x[:2].numpy()))
compiled = torch.compile(model, backend="aot_eager")
print(*(torch.equal(compiled(x), model(x)) for x in map(torch.randn, (3, 3, 5))))
"""
    assert output_of(program) == "True True True"


def test_a_fused_function_on_tensors_has_numpys_meaning():
    def function(state, x):
        x[0] += 1
        state["h"] = np.sort(state["h"] @ x.T)
        return x, x[1:], x.max(0), x.var(axis=0)

    fused, x = kgen.fuse(function), torch.arange(9.0).reshape(3, 3)
    state, host = {"h": torch.ones(3, 3)}, ({"h": np.ones((3, 3), "f4")}, x.numpy().copy())
    for _ in range(3):
        version, results = x._version, fused(state, x)
        for actual, expected in zip([*results, state["h"]], [*function(*host), host[0]["h"]], strict=True):
            torch.testing.assert_close(actual, torch.from_numpy(expected))
        assert results[0] is x
        assert (results[1].data_ptr(), x._version > version) == (x[1].data_ptr(), True)


@pytest.mark.parametrize(
    "text", ["x.softmax(-1)", "x.sum(dim=0)", "x.transpose(0, 1)", "x.var(-1)", "x.std()", "torch.exp(x)"]
)
def test_pytorchs_spellings_are_refused(text):
    with pytest.raises(kgen.TraceError, match=r"PyTorch's.*NumPy's meaning"):
        kgen.fuse(eval(f"lambda x: {text}"))(torch.ones(2, 2))
