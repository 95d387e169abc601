"""The error for code that cannot be traced."""

import linecache
import os
import sys
from types import FrameType

import numpy as np

from kgen import resources

_NOT_THE_USERS = (resources.PACKAGE + os.sep, os.path.dirname(np.__file__) + os.sep)


class TraceError(TypeError):
    """A fused function did something that cannot become a kernel. The message has the line and a way out."""


def cannot_trace(problem: str, way_out: str = "do that outside the fused function") -> TraceError:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    if not frame:
        return TraceError(f"{problem}; {way_out}")
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line, frame.f_globals).strip()
    return TraceError(f"{file}:{line}: in {frame.f_code.co_name}: {problem}; {way_out}" + f"\n    {text}" * bool(text))
