"""Terminal output of `warband sweep` and `warband report`."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path

from warband.cli.formatting import format_count
from warband.experiments.reporting.report import ReportResult
from warband.experiments.sweeps.directory import BEST_CONFIG_FILE, RESULTS_STEM
from warband.experiments.sweeps.events import (
    SweepEvent,
    SweepProgress,
    SweepStarted,
    TrialFailed,
    TrialRestarted,
    TrialScored,
)
from warband.experiments.sweeps.results import SweepResult
from warband.experiments.sweeps.state import TrialStatus

MAX_TABLE_ROWS = 12
MAX_TRIALS_PER_LINE = 4


def print_sweep_event(event: SweepEvent) -> None:
    """Print `event`: a failure to stderr, and anything else to stdout."""
    stream = sys.stderr if isinstance(event, TrialFailed) else sys.stdout
    with suppress(BrokenPipeError):  # Ctrl-C also ends `tee`, and the trials must still save
        print(format_sweep_event(event), file=stream, flush=True)


def format_sweep_event(event: SweepEvent) -> str:
    """Return the text that reports `event`."""
    match event:
        case SweepStarted():
            return (
                f"Sweeping {format_count(event.point_count, 'point')} in up to"
                f" {format_count(event.max_trial_count, 'trial')}, {event.concurrency} at a time.\n"
                f"Writing to {event.directory}. Ctrl-C saves and stops."
            )
        case SweepProgress():
            return _add_timestamp(event.elapsed_seconds, _format_running_trials(event.env_steps))
        case TrialScored():
            return _add_timestamp(event.elapsed_seconds, _format_score(event))
        case TrialRestarted():
            return f"{event.trial_id} lost its process, and resumes from its last checkpoint."
        case TrialFailed():
            return f"{event.trial_id} failed: {event.message}"


def format_sweep_result(result: SweepResult, was_signalled: bool) -> str:
    """Return the result table, and the commands that use or resume the sweep.

    Args:
        was_signalled: Whether a signal ended the sweep. If not, an unfinished sweep has reached
            `sweep.seconds`, and needs a higher limit to resume.
    """
    directory = result.directory
    table = result.table
    lines = [""]
    if result.maps:
        lines.append(f"Median {result.metric} over seeds, with its quartiles:")
    else:
        table = table._replace(rows=table.rows[:MAX_TABLE_ROWS])
    lines += [table.to_text(), ""]
    lines.append(f"The full table is in {directory / RESULTS_STEM}.md, .csv and .tex.")
    if result.ranking:
        best_config = _quote_path(directory / BEST_CONFIG_FILE)
        best_trial = _quote_path(result.ranking[0].trial_directories[0])
        lines.append(f"To train the best point: warband train {best_config}")
        lines.append(f"To evaluate one of its runs: warband eval {best_trial}")
    elif not result.maps:
        lines.append(f"No point has a score on all its seeds, so there is no {BEST_CONFIG_FILE}.")

    resume_command = f"warband resume {_quote_path(directory)}"
    if not result.is_finished:
        override = "" if was_signalled else " sweep.seconds=MORE"
        lines.append(f"Some trials are unfinished. To resume: {resume_command}{override}")
    elif result.failed_trials:
        failed_count = format_count(len(result.failed_trials), "failed trial")
        lines.append(f"To retry {failed_count}: {resume_command}")
    return "\n".join(lines)


def format_report_result(result: ReportResult) -> str:
    """Return the line that names the files of a report."""
    return (
        f"Wrote {result.path} on {result.summary}."
        f" Its tables and figures are in {result.files_directory}"
    )


def _format_running_trials(env_steps: dict[str, int]) -> str:
    if not env_steps:
        return "Waiting for trials to get CPUs and to start"
    parts = [f"{trial_id} at {steps:,} steps" for trial_id, steps in env_steps.items()]
    if len(parts) > MAX_TRIALS_PER_LINE:
        parts[MAX_TRIALS_PER_LINE:] = [f"and {len(parts) - MAX_TRIALS_PER_LINE} more"]
    return ", ".join(parts)


def _format_score(event: TrialScored) -> str:
    status = "is" if event.status is TrialStatus.OPEN else event.status.value
    if event.status is not TrialStatus.FINISHED:
        status += f" at stage {event.stage} of {event.last_stage}"
    score = f"no {event.metric}" if event.score is None else f"{event.metric} {event.score:.4g}"
    return f"{event.trial_id} {status}: {score}"


def _add_timestamp(elapsed_seconds: float, text: str) -> str:
    minutes, seconds = divmod(int(elapsed_seconds), 60)
    return f"{minutes:3}:{seconds:02}  {text}"


def _quote_path(path: Path) -> str:
    return shlex.quote(str(path))
