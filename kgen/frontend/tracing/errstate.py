"""NumPy's handling of float errors. Kernels report none, so NumPy's own steps in a fused function are quiet too."""

from collections.abc import Callable, Set
from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar as _state

from kgen.runtime.recorder import Recorder

current: Callable[[], Any] = _state.get  # another object after each change


def _raises() -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


_USUAL, _USUAL_RAISES = current(), _raises()
with np.errstate(all="ignore"):
    _QUIET = current()


def raises() -> bool:
    """Whether a float error does more than warn."""
    return _USUAL_RAISES if current() is _USUAL else current() is not _QUIET and _raises()


def guard(recorder: Recorder) -> None:
    recorder.same(recorder.call(current if current() is _USUAL else raises))


class Quiet:
    """Errors are ignored for as long as it lasts. An executable holds one in a register, whatever way it ends."""

    def __init__(self) -> None:
        self._token = _state.set(_QUIET)

    def __del__(self) -> None:
        _state.reset(self._token)


def quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Unless errors are set to raise."""
    token = _state.set(current() if raises() else _QUIET)
    try:
        return function(*args, **kwargs)
    finally:
        _state.reset(token)


def is_touched(names: Set[str]) -> bool:
    """Whether code with these attributes may ask for the state, or set it for good."""
    return not names.isdisjoint(["geterr", "seterr"])
