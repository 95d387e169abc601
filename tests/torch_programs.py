"""Random PyTorch programs of views, joins, folds, lookups, products and writes, run eagerly and under the backend.

`python tests/torch_programs.py FIRST LAST` runs those seeds, and prints the programs that differ.
"""

import math
import random
import sys

import torch

SHAPES = [(4, 6), (2, 3, 4), (24,), (6, 1, 4), (2, 2, 6), (3, 8), (12, 6), (6, 4, 3)]


def factored(rng, size):
    """Some shape with so many elements."""
    shape = []
    while size > 1 and len(shape) < 3:
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    return (*shape, size)


def expression(rng, values):
    """Of the variables so far. It may be one that PyTorch refuses."""
    a, b = (rng.choice(list(values)[-rng.choice([1, 3, 99]) :]) for _ in range(2))
    x = values[a]
    dim = rng.randrange(-x.ndim, x.ndim) if x.ndim else 0
    n = x.shape[dim] if x.ndim else 1
    alike = rng.choice([name for name, y in values.items() if y.numel() == x.numel()]) + f".reshape({a}.shape)"
    dims, start = rng.sample(range(x.ndim), rng.randint(0, x.ndim)), rng.randrange(n)
    keep, fold = rng.random() < 0.5, rng.choice(["sum", "mean", "amax", "logsumexp"])
    return rng.choice(
        [
            *[f"{a}.reshape({factored(rng, x.numel())})"] * 3,
            *[f"{a} {rng.choice('+-*')} {rng.choice([b, alike, alike, 0.5])}"] * 3,
            *[f"{a}.permute({rng.sample(range(x.ndim), x.ndim)})"] * 2,
            *[f"{a}.{fold}({dims or dim}, {keep})"] * 2,
            f"{a}.{rng.choice(['tanh', 'sin', 'sigmoid', 'clone', 'contiguous', 'flatten', 'squeeze', 'tril'])}()",
            f"{a}.{rng.choice(['softmax', 'log_softmax', 'cumsum', 'flip', 'unsqueeze'])}({dim})",
            f"{a} - {a}.mean({dim}, True)",
            f"{a}.var({dim}, correction=0)",
            f"{a}.narrow({dim}, {start}, {rng.randint(1, n - start)})",
            f"{a}.movedim({dim}, 0)[{start}::2]",
            f"{a}.select({dim}, {start})",
            f"{a}.chunk(2, {dim})[-1]",
            f"{a}.roll({start}, {dim})",
            f"{a}.expand(2, *{a}.shape)",
            f"{a}.repeat({[rng.randint(1, 2) for _ in range(x.ndim)]})",
            f"torch.cat([{a}, {rng.choice([b, alike])}], {dim})",
            f"torch.stack([{a}, -{alike}], {dim})",
            f"torch.cat([-{a}.chunk(2, {dim})[1], {a}.chunk(2, {dim})[0]], {dim}) * {a}",
            f"torch.nn.functional.pad({a}, ({rng.randint(-1, 2)}, {rng.randint(0, 2)}), value=0.5)",
            f"torch.nn.functional.layer_norm({a}, {a}.shape[-1:], eps=0.1)",
            f"torch.where({a} > 0.1234, {a}, {alike})",
            f"{a}.index_select({dim}, (torch.arange(5) * 7 + {start}) % {n})",
            f"{a}[(torch.arange(6).view(2, 3) * 5) % len({a}) - len({a})]",
            f"{a}.gather({dim}, (torch.arange({a}.numel()).view({a}.shape) % {n}).narrow({dim}, 0, {start + 1}))",
            f"{a} @ {a}.transpose(-1, -2) / 8",
        ]
    )


def arguments(seed, has_grad):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    given = [torch.randn(rng.choice(SHAPES), dtype=torch.float64, generator=generator, device="cpu") for _ in range(3)]
    given = [x.to(torch.get_default_device()) for x in given]
    return [(x.transpose(0, -1) if rng.random() < 0.3 else x).requires_grad_(has_grad) for x in given]


def program(seed):
    """Its text. An even seed's has gradients, and an odd one's writes to its arguments and their views."""
    rng, lines = random.Random(seed), []
    values = dict(zip(("x0", "x1", "x2"), arguments(seed, False), strict=True))
    while len(lines) < 6 + seed % 11:
        name, text = f"x{len(values)}", expression(rng, values)
        try:
            result = eval(text, {"torch": torch, **values})
        except (IndexError, RuntimeError, TypeError):
            continue
        if not 0 < result.numel() < 600:
            continue
        targets = [key for key, x in values.items() if x.numel() == result.numel() and 0 not in x.stride()]
        if seed % 2 and targets and rng.random() < 0.35:
            target, way = rng.choice(targets), rng.choice(["copy_", "add_", "mul_"])
            lines.append(f"{target}.{way}(({text}).reshape({target}.shape).tanh())")
        else:
            values[name] = result
            lines.append(f"{name} = {text}")
    returned = dict.fromkeys([list(values)[-1], *rng.sample(list(values), math.ceil(len(values) / 4))])
    return "def f(x0, x1, x2):\n" + "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(returned)},"])


def outcome(seed, backend=None):
    exec(program(seed), names := {"torch": torch})
    torch.compiler.reset()
    function = torch.compile(names["f"], backend=backend, dynamic=seed % 5 == 0) if backend else names["f"]
    for _ in range(3):  # the last is a replay
        results = function(*(given := arguments(seed, seed % 2 == 0)))
        if seed % 2 == 0:
            sum(x.sin().sum() for x in results).backward()
    return results, given, [torch.zeros_like(x) if x.grad is None else x.grad for x in given]


def check(seed, backend="kgen"):
    torch.testing.assert_close(outcome(seed, backend), outcome(seed), rtol=1e-9, atol=1e-9)


def failure(seed, backend):
    try:
        check(seed, backend)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


if __name__ == "__main__":
    failures = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        if (found := failure(seed, "kgen")) and not failure(seed, "aot_eager"):
            print(f"# seed {seed}: {found[:600]}\n{program(seed)}", flush=True)
            failures += 1
    print(f"{failures} failed")
    sys.exit(bool(failures))
