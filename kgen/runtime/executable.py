"""An executable: one kind of call, from its arguments to its result, as a flat list of instructions.

An instruction calls a function on registers and constants. The arguments are the first registers. C runs the list
(executable.c), and does the work of an `Intrinsic` itself.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kgen.ir.sections import Section
from kgen.runtime import arrays, device, groups, tensors
from kgen.runtime.library import Library
from kgen.runtime.native import MISS, Binding, Layout, Runtime, Status, address_of, packed
from kgen.schedule.kernels import Kernel
from kgen.schedule.variants import Build

_IS_REGISTER, _IS_LAST_USE, _TAG_BITS = 1, 2, 2
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 6, "bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}


class Opcode(IntEnum):
    """`opcode`, in executable.c."""

    CALL = 0
    EXPECT_SAME = 1
    EXPECT_EQUAL = 2
    EXPECT_ARRAY = 3
    EMPTY = 4
    EMPTY_LIKE = 5
    FLOAT32 = 6
    FLOAT64 = 7
    VIEW_TENSOR = 8
    VIEW_SECTION = 9
    LAUNCH = 10
    REPEAT = 11
    RETURN = 12


class GuardError(Exception):
    """The call is not of the kind that an executable is for."""


class Register(int):
    __slots__ = ()


class Instruction(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Any]  # registers and constants
    target: Register


class Intrinsic:
    """Calling one does in Python what C does for its opcode."""

    opcode: Opcode
    data = 0  # the address of what C needs for that

    def __call__(self, *operands: Any) -> Any:
        raise NotImplementedError


class Expect(Intrinsic):
    """A guard: that two values are one object, or of one type and equal."""

    def __init__(self, opcode: Opcode) -> None:
        self.opcode = opcode

    def __call__(self, *operands: Any) -> None:
        a, b = operands
        if a is not b and not (self.opcode == Opcode.EXPECT_EQUAL and type(a) is type(b) and a == b):
            raise GuardError


SAME, EQUAL = Expect(Opcode.EXPECT_SAME), Expect(Opcode.EXPECT_EQUAL)


class _WithLayout(Intrinsic):
    def __init__(self, dtype: np.dtype, shape: Sequence[int] = ()) -> None:
        self.dtype, self.shape, self._layout = dtype, shape, Layout(dtype, shape)
        self.data = address_of(self._layout)


class ExpectArray(_WithLayout):
    """A guard: that a value is a plain array of a dtype and a shape. An extent of -1 stands for any."""

    opcode = Opcode.EXPECT_ARRAY

    def __call__(self, *operands: Any) -> None:
        (x,) = operands
        is_alike = type(x) is np.ndarray and x.dtype == self.dtype and x.ndim == len(self.shape)
        if not (is_alike and all(wanted in (-1, extent) for wanted, extent in zip(self.shape, x.shape, strict=True))):
            raise GuardError


class Empty(_WithLayout):
    """Given an array, it has its axes in the same order in memory."""

    opcode = Opcode.EMPTY

    def __call__(self, *like: Any) -> Any:
        return np.empty_like(like[0], self.dtype, shape=self.shape) if like else np.empty(self.shape, self.dtype)


class EmptyLike(_WithLayout):
    opcode = Opcode.EMPTY_LIKE

    def __call__(self, *operands: Any) -> Any:
        return arrays.empty_like(self.dtype, *operands)


class FromFloat(_WithLayout):
    """A Python float as an array of float32 or float64."""

    def __init__(self, dtype: np.dtype) -> None:
        super().__init__(dtype)
        self.opcode = Opcode[dtype.name.upper()]

    def __call__(self, *operands: Any) -> Any:
        return np.array(operands[0], self.dtype)


class ViewTensor(Intrinsic):
    """A tensor as an array of one dtype, from the tensor and its offset into its storage."""

    opcode = Opcode.VIEW_TENSOR

    def __init__(self, describe: int, dtype: np.dtype, is_written: bool) -> None:
        code = (
            _DLPACK_CODES[dtype.name if dtype.name in _DLPACK_CODES else dtype.kind] | 8 * dtype.itemsize << 8 | 1 << 16
        )
        self._words, self._dtype = packed([id(dtype), describe, code, dtype.itemsize, is_written]), dtype
        self.data, self._is_written = address_of(self._words), is_written

    def __call__(self, *operands: Any) -> Any:
        return arrays.as_target("", operands[0]) if self._is_written else tensors.view("", operands[0])


class ViewSection(Intrinsic):
    """A section of an array that has a certain dtype and shape."""

    opcode = Opcode.VIEW_SECTION

    def __init__(self, dtype: np.dtype, shape: Sequence[int], part: Section) -> None:
        self._shape, self._part, self._whole = shape, part, Layout(dtype, shape)
        self._words = packed([address_of(self._whole), len(part.shape), *part.shape, *part.start, *chain(*part.steps)])
        self.data = address_of(self._words)

    def __call__(self, *operands: Any) -> Any:
        if operands[0].shape != self._shape:
            raise ValueError("an array changed its shape during the call")
        return device.section_of(operands[0], self._part)


class Repeat(Intrinsic):
    """A loop. Its body takes the same operands in each turn, and has no guards."""

    opcode = Opcode.REPEAT

    def __init__(self, runtime: Runtime, body: "Executable", turns: int) -> None:
        self._run_first, self._body, self._turns = runtime.run_first, body, turns
        self._words = packed([address_of(body), turns])
        self.data = address_of(self._words)

    def __call__(self, *operands: Any) -> None:
        if self._turns == 1:
            self._run_first((self._body,), operands)
        elif self._turns:
            *given, target = map(Register, range(len(operands) + 1))
            call = Executable(len(given), [Instruction(self, given, target)], None, 0)
            self._run_first((call,), operands)


class Launch(Intrinsic):
    """A kernel on the host. C leaves to Python the launches that need more than the kernel, or are errors."""

    opcode = Opcode.LAUNCH

    def __init__(
        self, op: str, library: Library, kernel: Kernel, build: Build, binding: Binding, inputs: int, groups: int
    ) -> None:
        self.data, self._run = binding, binding.entry(library.runtime.kernel)
        self._op, self._inputs, self._groups = op, inputs, groups
        self._library, self._kernel, self._build = library, kernel, build

    def __call__(self, *operands: Any) -> None:
        status = self._run(operands)
        for part in ("copy", "shifted") if status == Status.NOT_BUILT and self._kernel.kind == "map" else ():
            self._library.add_part(part)
            if (status := self._run(operands)) != Status.NOT_BUILT:
                break
        if status == Status.NOT_BUILT:
            self._library.complete(self._kernel, self._build)
            status = self._run(operands)
        if status == Status.NO_TRANSPOSER:
            for size in {array.itemsize for array in operands}:
                self._library.add_transposer(size)
            status = self._run(operands)
        if status == Status.OVERLAP:
            outputs = operands[self._inputs :]
            apart = [arrays.empty_like(out.dtype, out) for out in outputs]
            self(*operands[: self._inputs], *apart)
            for out, result in zip(outputs, apart, strict=True):
                np.copyto(out, result)
        elif status == Status.NO_MEMORY:
            raise MemoryError(f"{self._op}: there is no memory for its workspace")
        elif status == Status.READ_ONLY:
            raise ValueError(f"{self._op}: the array to write to is read-only")
        elif status != Status.OK:
            if status == Status.BAD_INDEX or (status == Status.BAD_SHAPE and self._groups):
                groups.refuse(self._op, operands[self._inputs - 1], self._groups)
            raise ValueError(f"{self._op}: an array changed during the call ({Status(status).name})")


class Executable(bytes):
    """`executable`, in executable.c, and then its instructions. A register is let go after its last reader.

    Until the first `undoable` instructions are done nothing has changed, so any error in those counts as a miss.
    """

    arguments: int
    undoable: int
    instructions: Sequence[Instruction]  # they keep the constants alive
    last_uses: Sequence[set[Register]]  # for each
    result: Any

    def __new__(cls, arguments: int, instructions: Sequence[Instruction], result: Any, undoable: int) -> "Executable":
        places: dict[Register, int] = {Register(k): k for k in range(arguments)}
        read = {result} if type(result) is Register else set()
        last_uses = []
        for _, operands, _ in reversed(instructions):
            last_uses.append({x for x in operands if type(x) is Register} - read)
            read |= last_uses[-1]
        last_uses.reverse()
        words, free, size = list[int](), list[int](), arguments
        for (function, operands, target), last in zip(instructions, map(set, last_uses), strict=True):
            tagged = [_tagged(x, places, last) for x in operands]
            if target in read:
                places[target], size = (free.pop(), size) if free else (size, size + 1)
            free += [word >> _TAG_BITS for word in tagged if word & _IS_LAST_USE]
            opcode, data = (function.opcode, function.data) if isinstance(function, Intrinsic) else (Opcode.CALL, 0)
            words += [opcode, id(function), data, places.get(target, -1), len(operands), *tagged]
        words += [Opcode.RETURN, 0, 0, -1, 1, _tagged(result, places, set())]
        most_operands = max((len(each.operands) for each in instructions), default=0)
        self = super().__new__(cls, packed([arguments, size, most_operands, undoable, *words]))
        self.arguments, self.undoable, self.instructions, self.result = arguments, undoable, instructions, result
        self.last_uses = last_uses
        return self


def _tagged(operand: Any, places: dict[Register, int], last_uses: set[Register]) -> int:
    """It takes a register out of `last_uses`, since an instruction may read one twice."""
    if type(operand) is not Register:
        return id(operand)
    tag = _IS_REGISTER | _IS_LAST_USE * (operand in last_uses)
    last_uses.discard(operand)
    return places[operand] << _TAG_BITS | tag


def run_first(executables: Sequence[Executable], arguments: Sequence[Any]) -> Any:
    """What the C runtime's does, for where that is not loaded."""
    for executable in (each for each in executables if each.arguments == len(arguments)):
        registers, done = dict(enumerate(arguments)), 0
        try:
            for (function, operands, target), last in zip(executable.instructions, executable.last_uses, strict=True):
                registers[target] = function(*[registers[x] if type(x) is Register else x for x in operands])
                for register in last:
                    del registers[register]
                done += 1
        except Exception:
            if done < executable.undoable:
                continue
            raise
        else:
            return registers[executable.result] if type(executable.result) is Register else executable.result
        finally:
            registers.clear()  # a traceback would keep them
    return MISS
