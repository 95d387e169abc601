"""The macros by which a kernel's file describes its op to a skeleton. op.h says what they mean."""

from collections.abc import Iterable, Mapping, Sequence

from kgen.codegen.c.lanes import Operand
from kgen.codegen.wrapping import WIDTH
from kgen.schedule.kernels import Kernel


def of_kernel(kernel: Kernel, cost: int, flags: Mapping[str, object], **operands: Sequence[Operand]) -> list[str]:
    lists = (
        listing(name, (f"{x.name}, {x.number}, {x.size}, {x.memory}, {x.lane}" for x in own))
        for name, own in operands.items()
    )
    return [f"#define NAMED(part) {kernel.symbol}_##part", f"#define COST {cost}", traits("TRAITS", flags), *lists]


def traits(name: str, flags: Mapping[str, object]) -> str:
    held = [flag for flag, holds in flags.items() if holds]
    if len(held) < 2:
        return _define(name, held or ["0"])
    return _define(name, [f"({held[0]}", *(f"| {flag}" for flag in held[1:-1]), f"| {held[-1]})"])


def listing(name: str, rows: Iterable[object]) -> str:
    return _define(f"{name}(X)", [f"X({row})" for row in rows])


def _define(head: str, words: Iterable[str]) -> str:
    lines = [f"#define {head}"]
    for word in words:
        if len(f"{lines[-1]} {word} \\") > WIDTH:
            lines.append("   ")
        lines[-1] += f" {word}"
    return " \\\n".join(lines)
