"""The binaries in a built package. Each is named by a hash of its sources, so an edit to those is a miss."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from kgen.stamp import body_of
from kgen.toolchain import cache, isa

FOLDER = "bin"

_OURS = re.compile(r".*-[0-9a-f]{32}\.(so|cubin)(\.\w+\.part)?")


def name_for(label: str, suffix: str, sources: Mapping[str, str]) -> str:
    return cache.name_for(label, suffix, *(f"{path}\0{body_of(sources[path])}" for path in sorted(sources)))


def place_for(level: isa.Isa) -> str:
    return f"{sys.platform}-{os.uname().machine}-{level.name}"


def find(package: str, places: Sequence[str], name: str) -> tuple[str, bytes] | None:
    """The path and content of the first whole copy."""
    for place in places:
        path = os.path.join(package, FOLDER, place, name)
        with suppress(OSError):
            if (content := cache.read_whole(path)) is not None:
                return path, content
    return None


def add(package: str, place: str, name: str, content: bytes) -> None:
    folder = os.path.join(package, FOLDER, place)
    os.makedirs(folder, exist_ok=True)
    cache.publish(folder, name, content, mode=0o666)


def listed(package: str) -> Iterator[tuple[str, str]]:
    """The place and name of each file that kgen has put there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for place in sorted(os.listdir(os.path.join(package, FOLDER))):
            with suppress(NotADirectoryError):
                names = os.listdir(os.path.join(package, FOLDER, place))
                yield from ((place, name) for name in names if _OURS.fullmatch(name))


def remove(package: str, place: str, name: str) -> None:
    os.remove(os.path.join(package, FOLDER, place, name))
    with suppress(OSError):
        os.rmdir(os.path.join(package, FOLDER, place))
        os.rmdir(os.path.join(package, FOLDER))
