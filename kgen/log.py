"""What KGEN_LOG turns on: a line on standard error for each thing that is compiled or loaded, or left to PyTorch."""

import os
import sys


def log(message: str) -> None:
    if os.environ.get("KGEN_LOG", "0") not in ("", "0"):
        print(f"kgen: {message}", file=sys.stderr, flush=True)
