"""Says on a terminal what is being compiled, once that has gone on for a while."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE_SECONDS = 3.0
_PAUSE_SECONDS = 2.0  # between builds, after which they count anew


class _Progress:
    def __init__(self) -> None:
        self.is_hidden = False
        self._lock = threading.Lock()
        self._running: list[str] = []
        self._since, self._until, self._done, self._is_shown = 0.0, float("-inf"), 0, False

    def start(self, label: str) -> None:
        with self._lock:
            if not self._running and time.monotonic() - self._until > _PAUSE_SECONDS:
                self._since, self._done = time.monotonic(), 0
            self._running.append(label)
            self._show()

    def end(self, label: str) -> None:
        with self._lock:
            self._running.remove(label)
            self._until, self._done = time.monotonic(), self._done + 1
            self._show()

    def _show(self) -> None:
        """The line is gone whenever the program itself may print."""
        seconds = time.monotonic() - self._since
        shows = bool(self._running) and seconds >= PATIENCE_SECONDS and not self.is_hidden
        with suppress(AttributeError, OSError, ValueError):  # there is no stderr, or it is closed
            if (shows or self._is_shown) and sys.stderr.isatty():
                line = f"kgen: {self._done} compiled in {seconds:.0f} s, now {self._running[0][:40]}" if shows else ""
                print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
                self._is_shown = shows


_progress = _Progress()


@contextmanager
def compiling(label: str) -> Iterator[None]:
    _progress.start(label)
    try:
        yield
    finally:
        _progress.end(label)


@contextmanager
def hidden() -> Iterator[None]:
    """For a command that shows its own."""
    _progress.is_hidden = True
    try:
        yield
    finally:
        _progress.is_hidden = False
