"""The command that `ray submit` runs on a cluster's head node."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from warband.cli.main import Overrides, exit_on_error
from warband.common.filesystem import redact_credentials
from warband.experiments.submission import submit_experiment

WORK_DIRECTORY_NAME = "warband-work"  # the cluster files mount the user's files here, under home

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def submit(
    source: Annotated[str, typer.Argument(metavar="PRESET|FILE")],
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(help="[default: ~/runs/NAME-HASH]")] = None,
) -> None:
    """Start or resume a run or a sweep as a Ray job, and follow its output."""
    mount_point = Path.home() / WORK_DIRECTORY_NAME
    working_directory = mount_point if mount_point.is_dir() else None
    os.chdir(working_directory or Path.home())
    sys.path.append(os.getcwd())
    with exit_on_error():
        job, output_directory = submit_experiment(
            source, overrides or (), out, working_directory, partial(print, flush=True)
        )
        if job.was_running:
            location = redact_credentials(output_directory)
            print(f"A job is already writing to {location}; following its output.")
        print(
            f"Job {job.job_id} keeps running if you disconnect."
            f" To stop it: ray job stop {job.job_id}",
            flush=True,
        )
        succeeded = job.follow_logs(partial(print, end="", flush=True))
        raise typer.Exit(0 if succeeded else 1)
