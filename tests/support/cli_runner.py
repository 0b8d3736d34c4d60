"""Runs the command line in this process."""

import sys
from pathlib import Path

from typer.testing import CliRunner

from warband.cli.main import app

WARBAND_EXECUTABLE = str(Path(sys.executable).with_name("warband"))
TESTS_DIRECTORY = Path(__file__).parents[1]


def invoke_cli(*arguments):
    """Run `warband` with `arguments`, and return its exit code and output."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments])
