"""Breaks long lines of C as a person would: between arguments or terms, lined up inside their bracket."""

import re

WIDTH = 120

_TOKEN = re.compile(r"[({\[]|[)}\]]|, | = | (?:[-+*/|&^?:]|&&|\|\|) |//")


def wrap(text: str) -> str:
    return "\n".join(part for line in text.split("\n") for part in _wrap_line(line, []))


def _wrap_line(line: str, opened: list[int]) -> list[str]:
    """`opened` has the columns inside the brackets that earlier parts of the line have left open."""
    if len(line) <= WIDTH or line.lstrip().startswith(("//", "#")):
        return [line]
    margin, stack, breaks = len(line) - len(line.lstrip()), list(opened), []
    for token in _TOKEN.finditer(line, margin, WIDTH + 1):
        if token[0] in "({[":
            stack.append(token.end())
        elif token[0] in ")}]":
            stack = stack[:-1]
        elif token[0] == "//":
            break
        else:
            place = token.end() if token[0] in (", ", " = ") else token.start() + 1
            column = stack[-1] if stack and stack[-1] < WIDTH - 40 else margin + 4
            if place > column + 8:
                breaks.append((token[0] == " = ", len(stack), token[0] != ", ", -place, column, list(stack)))
    if not breaks:
        return [line]
    *_, negated_place, column, still_open = min(breaks)
    return [line[:-negated_place].rstrip(), *_wrap_line(" " * column + line[-negated_place:], still_open)]
