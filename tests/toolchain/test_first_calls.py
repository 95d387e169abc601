"""A first call compiles only what it needs, and gets what the whole kernel gives."""

import io
import re

import pytest
from samples import python

from kgen.runtime import parts
from kgen.toolchain import progress, sources

START = """
import hashlib, sys, numpy as np
from kgen import ops
x = np.random.default_rng(0).standard_normal((300, 200), np.float32)
def show(result):
    print(hashlib.sha256(result.tobytes()).hexdigest())
    print("--", file=sys.stderr)
"""


@pytest.fixture
def calls(tmp_path):
    def run(*expressions):
        """What each gives and what it compiles, in one process."""
        program = START + "".join(f"show({expression})\n" for expression in expressions)
        done = python("-c", program, KGEN_CACHE_DIR=tmp_path, KGEN_LOG=1)
        assert done.returncode == 0, done.stderr
        built = [sorted(re.findall(r"built (?!transposer)(\w+)-", part)) for part in done.stderr.split("--\n")]
        return done.stdout.split(), built[:-1]

    return run


def test_a_map_takes_more_of_the_runtime_as_it_needs_that(calls):
    staged, shifted = "ops.add(x[:9].astype('>f4'), 1)", "ops.add(x[:-1], 1, out=x[1:])"
    results, built = calls("ops.add(x, x)", staged, "x[:9] + 1", "x[:-1] + 1", shifted)
    assert built == [["add_float32", "runtime"], ["runtime_copy"], [], [], ["runtime_shifted"]]
    assert (results[1], results[4]) == (results[2], results[3])


@pytest.mark.parametrize("op", ["sum", pytest.param("cumsum", marks=pytest.mark.exhaustive)])
def test_a_fold_gets_its_other_variants_when_a_call_needs_one(calls, op):
    """The second call's array is in Fortran order, which the guess does not see."""
    layouts = ["x, axis=0", "x.T, axis=0", "x.reshape(-1, 3, 2), axis=1", "x.reshape(-1, 2), axis=0", "x[0]"]
    expressions = [f"ops.{op}({arguments})" for arguments in layouts]
    results, built = calls(*expressions)
    assert built[:2] == [sorted(["runtime", "runtime_copy", "runtime_fold", f"{op}_float32"]), [f"{op}_float32"]]
    assert not any(built[2:])
    assert calls(*reversed(expressions)) == (results[::-1], [[]] * len(layouts))


@pytest.mark.parametrize("name", [name for name in parts.PARTS if name != parts.CORE])
def test_a_part_is_given_every_function_that_it_calls(name):
    def exports(each):
        return parts.linked(each, sources.read_installed).exports

    part = parts.linked(name, sources.read_installed)
    called = {word for path in part.unit.paths for word in re.findall(r"\w+", part.sources[path])} & part.imports
    assert part.exports
    assert called <= {function for each in parts.needed(name) for function in exports(each)}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shows"), [(Terminal, True), (io.StringIO, False)])
def test_a_terminal_shows_a_long_run_of_builds(monkeypatch, stream, shows):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(progress, "_progress", progress._Progress())
    monkeypatch.setattr("sys.stderr", shown := stream())
    for number in range(5):
        with progress.compiling(f"kernel{number}"):
            clock[0] += 1
    clock[0] += 60
    with progress.compiling("later"):
        clock[0] += 1
    lines = ["", "kgen: 3 compiled in 3 s, now kernel3", "", "kgen: 4 compiled in 4 s, now kernel4", ""]
    assert shown.getvalue().split("\r\x1b[K") == (lines if shows else [""])
