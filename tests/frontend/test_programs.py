"""A fused function does what the plain one does, on every call of random programs."""

import copy
import functools

import numpy as np
import pytest
from programs import run_case

import kgen


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--programs")))


def test_a_fused_program_does_what_the_plain_one_does(seed):
    run_case(kgen.fuse, seed)


def decorator(call):
    """`call` gets the function with its arguments bound, and a dict that lasts from call to call."""

    def decorate(function):
        kept = {}
        return lambda *args, **kwargs: call(functools.partial(function, *args, **kwargs), kept)

    return decorate


def test_programs_pass_when_nothing_is_fused_and_few_are_cut_short():
    assert sum(run_case(decorator(lambda f, _: f()), seed) for seed in range(40)) > 40 * 5


def caches_results(f, kept):
    if (key := repr((f.args, f.keywords))) not in kept:
        kept[key] = f()
    return kept[key]


def runs_twice(f, _):
    f()
    return f()


def copies_arguments(f, _):
    return f.func(*(np.copy(x) if isinstance(x, np.ndarray) else x for x in f.args), **f.keywords)


def copies_results(f, _):
    return copy.deepcopy(f())


def keeps_a_global(f, kept):
    names = f.func.__globals__
    current, names["config"] = names["config"], kept.setdefault("config", names["config"])
    try:
        return f()
    finally:
        names["config"] = current


def unwraps_numpy_scalars(f, _):
    return result.item() if isinstance(result := f(), np.generic) else result


@pytest.mark.parametrize(
    "wrong", [caches_results, runs_twice, copies_arguments, copies_results, keeps_a_global, unwraps_numpy_scalars]
)
def test_a_wrong_decorator_is_caught(wrong):
    with pytest.raises(AssertionError, match="def program"):
        [run_case(decorator(wrong), seed) for seed in range(1000)]
