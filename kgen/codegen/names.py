"""A spec's text as names and comments in C and CUDA, where it can never become code."""

import re
import textwrap
from typing import Any

from kgen.ir.dtypes import DType
from kgen.ir.primitives import FUNCTIONS
from kgen.resources import copy_name
from kgen.schedule.kernels import TARGETS, Kernel, program_for
from kgen.spec.catalog import Catalog
from kgen.spec.model import Reduce, Scan

_KEYWORDS = """alignas alignof and_eq asm auto bitand bitor bool break case catch char compl concept const const_cast
    consteval constexpr constinit decltype default delete do double dynamic_cast enum errno explicit export extern
    false float friend goto inline int linux long math_errhandling memcpy mutable namespace new noexcept not_eq
    nullptr operator or_eq private protected public register reinterpret_cast requires restrict short signed sizeof
    static static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true typedef
    typeid typename typeof union unix unsigned using virtual void volatile xor xor_eq"""
_IN_TEMPLATES = """a absolute add b buffer call compute convert count done erfcinv fabs first floor_divide i last load
    map_row modulo multiply n negate normcdf out part places pow power r read result results row rows run s shift_left
    shift_right state store streamed streams subtract t total vectors wide write column k known slot tile batch given
    inputs passes ahead aligned ends top before coming next unused binary_log decimal_log
    binary_exp hypotenuse cube_root float_power positions bit_view entries lanes"""
_TAKEN = {*_KEYWORDS.split(), *_IN_TEMPLATES.split(), *FUNCTIONS}
_TAKEN |= {f"{name}f" for name in ("fabs", "normcdf", "pow", *FUNCTIONS)}
_PLAIN = re.compile(r"(?!kgen|(v[fiu]|t|out|u?int|b?float|bool)\d+$|.*_(t|bool)$)[a-z]+\d*(_[a-z]+)*")


def local(given: str) -> str:
    """Names that a language or a template might use gain an underscore. `a.field` keeps its side."""
    side, dot, name = given.rpartition(".")
    return side + dot + (name if _PLAIN.fullmatch(name) and name not in _TAKEN else f"{name}_")


def template(kernel: Kernel) -> str:
    skeleton = "map" if kernel.spec.family == "elemwise" else kernel.over or kernel.spec.family
    if kernel.target == "c" and skeleton in ("reduce", "scan"):
        skeleton = "fold"
    return f"{kernel.target}/{skeleton}.{TARGETS[kernel.target]}.j2"


def numbered(program: Any) -> list[tuple[str, int, DType]]:
    """The name, number and dtype of each operand of a program, the inputs first."""
    named = [*((local(name), dtype) for name, dtype in program.inputs.items()), *program.outputs.items()]
    return [(name, number, dtype) for number, (name, dtype) in enumerate(named)]


def summary(catalog: Catalog, kernel: Kernel) -> list[str]:
    spec = kernel.spec
    lines = described(f"{kernel.over} {spec.fused or spec.name} for {kernel.dtype}".lstrip(), spec.doc)
    if isinstance(spec, Reduce | Scan):
        verdict = program_for(catalog, kernel).verdict
        lines += textwrap.wrap(f"Along B {verdict}.", 96)
    return lines


def described(title: str, doc: str) -> list[str]:
    """The lines of a comment."""
    return textwrap.wrap(f"{title}: {_as_comment(doc)}".rstrip(": "), 96)


def origin(kernel: Kernel) -> str:
    spec = kernel.spec
    table = f"[{spec.table}] in {_as_comment(copy_name(spec.file))} and " if spec.table else ""
    table = f"the fused function {spec.fused} and " if spec.fused else table
    return f"{table}templates/{template(kernel)}"


def _as_comment(text: str) -> str:
    """Text that cannot end a `//` comment, or carry it on to the next line."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(printable.replace("\\", "/").replace("?", "? ").split())
