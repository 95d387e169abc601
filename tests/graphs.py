"""Random NumPy programs, as the text of functions. Their floats stay exact, so a fused one must give the same values.

test_fuzz.py runs a few. Each has its kernels compiled, and is then called on several shapes and layouts.
"""

import numpy as np
from fuzz import pick
from samples import disguise

import kgen

DTYPES = ["float32", "float32", "float64", "int8", "uint8", "int32", "int64", "uint16", "bool"]
EXTENTS = [1, 2, 3, 5, 16, 17, 40, 130]
STEPS = [
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * n", "{a} + 0.5", "{a} / 4", "{a} // 3", "{a} % 5", "-{a}", "abs({a})",
    "{a} < {b}", "{a} == {b}", "{a} >= n", "{a} & {b}", "~{a}", "{a} << 2", "np.maximum({a}, {b})", "np.floor({a})",
    "np.where({a} > 0, {b}, {c})", "np.clip({a}, 1, 4)", "np.round({a})", "np.sign({a})", "abs({a}).astype('{dtype}')",
    "np.floor(np.tanh({a} * 1.0) * 1.5)", "{a}.T", "{a}.swapaxes(0, -1)", "{a}[..., None].sum(-1)",
    *["{a}.sum({axis}, keepdims=True)", "{a}.max({axis}, keepdims=True)", "{a} - {a}.min({axis}, keepdims=True)"] * 2,
    "{a}.sum({axis})", "{a}.argmax({axis}, keepdims=True)", "np.expand_dims(np.amax({a}, {axis}), {axis})", "{a}.max()",
    "{a}.any({axis})", "{a}.sum((0, -1), keepdims=True)", "np.cumsum({a}, {axis})", "{a}.cumsum({axis}) * {b}",
    "{a}.sum({axis}, where={b} > 0)", "{a}.max({axis}, keepdims=True, where={b} != 1, initial=n)",
    "np.add({a}, {b}, out={a} * {b}, where={c} > 0)",
]  # fmt: skip
LARGEST = 2**17  # with fractions of down to 1 / 64, sums and products below this are exact in float32


def draw_arguments(rng, dtypes, spans):
    shape = [pick(rng, EXTENTS) for _ in range(3)]
    shape[pick(rng, [0, 1, 2])] = pick(rng, [2, 3, 7])
    shapes = [[n if spanned else 1 for n, spanned in zip(shape[-len(span) :], span, strict=True)] for span in spans]
    return [rng.integers(-3 * (kind[0] != "u"), 4, own).astype(kind) for kind, own in zip(dtypes, shapes, strict=True)]


def evaluated(lines, arguments, n):
    """The value of each name, or None if NumPy refuses the program or might round in it."""
    names = {"np": np, "n": n, **dict(zip("xyz", arguments, strict=True))}
    for name, text in lines.items():
        try:
            with np.errstate(all="raise", over="ignore"):
                value = names[name] = eval(text, names)
        except (TypeError, ValueError, IndexError, FloatingPointError):
            return None
        is_float = value.dtype.kind == "f"
        if value.size > 100_000 or value.dtype == np.float16:
            return None
        if is_float and (abs(value).sum() > LARGEST or np.any(value * 64 % 1)):
            return None
        if "astype" in text and abs(eval(text.partition(".astype")[0], names)).max() > 100:
            return None
    return names


def run_case(fuse, seed):
    rng = np.random.default_rng(seed)
    dtypes = [pick(rng, DTYPES) for _ in "xyz"]
    spans = [[True] * 3] + [list(rng.random(rng.integers(1, 4)) < 0.7) for _ in "yz"]
    calls, lines = [(draw_arguments(rng, dtypes, spans), int(rng.integers(1, 4))) for _ in range(3)], {}
    for _ in range(rng.integers(4, 24)):
        names = ["x", "y", "z", *lines]
        a, b, c = (pick(rng, names[-3:] if rng.random() < 0.7 else names) for _ in range(3))
        text = pick(rng, STEPS).format(a=a, b=b, c=c, axis=pick(rng, [0, -1, -1, -2]), dtype=pick(rng, DTYPES))
        if evaluated(lines | {"new": text}, *calls[0]):
            lines[f"v{len(lines)}"] = text
    returned = list(dict.fromkeys([["x", *lines][-1], *(pick(rng, ["x", *lines]) for _ in range(rng.integers(3)))]))
    body = "".join(f"    {name} = {text}\n" for name, text in lines.items())
    program, scope = f"def program(x, y, z, n):\n{body}    return {', '.join(returned)},\n", {"np": np}
    exec(program, scope)
    fused = fuse(scope["program"])
    for arguments, n in calls:
        if expected := evaluated(lines, arguments, n):
            kgen.set_num_threads(int(rng.integers(1, 5)))
            context = f"graphs.run_case(kgen.fuse, {seed}): {[(x.dtype.name, x.shape) for x in arguments]}\n{program}"
            for name, actual in zip(returned, fused(*(disguise(rng, x) for x in arguments), n), strict=True):
                np.testing.assert_array_equal(actual, expected[name], err_msg=context, strict=True)
