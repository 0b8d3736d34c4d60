"""Builds the policies, worlds and sampler that a run's settings describe."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from warband.common.seeding import SeedStream, derive_seed
from warband.envs.base import BatchEnv
from warband.policies.algorithms.base import RunSettings, Sampler
from warband.policies.algorithms.registry import import_trainer_class
from warband.policies.policy import Policy
from warband.policies.population.assignment import Population
from warband.policies.rollouts.sampler import RolloutSampler
from warband.policies.threads import use_torch_threads


@contextmanager
def seed_weight_initialization(seed: int | None) -> Iterator[None]:
    """Make the weights that are initialised inside the block depend only on `seed`."""
    with use_torch_threads(1):
        torch.manual_seed(seed or 0)
        yield


def create_training_env(
    settings: RunSettings, world_indices: range, restart_key: tuple[int, ...] = ()
) -> BatchEnv:
    """Create the training worlds with the global indices `world_indices`.

    After a failure, `restart_key` has counters from which a new seed is derived, so that the
    worlds do not repeat their first episodes.
    """
    seed = settings.seed
    assert seed is not None
    if restart_key:
        seed = derive_seed(seed, SeedStream.RESTARTED_WORLDS, *restart_key)
    env: BatchEnv = settings.env.make(world_indices, seed)
    return env


def build_sampler(
    env: BatchEnv,
    world_indices: range,
    population: Population,
    policies: Mapping[str, Policy],
    settings: RunSettings,
) -> Sampler:
    """Return the sampler of `settings.algorithm`. The arguments are those of `Sampler`."""
    trainer_class = import_trainer_class(settings.algorithm.id, settings.algorithm.options)
    sampler_class = trainer_class.sampler_class or RolloutSampler
    return sampler_class(env, world_indices, population, policies, settings)
