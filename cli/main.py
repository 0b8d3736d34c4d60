"""The commands. Each imports `warband.experiments` when it runs, which keeps `--help` fast."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from warband.common.errors import TrainingError, WarbandError
from warband.common.files import to_json

app = typer.Typer(
    help="Train many-agent policies with PPO on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as env.worlds=64."),
]
Address = Annotated[str | None, typer.Option(help="The address of a Ray cluster to join.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
RunOrCheckpoint = Annotated[
    str, typer.Argument(metavar="DIR", help="The directory of a run or a checkpoint.")
]


@app.callback()
def add_working_directory_to_path() -> None:
    sys.path.append(os.getcwd())  # for `MODULE:FUNCTION`; Ray does the same in its workers


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Print a WarbandError without its traceback, and exit with 1 for a TrainingError, else 2."""
    try:
        yield
    except WarbandError as error:
        cause = getattr(error, "cause", error)  # Ray wraps an actor's exception
        typer.echo(f"error: {cause}", err=True)
        raise typer.Exit(1 if isinstance(error, TrainingError) else 2) from None


@app.command("list")
def print_catalog() -> None:
    """List the presets, sweeps, environments, networks and scripted players."""
    from warband.cli.formatting import format_catalog

    typer.echo(format_catalog())


@app.command("train")
def train_policy(
    source: Annotated[str, typer.Argument(metavar="PRESET|FILE", help="A preset or a YAML file.")],
    overrides: Overrides = None,
    out: Annotated[
        str | None,
        typer.Option(help="A new or empty directory, or a URI. [default: runs/NAME-DATE-TIME]"),
    ] = None,
    address: Address = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="If --out contains a run, continue it with these settings."),
    ] = False,
) -> None:
    """Train a policy, and write its config, metrics and checkpoints to a directory."""
    from warband.cli.training import run_in_terminal
    from warband.experiments import train

    overrides = _add_address(overrides, address)
    with exit_on_error():
        call = partial(train, source, overrides, output_directory=out, resume=resume)
        raise typer.Exit(run_in_terminal(call))


@app.command("sweep")
def sweep_settings(
    source: Annotated[str, typer.Argument(metavar="SWEEP|FILE", help="A sweep or a YAML file.")],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(help="A new or empty directory. [default: runs/NAME-DATE-TIME]")
    ] = None,
    address: Address = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="If --out contains this sweep, continue it.")
    ] = False,
) -> None:
    """Search over settings with Ray Tune, and rank them or tabulate them by map."""
    from warband.cli.training import run_in_terminal
    from warband.experiments import run_sweep

    overrides = _add_address(overrides, address)
    with exit_on_error():
        call = partial(run_sweep, source, overrides, output_directory=out, resume=resume)
        raise typer.Exit(run_in_terminal(call))


@app.command("resume")
def resume_training(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="The directory of a run, sweep or checkpoint.")
    ],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(help="Continue in this new directory. Required for a checkpoint.")
    ] = None,
    address: Address = None,
) -> None:
    """Continue a run from its latest checkpoint, or a sweep."""
    from warband.cli.training import run_in_terminal
    from warband.experiments import resume

    overrides = _add_address(overrides, address)
    with exit_on_error():
        call = partial(resume, source, overrides, output_directory=out)
        raise typer.Exit(run_in_terminal(call))


def _add_address(overrides: list[str] | None, address: str | None) -> list[str]:
    return [*(overrides or ()), f"address={address}"] if address else overrides or []


@app.command("eval")
def evaluate_policy(
    source: RunOrCheckpoint,
    overrides: Overrides = None,
    episodes: Annotated[
        int | None,
        typer.Option(min=1, help="The number of episodes. [default: the run's eval.episodes]"),
    ] = None,
    as_json: AsJson = False,
    csv: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Also write one row per episode.")
    ] = None,
) -> None:
    """Play new episodes with a trained policy, and print their statistics."""
    from warband.cli.formatting import format_evaluation
    from warband.cli.progress import EvaluationProgressPrinter
    from warband.experiments import evaluate

    printer = EvaluationProgressPrinter()
    with exit_on_error():
        result = evaluate(
            source,
            overrides or (),
            episodes=episodes,
            csv_path=csv,
            on_progress=printer.print_event,
        ).to_dict()
    typer.echo(to_json(result) if as_json else format_evaluation(result))


@app.command("rate")
def rate_players(
    source: Annotated[
        str, typer.Argument(metavar="PRESET|FILE", help="The environment and the other players.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DIR]... [KEY=VALUE]...",
            help="Runs or checkpoints to rate, and settings to change.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Play checkpoints and scripted players against each other, and rate them."""
    from warband.cli.formatting import format_ratings
    from warband.experiments import rate

    overrides = [argument for argument in arguments or () if _is_override(argument)]
    runs = [argument for argument in arguments or () if argument not in overrides]
    with exit_on_error(), redirect_stdout(sys.stderr):  # Ray relays what the shards print
        result = rate(source, overrides, runs=runs).to_dict()
    typer.echo(to_json(result) if as_json else format_ratings(result))


def _is_override(argument: str) -> bool:
    # Tune's trial directories have `=` in their names.
    return bool(re.match(r"[\w.]+=", argument)) and not Path(argument).is_dir()


@app.command("watch")
def watch_episode(
    source: Annotated[
        str,
        typer.Argument(
            metavar="DIR|PRESET|FILE",
            help="The directory of a run or a checkpoint, or a config with scripted players.",
        ),
    ],
    overrides: Overrides = None,
    out: Annotated[str, typer.Option(help="An .html, .gif or .mp4 file.")] = "replay.html",
    episode: Annotated[
        int, typer.Option(min=0, max=10_000_000, help="The index of the episode, as in eval.")
    ] = 0,
    steps: Annotated[
        int, typer.Option(min=1, max=100_000, help="The maximum number of steps to record.")
    ] = 30_000,
) -> None:
    """Play one episode, and write it as an HTML page or a video."""
    from warband.cli.formatting import format_replay_result
    from warband.experiments import record_replay

    with exit_on_error():
        result = record_replay(
            source, overrides or (), output_path=out, episode=episode, max_steps=steps
        )
    typer.echo(format_replay_result(result))


@app.command("report")
def report_runs(
    sources: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Runs, sweeps, or directories of them.")
    ],
    out: Annotated[str, typer.Option(help="An .html file.")] = "report.html",
    metric: Annotated[
        str | None,
        typer.Option(
            help="The metric to compare. [default: sweep.metric, or win_rate, lifetime or return]"
        ),
    ] = None,
) -> None:
    """Compare runs, seeds or a sweep in one page, with its tables as CSV and figures as SVG."""
    from warband.cli.sweep_formatting import format_report_result
    from warband.experiments import write_report

    with exit_on_error():
        result = write_report(sources, output_path=out, metric=metric)
    typer.echo(format_report_result(result))


@app.command("export")
def export_model(
    source: RunOrCheckpoint,
    out: Annotated[str, typer.Option(help="An .onnx file.")] = "policy.onnx",
    policy: Annotated[
        str | None, typer.Option(help="The policy's name, if the run has several.")
    ] = None,
    worlds: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, help="A fixed batch size. [default: dynamic]"),
    ] = None,
) -> None:
    """Write a policy's greedy step as an ONNX model."""
    from warband.cli.formatting import format_export_result
    from warband.experiments import export_policy

    with exit_on_error():
        result = export_policy(source, output_path=out, policy=policy, worlds=worlds)
    typer.echo(format_export_result(result))
