"""Plays complete episodes without training, and records them."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from warband.common.errors import ConfigError
from warband.envs.base import Arrays, BatchEnv
from warband.envs.registry import format_env_label, get_render_options, make
from warband.policies.policy import Policy
from warband.policies.population.assignment import Population
from warband.policies.population.settings import PopulationSpec
from warband.policies.results import INDEX_COLUMNS, Results, count_rows, select_rows
from warband.policies.rollouts.controllers import AgentController, PolicyController
from warband.policies.rollouts.stepper import EnvStepper
from warband.policies.threads import use_torch_threads

if TYPE_CHECKING:
    from warband.envs.rendering.recording import EpisodeRecording

MAX_EPISODE_STEPS = 1_000_000


class EvaluationProgress(NamedTuple):
    """The state of an unfinished evaluation."""

    finished_episodes: int
    steps: int  # of the current batch of episodes


# Yields after each step, and returns the results.
Evaluation = Generator[EvaluationProgress, None, Results]


def evaluate_population(
    population: Population,
    policies: Mapping[str, Policy],
    episodes: range,
    seed: int,
    rotate: bool = False,
) -> Results:
    """Play `episodes` and return their results. See `start_evaluation` for the arguments."""
    return run_evaluation(start_evaluation(population, policies, episodes, seed, rotate))


def start_evaluation(
    population: Population,
    policies: Mapping[str, Policy],
    episodes: range,
    seed: int,
    rotate: bool = False,
) -> Evaluation:
    """Return an evaluation in new environments, for `run_evaluation` or `advance_evaluation`.

    Args:
        population: The players and the environment.
        policies: The policy of each trainable player, by name.
        episodes: The episodes' indices. Episode i is the first episode of world i.
        seed: Seeds the environments and the action noise.
        rotate: Whether players' agents differ from world to world.
    """
    spec = population.spec
    create_env = partial(_create_evaluation_env, spec)
    create_controllers = partial(population.create_evaluation_controllers, policies, rotate=rotate)
    return play_episodes(create_env, create_controllers, episodes, seed, spec.eval_world_count)


def play_episodes(
    create_env: Callable[[range, int], BatchEnv],
    create_controllers: Callable[[range], Mapping[str, AgentController]],
    episodes: range,
    seed: int,
    batch_size: int,
) -> Evaluation:
    """Play `episodes`, yield the progress after each step, and return the results.

    Args:
        create_env: Returns an environment, given its worlds' global indices and `seed`.
        create_controllers: Returns the controllers by name, given the worlds' global indices.
        episodes: The episodes' indices. Episode i is the first episode of world i, because the
            first N episodes to finish in a batch would be biased towards short ones.
        seed: Seeds the environments and the action noise.
        batch_size: The number of worlds that are stepped together.
    """
    batch_results = []
    for offset in range(0, len(episodes), batch_size):
        worlds = episodes[offset : offset + batch_size]
        with closing(create_env(worlds, seed)) as env:
            stepper = _create_stepper(env, create_controllers(worlds), worlds, seed)
            finished_count = offset
            step_results = []
            for step_count, results in enumerate(iterate_first_episodes(stepper), 1):
                finished_count += count_rows(next(iter(results.episodes.values())))
                step_results.append(results)
                yield EvaluationProgress(finished_count, step_count)
            batch_results.append(stepper.split_by_player(Results.join(step_results)))
    return Results.join(batch_results)


def advance_evaluation(
    evaluation: Evaluation, timeout_seconds: float
) -> Results | EvaluationProgress:
    """Step `evaluation` at least once, and then until it ends or `timeout_seconds` have passed.

    Returns:
        The results if it has ended, and otherwise its progress.
    """
    deadline = monotonic() + timeout_seconds
    try:
        while True:
            progress = next(evaluation)
            if monotonic() >= deadline:
                return progress
    except StopIteration as stop:
        return cast(Results, stop.value)


def run_evaluation(
    evaluation: Evaluation, on_progress: Callable[[EvaluationProgress], None] = lambda _: None
) -> Results:
    """Run `evaluation` to its end, call `on_progress` after each step, and return the results."""
    while isinstance(status := advance_evaluation(evaluation, 0), EvaluationProgress):
        on_progress(status)
    return status


def record_population_episode(
    population: Population, policies: Mapping[str, Policy], episode: int, seed: int, max_steps: int
) -> "EpisodeRecording":
    """Record up to `max_steps` of the episode that `start_evaluation` plays at index `episode`."""
    spec = population.spec
    worlds = range(episode, episode + 1)
    controllers = population.create_evaluation_controllers(policies, worlds)
    env = _create_evaluation_env(spec, worlds, seed, **get_render_options(spec.env_id))
    with closing(env):
        recording = record_episode(env, controllers, episode, seed, max_steps)
    recording.title = format_env_label(spec.env_id)
    return recording


@use_torch_threads(1)  # one world is too little work for several threads
def record_episode(
    env: BatchEnv,
    controllers: Mapping[str, AgentController],
    episode: int,
    seed: int,
    max_steps: int,
) -> "EpisodeRecording":
    """Record up to `max_steps` of the episode that `play_episodes` plays at index `episode`.

    `env` and `controllers` must have been created for that one world.
    """
    from warband.envs.rendering.recording import create_recording

    owners = {
        (controller.assignment.group, agent): name
        for name, controller in controllers.items()
        for agent in controller.assignment.agents[0].tolist()
    }
    recording = create_recording(env, owners)
    env.frame_callback = recording.capture_frame
    stepper = _create_stepper(env, controllers, range(episode, episode + 1), seed)
    recording.capture_frame()
    for step_count, results in enumerate(islice(iterate_first_episodes(stepper), max_steps), 1):
        if finished := next(filter(count_rows, results.episodes.values()), None):
            recording.outcome = {
                key: values[0].item()
                for key, values in finished.items()
                if key not in INDEX_COLUMNS
            }
        elif len(recording.frames) == step_count:  # the environment does not call `show_watcher`
            recording.capture_frame()
    return recording


def iterate_first_episodes(stepper: EnvStepper) -> Iterator[Results]:
    """Step until every world has finished an episode, and yield each step's results from those.

    Raises:
        ConfigError: A world has not finished after `MAX_EPISODE_STEPS`.
    """
    unfinished = {group: np.ones(stepper.env.worlds, bool) for group in stepper.env.groups}

    def select_first_episodes(group: str, table: Arrays) -> Arrays:
        return select_rows(table, unfinished[group][table["world"]])

    for step_index in range(MAX_EPISODE_STEPS):
        noise = stepper.draw_noise(step_index, 1)
        results = stepper.advance(noise, 0).map_tables(select_first_episodes)
        yield results
        for group, episodes in results.episodes.items():
            unfinished[group][episodes.get("world", [])] = False
        if not any(world_mask.any() for world_mask in unfinished.values()):
            return
    raise ConfigError(f"a world reported no finished episode in {MAX_EPISODE_STEPS:,} steps.")


def _create_evaluation_env(
    spec: PopulationSpec, worlds: range, seed: int, **extra_options: Any
) -> BatchEnv:
    options = {**spec.env_options, **extra_options}
    env = make(spec.env_id, len(worlds), seed, worlds.start, **options)
    env.prepare_evaluation(spec.eval_max_episode_steps)
    return env


def _create_stepper(
    env: BatchEnv, controllers: Mapping[str, AgentController], worlds: range, seed: int
) -> EnvStepper:
    """Return a stepper whose `env` uses the normalization statistics of the first policy."""
    policies = [c.policy for c in controllers.values() if isinstance(c, PolicyController)]
    env.set_statistics(policies[0].env_statistics if policies else {}, frozen=True)
    return EnvStepper(env, controllers, worlds, seed)
