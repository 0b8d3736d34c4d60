"""Prints progress: a live view in a terminal, and plain lines in a pipe or a log file."""

import shlex
import sys
from collections import deque
from datetime import timedelta
from math import isnan
from time import monotonic
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.markup import escape
from rich.progress_bar import ProgressBar
from rich.table import Table

from warband.cli.formatting import format_training_start
from warband.experiments import (
    CheckpointSaved,
    EvaluationStepCompleted,
    TrainingStarted,
    UpdateCompleted,
)
from warband.experiments.events import ProgressEvent

LINE_INTERVAL_SECONDS = 10
FRAME_INTERVAL_SECONDS = 0.5
EVALUATION_INTERVAL_SECONDS = 5
WINDOW_UPDATES = 20  # the throughput and the phases' fractions are averaged over this many


class ProgressDisplay:
    """A run's recent metrics, as one line or as a Rich renderable."""

    def __init__(self, initial_env_steps: int = 0) -> None:
        self._records: deque[dict[str, Any]] = deque(maxlen=WINDOW_UPDATES)
        self._env_steps_before_window = initial_env_steps
        self._evaluation: dict[str, Any] = {}
        self._ratings: dict[str, str] = {}
        self._progress = 0.0

    def add_update(self, metrics: dict[str, Any], progress: float) -> None:
        """Add one update's `metrics`, and the run's `progress` from 0 to 1."""
        if len(self._records) == WINDOW_UPDATES:
            self._env_steps_before_window = self._records[0]["env_steps"]
        self._records.append(metrics)
        self._evaluation = metrics.get("evaluation", self._evaluation)
        for name in metrics["learners"].keys() & metrics.get("rating", {}).keys():
            self._ratings[f"{name} rating"] = f"{metrics['rating'][name]['rating']:.1f}"
        self._progress = progress

    def format_line(self) -> str:
        """Return the progress, the values and the phases on one line."""
        parts = [f"{self._progress:4.0%}"] if self._progress else []
        parts += [f"{label} {text}" for label, text in self._format_values().items()]
        fractions = self._compute_phase_fractions()
        phases = ", ".join(f"{name} {fraction:.0%}" for name, fraction in fractions.items())
        return "  ".join([*parts, f"({phases})"])

    def __rich__(self) -> Group:
        values = self._format_values()
        table = Table(*map(escape, values), box=None, header_style="dim", pad_edge=False)
        table.add_row(*values.values(), style="bold")
        bars = Table.grid(padding=(0, 2))
        fractions = {"progress": self._progress} if self._progress else {}
        for name, fraction in (fractions | self._compute_phase_fractions()).items():
            style = "green" if name == "progress" else "blue"
            bar = ProgressBar(1, fraction, 40, complete_style=style, finished_style=style)
            bars.add_row(name, bar, f"{fraction:4.0%}")
        return Group("", table, "", bars, "")

    def _format_values(self) -> dict[str, str]:
        metrics = self._records[-1]
        window_steps = metrics["env_steps"] - self._env_steps_before_window
        values = {
            "steps": f"{metrics['env_steps']:,}",
            "steps/s": f"{window_steps / self._sum_seconds('total'):,.0f}",
            "agent steps": f"{metrics['agent_steps']:,}",
            "time": _format_duration(metrics["train_seconds"]),
        }
        if self._progress:
            values["left"] = _format_duration(metrics["train_seconds"] * (1 / self._progress - 1))
        values |= _format_scores(metrics)
        if not metrics["episodes"]:
            values["reward/step"] = f"{metrics['reward_per_step']:.3g}"
        values |= {f"eval {key}": text for key, text in _format_scores(self._evaluation).items()}
        return values | self._ratings

    def _compute_phase_fractions(self) -> dict[str, float]:
        """Return each phase's fraction of the wall time. At lag 1 their sum can exceed 1."""
        phases = dict.fromkeys(phase for record in self._records for phase in record["seconds"])
        total = self._sum_seconds("total")
        return {phase: self._sum_seconds(phase) / total for phase in phases if phase != "total"}

    def _sum_seconds(self, phase: str) -> float:
        return float(sum(record["seconds"].get(phase, 0) for record in self._records))


class TrainingProgressPrinter:
    """Prints the events of `train`. Call `close` when the run has ended."""

    def __init__(self) -> None:
        console = Console()
        is_interactive = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False) if is_interactive else None
        self._display = ProgressDisplay()
        self._output_directory = ""
        self._next_refresh_seconds = 0.0
        self._has_pending_update = False

    def print_event(self, event: ProgressEvent) -> None:
        """Print `event`. Updates are rate-limited, except for the first and the last."""
        match event:
            case TrainingStarted():
                self._display = ProgressDisplay(event.counters.env_steps)
                self._output_directory = event.directory
                print(format_training_start(event), flush=True)
            case UpdateCompleted(metrics=metrics, progress=progress):
                self._display.add_update(metrics, progress)
                self._has_pending_update = True
                if progress >= 1 or metrics["train_seconds"] >= self._next_refresh_seconds:
                    interval = FRAME_INTERVAL_SECONDS if self._live else LINE_INTERVAL_SECONDS
                    self._next_refresh_seconds = metrics["train_seconds"] + interval
                    self.flush()
            case CheckpointSaved(after_failure=True):
                self.close()
                command = f"warband resume {shlex.quote(self._output_directory)}"
                print(f"Saved the last completed update. To continue: {command}", file=sys.stderr)

    def flush(self) -> None:
        """Print the latest update, unless it has been printed."""
        if not self._has_pending_update:
            return
        self._has_pending_update = False
        if self._live:
            self._live.start()
            self._live.update(self._display, refresh=True)
        else:
            print(self._display.format_line(), flush=True)

    def close(self) -> None:
        """End the live view."""
        if self._live:
            self._live.stop()


class EvaluationProgressPrinter:
    """Prints a line to stderr every `EVALUATION_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        self._next_line_time: float | None = None

    def print_event(self, event: EvaluationStepCompleted) -> None:
        """Print `event` if a line is due. The interval starts at the first step."""
        now = monotonic()
        if self._next_line_time is None:
            self._next_line_time = now + EVALUATION_INTERVAL_SECONDS
        if now >= self._next_line_time:
            self._next_line_time = now + EVALUATION_INTERVAL_SECONDS
            print(
                f"{event.finished_episodes:,} of {event.total_episodes:,} episodes have finished;"
                f" the current ones are at step {event.steps:,}.",
                file=sys.stderr,
            )


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e9))))


def _format_scores(statistics: dict[str, Any]) -> dict[str, str]:
    specs = {"return": ".2f", "lifetime": ".1f"}
    specs |= {key: ".1%" for key in statistics if key.endswith("_rate")}
    return {
        key.replace("_", " "): "-" if isnan(statistics[key]) else f"{statistics[key]:{spec}}"
        for key, spec in specs.items()
        if key in statistics
    }
