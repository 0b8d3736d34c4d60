"""Formats the results of `warband.experiments` as text for a terminal."""

import shlex
from collections.abc import Mapping
from typing import Any

from warband.common.filesystem import redact_credentials
from warband.envs.base import STEP_LIMIT_COLUMN
from warband.envs.registry import ENV_ID_PATTERNS, format_env_label, get_scripts, list_environments
from warband.envs.scripts import COMMON_SCRIPTS
from warband.experiments import ExportResult, ReplayResult, TrainingResult, TrainingStarted
from warband.policies.networks.registry import NETWORKS
from warband.tune_configs.loader import SWEEPS_DIRECTORY, list_presets

# Each column's title, which also sets its width, and its key and format.
FREE_FOR_ALL_COLUMNS = {
    "Lifetime": ("lifetime", ".1f"),
    "Task reward": ("return", ".3f"),
    " Lives": ("lives", ","),
}
DUEL_COLUMNS = {
    "  Wins": ("win_rate", ".1%"),
    "Return": ("return", ".2f"),
    " Games": ("lives", ","),
}


def format_count(number: int, noun: str) -> str:
    """Return `number` and `noun`, in the plural unless `number` is 1."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def format_catalog() -> str:
    """Return the presets, sweeps, environments, networks and scripted players, by section."""
    environments = {
        env_id: description
        for env_id, description in list_environments().items()
        if not env_id.startswith("sc2/")
    }
    environments["sc2/MAP"] = "Any of SMAC's maps in StarCraft II itself"
    sections = {
        "Presets": list_presets(),
        "Sweeps": list_presets(SWEEPS_DIRECTORY),
        "Environments": environments | ENV_ID_PATTERNS,
        "Networks": _get_descriptions(NETWORKS) | {"MODULE:CLASS": "Your own torch module"},
        "Scripted players": _get_descriptions(COMMON_SCRIPTS),
        "Scripted players of smac": _get_descriptions(get_scripts("smac")),
        "Scripted players of nmmo": _get_descriptions(get_scripts("nmmo")),
    }
    width = max(len(name) for entries in sections.values() for name in entries)
    return "\n\n".join(
        "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in entries.items())])
        for title, entries in sections.items()
    )


def _get_descriptions(registry: Mapping[str, Any]) -> dict[str, str]:
    return {name: entry.description for name, entry in registry.items()}


def format_training_start(event: TrainingStarted) -> str:
    """Return the lines that precede a run's progress."""
    settings = event.settings
    shard_count, learner_count = settings.shards.count, settings.learners.count
    shards = format_count(shard_count, "shard") if shard_count else "the main process"
    learners = format_count(learner_count, "learner") if learner_count > 1 else "learner"
    lines = [
        f"Training {settings.network.id} on {settings.env.id} with seed {settings.seed}:"
        f" {format_count(settings.env.worlds, 'world')} in {shards}, {learners} on {event.device}."
    ]
    if settings.env.options.startup_message:
        lines.append(settings.env.options.startup_message)
    if event.counters.env_steps:
        lines.append(f"Resuming after {event.counters.env_steps:,} steps.")
    lines.append(f"Writing to {event.directory}. Ctrl-C saves and stops.")
    if event.dashboard_url:
        lines.append(f"Dashboard: http://{event.dashboard_url}")
    return "\n".join(lines)


def format_training_result(result: TrainingResult) -> str:
    """Return how the run ended, and the command to run next."""
    steps = f"{result.env_steps:,} steps"
    directory = shlex.quote(redact_credentials(result.directory))
    if result.metrics is None:
        return f"The run has finished, after {steps}. To train it further, raise its `stop` limit."
    if result.is_finished:
        return f"Finished after {steps}. To evaluate the policy: warband eval {directory}"
    return f"Stopped after {steps}. To continue: warband resume {directory}"


def format_evaluation(result: dict[str, Any]) -> str:
    """Return a table of the statistics in `result`, which is `EvaluationResult.to_dict()`."""
    mode = "greedy" if result["greedy"] else "sampled"
    env_label = format_env_label(result["env"])
    lines = [
        result["checkpoint"],
        f"{result['episodes']:,} {mode} episodes of {env_label}, with 95% intervals",
        *_format_statistics(result),
    ]
    if truncation_rate := result.get(f"{STEP_LIMIT_COLUMN}_rate"):
        lines.append(
            f"{truncation_rate:.1%} of the episodes were truncated at"
            f" eval.max_episode_steps={result['max_episode_steps']}."
        )
    if tasks := result.get("tasks"):
        lines += ["", "  Completed  Progress  Attempts  Task"]
        lines += [
            f"  {task['completion_rate']:9.1%}  {task['progress']:8.1%}  {task['attempts']:8,}"
            f"  {name}"
            for name, task in tasks.items()
        ]
    return "\n".join(lines)


def _format_statistics(result: dict[str, Any]) -> list[str]:
    """Return a line for each mean that has an interval, for each group and each player."""
    players: dict[str, dict[str, Any]] = result.get("players", {})
    player_keys = set(next(iter(players.values()), ()))
    values = {}
    for name, statistics in (result.get("groups", {"": result}) | players).items():
        for key, mean in statistics.items():
            is_listed_by_player = not name and key in player_keys
            if is_listed_by_player or key.startswith(STEP_LIMIT_COLUMN):
                continue
            if f"{key}_ci95" in statistics:
                spec = ".1%" if key.endswith("_rate") else ".2f"
                low, high = statistics[f"{key}_ci95"]
                label = f"{name} {key.replace('_', ' ')}".strip()
                values[label] = f"{mean:8{spec}}  ({low:{spec}} to {high:{spec}})"
    width = max(10, *map(len, values))
    return [f"  {label:{width}} {text}" for label, text in values.items()]


def format_ratings(result: dict[str, Any]) -> str:
    """Return a table of the players in `result`, which is `RatingResult.to_dict()`."""
    players = result["players"]
    width = max(len("Player"), *(len(player["name"]) for player in players))
    is_duel = "against" in players[0]
    columns = DUEL_COLUMNS if is_duel else FREE_FOR_ALL_COLUMNS
    unit = "episodes a pairing" if is_duel else "episodes"
    lines = [
        f"OpenSkill ratings from {result['episodes']:,} {unit} of"
        f" {format_env_label(result['env'])}, with {result['anchor']} at 0 and ± one standard"
        " deviation",
        "  ".join(["", f"{'Player':{width}}", f"{'Rating':>13}", *columns]),
    ]
    for player in players:
        rating = f"{player['rating']:6.1f} ± {player['uncertainty']:4.1f}"
        cells = [f"{player[key]:{len(title)}{spec}}" for title, (key, spec) in columns.items()]
        lines.append("  ".join(["", f"{player['name']:{width}}", rating, *cells]))
    return "\n".join(lines)


def format_replay_result(result: ReplayResult) -> str:
    """Return the outcome of the episode, and the file's path."""
    episode = f"Episode {result.episode} of {result.env_label}"
    return f"{episode}: {result.describe_outcome()}.\nWrote {result.path}"


def format_export_result(result: ExportResult) -> str:
    """Return the model's path, and what it plays."""
    return f"Wrote {result.path}, which plays {result.group} in {result.env_id}."
