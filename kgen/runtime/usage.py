"""KGEN_TRACE: a file that collects the kernels that programs use, for `kgen generate --only`."""

import errno
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from kgen import locks, resources
from kgen.errors import shorten
from kgen.schedule.kernels import TARGETS

FORMAT_VERSION = 1

# It is read when kgen is imported, since a program may change its working folder.
_PATH = os.path.realpath(os.environ["KGEN_TRACE"]) if os.environ.get("KGEN_TRACE") else None


class Use(NamedTuple):
    file: str  # that has the op, as a package names its copy
    target: str
    label: str  # of a kernel, or a call of a fused function


def is_on() -> bool:
    return bool(_PATH)


def note(file: str, target: str, label: str) -> None:
    """Adds to the trace at once, so that it is whole however the process ends."""
    if not _PATH:
        return
    import json

    use = Use(resources.copy_name(file), target, label)
    if not os.path.isdir(folder := os.path.dirname(_PATH)):
        raise FileNotFoundError(errno.ENOENT, "KGEN_TRACE: there is no such folder", folder)
    with locks.locked(folder):
        uses = read(_PATH) if os.path.exists(_PATH) and os.path.getsize(_PATH) else []
        if use not in uses:
            kernels: dict[str, dict[str, list[str]]] = {}
            for each in sorted([*uses, use]):
                kernels.setdefault(each.file, {}).setdefault(each.target, []).append(each.label)
            with open(f"{_PATH}.kgen-part", "w", encoding="utf-8") as part:
                part.write(json.dumps({"version": FORMAT_VERSION, "kernels": kernels}, indent=2) + "\n")
            os.replace(part.name, _PATH)


def read(path: str) -> list[Use]:
    """Raises ValueError for a file that is not a trace, or is of a newer format."""
    import json

    with open(path, "rb") as file:
        data = file.read()
    try:
        document = json.loads(data)
        version = document["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"expected a whole number from 1 as the version, not {shorten(version)}")
        if version <= FORMAT_VERSION:
            return list(_uses(document["kernels"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is not a trace from KGEN_TRACE ({type(error).__name__}: {error})") from None
    raise ValueError(f"{path} has trace format {shorten(version)}, but this kgen reads {FORMAT_VERSION}; upgrade kgen")


def _uses(kernels: Any) -> Iterator[Use]:
    for file, by_target in kernels.items():
        for target, labels in by_target.items():
            if target not in TARGETS or type(labels) is not list or not all(type(label) is str for label in labels):
                raise ValueError(f"expected a list of names under c or cuda in {shorten(file)}")
            yield from (Use(file, target, label) for label in labels)
