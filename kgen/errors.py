"""The errors for a mistake in a spec and for code that cannot be traced, and helpers for messages."""

from collections.abc import Iterable


class SpecError(ValueError):
    """A mistake in a spec. `file`, `op` and `field` say where, as far as that is known."""

    def __init__(self, problem: str, file: str = "", op: str = "", field: str = "") -> None:
        super().__init__(problem, file, op, field)
        self.problem, self.file, self.op, self.field = problem, file, op, field

    def __str__(self) -> str:
        place = [self.file, self.op and f"[{self.op}]", self.field]
        return ": ".join(filter(None, [*place, self.problem]))

    def at(self, file: str = "", op: str = "", field: str = "") -> "SpecError":
        """The same error, with the missing parts of its place filled in."""
        return SpecError(self.problem, self.file or file, self.op or op, self.field or field)


class TraceError(TypeError):
    """A fused function needs what its arrays' library or `strict=True` forbids. The message has the line."""

    problem = ""  # without the line and the way out


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that isn't in `known`, with the nearest one as a suggestion."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in known}
    message = f"unknown {what} {shorten(name)}"
    if near := get_close_matches(str(name)[:80].lower(), by_lower, n=1):
        return f"{message}; did you mean {by_lower[near[0]]!r}?"
    if 0 < len(by_lower) <= 24:
        return f"{message}; choose from {', '.join(by_lower.values())}"
    return message


def shorten(value: object) -> str:
    """A repr that fits in a one-line message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
