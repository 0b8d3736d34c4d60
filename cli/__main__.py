"""`python -m warband.cli` is the `warband` command."""

import sys

from warband.cli.main import app

sys.argv[0] = "warband"  # as recorded in `run.json`
app(prog_name="warband")
