"""Keeps processes, and forks, out of each other's way."""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE_SECONDS = 60  # longer than any build; whoever still holds a lock then has been stopped, or waits for us

_door = threading.RLock()  # a fork holds it, so that no thread goes in while it waits for those inside
_inside: set[int] = set()


def delays_forks(function: Callable[P, T]) -> Callable[P, T]:
    """For work that imports, renders or compiles. A child forked amid that would wait for its locks for ever."""

    @functools.wraps(function)
    def delaying(*args: P.args, **kwargs: P.kwargs) -> T:
        thread = threading.get_ident()
        if thread in _inside:
            return function(*args, **kwargs)
        try:
            with _door:
                _inside.add(thread)
            return function(*args, **kwargs)
        finally:
            _inside.discard(thread)

    return delaying


def _before_fork() -> None:
    _door.acquire()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _inside - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)


def _in_child() -> None:
    _inside.intersection_update([threading.get_ident()])
    _door.release()


os.register_at_fork(before=_before_fork, after_in_parent=_door.release, after_in_child=_in_child)

_held: set[tuple[int, ...]] = set()  # files, with the process and thread that has each


@contextmanager
def locked(path: str, flags: int = os.O_RDONLY, patience: float | None = None) -> Iterator[None]:
    """Holds a file or a folder. Raises BlockingIOError if another has held it for `patience` seconds."""
    import fcntl

    descriptor = os.open(path, flags, 0o600)
    try:
        stat = os.fstat(descriptor)
        holding = stat.st_dev, stat.st_ino, os.getpid(), threading.get_ident()
        if holding in _held:  # it would wait for itself
            yield
            return
        _acquire(descriptor, patience)
        try:
            _held.add(holding)
            yield
        finally:
            _held.discard(holding)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile has the descriptor too
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, patience: float | None) -> None:
    import fcntl

    if patience is None:
        return fcntl.flock(descriptor, fcntl.LOCK_EX)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.01)
    return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
