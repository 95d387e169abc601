"""`kgen generate`, from a checkout in which kgen need not be installed."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from kgen.cli import main

sys.exit(main(["generate", *sys.argv[1:]]))
