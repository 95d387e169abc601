"""torch.compile(backend="kgen"), against eager PyTorch."""

import copy
import math
import re

import pytest
from device.harness import is_emulated
from samples import output_of

from kgen.runtime.library import Library

torch = pytest.importorskip("torch")
F = torch.nn.functional
slow = pytest.mark.exhaustive
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyTorch's own


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setenv("KGEN_LOG", "1")
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def backend(targeted, pytestconfig, monkeypatch):
    """On the target under test."""
    from kgen.interop.torch.backend import kgen

    if pytestconfig.getoption("--target") == "c":
        yield "kgen"
    elif is_emulated():
        from device import regions

        regions.install(monkeypatch)
        before = regions.OnDevice.calls
        yield kgen
        assert regions.OnDevice.calls > before
    else:
        with torch.device("cuda"):
            yield kgen


def left(capsys):
    """The ops that the log says were left to PyTorch."""
    return set(re.findall(r"kgen: left (?:aten\.)?(\w+)", capsys.readouterr().err))


def outcome(function, args):
    args = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in args]
    results = function(*args)
    results = results if isinstance(results, tuple) else (results,)
    sum((x.double() * torch.linspace(-1, 2, x.numel()).view(x.shape)).sum() for x in results).backward()
    return [*results, *(x.grad for x in args if x.requires_grad)]


def assert_as_accurate(function, args, backend):
    """As eager, against float64. The second call is a replay."""
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    eager, exact = (
        outcome(function, args),
        outcome(function, [x.double() if x.is_floating_point() else x for x in args]),
    )
    for _ in range(3):
        for x, y, truth in zip(outcome(compiled, args), eager, exact, strict=True):
            assert (x.dtype, x.shape, x.stride()) == (y.dtype, y.shape, y.stride())
            assert (x - truth).abs().max() <= 2 * max(
                (y - truth).abs().max(), torch.finfo(y.dtype).eps * truth.abs().max()
            )


def residual_norm(x, residual, weight):
    return (h := x + residual), F.rms_norm(h, weight.shape, weight, 1e-6)


def rotary(x, cos, sin):
    x = x.unflatten(-1, (-1, 16)).transpose(1, 2)
    return x * cos + torch.cat((-x[..., 8:], x[..., :8]), -1) * sin


def causal_softmax(x):
    return (x / 8).masked_fill(torch.ones(x.shape[-2:], dtype=torch.bool).triu(1), -math.inf).softmax(-1)


LAYERS = {
    "norm": (residual_norm, (3, 7, 50), (3, 7, 50), (50,)),
    "rotary": (rotary, (2, 7, 48), (7, 16), (7, 16)),
    "swiglu": (lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1], (5, 74)),
    "softmax": (causal_softmax, (2, 3, 21, 21)),
    "cross_entropy": (lambda x, y: F.cross_entropy(x.flatten(0, 1), y.flatten(), ignore_index=3), (2, 9, 37), [2, 9]),
    "group_norm": (lambda x, w, b: F.silu(F.group_norm(x, 3, w, b)), (2, 12, 5, 7), (12,), (12,)),
    "layer_norm": (lambda x, w, b: F.gelu(F.layer_norm(x, (33,), w, b), approximate="tanh"), (4, 5, 33), (33,), (33,)),
    "scans": (lambda x: (x.cumsum(1), x.logcumsumexp(0)), (9, 40)),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=[slow] * (name != "norm" or dtype != "float32"))
        for k, name in enumerate(LAYERS)
        for dtype in ("float32", ("bfloat16", "float16")[k % 2])
    ],
)
def test_a_layer_is_all_kernels(backend, capsys, name, dtype):
    function, *shapes = LAYERS[name]
    args = [torch.randn(x).to(getattr(torch, dtype)) if type(x) is tuple else torch.randint(9, x) for x in shapes]
    assert_as_accurate(function, args, backend)
    assert not left(capsys)


def test_the_log_names_what_is_left_to_pytorch(capsys):
    def f(x):
        return torch.fft.fft(F.dropout(x @ x.T, 0.5).sort().values + 1) * 2

    x = torch.randn(6, 6)
    found = [(torch.manual_seed(1), g(x))[1] for g in (f, torch.compile(f, backend="kgen", fullgraph=True))]
    torch.testing.assert_close(*found)
    assert {"mm", "sort", "_fft_r2c", "mul"} < left(capsys)


def test_pytorchs_meaning(backend):
    def f(n, x, half):
        promoted = n / 2, n * 1.5, n.to(torch.uint8) + 300, half * x[0, 0], half + n, n.sum(), n.int() > 2.5
        divided = n // -2, n.div(-2, rounding_mode="trunc"), n % -2, n.fmod(-2)
        return (
            *promoted,
            *divided,
            x.var(1),
            x.std(correction=0),
            *x.max(1),
            x.argmin(),
            *x.cummax(1),
            x.round(),
            x.sign(),
        )

    args = torch.arange(-3, 3), torch.tensor([[2.5, 2.5, 0.5], [-1, math.nan, math.nan]]), torch.ones(6).half()
    torch.testing.assert_close(torch.compile(f, backend=backend, fullgraph=True)(*args), f(*args), equal_nan=True)


@slow
@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: F.embedding(i, x), 2, -1),
        (lambda x, i: x[i] + 1, -3, 3),
        (lambda x, i: F.cross_entropy(x[:1], i), 3, 4),
        (lambda x, i: x.add_(x.gather(1, i.expand(3, 1))), 3, 4),
        (lambda x, i: x.long() // i, 2, 0),
    ],
)
def test_a_bad_index_or_divisor_is_an_error_before_any_write(function, good, bad):
    compiled, x = torch.compile(function, backend="kgen", fullgraph=True), torch.arange(12.0).view(3, 4)
    for _ in range(3):
        torch.testing.assert_close(*(f(x.clone(), torch.tensor([good])) for f in (compiled, function)))
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(x, torch.tensor([bad]))
    with pytest.raises(eager.type, match=r"out of range|ZeroDivision"):
        compiled(x, torch.tensor([bad]))
    assert x.flatten().tolist() == list(range(12))


@slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_floats_are_rounded_where_that_shows(backend, dtype):
    def f(x):
        half = x.to(getattr(torch, dtype))
        return (
            half.float() - x,
            (half * 3).float(),
            half * 5 == 5 * half.float(),
            (y := half * 7) - y.floor(),
            (half * 9).int(),
        )

    x = torch.linspace(-40, 40, 999)
    torch.testing.assert_close(torch.compile(f, backend=backend)(x), f(x), rtol=0, atol=0)


@slow
def test_integers_at_their_limits(backend):
    def f(x, y):
        return (
            x**y,
            x << y,
            x >> y,
            x.abs(),
            x.fmod(y),
            x % y,
            x.div(y, rounding_mode="trunc"),
            torch.arange(70_000) * y[0],
        )

    x, y = torch.cartesian_prod(
        torch.tensor([-128, -2, -1, 0, 1, 3, 127]), torch.tensor([-9, -2, 1, 7, 8, 64])
    ).T.char()
    torch.testing.assert_close(torch.compile(f, backend=backend)(x, y), f(x, y))


@slow
def test_models_with_state_and_randomness():
    nn = torch.nn
    eager = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.3)).double()
    ours, x, found = torch.compile(copy.deepcopy(eager), backend="kgen"), torch.randn(2, 3, 6, 6).double(), []
    for model in (eager, ours):
        torch.manual_seed(1)
        model(x).square().sum().backward()
        found.append([model.eval()(x), *model.buffers(), *(each.grad for each in model.parameters())])
    torch.testing.assert_close(*found)


@slow
def test_results_are_ordinary_tensors():
    def f(x, w):
        return F.layer_norm(x, (4,)).view(-1, 4), F.group_norm(x, 3, w), x.permute(2, 0, 1) * 2

    x, w = torch.randn(2, 6, 4, requires_grad=True), torch.ones(6)
    ours, eager = torch.compile(f, backend="kgen")(x, w), f(x, w)
    assert [y.stride() for y in ours] == [y.stride() for y in eager]
    ours[1].relu_().sum().backward()
    assert torch.compile(lambda x: x + 1, backend="kgen")(w).resize_(1000).shape == (1000,)


def test_new_lengths_and_equal_layers_compile_nothing(monkeypatch):
    needed, preload = set(), Library.preload

    def noting(self, given):
        kernels = list(given)
        needed.update((kernel.name, build.constants) for kernel, build in kernels)
        preload(self, kernels)

    monkeypatch.setattr(Library, "preload", noting)

    def f(x, past, w, layers):
        for _ in range(layers):
            x = (torch.cat([past, x * 1.25])[1:] / len(past)).softmax(0)[-len(x) :] @ w
        return x

    compiled, w, counts = torch.compile(f, backend="kgen", dynamic=True), torch.randn(8, 8), []
    for length, layers in ((5, 1), (6, 1), (8, 1), (40, 1), (7, 3)):
        args = torch.randn(3, 8), torch.randn(length, 8), w, layers
        torch.testing.assert_close(compiled(*args), f(*args))
        counts.append(len(needed))
    assert counts[0] == counts[-1] > 0


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, foreach=True),
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    ],
)
def test_an_optimisers_step_writes_in_place(backend, capsys, make):
    eager = [torch.randn(3 + k, 1 + k % 3, requires_grad=True) for k in range(12)]
    ours = copy.deepcopy(eager)
    steps = make(eager).step, torch.compile(make(ours).step, backend=backend)
    for _ in range(4):
        for x, y in zip(eager, ours, strict=True):
            x.grad, y.grad = (gradient := torch.randn_like(x)), gradient.clone()
        version = ours[0]._version
        for step in steps:
            step()
        torch.testing.assert_close(ours, eager)
        assert ours[0]._version > version
    assert not left(capsys)


@slow
def test_a_cache_is_updated_in_place_unless_its_old_values_are_read(capsys):
    def f(keys, values, place, new):
        old = values.clone()
        keys.index_copy_(0, place, new)
        values.index_copy_(0, place, new)
        return keys @ keys.T, old @ values.T

    args = torch.randn(5, 4), torch.randn(5, 4), torch.tensor([2]), torch.randn(1, 4)
    found = [(g(*(own := copy.deepcopy(args))), own) for g in (f, torch.compile(f, backend="kgen"))]
    torch.testing.assert_close(*found)
    assert "index_copy_" in left(capsys)


@slow
def test_tensors_that_kernels_cannot_read_are_left_to_pytorch():
    x, seeds = torch.randn(5, requires_grad=True), torch.eye(5)
    y = torch.compile(lambda x: x.sin() * 2, backend="kgen")(x)
    torch.testing.assert_close(torch.autograd.grad(y, x, seeds, is_grads_batched=True)[0], (2 * x.cos()).diag())


@slow
def test_it_has_pytorchs_threads():
    """It starts none of its own, and each of PyTorch's does its part."""
    program = """if True:
        import sys, kgen
        assert "torch" not in sys.modules
        import torch
        from pathlib import Path

        def ticks():
            return {x.name: int((x / "stat").read_text().split()[13]) for x in Path("/proc/self/task").iterdir()}

        f, x = torch.compile(lambda x: x.sin().erfinv().sum(1), backend="kgen"), torch.rand(2000, 500)
        for threads in (1, 2):
            torch.set_num_threads(threads)
            x.sin()
            theirs = set(ticks())
            torch.testing.assert_close(f(x), x.sin().erfinv().sum(1))
            before = ticks()
            while (after := ticks())[min(before, key=int)] < before[min(before, key=int)] + 50:
                f(x)
            busy = {task for task in after if after[task] > before.get(task, 0) + 1}
            print(len(busy), busy <= theirs)
    """
    assert output_of(program, KGEN_NUM_THREADS=4, OMP_WAIT_POLICY="passive").split() == ["1", "True", "2", "True"]


def test_options_are_refused():
    with pytest.raises(Exception, match="has no options, and was given max_autotune"):
        torch.compile(torch.sin, backend="kgen", options={"max_autotune": True})(torch.ones(2))


@slow
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(backend, seed):
    import torch_programs

    torch_programs.check(seed, backend)


@slow
@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("float32", "add div.floor_rounding pow clamp where max.reduction_with_dim std_mean cumprod logsumexp"),
        ("float32", "cat constant_pad_nd gather index_select nn.functional.nll_loss native_group_norm matmul sort"),
        ("bfloat16", "mul eq softmax nn.functional.layer_norm nn.functional.gelu"),
        ("int64", "div.trunc_rounding remainder argmax cummin sum bitwise_right_shift"),
    ],
)
def test_a_sample_of_opinfo(dtype, names):
    pytest.importorskip("expecttest")
    import opinfo

    found = {name: opinfo.first_difference(name, getattr(torch, dtype), one_in=3) for name in names.split()}
    assert not any(found.values()), found


@slow
def test_opinfo_finds_a_planted_fault(monkeypatch):
    pytest.importorskip("expecttest")
    import opinfo

    from kgen.frontend.aten import lowering

    monkeypatch.setitem(lowering.RULES, "atanh", lowering.RULES["asinh"])
    assert "not close" in opinfo.first_difference("atanh", torch.float32)


@slow
def test_a_costly_function_that_two_kernels_read_is_computed_once(monkeypatch):
    sources, bind = [], Library.bind

    def noting(self, kernel, *layouts):
        sources.append(self.sources(kernel)[kernel.path])
        return bind(self, kernel, *layouts)

    def f(x):
        return (y := torch.erfinv(x) * 3), y.sum(0)

    monkeypatch.setattr(Library, "bind", noting)
    x = torch.rand(31, 17)
    torch.testing.assert_close(torch.compile(f, backend="kgen")(x), f(x))
    assert ["erfinv" in source for source in sources] == [True, False]


@slow
@pytest.mark.filterwarnings("ignore")
def test_a_published_model(capsys):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    compiled, tokens, found = torch.compile(model, backend="kgen"), torch.randint(50257, (2, 19)), []
    for each in (model, compiled):
        result = each(tokens, labels=tokens)
        found.append([result.logits, result.loss, *torch.autograd.grad(result.loss, list(model.parameters()))])
    for ours, eager in zip(*found[::-1], strict=True):
        assert (ours - eager).abs().max() < 1e-4 * eager.abs().max()
    attention = "_scaled_dot_product_flash_attention_for_cpu"
    of_empty_caches = {"lift_fresh_copy"}
    assert left(capsys) - of_empty_caches == {
        "addmm",
        "mm",
        attention,
        f"{attention}_backward",
        "embedding_dense_backward",
    }
