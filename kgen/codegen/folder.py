"""Brings a folder in line with the files that it should hold, and loses nothing that a person wrote."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kgen import resources, stamp
from kgen.stamp import Status

_PART = ".kgen-part"  # a file on its way in


class Changes(NamedTuple):
    written: list[str]
    removed: list[str]
    foreign: list[str]  # files in the way that kgen did not write
    edited: list[str]  # among those written or removed


def compare(folder: str, files: Mapping[str, str], owned: Sequence[str]) -> Changes:
    """Generated files that are no longer wanted are looked for in the subfolders `owned`."""
    changes = Changes([], [], [], [])
    others = [f"{name}/{path}" for name in owned for path in resources.files_under(os.path.join(folder, name))]
    for path in dict.fromkeys([*files, *others]):
        place = os.path.join(folder, path)
        if blocker := _file_in_the_way(folder, path):
            changes.foreign.extend({blocker}.difference(changes.foreign))
            continue
        if not os.path.lexists(place):
            changes.written.append(path)
            continue
        text = resources.read_text(place) if os.path.isfile(place) else ""
        status = stamp.status(path, text)
        if path.endswith(_PART):
            changes.removed.append(path)
        elif text != files.get(path) and status != Status.FOREIGN:
            (changes.written if path in files else changes.removed).append(path)
            if status == Status.EDITED:
                changes.edited.append(path)
        elif text != files.get(path, text):
            changes.foreign.append(path)
    return changes


def _file_in_the_way(folder: str, path: str) -> str:
    """What stands where a folder above `path` has to be, if anything."""
    while path := os.path.dirname(path):
        if os.path.isdir(os.path.join(folder, path)):
            break
        if os.path.lexists(os.path.join(folder, path)):
            return path
    return ""


def apply(folder: str, files: Mapping[str, str], changes: Changes) -> None:
    """Each file is replaced in one step, so that an interrupted run leaves only whole files."""
    for path in changes.removed:
        os.remove(os.path.join(folder, path))
        while path := os.path.dirname(path):
            with suppress(OSError):
                os.rmdir(os.path.join(folder, path))
    for path in changes.written:
        place = os.path.join(folder, path)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        with open(place + _PART, "w", encoding="utf-8", newline="\n") as file:
            file.write(files[path])
        os.replace(place + _PART, place)
