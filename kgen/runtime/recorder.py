"""Makes a call, and writes down what it does as an executable for the next one like it."""

import operator
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from kgen.ir.sections import Section
from kgen.runtime.executable import EQUAL, SAME, Executable, Instruction, Register
from kgen.runtime.library import Library


class Value:
    """Something that this call has, with the register in which a later call will have its own."""

    __slots__ = ("now", "register")

    def __init__(self, now: Any, register: Register) -> None:
        self.now, self.register = now, register


class Constant(Value):
    """An array on the host that is the same in each call, so a device can be given a copy."""

    __slots__ = ()


class DevicePart(Value):
    """A section of a device array, which is made only as a kernel's operand. `now` is the whole array."""

    __slots__ = ("section",)

    def __init__(self, whole: Value, section: Section) -> None:
        super().__init__(whole.now, whole.register)
        self.section = section


def now(operand: Any) -> Any:
    return operand.now if isinstance(operand, Value) else operand


class Recorder:
    """An operand is a `Value`, or else a constant that the executable keeps."""

    def __init__(self, name: str, library: Library, arguments: Sequence[Any]) -> None:
        self.name, self.library = name, library
        self.arguments = [Value(x, Register(k)) for k, x in enumerate(arguments)]
        self.is_repeatable = True  # the guards cover all that the call depends on
        self.has_tensors = False  # on the host
        self.detaches = False  # tensors, since the caller sees to autograd
        self.addresses: dict[Register, Any] = {}  # of the device arrays whose layouts are guarded
        self.made: set[Register] = set()  # those of them that kernels have made, which overlap no other
        self.compared: set[tuple[Register, Register]] = set()  # those whose overlap is guarded
        self._instructions: list[Instruction] = []
        self._registers = count(len(arguments))
        self._undoable: int | None = None

    def aside(self) -> "Recorder":
        """One that only makes calls."""
        other = Recorder(self.name, self.library, ())
        other.is_repeatable, other._registers = False, self._registers
        return other

    def call(self, function: Callable[..., Any], *operands: Any) -> Value:
        return self.note(function(*[x.now if isinstance(x, Value) else x for x in operands]), function, *operands)

    def note(self, result: Any, function: Callable[..., Any], *operands: Any) -> Value:
        """A call that has been made already, or need not be."""
        target = Register(next(self._registers))
        if self.is_repeatable:
            registers = [x.register if isinstance(x, Value) else x for x in operands]
            self._instructions.append(Instruction(function, registers, target))
        return Value(result, target)

    def item(self, container: Any, key: Any) -> Value:
        return self.call(operator.getitem, container, key)

    def attribute(self, owner: Any, name: str) -> Value:
        return self.call(getattr, owner, name)

    def guard(self, test: Callable[..., Any], *operands: Any) -> None:
        """`test` raises an error in a later call that differs. Once something has been written, that is too late."""
        self.is_repeatable &= self._undoable is None
        self.note(None, test, *operands)

    def same(self, value: Value) -> None:
        self.guard(SAME, value, value.now)

    def equal(self, value: Value) -> None:
        self.guard(EQUAL, value, value.now)

    def same_type(self, value: Value) -> None:
        self.same(self.call(type, value))

    def commit(self) -> None:
        """What follows may come after a write that the caller can see."""
        if self._undoable is None:
            self._undoable = len(self._instructions)

    def executable(self, result: Any) -> Executable | None:
        if not self.is_repeatable:
            return None
        undoable = len(self._instructions) if self._undoable is None else self._undoable
        returned = result.register if type(result) is Value else result
        return Executable(len(self.arguments), self._instructions, returned, undoable)


def as_tuple(*items: Any) -> tuple[Any, ...]:
    return items
