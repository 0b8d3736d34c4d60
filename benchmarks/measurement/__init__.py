"""Utilities that the benchmarks share.

Importing this package makes the benchmarks and the tests' reference implementations importable,
in this process and in its subprocesses and Ray actors.
"""

import os
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DOCS = REPOSITORY / "docs"
IMPORT_PATHS = [
    str(REPOSITORY / name) for name in ("benchmarks", "tests/reference", "tests/support")
]

sys.path += IMPORT_PATHS
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), *IMPORT_PATHS]))
