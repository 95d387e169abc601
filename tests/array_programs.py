"""Random programs of slices, writes, joins, gathers and loops, which must run as kernels alone and agree with NumPy.

`python tests/array_programs.py FIRST LAST` runs those seeds, both included, and prints the ones that fail.
With `--grad` after them, it checks their gradients, and with `--c` their C functions.

A program is written by running it: each statement is drawn for the shapes that the ones before it have left. Values
are small whole numbers, so results are exact.
"""

import functools
import random
import sys
import tempfile
import traceback
from pathlib import Path

import c_library
import numpy as np
from programs import compiled, indented
from slopes import assert_slopes

import kgen

LARGEST = 4000  # elements
SHAPES = [(5,), (9,), (70,), (1,), (4, 6), (6, 6), (1, 5), (7, 40), (3, 4, 5), (2, 1, 6), (4, 4, 20)]
EXPRESSIONS = {"view": 3, "add": 2, "stencil": 1, "join": 1, "roll": 1, "pad": 1, "spread": 1, "difference": 1}
EXPRESSIONS |= {"ranges": 1, "gather": 1, "take": 1, "fold": 1, "made": 1}
STATEMENTS = {"bind": 3, "assign": 2, "update": 1, "mask": 1, "scatter": 1, "loop": 1, "sweep": 1}  # by weight


class Writer:
    """Each method whose name is in EXPRESSIONS or STATEMENTS gives a text, which may well raise an error."""

    def __init__(self, seed):
        self.random, self.seed, self.lines = random.Random(seed), seed, []
        self.shape = self.random.choice(SHAPES)
        self.layout = self.random.choice(["x, y", "x, y", "x, x", "x, x[::-1]", "x[1:], x[:-1]", "x.T.copy().T, y"])
        self.names = dict(zip("xy", self.arguments(0), strict=True))

    def arguments(self, number):
        shape = (self.shape[0] + ("1:" in self.layout), *self.shape[1:])
        x, y = np.random.default_rng([self.seed, number]).integers(0, 9, (2, *shape)).astype(float)
        return eval(self.layout, {"x": x.copy(), "y": y.copy()})

    def pick(self, *choices):
        return self.random.choice(choices)

    def method(self, weights):
        return getattr(self, self.random.choices([*weights], weights.values())[0])

    def value(self, text):
        return eval(text, {"np": np}, self.names)

    def array(self, depth=0):
        """An expression with at least one axis, and its shape."""
        while depth < 2 and self.random.random() < 0.6 / (1 + depth):
            try:
                text = self.method(EXPRESSIONS)(*self.array(depth + 1))
                if (value := self.value(text)).ndim in (1, 2, 3) and value.size <= LARGEST:
                    return text, value.shape
            except (ValueError, IndexError, TypeError, ZeroDivisionError):
                pass
        name = self.pick(*self.names, [*self.names][-1])
        return name, self.names[name].shape

    def fitting(self, shape):
        """An expression that broadcasts to that shape."""
        for _ in range(12):
            text, own = self.array(1)
            own = own[max(0, len(own) - len(shape)) :] if len(own) <= len(shape) else None
            if own and all(a >= b for a, b in zip(own[::-1], shape[::-1], strict=False)):
                starts = [self.random.randint(0, a - b) for a, b in zip(own, shape[-len(own) :], strict=True)]
                cuts = [f"{k}:{k + n}" for k, n in zip(starts, shape[-len(own) :], strict=True)]
                return text if own == shape[-len(own) :] else f"{text}[{', '.join(cuts)}]"
        return self.pick("2.0", "3", "x.max()", "y.ravel()[-1]")

    def axis(self, shape):
        return self.random.randrange(-len(shape), len(shape))

    def cut(self, n):
        bound = functools.partial(self.random.randint, -n - 1, n + 1)
        whole = ":", ":", "1:", ":-1", "1:-1", "::-1", "::2", "1::2"
        return self.pick(*whole, f"{bound()}:{bound()}", f"{bound()}::{self.pick(-2, 3)}", str(bound() % (n or 1) - n))

    def key(self, shape):
        cuts = [self.cut(n) for n in shape]
        return ", ".join(self.pick(cuts, cuts, cuts[:1], ["...", cuts[-1]], [cuts[0], "None"], ["..."]))

    def indices(self, n):
        """Within range, from either end."""
        if self.random.random() < 0.3:
            return str([self.random.randrange(-n, n) for _ in range(3)])
        source = f"{self.array(1)[0]}[..., :3]"
        return f"({source}.astype({self.pick('int', 'np.int32')}) % {2 * n} - {n})"

    def fancy(self, shape):
        places = self.random.sample(range(len(shape)), self.random.randint(1, len(shape)))
        index = self.indices(min(shape))
        return ", ".join(
            self.pick(index, index, self.indices(n)) if k in places else self.cut(n) for k, n in enumerate(shape)
        )

    # ---- Expressions, each of an array and its shape ----

    def view(self, a, shape):
        axis = self.axis(shape)
        others = f"np.flip({a}, {axis})", f"{a}.T", f"np.array_split({a}, 2, {axis})[1]", f"{a}.diagonal(1)"
        others += f"np.broadcast_to({a}, {(2, *shape)})", f"{a}.reshape(-1)", f"np.rot90({a})"
        others += (f"np.lib.stride_tricks.sliding_window_view({a}, 2, {axis})",)
        return self.pick(*[f"{a}[{self.key(shape)}]"] * 12, *others)

    def add(self, a, shape):
        return f"({a} + {self.fitting(shape)})"

    def stencil(self, a, shape):
        return f"(lambda t: t[{self.pick('', '..., ')}1:] + t[:-1])({a})" if shape[1:] else f"({a}[1:] + {a}[:-1])"

    def join(self, a, shape):
        function, other = self.pick("concatenate", "concatenate", "stack"), self.pick(a, self.add(a, shape))
        return self.pick(*[f"np.{function}([{a}, {other}], {self.axis(shape)})"] * 3, f"np.vstack([{other}, {a}])")

    def roll(self, a, shape):
        axes = self.pick(self.axis(shape), self.axis(shape), None, (0, -1))
        return f"np.roll({a}, {self.random.randint(-7, 7)}, {axes})"

    def pad(self, a, shape):
        mode = self.pick("'edge'", "'wrap'", "'reflect'", "'symmetric'", "'constant'", "constant_values=(1, 2)")
        return f"np.pad({a}, {self.pick(1, (0, 1), *[2] * (min(shape) > 2))}, {mode})" if min(shape) > 1 else a

    def spread(self, a, shape):
        count = self.pick(2, 4)
        return self.pick(
            f"np.tile({a}, {self.pick(count, (count, 1))})", f"np.repeat({a}, {count}, {self.axis(shape)})"
        )

    def difference(self, a, shape):
        axis, triangles = self.axis(shape), (f"np.tril({a})", f"np.triu({a}, 1)") * (len(shape) > 1)
        return self.pick(f"np.diff({a}, axis={axis}, prepend=0)", f"np.gradient({a}, 0.5, axis={axis})", *triangles)

    def ranges(self, a, shape):
        n = shape[-1]
        return self.pick(
            f"({a} + np.arange({n}))",
            f"({a} + np.linspace(2, {n + 1}, {n}))" if n > 1 else a,
            f"np.add.outer({a}, y.ravel()[:2])",
        )

    def gather(self, a, shape):
        return f"{a}[{self.fancy(shape)}]"

    def take(self, a, shape):
        axis = self.axis(shape)
        along = f"np.take_along_axis({a}, {a}.argmax({axis}, keepdims=True), {axis})"
        return self.pick(f"np.take({a}, {self.indices(shape[axis])}, {axis})", along)

    def fold(self, a, shape):
        axis = self.axis(shape)
        return self.pick(f"{a}.sum({axis})", f"({a} + {a}.sum({axis}, keepdims=True))", f"np.cumsum({a}, {axis})")

    def made(self, a, shape):
        return self.pick(f"np.zeros({shape})", f"np.full({shape}, 2.0)", f"np.ones_like({a})", f"{a}.copy()")

    # ---- Statements ----

    def bind(self):
        return f"{self.pick(*'abcx')} = {self.array()[0]}"

    def target(self):
        name = self.pick(*self.names)
        text = f"{name}[{self.key(self.names[name].shape)}]"
        return text, np.shape(self.value(text))

    def assign(self):
        """NumPy fails to copy a vector first if it overlaps the target with another step."""
        target, shape = self.target()
        return f"{target} = {self.fitting(shape)}{' * 1' * (len(shape) == 1 and '::' in target)}"

    def update(self):
        name = self.pick(*self.names)
        target, shape = self.pick(self.target(), (name, self.names[name].shape))
        return f"{target} += {self.fitting(shape)}"

    def mask(self):
        name = self.pick(*self.names)
        return f"{name}[{self.pick(name, f'{name}[..., 0]' if self.names[name].ndim > 1 else name)} > 4] = 1"

    def scatter(self):
        name = self.pick(*self.names)
        key = self.fancy(self.names[name].shape)
        value = self.fitting(self.value(f"{name}[{key}]").shape)
        return self.pick(
            f"{name}[{key}] = {value}", f"{name}[{key}] += {value}", f"np.add.at({name}, np.s_[{key}], {value})"
        )

    def loop(self):
        body = [getattr(self, self.pick("assign", "update", "mask"))() for _ in range(self.random.randint(1, 2))]
        name = self.pick(*self.names)
        body += [f"{name} = np.minimum({self.pick(name, f'np.roll({name}, 1, 0)', f'{name}[::-1]')}, 50)"] * self.pick(
            0, 1
        )
        return f"for _ in range({self.pick(2, 9)}):\n{indented(body)}"

    def sweep(self):
        name = self.pick(*self.names)
        return f"for k in range(1, min(6, {name}.shape[-1])):\n    {name}[..., k] += {name}[..., k - 1]"

    def program(self):
        count = self.random.randint(1, 5)
        while len(self.lines) < count:
            try:
                line = self.method(STATEMENTS)()
                self.names = self.run([*self.lines, line])
            except (ValueError, IndexError, TypeError, ZeroDivisionError):
                continue
            self.lines.append(line)
        results = dict.fromkeys([self.array()[0], *self.random.sample([*self.names], 2)])
        return (
            f"def program(x, y):\n{indented([*self.lines, 'return ' + ', '.join(f'{x} * 1' for x in results) + ','])}"
        )

    def run(self, lines):
        names = dict(zip("xy", self.arguments(0), strict=True))
        exec("\n".join(lines), {"np": np}, names)
        if any(abs(x).max(initial=0) > 2**24 or not x.size for x in names.values() if isinstance(x, np.ndarray)):
            raise ValueError
        return {name: x for name, x in names.items() if name not in "_k"}


def run_case(fuse, seed):
    """`fuse` is to be strict."""
    writer, names = Writer(seed), {"np": np}
    exec(compiled(text := writer.program(), "<array program>"), names)
    plain, fused = names["program"], fuse(names["program"])
    for number in range(3):
        theirs, ours = writer.arguments(number), writer.arguments(number)
        try:
            for actual, expected in zip((*fused(*ours), *ours), (*plain(*theirs), *theirs), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)
        except Exception as error:
            raise AssertionError(
                f"seed {seed}, call {number + 1}, on {writer.layout} of {writer.shape}\n{text}"
            ) from error


def check_gradient(seed, on_target=lambda f: f):
    """Off the whole numbers, where a program may jump. Programs that write to a reshape are passed over."""
    writer, names = Writer(seed), {"np": np}
    exec(compiled(text := writer.program(), "<array program>"), names)
    program, rng = names["program"], np.random.default_rng(seed)
    args = [x + rng.uniform(0.1, 0.9, x.shape) for x in writer.arguments(0)]
    try:
        assert_slopes(lambda x, y: tuple(z * z for z in program(x * 1, y * 1)), *args, on_target=on_target, step=1e-7)
    except Exception as error:
        if "a write to a reshape" not in str(error):
            raise AssertionError(f"seed {seed}, of {writer.shape}\n{text}") from error


def check_c_functions(seeds, folder):
    """Gives the seeds that fail. On other shapes a C function must agree with NumPy too, or return an error."""
    writers = {f"program{seed}": Writer(seed) for seed in seeds}
    texts = [writer.program().replace("program(", f"{name}(", 1) for name, writer in writers.items()]
    (script := folder / "random_programs.py").write_text("\n@kgen.fuse\n".join(["import kgen, numpy as np", *texts]))
    calls = [f"--add={name}({', '.join([f'float64{list(x.shape)}'] * 2)})" for name, x in writers.items()]
    library = c_library.build_quickly(c_library.generate(folder / "package", script, *calls), folder / "library.so")
    exec("\n".join(texts), functions := {"np": np})
    failed = []
    for (name, writer), text in zip(writers.items(), texts, strict=True):
        if not hasattr(library, symbol := f"kgen_{name}_float64"):
            failed += [writer.seed] * ("reshape" not in text and "ravel" not in text)
            continue
        if "routine" not in (folder / f"package/c/api/{name}.c").read_text():  # it takes just its kernel's operands
            continue
        for more in (0, 1, 3):
            shape = (writer.shape[0] + more * (writer.shape[0] > 1), *writer.shape[1:])
            ours = list(np.random.default_rng(more).integers(0, 9, (2, *shape)).astype(float))
            try:
                expected = [*map(np.asarray, functions[name](*(theirs := [x.copy() for x in ours]))), *theirs]
            except (ValueError, IndexError):
                continue
            outputs = [np.empty_like(x) for x in expected[:-2]]
            status = c_library.call(library[symbol], *ours, *outputs, None)
            is_right = status == c_library.OK and all(map(np.array_equal, [*outputs, *ours], expected))
            failed += [writer.seed] * (not is_right and not (more and status == c_library.NO_KERNEL))
    return failed


def main(first, last):
    failed = []
    if "--c" in sys.argv:
        with tempfile.TemporaryDirectory() as folder:
            failed = check_c_functions(range(first, last + 1), Path(folder))
    for seed in range(first, last + 1) if "--c" not in sys.argv else ():
        try:
            check_gradient(seed) if "--grad" in sys.argv else run_case(kgen.fuse(strict=True), seed)
        except Exception:
            failed.append(seed)
            print(f"===== seed {seed}\n{traceback.format_exc()}", flush=True)
    print(f"{len(failed)} of {last + 1 - first} programs failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])))
