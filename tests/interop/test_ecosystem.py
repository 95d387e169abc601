"""Pickling, and help."""

import inspect
import pickle
import pydoc

import layers
import numpy as np
from samples import ROOT, output_of, python

import kgen
from kgen import ops


def test_what_pickles(tmp_path):
    copy = tmp_path / "my_ops.toml"
    copy.write_bytes((ROOT / "examples/my_ops.toml").read_bytes())
    mine, twice = kgen.load(copy), kgen.load(kgen.Elemwise(name="twice", dtypes="int", args="x", expr="2 * x")).twice
    sent = pickle.dumps([ops.cumsum, mine, mine.cummax, twice, layers.softmax, kgen.fuse(np.negative)])
    copy.unlink()
    program = f"""
import pickle
a, mine, *others = pickle.loads({sent})
print(*(function([1, 1]) for function in (a, mine.argmax, *others)))
"""
    assert output_of(program, cwd=ROOT / "examples") == "[1 2] 0 [1 1] [2 2] [0.5 0.5] [-1 -1]"


def test_a_fused_function_of_the_main_script_goes_to_a_child_process(tmp_path):
    (tmp_path / "app.py").write_text("""
import multiprocessing, kgen
@kgen.fuse
def twice(x, by=2):
    return x * by
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map_async(twice, [[1, 2]]).get(60))
""")
    assert python("app.py", cwd=tmp_path).stdout == "[2 4]\n"


def test_help_shows_signatures_and_docs():
    function = kgen.load(ROOT / "examples/my_ops.toml").leaky_relu
    assert "leaky_relu(x: " in pydoc.plain(pydoc.render_doc(function))
    assert "x where it is positive" in pydoc.render_doc(function)
    assert list(inspect.signature(layers.softmax).parameters) == ["x", "axis", "out"]
    assert layers.softmax.__doc__ == "Probabilities from logits."
