"""A package's manifest, and what its format means for the sources beside it.

A package's data is its specs, its Python files and its manifest. The rest is derived: one of the current
format runs those sources, and an older one has its kernels rendered anew from its data.
"""

import os
import shlex
import tomllib
from typing import Any

from kgen import resources, stamp
from kgen.stamp import FORMAT_VERSION, Status

_NEVER_RUN = ("c/api/", "c/CMakeLists.txt")  # by Python


def read(folder: str) -> dict[str, Any]:
    manifest = tomllib.loads(resources.read_text(folder, "manifest.toml").removeprefix("\ufeff"))
    if (version := manifest["format"]) > FORMAT_VERSION:
        raise ImportError(f"{folder} has package format {version}, but this kgen reads {FORMAT_VERSION}; upgrade kgen")
    return manifest


def is_outdated(folder: str) -> bool:
    return bool(read(folder)["format"] < FORMAT_VERSION)


def refuse_edits(folder: str) -> None:
    """Rendering an outdated package's kernels anew would silently drop an edit to their sources."""
    paths = [f"{target}/{path}" for target in ("c", "cuda") for path in resources.files_under(f"{folder}/{target}")]
    if edited := [path for path in paths if _is_edited_source(folder, path)]:
        raise ImportError(
            f"{folder} is from an earlier kgen, whose sources cannot run under this one, and these are edited: "
            f"{', '.join(edited)}. Keep a copy of them, run\n    kgen generate -o {shlex.quote(folder)} --force\n"
            "and make the edits again."
        )


def _is_edited_source(folder: str, path: str) -> bool:
    """One that has lost its stamp counts too, unless it lies where kgen writes no source."""
    if path.startswith(_NEVER_RUN) or os.path.splitext(path)[1] not in stamp.SOURCE_SUFFIXES:
        return False
    text = resources.read_text(folder, path)
    return stamp.status(path, text) == Status.EDITED or (path.count("/") > 1 and not stamp.is_stamped(text))
