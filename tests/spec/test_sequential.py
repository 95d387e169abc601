"""A fold that breaks its laws, or says `sequential = true`, gives what a loop over its elements does."""

import itertools

import numpy as np
import pytest
from samples import assert_same, disguise

import kgen
from kgen.check import laws
from kgen.cli import main
from kgen.frontend.aten.reductions import aten_specs
from kgen.frontend.numpy.folds import numpy_specs
from kgen.ir.dtypes import DTYPES, FLOAT8
from kgen.spec import catalog
from kgen.spec.catalog import Catalog
from kgen.spec.loader import SpecFile
from kgen.spec.model import Fold
from kgen.spec.programs import FoldProgram, program_of

# (A, B, C): short and long rows, fewer columns than a vector has lanes and more, and enough for several threads.
VIEWS = [(1, 1, 1), (3, 0, 2), (99, 3, 1), (70, 10, 1), (5, 1001, 1), (30, 71, 2), (40, 50, 3), (20, 17, 17)]
VIEWS += [(2, 301, 37), (1, 70, 2500), (300, 600, 1)]
FLAGS = [{"exclusive": e, "reverse": r} for e, r in itertools.product([False, True], repeat=2)]
SMOOTH = {"dtypes": "float32", "args": "x", "init": 0, "apply": "0.9 * a + 0.1 * b"}
TWO_FIELDS = 'init = {{ s = 0, n = 0 }}\nread = {{ s = "x", n = "{}" }}\napply = {{ s = "{}", n = "{}" }}\nwrite = "s"'


def looped(step, init, x, exclusive=False, reverse=False):
    """The scan along axis 1, and the last state."""
    order = slice(None, None, -1 if reverse else 1)
    states = np.stack([*itertools.accumulate(x.swapaxes(0, 1)[order], step, initial=np.full(x.shape[::2], init))], 1)
    return (states[:, :-1] if exclusive else states[:, 1:])[:, order], states[:, -1]


def smooth(a, b):
    return np.float32(0.9) * a + np.float32(0.1) * b


def table(text):
    return f'[scan.f]\ndtypes = ["float32"]\nargs = ["x"]\n{text}\n'


def program(text):
    specs = Catalog([SpecFile("my_ops.toml", table(text))])
    return FoldProgram(specs, specs.specs["f"], DTYPES["float32"])


def test_a_recurrence_in_every_layout(targeted, fuse):
    mine = kgen.load([kgen.Scan(name="running", **SMOOTH), kgen.Reduce(name="last", **SMOOTH)])
    ops, rng = targeted(mine), np.random.default_rng(0)
    assert ops.running(np.ones(100, "f4"))[-1] == pytest.approx(0.99997, abs=5e-6)
    beside_a_sum = fuse(lambda x: (mine.last(x, 1), x.sum(1)))
    for view, threads in zip(VIEWS, itertools.cycle([3, 1, 7])):
        kgen.set_num_threads(threads)
        x = rng.standard_normal(view, np.float32)
        for given in (x, disguise(rng, x)):
            for flags in FLAGS:
                assert_same(ops.running(given, 1, **flags), looped(smooth, np.float32(0), x, **flags)[0])
            for result in (ops.last(given, 1), beside_a_sum(given)[0]):
                assert_same(result, looped(smooth, np.float32(0), x)[1])


def test_an_init_that_is_no_identity_and_a_false_claim_to_commute(targeted):
    spec = {"dtypes": "uint32", "args": "x", "commutative": True}
    hashed = kgen.Reduce(name="hashed", init=7, apply="a * 31 + b", shapes=[{"B": 10, "C": 1}, {"C": 3}], **spec)
    last = kgen.Reduce(name="last", init=0, apply="where(b == 0, a, b)", **spec)
    ops, rng = targeted(kgen.load([hashed, last])), np.random.default_rng(0)
    folds = [(ops.hashed, 7, lambda a, b: a * 31 + b), (ops.last, 0, lambda a, b: np.where(b == 0, a, b))]
    for view, (op, init, step) in itertools.product(VIEWS[:-2], folds):
        x = rng.integers(0, 5, view, np.uint32)
        assert_same(op(disguise(rng, x), 1), looped(step, np.uint32(init), x)[1])
        rows = x.swapaxes(0, 1).reshape(view[1], view[0] * view[2], 1)
        assert_same(op(disguise(rng, x), (2, 0)), looped(step, np.uint32(init), rows)[1][:, 0])


def test_a_nonlinear_recurrence_of_several_fields(targeted):
    state = {"init": {"level": 3, "at": -1}, "read": {"level": "x", "at": "index"}, "write": "at"}
    apply = {"level": "(a.level * a.level + b.level) % 1009", "at": "where(a.level < 100, b.at, a.at)"}
    spec = kgen.Scan(name="chaos", dtypes="int32", args="x", apply=apply, sequential=True, **state)
    chaos, rng = targeted(kgen.load(spec)).chaos, np.random.default_rng(0)
    for view in VIEWS:
        x = rng.integers(0, 1000, view, np.int32)
        levels, _ = looped(lambda a, b: (a * a + b) % 1009, 3, x, exclusive=True)
        assert_same(chaos(x, 1), np.maximum.accumulate(np.where(levels < 100, np.arange(view[1])[:, None], -1), 1))


@pytest.mark.parametrize(
    "text",
    [
        'init = 0\napply = "0.9999999 * a + b"',
        'init = 1e-20\napply = "a + b"',
        'init = -1e30\napply = "maximum(a, b)"',
        'init = 0\napply = "minimum(a + b, 1e12)"',
        'init = 0\napply = "where(isnan(b), a, a + b)"',
        'init = 1\napply = "a * b"',
        'init = 0\napply = "0.99 * a + b"\nwrite = "value > 20"',
        'init = 0\napply = "0.9 * a + b"\nwrite = "where(count < 30, nan, value)"',
        'init = 0\nread = "where(index < 20, 0, x)"\napply = "0.9 * a + b"',
        TWO_FIELDS.format("1", "where(a.n >= 100, a.s, a.s + b.s)", "a.n + b.n"),
        TWO_FIELDS.format("1", "where(a.n == 100, b.s, a.s + b.s)", "a.n + b.n"),
        TWO_FIELDS.format("index % 100 == 99", "where(b.n, b.s, a.s + b.s)", "b.n").replace("n = 0", 'n = "False"'),
    ],
)
def test_a_breach_that_is_slight_or_rare_is_found(text):
    assert program(text).sequential


@pytest.mark.parametrize(
    "text",
    [
        'init = "-inf"\napply = "log_sum_exp(a, b)"',
        'init = 0\nread = "x * float32(index) / count"\napply = "a + b"\nwrite = "floor(value)"',
        TWO_FIELDS.format("index % 9 == 0", "where(b.n, b.s, a.s + b.s)", "a.n | b.n").replace("n = 0", 'n = "False"'),
    ],
)
def test_a_lawful_fold_stays_parallel(text):
    assert not program(text).sequential


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(name, marks=() if name in ("float32", "int8") else pytest.mark.toolchains)
        for name, dtype in DTYPES.items()
        if dtype not in FLOAT8  # no fold computes in those
    ],
)
def test_the_built_in_folds_are_what_they_claim(dtype):
    folds = [
        program_of(specs, spec, DTYPES[dtype])
        for specs in (catalog.builtin(), numpy_specs(), aten_specs())
        for spec in specs
        if isinstance(spec, Fold) and DTYPES[dtype] in spec.dtypes
    ]
    assert {"sum", "prod", "cumprod", "argmax"} < {fold.spec.name for fold in folds}
    for fold in folds:
        assert laws.verdict(fold, laws.breaches(fold))._replace(reason="") == fold.verdict, fold.spec.name


def test_the_verdict_is_kept_in_the_cache(monkeypatch):
    text = 'init = 0\napply = "a - b"'
    first = program(text).verdict
    monkeypatch.setattr(laws, "breaches", lambda _: pytest.fail("it was tested again"))
    assert program(text).verdict == first
    assert first.sequential


@pytest.mark.parametrize(
    ("text", "status", "way"),
    [
        ('init = 0\napply = "0.9 * a + 0.1 * b"', 1, "it runs in order"),
        ('init = 0\napply = "0.9 * a + 0.1 * b"\nsequential = true', 0, "it runs in order"),
        ('init = "nan"\napply = "where(isnan(b), a, b)"\ncommutative = true', 1, "in parallel, never swapping a and b"),
    ],
)
@pytest.mark.sampled
def test_check_and_show_say_which_way_it_runs(tmp_path, capsys, text, status, way):
    (file := tmp_path / "my_ops.toml").write_text(table(text))
    commands = {("show", "f", "--spec", str(file), "--target", target): 0 for target in ("c", "cuda")}
    for command, expected in (commands | {("check", str(file)): status}).items():
        assert main(list(command)) == expected
        assert way in capsys.readouterr().out
