"""Submits a run or a sweep as a Ray job."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from warband.common.errors import ConfigError
from warband.common.filesystem import is_remote, to_local_path
from warband.experiments.run_directory import get_default_output_directory
from warband.tune_configs import load_settings
from warband.tune_configs.loader import find_config_file, has_sweep_section, read_config_file
from warband.tune_configs.sweep import load_sweep

if TYPE_CHECKING:
    from warband.distributed.cluster.jobs import RayJob


class Submission(NamedTuple):
    """The result of `submit_experiment`."""

    job: "RayJob"
    output_directory: str


def submit_experiment(
    source: str,
    overrides: Sequence[str] = (),
    output_directory: str | None = None,
    working_directory: Path | None = None,
    on_message: Callable[[str], None] = lambda message: None,
) -> Submission:
    """Start or resume a run or a sweep as a job on this node's Ray cluster.

    If a job is already writing to the output directory, return that job instead.

    Args:
        source: A preset name or a config file.
        overrides: `key=value` strings.
        output_directory: A URI, or a path that may be relative to the home directory. The default
            contains a hash of the settings, so submitting the same settings again resumes.
        working_directory: Uploaded as the job's working directory on every node.
        on_message: Receives status messages while worker nodes are starting.

    Raises:
        ConfigError: The settings are invalid, or the cluster cannot be joined.
    """
    if has_sweep_section(read_config_file(find_config_file(source))):
        command = "sweep"
        sweep = load_sweep(source, overrides)
        settings = sweep.build_settings(sweep.sample_point(0))
        settings_hash = _compute_short_hash(repr(sweep))
    else:
        command = "train"
        settings = load_settings(source, overrides)
        settings.check_trainable()
        settings_hash = _compute_short_hash(settings.model_dump_json())
    if settings.address:
        raise ConfigError(
            f"address={settings.address} has no effect: a job runs on the cluster that it is"
            " submitted to."
        )
    location = output_directory or get_default_output_directory(settings.name, settings_hash)
    if not is_remote(location):
        location = str(Path.home() / to_local_path(location))

    # Imported after validation, because it imports Ray.
    from warband.distributed.cluster.jobs import submit_job

    arguments = [command, source, *overrides, "--out", location, "--resume"]
    job = submit_job(arguments, _compute_short_hash(location), working_directory, on_message)
    return Submission(job, location)


def _compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
