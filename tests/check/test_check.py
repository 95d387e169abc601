"""`kgen check` passes right specs, and finds what is wrong with others."""

import pytest
from samples import ROOT

from kgen.cli import main
from kgen.codegen.c import spellings

FOLD = '[{}.f]\ndtypes = ["{}"]\nargs = ["x"]\n'
WELFORD = """
init = { n = 0, mean = 0, m2 = 0 }
read = { n = "dtype(1)", mean = "x", m2 = "dtype(0)" }
let = { both = "a.n + b.n", share = "SHARE", gap = "b.mean - a.mean" }
apply = { n = "both", mean = "a.mean + gap * share", m2 = "a.m2 + b.m2 + gap * gap * a.n * share" }
write = "m2 / n"
commutative = true
"""


@pytest.fixture
def check(tmp_path, capsys):
    def run(text, *flags):
        (tmp_path / "my_ops.toml").write_text(text)
        return main(["check", str(tmp_path / "my_ops.toml"), *flags]), capsys.readouterr().out

    return run


@pytest.mark.exhaustive
def test_the_example_file(check, targeted, pytestconfig):
    flags = ["--dtypes=float32", f"--target={pytestconfig.getoption('--target')}"]
    status, report = check((ROOT / "examples/my_ops.toml").read_text(), *flags)
    assert (status, report.count(": ok; ")) == (0, 9), report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('init = 0\napply = "a - b"', "apply is not associative (float32)\n    a = "),
        ('init = 0\napply = "(a + b) / 2"', "apply(apply(a, b), c) = "),
        ('init = 0\napply = "a + b * 1.0001"', "not associative"),
        ('init = 0\napply = "maximum(a, b)"', "init is not the identity of apply (float32)\n    init = 0\n"),
        ('init = 0\napply = "where(b == 0, a, b)"\ncommutative = true', "commutative is not true"),
        (WELFORD.replace("SHARE", "b.n / both"), "apply(apply(init, init), a) = { n = 1, mean = nan"),
    ],
)
def test_a_broken_law_has_a_counter_example(check, text, message):
    status, report = check(FOLD.format("reduce", "float32") + text)
    assert status == 1
    assert message in report


@pytest.mark.parametrize(
    "text",
    [
        WELFORD.replace("SHARE", "b.n / maximum(both, 1)"),
        'init = "-inf"\napply = "log_sum_exp(a, b)"\ncommutative = true',
        'init = 0\napply = "maximum(a, b)"\nranges.x = [0, 9]',
        'init = 0\napply = "a + b - a * b"\nranges.x = [0, 1]',
        'init = 0\nread = "x * abs(x)"\napply = "a + b"\ncommutative = true',
    ],
    ids=["variance", "log of a sum", "a range", "rounding", "products"],
)
@pytest.mark.sampled
def test_laws_hold_within_rounding_and_ranges(check, text):
    status, report = check(FOLD.format("scan", "float32") + text)
    assert status == 0, report


def test_a_law_that_only_nan_breaks_is_a_note(check):
    status, report = check(FOLD.format("reduce", "float32") + 'init = "lowest"\napply = "where(a > b, a, b)"')
    assert status == 0
    assert "note: with infinities or NaN, apply is not associative" in report


@pytest.mark.parametrize(
    ("family", "text"),
    [("elemwise", 'expr = "x // 3"'), ("scan", 'init = 0\nread = "x // 3"\napply = "a + b"')],
)
def test_a_wrong_kernel_is_found(check, monkeypatch, tmp_path, family, text):
    monkeypatch.setenv("KGEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(spellings._FUNCTIONS, "//", "remainder")
    status, report = check(FOLD.format(family, "int16") + text)
    assert status == 1
    assert "the kernel and NumPy disagree (int16)\n    x = " in report


@pytest.mark.toolchains
def test_the_built_in_specs(capsys):
    assert main(["check", "--dtypes=float32,int8"]) == 0, capsys.readouterr().out
