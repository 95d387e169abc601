"""A fused function sees each change to all that it can get at, however it gets there."""

import dataclasses
import enum
import functools
import importlib
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kgen import explain, fuse


def vector():
    return np.arange(1.0, 5.0)


class Obj:
    pass


S = 2.0


def set_scale(v):
    global S
    S = v


# ---- Objects that are told apart by identity ----


def test_optimiser_state_keyed_by_parameter():
    p, state = Obj(), {}
    p.w, p.g = vector(), vector()

    @fuse
    def step(p, state):
        state[p] = 0.9 * state.get(p, 0) + p.g
        p.w -= state[p]

    step(p, state)
    step(p, state)
    assert_allclose(p.w, -1.9 * vector())


def test_set_of_frozen_layers():
    layer = Obj()
    layer.w = vector()
    frozen = {layer}

    @fuse
    def step(g):
        if layer not in frozen:
            layer.w -= g

    step(vector())
    assert_allclose(layer.w, vector())


def relu(x):
    return np.where(x > 0, x, 0)


DERIVATIVE = {relu: lambda x: np.where(x > 0, 1.0, 0)}


def test_dict_keyed_by_function():
    assert_allclose(fuse(lambda x, act: DERIVATIVE[act](x))(vector(), relu), 1)


class Layer:
    def __init__(self):
        self.act = relu

    def gain(self):
        return 2.0 if self.act == relu else 1.0


def test_function_equality_in_method():
    assert_allclose(fuse(lambda layer, x: x * layer.gain())(Layer(), vector()), 2 * vector())


def test_object_in_list():
    a, b = Obj(), Obj()
    chosen = [a]
    f = fuse(lambda p, x: x * (2 if p in chosen else 1))
    for _ in range(3):
        f(b, vector())
    assert_allclose(f(a, vector()), 2 * vector())


def test_same_object_twice():
    a, b, f = Obj(), Obj(), fuse(lambda p, q, x: x * (2 if p == q else 1))
    for _ in range(3):
        f(a, b, vector())
    assert_allclose(f(a, a, vector()), 2 * vector())


# ---- Attributes ----


def model():
    class M:
        @fuse
        def __call__(self, x):
            return x * self.w

    m = M()
    m.w = vector()
    return m


def test_fused_dunder_call_is_stale():
    m, f = model(), fuse(lambda m, x: m(x) + 1)
    f(m, vector())
    m.w = m.w * 2
    assert_allclose(f(m, vector()), 2 * vector() ** 2 + 1)


def test_instance_attribute_overrides_class_default():
    class C:
        k = 1.0

    a, b = C(), C()
    a.name = "a"
    b.k = 5.0
    f = fuse(lambda c, x: x * c.k)
    for _ in range(3):
        f(a, vector())
    assert_allclose(f(b, vector()), 5 * vector())


def test_slot_set_later():
    class C:
        __slots__ = ("k",)

    c, f = C(), fuse(lambda c, x: x * (c.k if hasattr(c, "k") else 1))
    for _ in range(3):
        f(c, vector())
    c.k = 4.0
    assert_allclose(f(c, vector()), 4 * vector())


def test_callback_counter():
    def rhs(y):
        rhs.calls += 1
        return -y

    rhs.calls, f = 0, fuse(lambda g, y: y + 0.1 * g(y))
    for _ in range(4):
        f(rhs, vector())
    assert rhs.calls == 4


def test_callback_attribute():
    def g(y):
        return y * g.k

    f = fuse(lambda h, y: h(y))
    for g.k in (2.0, 3.0):
        assert_allclose(f(g, vector()), g.k * vector())


# ---- Code that is called by no name ----


class Act(enum.Enum):
    A = 1

    def go(self, x):
        return x * S


@functools.singledispatch
def dispatched(x):
    return x


@dispatched.register
def _(x: np.ndarray):
    return x * S


class T:
    def __init__(self, v):
        self.v = v * S

    def again(self, v):
        return self.__class__(v)


@pytest.mark.parametrize("how", ["enum", "singledispatch", "__class__"])
def test_stale_global(how):
    t = T(1.0)
    f = fuse(
        {"enum": lambda x: Act.A.go(x), "singledispatch": lambda x: dispatched(x), "__class__": lambda x: t.again(x).v}[
            how
        ]
    )
    for v in (2.0, 3.0):
        set_scale(v)
        assert_allclose(f(vector()), v * vector())


def test_default_factory_noise():
    rng = np.random.default_rng(0)

    @dataclasses.dataclass
    class P:
        noise: np.ndarray = dataclasses.field(default_factory=lambda: rng.random(4))

    f = fuse(lambda x: x + P().noise)
    assert not np.array_equal(f(vector()), f(vector()))


def test_str_of_object():
    class C:
        def __str__(self):
            return f"lr={self.lr}"

    c, f = C(), fuse(lambda c, x: (str(c), x + 1))
    for c.lr in (1, 2):
        assert f(c, vector())[0] == f"lr={c.lr}"


def test_format_field():
    c, f = Obj(), fuse(lambda c, x: (f"{c.lr}", x + 1))
    for c.lr in (1, 2):
        assert f(c, vector())[0] == str(c.lr)


# ---- Writes behind pending work ----


def test_write_behind_asarray():
    def f(x):
        w = np.r_[1.0, 2, 3, 4]
        a = np.asarray(w) * x
        w *= 10
        return a

    assert_allclose(fuse(f)(vector()), vector() ** 2)


def test_write_through_getattr():
    c = Obj()
    c.w = vector()

    def f(c, x, name):
        y = x + 1
        getattr(c, name)[:] = 0
        return y

    assert_allclose(fuse(f)(c, c.w, "w"), vector() + 1)


def test_write_through_record():
    def f(p):
        z = p["x"] + 1
        p[0]["x"] = 100
        return z

    assert_allclose(fuse(f)(np.ones(3, [("x", "f8")])), 2)


def test_zeros_like_layout():
    def f(m):
        y = np.zeros_like(m.T)
        r = y.reshape(-1)
        r += 1
        return y

    assert_allclose(fuse(f)(np.ones((2, 3))), 0)


def test_zeros_like_fortran():
    assert fuse(lambda m: np.zeros_like(m))(np.ones((2, 3), order="F")).flags.f_contiguous


# ---- kgen.explain changes nothing ----


def test_explain_changes_set():
    s = set()
    explain(lambda x, s: s.add("a"), vector(), s)
    assert not s


def test_explain_writes_through_getattr():
    c = Obj()
    c.w = vector()

    def f(c, name):
        getattr(c, name)[:] -= 1

    explain(f, c, "w")
    assert_allclose(c.w, vector())


def test_explain_writes_through_fused_call():
    class M:
        @fuse
        def __call__(self):
            self.w += 1

    m = M()
    m.w = vector()
    explain(lambda m: m(), m)
    assert_allclose(m.w, vector())


def test_explain_draws_from_bound_method():
    rng = np.random.default_rng(0)
    before = rng.bit_generator.state
    explain(lambda x, draw: x + draw(size=4), vector(), rng.normal)
    assert rng.bit_generator.state == before


def test_explain_writes_to_stream():
    o = io.StringIO()
    explain(lambda x, o: o.write("a"), vector(), o)
    assert not o.getvalue()


def test_numpy_code_in_an_installed_package_is_fused(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    text = "import numpy as np\nGAIN = 1\ndef silu(x): return GAIN * x / (1 + np.exp(-x))"
    (tmp_path / "site-packages/activations.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    installed = importlib.import_module("activations")
    fused = fuse(lambda x: installed.silu(x) * 2, strict=True)
    for installed.GAIN in (1, 1, 1, 3):
        assert_allclose(fused(vector()), installed.silu(vector()) * 2)
