"""Where kgen's own files lie."""

import os

PACKAGE = os.path.dirname(os.path.abspath(__file__))

# A wheel has the templates inside the package, and a checkout beside it.
TEMPLATES = os.path.join(PACKAGE, "templates")
if not os.path.isdir(TEMPLATES):
    TEMPLATES = os.path.join(os.path.dirname(PACKAGE), "templates")


def read_text(*path: str) -> str:
    with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
        return file.read()


def files_under(folder: str) -> list[str]:
    """Relative paths with forward slashes, sorted."""
    return sorted(
        os.path.relpath(os.path.join(parent, name), folder).replace(os.sep, "/")
        for parent, _, names in os.walk(folder)
        for name in names
        if not parent.endswith("__pycache__")
    )
