"""Other libraries' arrays on the host, and pickling."""

import array
import ctypes
import inspect
import pickle
import pydoc

import layers
import numpy as np
import pytest
from samples import ROOT, assert_same, output_of, python

import kgen
from kgen import ops


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int64", "uint8", "bool"])
def test_tensors_come_back_as_tensors(torch, dtype):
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


def test_tensors_are_not_copied_and_autograd_sees_a_write(torch):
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


def test_tensors_that_cannot_be_taken(torch):
    for call in (ops.exp, ops.sum, layers.softmax, lambda x: ops.exp(np.ones(3), out=x)):
        with pytest.raises(TypeError, match=r"requires grad.*detach\(\)"):
            call(torch.ones(3, requires_grad=True))
    for tensor in (torch.ones(3, device="meta"), torch.ones(3).to_sparse(), torch.ones(3, dtype=torch.complex64)):
        with pytest.raises(TypeError, match="exp: cannot take"):
            ops.exp(tensor)


class Exported:
    """Has DLPack and nothing else."""

    def __init__(self, x, device=1):
        self.x, self.device = x, device

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


def test_dlpack_and_buffers():
    x = np.arange(6, dtype=np.int16)
    for given in (Exported(x), array.array("h", x), memoryview(x), (ctypes.c_int16 * 6)(*x)):
        assert_same(ops.add(given, 1), x + 1)
        assert_same(kgen.fuse(lambda x: x.cumsum())(given), x.cumsum())
    assert ops.sum(b"\1\2") == 3
    out = array.array("d", [0] * 6)
    assert ops.sqrt(x * x, out=out) is out
    assert out.tolist() == x.tolist()
    with pytest.raises(ValueError, match="read-only"):
        ops.abs(np.uint8([1]), out=b"\0")
    with pytest.raises(TypeError, match="is on a device"):
        ops.abs(Exported(x, device=2))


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
