"""Where kgen's own files lie, and what they hold."""

import os
import re
from functools import cache

PACKAGE = os.path.dirname(os.path.abspath(__file__))

# A wheel has the templates inside the package, and a checkout beside it.
TEMPLATES = os.path.join(PACKAGE, "templates")
if not os.path.isdir(TEMPLATES):
    TEMPLATES = os.path.join(os.path.dirname(PACKAGE), "templates")

IN_PYTHON = "<specs in Python>"  # stands for the path of those that have no file


def read_text(*path: str) -> str:
    with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
        return file.read()


def files_under(folder: str) -> list[str]:
    """Relative paths with forward slashes, sorted."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        place = os.path.relpath(parent, folder).replace(os.sep, "/")
        found += [name if place == "." else f"{place}/{name}" for name in names]
    return sorted(found)


@cache
def generator_fingerprint() -> str:
    """Stands for all that rendering depends on besides a user's specs, so that a hit needs no rendering."""
    import hashlib

    digest = hashlib.sha256(read_text(PACKAGE, "tuning.py").encode())
    code = [os.path.join(PACKAGE, part) for part in ("ir", "spec", "schedule", "codegen", "check")]
    for folder in (*code, TEMPLATES):
        for path in files_under(folder):
            with open(os.path.join(folder, path), "rb", buffering=0) as file:
                digest.update(f"\0{path}\0".encode() + file.read())
    return digest.hexdigest()


def copy_name(path: str) -> str:
    """The name of a spec file's copy in a package. That of a Python file can be imported."""
    stem, suffix = os.path.splitext("in_python.toml" if path == IN_PYTHON else os.path.basename(path))
    kept = "_" if suffix == ".py" else "._-"
    name = "".join(character if character.isalnum() or character in kept else "_" for character in stem)
    return "_" * (suffix == ".py" and not name.isidentifier()) + name + re.sub(r"[^\w.-]", "_", suffix)
