"""Locks between processes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def locked(path: str, flags: int = os.O_RDONLY, patience: float | None = None) -> Iterator[None]:
    """Holds a file or a folder. Raises BlockingIOError if another has held it for `patience` seconds."""
    import fcntl

    descriptor, started = os.open(path, flags, 0o600), time.monotonic()
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB * (patience is not None))
                break
            except BlockingIOError:
                if patience is None or time.monotonic() - started > patience:
                    raise
                time.sleep(0.01)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile has the descriptor too
    finally:
        os.close(descriptor)
