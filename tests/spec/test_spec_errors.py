"""A mistake in a spec is a SpecError that says where, and whatever loads also compiles."""

import dataclasses
import random
import re

import numpy as np
import pytest
from samples import ROOT

import kgen
from kgen.schedule.kernels import Kernel
from kgen.spec import fields

MAP = '[elemwise.f]\ndtypes = ["float"]\nargs = ["x"]\nexpr = "x + 1"\n'
FOLD = '[reduce.f]\ndtypes = ["int"]\nargs = ["x"]\ninit = "0"\napply = "a + b"\n'

MISTAKES = [
    (MAP.replace("expr", "exp"), r"\[elemwise.f\]: exp: unknown key 'exp'; did you mean 'expr'"),
    (MAP.replace("elemwise", "elemwize"), "did you mean 'elemwise'"),
    (MAP.replace("elemwise.f", "elemwise"), r"needs a table with its name"),
    (MAP.replace('"float"', '"flaot32"'), "dtypes: unknown dtype 'flaot32'; did you mean 'float32'"),
    (MAP.replace("x + 1", "sqr(x)"), "expr: unknown function 'sqr'; did you mean 'sqrt'"),
    (MAP.replace("x + 1", "xx"), "unknown name 'xx'; did you mean 'x'"),
    (MAP.replace("x + 1", "x & 1"), "& does not take float16"),
    (MAP.replace("x + 1", "exp(x, x)"), "exp takes 1 argument, not 2"),
    (MAP.replace("x + 1", "x +"), "cannot read 'x \\+'"),
    (MAP.replace("x + 1", "1 if x else 2"), r"write where\("),
    (MAP.replace("x + 1", "__import__('os').system('true')"), "not part of the expression language"),
    (MAP.replace("x + 1", "9 ** 9 ** 9"), "too large"),
    (MAP.replace("x + 1", "-" * 999 + "x"), "nest at most"),
    (MAP.replace("x + 1", "x + " * 9999 + "x"), "at most 20000 characters"),
    (MAP.replace('"x + 1"', '{ float32 = "x" }'), "no entry for float16"),
    (MAP.replace('["x"]', '["x", "x"]'), "args: 'x' is named twice"),
    (MAP.replace('["x"]', '["lambda"]'), "Python keyword"),
    (MAP.replace(".f]", '."a b"]'), "not a usable name"),
    (MAP.replace('args = ["x"]', ""), "args: this key is missing"),
    (MAP + MAP.replace(".f]", ".F]"), "the name 'F' is taken"),
    (MAP + MAP, "not valid TOML"),
    (MAP.replace("args = ", "args =\xa0"), "xa0"),
    (MAP.replace("x + 1", "p") + 'let = { p = "q", q = "p" }', "p -> q -> p"),
    (MAP.replace("x + 1", "g(x)") + MAP.replace(".f]", ".g]").replace("x + 1", "f(x)"), "nest at most"),
    (FOLD.replace("a + b", "a + 0.5"), "apply: it gives float64, but read makes the field int8"),
    (FOLD.replace('"0"', "300"), "init: 300 does not fit in int8"),
    (FOLD + 'commutative = "yes"', "expected true or false"),
    (FOLD + "shapes = [{ A = 2 }]", "shapes: unknown extent 'A'"),
    (FOLD + 'read = { s = "x" }', "it has the fields s, but init has value"),
    (FOLD + "ranges.y = [0, 1]", "ranges: unknown argument 'y'"),
    (FOLD + "ranges.x = [1, 0]", "ranges: expected the lowest and the highest value"),
    ("version = 2\n" + MAP, "reads spec format 1, not 2; upgrade kgen"),
    (MAP + "#" * (1 << 20), "at most 1048576 bytes"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_mistake(load, text, message):
    with pytest.raises(kgen.SpecError, match=f"my_ops.toml: .*{message}"):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = '[elemwise.f]\r\ndoc = "é"\r\ndtypes = ["Float32", "double", "i2"]\r\nargs = "x"\r\nexpr = ["x", 2]\r\n'
    (tmp_path / "ops.toml").write_bytes(text.encode(encoding))
    function = kgen.load(tmp_path / "ops.toml").f
    assert "dtypes: float32, float64, int16." in function.__doc__
    assert function(np.int16(5)) == (5, 2)


def test_specs_built_in_python():
    low = kgen.Reduce(name="low", dtypes=[np.float32, "int"], args="x", init="highest", apply="minimum(a, b)")
    assert kgen.load(low).low(np.float32([3, 1])) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        low.name = "high"
    for changes, message in [
        ({"apply": "minimun(a, b)"}, r"\[reduce.low\]: apply: unknown function 'minimun'; did you mean 'minimum'"),
        ({"apply": min}, "apply: expected text, a number, a list or a dict"),
        ({"init": None}, "init: this key is missing"),
        ({"name": "a b"}, "not a usable name"),
    ]:
        with pytest.raises(kgen.SpecError, match=message):
            kgen.load(dataclasses.replace(low, **changes))
    with pytest.raises(kgen.SpecError, match="used twice"):
        kgen.load([low, low])
    with pytest.raises(TypeError, match=r"expected a kgen\.Elemwise"):
        kgen.load(3)


def mutations(seed):
    """One table of the example, with a few of its words swapped for others."""
    rng = random.Random(seed)
    tables = (ROOT / "examples/my_ops.toml").read_text().split("\n\n")[1:]
    tokens = re.findall(r"[\w.]+|[-+*/%<>=&|]+|\s+|.", rng.choice(tables))
    words = [*re.findall(r"[\w.]+", "".join(tables)), *fields.CHECKS, "bool", "int8", "True", "1e400", "2**70", "0.5"]
    words += ["sin(x)", "x // x", "float64(x)", "bool(x)", "uint64(count)", "index", "lowest", "bfloat16(x)", "-1"]
    symbols = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "<", "==", "&", "|", "^", "[", "{", '"', ""]
    for _ in range(rng.randint(1, 2)):
        place = rng.choice([k for k, token in enumerate(tokens) if token.strip()])
        tokens[place] = rng.choice(words if tokens[place][0].isalnum() else symbols)
    return "".join(tokens)


@pytest.mark.parametrize("shard", range(2))
def test_only_spec_errors_come_out_and_what_loads_compiles(load, pytestconfig, shard):
    loaded = 0
    for seed in range(shard, pytestconfig.getoption("--fuzz-cases") // 2, 2):
        try:
            library = load(mutations(seed))._ops.library
        except kgen.SpecError:
            continue
        for spec in list(library.catalog)[:1]:
            loaded += bool(library.bind(Kernel(spec, random.Random(seed).choice(spec.dtypes)), [], []))
    assert loaded > 5
