"""Random programs, each run plain and fused in two like worlds, which must stay alike.

`python tests/programs.py FIRST LAST` runs those seeds, both included, and prints the ones that fail.

Programs are rich in aliases, state and control, and poor in arithmetic, so that they share their kernels. Nothing is
negative and nothing subtracts, so a sum that has been rounded shows as a number too large or too fine.
"""

import contextlib
import io
import linecache
import random
import re
import sys
import textwrap
import traceback

import numpy as np

import kgen

TWO_PENDING = 0.05  # the share of programs in which two ops, not one, may wait for a step that needs their values
OTHER_DTYPES = 0.03  # the share whose arrays are not all float64. Both shares cost kernels.

PRELUDE = """
import collections, dataclasses, functools, math
import numpy as np, scipy.linalg, scipy.special

Pair = collections.namedtuple("Pair", "first second")
Record = dataclasses.make_dataclass("Record", ["first", "second"])
Config = dataclasses.make_dataclass("Config", ["gain"], frozen=True)

def draw(*shape): return data.integers(0, 5, shape).astype(dtype)
def get_gain(): return GAIN
def get_weights(): return W
def bump(a): a[0] = 2
def pick(a, which=0): return a[which]
pick_row = functools.partial(pick, which=1)

def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper

@wrapped
def get_bias(): return bias

class Base:
    @property
    def latest(self): return self.total
    def get_rate(self): return self.rate

def reset():
    global x, y, W, bias
    x, y, W, bias = draw(n, n), draw(n), draw(n, n), draw(n)
    self.total, params["w"] = draw(n, n), draw(n)
    set_cell(draw(n, n))

GAIN, calls, scale, config, params = 2.0, 0, np.array(2.0), Config(2.0), {"lr": 0.5}
rng, log, box, result, previous = np.random.default_rng(0), [], None, None, None
"""

# The model is called `self` outside its methods too, so that functions and methods draw from the same statements.
MODULE = """\
def make():
    cell, count = None, 0
    def set_cell(value): nonlocal cell; cell = value
{definition}
    return {made}, set_cell, lambda: (cell, count)

self, program, set_cell, cells = make()
self.rate, self.training, self.steps = 2.0, True, 0
data, n, dtype, k = np.random.default_rng({seed}), 4, "float64", {k}
reset()
"""
WATCHED = "result, previous, x, y, k, box, W, bias, GAIN, calls, scale, params, vars(self), cells(), log"

# In a statement, $M is a square matrix, $V a vector, $A either and $N a number. $m, $v and $n are names to bind.
# Statements are separated by "|".
COMPUTE = """$m = $M + $A | $m = $M + $A | $v = $V + $V | $m = $M * $N | $m = $M * $N | $v = $V * $N | $m = $M * 2
    | $v = $M.sum(axis=0) | $v = $M.sum(axis=1, keepdims=True)[:, 0] | $n = $A.sum() | $m = np.cumsum($M, axis=1)"""
WRITE = """$M += $A | $V += $V | $A *= $N | $M[1:] = $M[:-1] | $V[1:] = $V[:-1] | $M[0] = $V | $M[:, 1] = $V
    | $M[...] = $M.T | $A[0] = $N | $M[1:] += $M[:-1] | $A.fill(2) | $A.sort() | $A.reshape(-1)[1] = 2 | bump($A)
    | $M[$M > 2] = 2 | np.add($M, $A, out=$M) | $m = np.add($M, $A, out=$M) | $V[[1, 1]] += 2 | np.copyto($M, $A)"""
FEATURES = {
    "write": WRITE,
    "alias": """$m = $M | $v = $V | $m = $M.T | $m = $M[::-1] | $m = $M[...] | $v = $V[::-1] | $v = $M[0]
        | $v = $M[:, 1] | $v = $M.reshape(-1)[: len(y)] | $m = $M.ravel().reshape(len(y), -1) | $m = np.asarray($M)
        | $m = $M.astype(x.dtype, copy=False) | $m = $M.astype(x.dtype) | $m = $M.copy() | $v = np.array($V)
        | $m = np.ascontiguousarray($M) | $v = $M.diagonal() | $m = np.broadcast_to($V, x.shape) | $v = pick_row($M)
        | $n = $V[1] | $n = $V[1, ...] | x, y = x.T, x[0]""",
    "create": """$m = np.zeros(x.shape) | $v = np.ones(len(y)) | $m = np.zeros_like($M) | $m = np.full(x.shape, $N)
        | $v = np.arange(len(y), dtype=float) | $v = np.array([2.0] * len(y)) | $m = np.eye(len(y))""",
    "helper": "$n = get_gain() | $m = get_weights() | $v = get_bias() | $m = self.latest | $n = self.get_rate()",
    "state": """self.total = $M | self.steps += 1 | calls += 1 | count += 1; $n = count | W = $M | cell = $M
        | bias = $V | params["w"] = $V | GAIN = $N | self.rate = $N""",
    "effect": "log.append($A) | log.append($N) | $v = rng.integers(0, 3, len(y)).astype(float) | $n = rng.integers(3)",
    "number": """$n = k / 2 | $n = math.floor(k) | $n = math.ldexp(k, -1) | $n = len($A) | $n = $M.shape[1]
        | $n = np.float64(k) | $n = k + GAIN""",
    "value": """$n = float($A.sum()) | $n = math.floor($A.max()) | $n = $V[0].item() | print($A) | print("%.2f" % $N)
        | log.append($V.tolist()) | rng.shuffle($V)""",
    "library": """$m = $M @ $M | $v = $M @ $V | $m = np.sort($M) | $v = $V[np.argsort($V, kind="stable")]
        | $m = $M[np.arange(len(y))[::-1]] | $n = len($M[$M > 2]) | $v = np.concatenate([$V[1:], $V[:1]])
        | $m = ($M * 1j).imag | $m = scipy.linalg.circulant($V) | $m = scipy.special.round($M)""",
    "error": "$n = $V[9] | $M[0] = $M | $m = $M.reshape(7) | $n = 2 / (k > 1) | assert k != 2 | $v = $M.sum(axis=2)",
}
FORCING = ("write", "value", "library")
ACCUMULATE = "self.total = self.total + $M | W = W + $M | cell = cell + $M"
ON_VALUES = "$A.max() > 2 | $V[0] > 2 | $V[0] > 2 | $V[1] | ($A > 2).any()"
ON_OTHERS = """k > 1 | k > 1 | $N > 1 | self.training | isinstance($N, float) | isinstance($A, np.ndarray) | $M is $M
    | isinstance($N, np.ndarray) | len($A) > 3 | $A.dtype == np.float64 | $M.flags.c_contiguous"""
RESULTS = """$A | $A | $A, $A | $A, $N | [$A, $A] | {"a": $A, "n": $N} | Pair($A, $A) | Record($A, $N)
    | ($A, [$A, None], "text") | $M.T, $V[1:] | $N | None"""

CAPTURED = {"M": ["W", "cell", "self.total"], "V": ["bias", 'params["w"]']}
CAPTURED["N"] = ["GAIN", "scale", "config.gain", "self.rate", 'params["lr"]']
BOXES = {
    "(draw(n, n), y)": ("box[0]", "box[1]"),
    "[x, draw(n)]": ("box[0]", "box[1]"),
    '{"m": draw(n, n), "more": [x[0]]}': ('box["m"]', 'box["more"][0]'),
    "Pair(draw(n, n), draw(n))": ("box.first", "box.second"),
    "Record(x, draw(n))": ("box.first", "box.second"),
}

# Between calls: what may be done to a program whose text matches. $K is a literal number.
CHANGES = {
    r"\bW\b|get_weights": "W = draw(n, n) | W[...] = draw(n, n) | x = W | x = W.T | y = W[0] | W = x",
    "bias": "bias = draw(n) | bias[...] = draw(n) | y = bias | bias = x[1]",
    "cell": "set_cell(draw(n, n)) | cells()[0][...] = draw(n, n) | set_cell(x)",
    "total|latest": "self.total = draw(n, n) | self.total[...] = draw(n, n) | x = self.total",
    '"w"': 'params["w"] = draw(n) | params["w"][...] = draw(n) | params = {**params, "w": y}',
    '"lr"': 'params["lr"] = $K',
    "GAIN|get_gain": "GAIN = $K",
    "get_gain": "get_gain = lambda: 0.5",
    "scale": "scale[...] = $K | scale = np.array(float($K))",
    "config": "config = Config(2) | config = Config(2.0) | config = Config($K)",
    "rate": "self.rate = $K",
    "training": "self.training = not self.training",
    "pick_row": "pick_row = functools.partial(pick, which=0) | pick_row.keywords.update(which=2)",
    r"\bk\b": "k = $K",
}
ARGUMENTS = """x, y = draw(n, n), draw(n) | x, y = draw(n, n), draw(n) | x[...] = draw(n, n) | y = x[0] | y = x[:, 1]
    | x = draw(n, n).T | x = draw(n, 2 * n)[:, ::2] | y = draw(n)[::-1] | n = 7 - n; reset() | k = $K
    | x = draw(n + 1, n); x, y = x[1:], x[:2].ravel()[1 : n + 1]"""
ODD_ARGUMENTS = "x = draw(n, n); x.flags.writeable = False | x = draw(1, n) | y = x | y = draw(n + 1) | x = draw(0, n)"
DTYPES = """dtype = "float32"; reset() | dtype = "int64"; reset() | dtype = "int32"; reset()
    | dtype = "float64"; reset() | y = y.astype("int64")"""
NUMBERS = "0.5 | 1.0 | 2.0 | 2.0 | 3.0 | 0.0 | 2 | 1 | np.float64(2)"


class Writer:
    """Writes one case. It draws on only a few features, so that many programs are pure and can be replayed."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        features = [*FEATURES, "alias", "write", "branch", "branch on values", "loop"]
        self.features = ["compute", *self.random.sample(features, self.random.randint(1, 4))]
        self.limit, self.pending = 1 + self.chance(TWO_PENDING), 0
        self.names = {"M": ["x"], "V": ["y"], "N": ["k"]}
        for kind in self.random.choices("MVNN", k=self.random.randint(0, 3)):
            self.names[kind].append(self.random.choice(CAPTURED[kind]))
        self.box = self.random.choice([*BOXES]) if self.chance(0.2) else None
        for kind, name in zip("MV", BOXES.get(self.box, ()), strict=False):
            self.names[kind].append(name)

    def chance(self, share):
        return self.random.random() < share

    def pick(self, choices):
        """One of the choices, filled in. Names that it binds are the likeliest to be read next."""
        bound = []

        def fill(match):
            if (kind := match[1]) == "K":
                return self.pick(NUMBERS)
            if kind.islower():
                bound.append((kind.upper(), self.random.choice({"m": "aabx", "v": "vvy", "n": "s"}[kind])))
                return bound[-1][1]
            names = self.names[self.random.choice("MMV") if kind == "A" else kind]
            return names[-1] if self.chance(0.4) else self.random.choice(names)

        text = re.sub(r"\$(\w)", fill, self.random.choice(choices.split("|")).strip())
        for kind, name in bound:
            self.names[kind] = [*self.names[kind], name]
        return text

    def simple(self, feature):
        if feature == "compute" and self.pending >= self.limit:
            feature = self.random.choice([each for each in self.features if each in FORCING] or ["write"])
        if feature == "compute" or (feature == "state" and not self.pending and self.chance(0.3)):
            self.pending += 1
            return self.pick(COMPUTE if feature == "compute" else ACCUMULATE)
        self.pending *= feature not in FORCING
        return self.pick(FEATURES[feature])

    def block(self, head, depth, last=None):
        """A nested block. It may not run, so the names that it binds are not read after it."""
        names, pending = dict(self.names), self.pending
        lines = [self.statement(depth + 1) for _ in range(self.random.randint(1, 2))]
        if self.pending and head.startswith(("for", "while")):
            lines.append(self.simple("write"))
        lines += [self.pick(last)] if last else []
        self.names, self.pending = names, max(pending, self.pending)
        return f"{head}:\n{indented(lines)}"

    def statement(self, depth=0):
        feature = self.random.choice(self.features if depth < 2 else ["compute", "write", "alias"])
        if feature.startswith("branch"):
            head = f"if {self.pick(ON_OTHERS if feature == 'branch' else ON_VALUES)}"
            text = self.block(head, depth, "return $A | raise ValueError" if self.chance(0.2) else None)
            return f"{text}\n{self.block('else', depth)}" if self.chance(0.4) else text
        if feature == "loop" and self.chance(0.6):
            return self.block(self.pick("for i in range(2) | for i in range(int(k)) | for y in $M[:2]"), depth)
        if feature == "loop":
            turns, condition = f"turns{depth}", self.pick(ON_VALUES if self.chance(0.5) else f"turns{depth} < k")
            return f"{turns} = 0\n" + self.block(f"while {turns} < 3 and {condition}", depth, f"{turns} += 1")
        if feature == "error" and self.chance(0.8):
            body = self.block("try", depth, FEATURES["error"])
            handler = self.pick("except Exception | except (IndexError, ValueError) | finally")
            return f"{body}\n{self.block(handler, depth)}"
        return self.simple(feature)

    def module(self, body):
        is_method, words = self.chance(0.25), re.findall(r"\w+", body)
        lines = [f"global {name}" for name in ("W", "bias", "GAIN", "calls") if name in words]
        lines += [f"nonlocal {name}" for name in ("cell", "count") if name in words]
        head = "@fuse\n" + "@wrapped\n" * self.chance(0.1) + f"def program({'self, ' * is_method}x, y, k, box=None):"
        definition, made = f"{head}\n{indented([*lines, body])}", "Base(), program"
        if is_method:
            definition, made = f"class Model(Base):\n{indented([definition])}\nmodel = Model()", "model, model.program"
        return MODULE.format(definition=indented([definition]), made=made, seed=self.seed, k=self.pick(NUMBERS))

    def case(self):
        """The module's text, and that of each call with the changes before it."""
        lines = [self.statement() for _ in range(self.random.randint(2, 6))]
        latest = ", ".join(names[-1] for names in self.names.values())  # so that little of the work is dead
        results = self.pick("$A, box" if self.box and self.chance(0.2) else latest if self.chance(0.5) else RESULTS)
        lines.append(f"return {results}")
        body, calls = "\n".join(lines), []
        changes = [choices for pattern, choices in CHANGES.items() if re.search(pattern, body)]
        dtypes = DTYPES if self.chance(OTHER_DTYPES) else None
        for number in range(self.random.randint(4, 8)):
            shares = [(self.random.choice(changes or [None]), 0.7), (ARGUMENTS, 0.4), (ODD_ARGUMENTS, 0.02)]
            shares = [(dtypes, 0.4), *shares] if number or self.chance(0.3) else []
            before = [self.pick(choices) for choices, share in shares if choices and self.chance(share)]
            before += [f"box = {self.box}"] if self.box and (not number or self.chance(0.6)) else []
            call = f"program(x, y, {'k=k, box=' if self.chance(0.1) else 'k, '}box)" if self.box else "program(x, y, k)"
            calls.append(("; ".join(before), call))
        return self.module(body), calls


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def compiled(text, name):
    """Tracebacks and `inspect` find its lines."""
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    return compile(text, name, "exec")


PRELUDE_CODE, WATCHED_CODE = compiled(PRELUDE, "<prelude>"), compile(WATCHED, "<watched>", "eval")


class World:
    def __init__(self, module, fuse):
        self.names = {"__name__": "program", "fuse": fuse}
        exec(PRELUDE_CODE, self.names)
        exec(module, self.names)

    def call(self, changes, call):
        """Everything that can be seen after a call, by where it is."""
        names, raised, self.error = self.names, None, None
        with contextlib.suppress(ValueError, IndexError):  # an array may be read-only by now, or of another shape
            exec(changes, names)
        names["previous"], names["result"] = names["result"], None
        del names["log"][:-3]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                names["result"] = eval(call, names)
            except Exception as error:
                self.error, raised = error, next(kind for kind in type(error).__mro__ if "._" not in kind.__module__)
        self.seen = {"raised": raised, "printed": printed.getvalue(), "rng": names["rng"].bit_generator.state}
        self.paths, self.arrays, self.numbers = {}, {}, []
        for path, value in zip(WATCHED.split(", "), eval(WATCHED_CODE, names), strict=True):
            self.look(path, value)
        return self.seen

    def look(self, path, value):
        kind, seen = type(value), self.seen
        seen[f"the type of {path}"] = kind.__name__ if self.names.get(kind.__name__) is kind else kind
        if kind in (np.ndarray, list, dict, self.names["Record"]):
            seen[f"the first name of {path}"], _ = self.paths.setdefault(id(value), (path, value))
        if kind is np.ndarray:
            seen[path] = str(value.dtype), value.shape, value.flags.writeable, value.tolist()
            seen[f"what {path} overlaps"] = [name for name, x in self.arrays.items() if np.shares_memory(x, value)]
            self.arrays[path] = value
            self.numbers += value.ravel().tolist()
        elif issubclass(kind, tuple | list | dict | self.names["Record"]):
            items = dict(enumerate(value)) if isinstance(value, tuple | list) else getattr(value, "__dict__", value)
            seen[path] = [*items]
            for key, item in items.items():
                self.look(f"{path}[{key!r}]", item)
        elif issubclass(kind, int | float | np.number | np.bool_ | str):
            seen[path] = value
            self.numbers += [] if kind is str else [float(value)]

    def is_exact(self, bits):
        """Whether each number fits in so many bits, of which 8 come after the point."""
        scaled = np.array(self.numbers) * 2**8
        return bool(((scaled < 2**bits) & (scaled % 1 == 0)).all())


def run_case(fuse, seed):
    """Raises an AssertionError, with the program, if `fuse` changes what it does. Returns the calls compared."""
    text, calls = Writer(seed).case()
    module, bits = compiled(text, "<program>"), 53
    plain, fused = World(module, lambda function: function), World(module, fuse)
    for number, (changes, call) in enumerate(calls):
        text += f"{changes}\n" * bool(changes) + f"result = {call}\n"
        expected, bits = plain.call(changes, call), 24 if "float32" in changes else bits
        if not plain.is_exact(bits):
            return number
        actual = fused.call(changes, call)
        for key, value in expected.items():
            if actual.get(key) != value:
                problem = f"seed {seed}, call {number + 1}: {key}\n  plain: {value!r}\n  fused: {actual.get(key)!r}"
                raise AssertionError(f"{problem}\n\n# after PRELUDE\n{text}") from fused.error
    return len(calls)


def main(first, last):
    failed = []
    for seed in range(first, last + 1):
        try:
            run_case(kgen.fuse, seed)
        except Exception:
            failed.append(seed)
            print(f"===== seed {seed}\n{traceback.format_exc()}", flush=True)
    print(f"{len(failed)} of {last + 1 - first} programs failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
