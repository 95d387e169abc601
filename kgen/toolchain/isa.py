"""Which vector instructions to compile for."""

import os
from functools import cache
from importlib import import_module
from typing import NamedTuple

from kgen.errors import unknown
from kgen.toolchain.errors import BuildError


class Isa(NamedTuple):
    name: str
    features: tuple[str, ...]  # as NumPy names them; it checks the operating system's support too
    flags: tuple[str, ...]


_CPU_FEATURES: dict[str, bool] = import_module("numpy._core._multiarray_umath").__cpu_features__
_AVX2 = ("-mavx2", "-mfma", "-mf16c")

# The best first. Flags name features and never "native", so that they say all there is to a cache key.
LEVELS = (
    Isa(
        "avx512",
        ("AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL", "FMA3", "F16C"),
        (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
    ),
    Isa("avx2", ("AVX2", "FMA3", "F16C"), _AVX2),
    Isa("neon", ("ASIMD",), ()),
    Isa("baseline", (), ()),
)


def supported() -> list[Isa]:
    return [isa for isa in LEVELS if all(map(_CPU_FEATURES.get, isa.features))]


@cache
def chosen() -> Isa:
    """The level that KGEN_ISA names, or else the best one that this CPU has."""
    usable = {isa.name: isa for isa in supported()}
    name = os.environ.get("KGEN_ISA", "").strip().lower() or next(iter(usable))
    if name not in (isa.name for isa in LEVELS):
        raise BuildError(f"KGEN_ISA: {unknown('level', name, (isa.name for isa in LEVELS))}")
    if name not in usable:
        raise BuildError(f"KGEN_ISA: this CPU has no {name}; choose from {', '.join(usable)}")
    return usable[name]


def runnable() -> list[Isa]:
    """The levels of a built package that may be used, the best first."""
    return supported()[supported().index(chosen()) :]


def of_this_architecture() -> list[Isa]:
    """What can be compiled here, whatever this CPU has. On aarch64, the baseline is NEON."""
    return [isa for isa in LEVELS if (isa.name != "neon" and os.uname().machine == "x86_64") or not isa.features]
