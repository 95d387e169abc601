"""How dtypes are spelled in C, and what the headers' templates need to know about them."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

from kgen.ir.dtypes import BFLOAT16, BOOL, DTYPES, FLOAT8_E4M3FN, FLOAT8_E5M2, DType


class Lane(NamedTuple):
    """A type that vectors are made of. It prints as its tag: f32, u8."""

    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.kind}{self.bits}"

    @property
    def size(self) -> int:
        return self.dtype.size

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def ctype(self) -> str:
        return {"f32": "float", "f64": "double"}.get(str(self), f"{self.dtype}_t")

    @property
    def mask(self) -> "Lane":
        """The signed integer of this size."""
        return signed(self.size)

    @property
    def lanes(self) -> str:
        return "WIDE_LANES" if self.size == 8 else "LANES"

    @property
    def x86(self) -> str:
        """The end of its instructions' names."""
        return {"f32": "ps", "f64": "pd"}.get(str(self)) or {1: "b", 2: "w", 4: "d", 8: "q"}[self.size]

    @property
    def suffix(self) -> str:
        """Of its literals and its functions in the C library."""
        return "f" if str(self) == "f32" else ""

    @property
    def fraction_bits(self) -> int:
        return {4: 23, 8: 52}[self.size]

    @property
    def bias(self) -> int:
        return (1 << self.bits - self.fraction_bits - 2) - 1


def signed(size: int) -> Lane:
    return Lane(DTYPES[f"int{8 * size}"])


def unsigned(size: int) -> Lane:
    return Lane(DTYPES[f"uint{8 * size}"])


def lane_of(dtype: DType) -> Lane:
    """What a value of `dtype` is once it is loaded."""
    return signed(1) if dtype == BOOL else Lane(dtype.working)


_TAGS = {BOOL: "bool", BFLOAT16: "bf16", FLOAT8_E4M3FN: "e4m3", FLOAT8_E5M2: "e5m2"}


def memory_tag(dtype: DType, is_exact: bool = False) -> str:
    """The end of the names of its load and store functions."""
    return "exact_" * is_exact + (_TAGS.get(dtype) or str(Lane(dtype)))


class Operand(NamedTuple):
    name: str
    number: int
    size: int  # in memory
    memory: str  # the tag of its load and store functions
    lane: Lane
    bits: str  # the tag of the unsigned integer of its size


def operand(name: str, number: int, dtype: DType, is_exact: bool = False) -> Operand:
    return Operand(name, number, dtype.size, memory_tag(dtype, is_exact), lane_of(dtype), f"u{8 * dtype.size}")


NUMBERS = [Lane(dtype) for dtype in DTYPES.values() if dtype != BOOL and not dtype.is_storage]
F32, F64 = (lane for lane in NUMBERS if lane.dtype.is_float)


def convert(text: str, source: Lane, target: Lane) -> str:
    return text if source == target else f"{target}_from_{source}({text})"


class Conversion(NamedTuple):
    to: Lane
    of: Lane
    guard: str
    wide: bool  # one side may have half the lanes of the other
    via: Lane | None
    instruction: str


def conversions() -> Iterator[Conversion]:
    """One for each pair of lane types, each after those that it goes through."""
    pairs = sorted(permutations(NUMBERS, 2), key=lambda pair: _steps(*pair))
    for to, of in pairs:
        guard = f"KGEN_WIDEST >= {min(max(to.size, of.size), 4)}"
        yield Conversion(to, of, guard, (to.size == 8) != (of.size == 8), _via(to, of), _instruction(to, of))


def _via(to: Lane, of: Lane) -> Lane | None:
    """GCC converts lane by lane unless it is shown the steps."""
    if to.dtype.is_float != of.dtype.is_float:
        return signed(4) if min(to.size, of.size) < 4 else None
    return signed(of.size // 2) if of.size > 2 * to.size else None


def _steps(to: Lane, of: Lane) -> int:
    via = _via(to, of)
    return _steps(to, via) + _steps(via, of) if via else 1


def _instruction(to: Lane, of: Lane) -> str:
    half = '%" KGEN_HALF_REGISTER "'
    if to.dtype.is_integer and of.dtype.is_integer and to.size > of.size:
        source = "%" if to.size < 8 else half if of.size == 4 else "%x"
        return f"vpmov{'s' if of.dtype.kind == 'i' else 'z'}x{of.x86}{to.x86} {source}1, %0"
    return {
        (F64, F32): f"vcvtps2pd {half}1, %0",
        (F64, signed(4)): f"vcvtdq2pd {half}1, %0",
        (F32, F64): f"vcvtpd2ps %1, {half}0",
    }.get((to, of), "")


_PLACEHOLDER = re.compile(r"\bT\b|(?<=\bv)[TIU]\b|(?<=_)[TI]\b")


def for_each(lanes: Iterable[Lane], caller: Callable[[Lane], str], gap: bool = True, widest: int | None = None) -> str:
    """The body of a `call` block for each lane type, where that type exists.

    In the body T is the C type. In a name it is the tag, and I and U are the tags of the signed and
    the unsigned integer of that size: vT, vI, vU, load_T, any_I.
    """
    bodies: dict[int, list[str]] = {}
    for lane in lanes:
        bodies.setdefault(widest or min(lane.size, 4), []).append(_substitute(caller(lane), lane))
    separator = "\n" * gap
    blocks = [(size, separator.join(bodies[size])) for size in sorted(bodies)]
    return separator.join(f"#if KGEN_WIDEST >= {size}\n{text}#endif\n" if size > 1 else text for size, text in blocks)


def _substitute(body: str, lane: Lane) -> str:
    def spell(match: re.Match[str]) -> str:
        in_name = body[match.start() - 1] in "v_"
        return {"T": str(lane) if in_name else lane.ctype, "I": f"i{lane.bits}", "U": f"u{lane.bits}"}[match[0]]

    return _PLACEHOLDER.sub(spell, body)
