"""What `kgen.explain` gives."""

import os
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from kgen.frontend.tracing.sites import Line
from kgen.ir.dtypes import DType
from kgen.schedule.kernels import Kernel


class Event(NamedTuple):
    title: str
    lines: tuple[Line, ...]


class Launched(NamedTuple):
    kernel: Kernel
    memory: tuple[DType, ...]  # of its operands


@dataclass
class Report:
    """One call of a fused function. Printing it shows each step with its source lines, and why each cut is there."""

    name: str
    library_steps: list[str] = field(default_factory=list)  # their names, in order
    launched: list[Launched] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    reason: str = ""  # why the Python runs again
    is_plain: bool = False  # later calls leave it all to NumPy

    @property
    def kernels(self) -> int:
        """How many distinct ones there are."""
        return len({each.kernel.name for each in self.launched})

    @property
    def launches(self) -> int:
        return len(self.launched)

    @property
    def replays(self) -> bool:
        """Whether a like call skips the Python."""
        return not self.reason

    def __str__(self) -> str:
        counts = (
            (self.kernels, "kernel", "s"),
            (self.launches, "launch", "es"),
            (len(self.library_steps), "library step", "s"),
        )
        text = [f"{self.name}: " + ", ".join(f"{n} {noun}{ending * (n != 1)}" for n, noun, ending in counts)]
        for (title, lines), times in Counter(self.events).items():
            text.append(f"  {title}" + f" ({times} times)" * (times > 1))
            text += [f"      {os.path.basename(line.file)}:{line.number}  {line.text}".rstrip() for line in lines]
        if self.replays:
            return "\n".join([*text, "A like call replays these steps, and skips the Python."])
        way = "as plain NumPy" if self.is_plain else "over kernels that are already compiled"
        return "\n".join([*text, f"A like call runs the Python again, {way}: {self.reason}."])
