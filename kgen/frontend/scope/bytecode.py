"""What a function's bytecode can get at. Little counts but its names, so any version of Python will do."""

import dis
import re
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

_OF_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_BY_STRING = frozenset(["getattr", "hasattr", "setattr", "delattr"])
_OF_CLASSES = frozenset(["__class__", "isinstance", "issubclass", "type", "typing", "Optional", "Union"])
_FORMATTING = frozenset(["ascii", "format", "print", "repr", "str"])


class Reads(NamedTuple):
    """Of a code object and those within it."""

    globals: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()  # the names whose attributes it reads
    imports: frozenset[str] = frozenset()
    numbers: frozenset[tuple[type, float]] = frozenset()  # that it spells out
    opcodes: frozenset[str] = frozenset()
    compares_identity: bool = False  # of two things, neither of which is a literal
    computes_names: bool = False  # of attributes
    catches: bool = False  # it runs code of its own after an exception

    @property
    def formats(self) -> bool:
        has_f_strings = any(opcode.startswith("FORMAT_") for opcode in self.opcodes)
        return has_f_strings or not _FORMATTING.isdisjoint(self.globals | self.attributes)

    @property
    def tests_classes(self) -> bool:
        """Whether it could tell a class from something that only stands in for it when called."""
        has_opcodes = not self.opcodes.isdisjoint(["MATCH_CLASS", "LOAD_BUILD_CLASS"])
        return has_opcodes or self.compares_identity or not _OF_CLASSES.isdisjoint(self.globals | self.attributes)

    def __or__(self, other: "Reads") -> "Reads":
        return Reads._make(ours | theirs for ours, theirs in zip(self, other, strict=True))  # type: ignore[operator]


@lru_cache(1024)
def reads_of(code: CodeType) -> Reads:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    pairs, opcodes = list(pairwise(steps)), [step.opname for step in steps]
    own_types = [a for a, b in pairs if a.argval == "type" and b.opname.startswith("LOAD_FAST") and b.argval == "self"]
    named = [step for step in steps if step.opcode in dis.hasname and step not in own_types]
    globals_ = {step.argval for step in named if step.opname in _OF_GLOBALS}
    imports = {step.argval for step in named if step.opname == "IMPORT_NAME"}
    attributes = {step.argval for step in named if step.opname not in (*_OF_GLOBALS, "IMPORT_NAME")}
    attributes.update(["__class__"] * bool(own_types))
    literals = _literals(code, steps)
    if globals_ & _BY_STRING or "MATCH_CLASS" in opcodes or "format" in attributes:
        attributes.update(word for text in literals if type(text) is str for word in re.findall(r"\w+", text))
    quiet_blocks = sum(step.argval == "errstate" for step in named)
    own = Reads(
        frozenset(globals_),
        frozenset(attributes),
        frozenset(a.argval for a, b in pairs if a.opcode in dis.hasname and _is_attribute(b)),
        frozenset(imports),
        frozenset((type(number), number) for number in literals if type(number) in (int, float)),
        frozenset(opcodes),
        compares_identity=any(b.opname == "IS_OP" and a.opname != "LOAD_CONST" for a, b in pairs),
        computes_names=any(_computes_name(steps[k:]) for k, step in enumerate(steps) if step.argrepr and _asks(step)),
        catches=opcodes.count("PUSH_EXC_INFO") > quiet_blocks,
    )
    return reduce(Reads.__or__, [reads_of(inner) for inner in code.co_consts if type(inner) is CodeType], own)


def _literals(code: CodeType, steps: Sequence[dis.Instruction]) -> list[Any]:
    found = [item for constant in code.co_consts for item in (constant if type(constant) is tuple else [constant])]
    return found + [step.argval for step in steps if step.opname == "LOAD_SMALL_INT"]


def _is_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _asks(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_GLOBAL" and step.argval in _BY_STRING


def _computes_name(call: Sequence[dis.Instruction]) -> bool:
    """Whether a call of getattr or the like is other than getattr(a.b, "name", ...)."""
    _, owner, name, *_ = [step for step in call[:16] if not _is_attribute(step)] + [call[0]] * 2
    return type(owner.argval) is tuple or name.opname != "LOAD_CONST"
