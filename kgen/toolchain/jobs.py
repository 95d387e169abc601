"""Runs builds side by side."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

_HEAD_START_SECONDS = 0.02


def run(own: Sequence[Callable[[], object]], early: Sequence[Callable[[], object]], at_once: int) -> None:
    """This thread starts on its `own`, which render first, once others have had time to start the `early` compilers.

    Another thread's failure is dropped. It shows when what that was building is asked for.
    """
    jobs = deque(own)

    def work() -> None:
        with suppress(IndexError):  # none is left
            while True:
                jobs.popleft()()

    def started(job: Callable[[], object]) -> threading.Thread:
        def quietly() -> None:
            with suppress(Exception):
                job()

        helper = threading.Thread(target=quietly, name="kgen-build", daemon=True)
        with suppress(RuntimeError):  # no thread can be started
            helper.start()
        return helper

    helpers = [started(job) for job in early]
    for helper in (x for x in helpers if x.ident):
        helper.join(_HEAD_START_SECONDS / len(early))
    helpers += [started(work) for _ in range(min(len(own), max(2, at_once)) - 1)]
    try:
        work()
    finally:
        jobs.clear()
    for helper in (x for x in helpers if x.ident):
        helper.join()
