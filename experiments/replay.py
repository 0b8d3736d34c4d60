"""Records one episode as a replay page or a video."""

import gzip
import json
import os
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from warband.common.errors import ConfigError
from warband.common.filesystem import Location
from warband.envs.rendering.recording import EpisodeRecording
from warband.envs.rendering.video import check_mp4_support, encode_gif, encode_mp4
from warband.experiments.arguments import normalize_overrides
from warband.experiments.loading import is_config_source, load_checkpoint_setup, load_config_setup
from warband.experiments.output_files import (
    render_template,
    validate_output_path,
    write_output_file,
)

MAX_EPISODE_INDEX = 10_000_000
MAX_REPLAY_STEPS = 100_000
VIDEO_ENCODERS = {".gif": encode_gif, ".mp4": encode_mp4}
SUMMARY_STATISTICS = ("return", "length", "lifetime")


@dataclass(frozen=True)
class ReplayResult:
    """The result of `record_replay`.

    Attributes:
        path: The file that was written.
        env_label: The environment's id, as the replay's title shows it.
        episode: The episode's index.
        steps: The number of steps that were played.
        statistics: The episode's statistics, such as `return`. Empty if `max_steps` truncated it.
    """

    path: Path
    env_label: str
    episode: int
    steps: int
    statistics: Mapping[str, Any]

    def describe_outcome(self) -> str:
        """Return a summary such as `won, return 20, length 23`."""
        statistics = self.statistics
        parts = [f"{key} {statistics[key]:.5g}" for key in SUMMARY_STATISTICS if key in statistics]
        if "win" in statistics:
            parts.insert(0, "won" if statistics["win"] else "not won")
        return ", ".join(parts) or f"truncated after {self.steps:,} steps"


def record_replay(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    output_path: Location = "replay.html",
    episode: int = 0,
    max_steps: int = 30_000,
) -> ReplayResult:
    """Play one evaluation episode, and write it as a replay page or a video. Ray is not started.

    Args:
        source: A run directory or a checkpoint; or a preset or config file whose population has
            scripted or frozen players.
        overrides: `key=value` strings, as for `evaluate`.
        output_path: A local `.html`, `.gif` or `.mp4` file. An existing file is replaced.
        episode: The index of the episode in an evaluation with the same overrides.
        max_steps: The number of steps at which the replay is truncated, at most 100,000.

    Raises:
        ConfigError: An argument is invalid, or the environment cannot be rendered.
        CheckpointError: `source` has no readable checkpoint, or it does not fit the overrides.
        RunDirectoryError: `output_path` cannot be written.
    """
    overrides = normalize_overrides(overrides)
    episode = _validate_integer("episode", episode, 0, MAX_EPISODE_INDEX)
    max_steps = _validate_integer("max_steps", max_steps, 1, MAX_REPLAY_STEPS)
    path = validate_output_path(output_path, (".html", *VIDEO_ENCODERS))
    suffix = path.suffix.lower()
    if suffix == ".mp4":
        check_mp4_support()
    source = os.fspath(source)
    load_setup = load_config_setup if is_config_source(source) else load_checkpoint_setup
    setup = load_setup(source, overrides)

    from warband.policies.evaluation import record_population_episode  # imports torch

    recording = record_population_episode(
        setup.population, setup.policies, episode, setup.seed, max_steps
    )
    steps = int(recording.outcome.get("length", len(recording.frames) - 1))
    result = ReplayResult(path, recording.title, episode, steps, dict(recording.outcome))
    if suffix in VIDEO_ENCODERS:
        write_output_file(path, VIDEO_ENCODERS[suffix](recording))
    else:
        caption = f"{setup.source}, episode {episode}: {result.describe_outcome()}"
        write_output_file(path, render_replay_page(recording, caption))
    return result


def render_replay_page(recording: EpisodeRecording, caption: str) -> str:
    """Return a self-contained HTML page that plays `recording`, with `caption` under its title."""
    page_data = json.dumps(recording.to_page_data(), separators=(",", ":"))
    compressed = gzip.compress(page_data.encode(), compresslevel=5, mtime=0)
    return render_template(
        "replay.html", title=recording.title, caption=caption, data=b64encode(compressed).decode()
    )


def _validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and minimum <= value <= maximum):
        raise ConfigError(f"{name}={value!r} must be an integer from {minimum} to {maximum:,}.")
    return int(value)
