"""A real sampler and real trainers, called directly, without Ray or RLlib."""

from functools import reduce

import numpy as np
import torch

from warband.policies.algorithms.factory import (
    build_sampler,
    create_training_env,
    seed_weight_initialization,
)
from warband.policies.algorithms.multi_policy import MultiPolicyTrainer
from warband.policies.algorithms.ppo.minibatches import TrainBatch, evaluate_minibatch
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.evaluation import evaluate_population
from warband.policies.policy import Policy
from warband.policies.population.assignment import Population
from warband.policies.process_setup import configure_malloc, set_deterministic
from warband.policies.results import summarize_results
from warband.policies.rollouts.buffer import Rollout
from warband.policies.threads import use_torch_threads
from warband.tune_configs.loader import apply_changes
from warband.tune_configs.validation import validate_settings

SMALL_FCMNET = {"id": "fcmnet", "encoder": 16, "critic_encoder": 12, "channel": 8, "memory": 6}
NETWORKS = {
    "mlp-obs": {"id": "mlp", "hidden": [8], "critic": "obs"},
    "mlp-state": {"id": "mlp", "hidden": [8], "critic": "state"},
    "mlp-obs_state": {"id": "mlp", "hidden": [8], "critic": "obs_state"},
    "mlp-normalized": {"id": "mlp", "hidden": [8], "critic": "obs_state", "normalize_inputs": True},
    "gru-last_step": {"id": "gru", "hidden": [8], "memory": 6, "last_step": True},
    "lstm-shared": {"id": "lstm", "hidden": [8], "memory": 6, "critic": "shared"},
    "lstm-obs_state": {"id": "lstm", "hidden": [8], "memory": 6, "critic": "obs_state"},
    "gru-state": {"id": "gru", "hidden": [8], "memory": 6, "critic": "state"},
    "fcmnet": SMALL_FCMNET,
}
SMALL_NMMO = {
    "env": {"id": "nmmo", "worlds": 1, "map_size": "small", "players": 12, "maps": 2}
    | {"horizon": 30, "respawn": True, "death_penalty": 1},
    "network": {"id": "nmmo", "embedding": 8, "hidden": 12},
    "rollout_length": 36,
}
DEFAULT_SETTINGS = {
    "seed": 3,
    "env": {"id": "toy_envs:RandomLifecycleEnv", "worlds": 5},
    "rollout_length": 12,
    "bptt_steps": 4,
    "epochs": 1,
    "minibatches": 3,
    "lag": 0,
}


def build_settings(changes=(), base=DEFAULT_SETTINGS):
    """Return the settings `base` with `changes`. The device is the CPU unless they name another."""
    layers = [{"learners.device": "cpu"}, base, dict(changes)]
    return validate_settings(reduce(apply_changes, layers, {}))


class TrainingHarness:
    """Alternates sampling and updates at lag 0.

    Args:
        changes: Settings that override `base`.
        base: Settings, as a dict.
        device: The trainers' torch device. By default it follows `learners.device`.
        world_indices: The sampler's worlds. By default it has all of them.

    Attributes:
        trainers: The `MultiPolicyTrainer`.
        trainer: The first policy's trainer.
        policy: The first policy, as its trainer has it.
        updates: The number of samples collected so far.
    """

    def __init__(self, changes=(), base=DEFAULT_SETTINGS, device=None, world_indices=None):
        self.settings = settings = build_settings(changes, base)
        set_deterministic(settings.deterministic)
        configure_malloc()
        self.world_indices = world_indices or range(settings.env.worlds)
        self.env = None
        self.restart_sampler()
        with seed_weight_initialization(settings.seed):
            policies = self._build_policies()
        device = device or ("cuda" if settings.learners.device == "gpu" else "cpu")
        self.trainers = MultiPolicyTrainer(policies, settings, torch.device(device))
        self.trainer = next(iter(self.trainers.trainers.values()))
        self.policy = self.trainer.policy
        self.updates = 0

    def restart_sampler(self):
        """Replace the worlds and the sampler, as a resumed run does."""
        if self.env:
            self.env.close()
        settings = self.settings
        self.env = create_training_env(settings, self.world_indices)
        self.population = Population(settings.build_population_spec(), self.env.groups)
        self.sampler = build_sampler(
            self.env, self.world_indices, self.population, self._build_policies(), settings
        )

    @property
    def weights(self):
        return self.trainers.get_weights()

    def perturb_weights(self):
        """Add noise: a new policy is nearly uniform for any input, which would hide bugs."""
        generator = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for parameter in self.policy.parameters():
                parameter += 0.3 * torch.randn(parameter.shape, generator=generator)
        return self

    def sample(self):
        self.updates += 1
        return self.sampler.collect(self.weights, self.updates - 1)

    def collect_rollout(self):
        return Rollout.concatenate(list(self.sample().rollouts.values()))

    def update(self, sample=None, progress=0.0):
        """Train on `sample`, or a new one, and return the report with the new `weights`."""
        samples = [sample or self.sample()]
        report = self.trainers.update(samples, self.updates, progress)
        return report | {"weights": report["state"].weights}

    def build_minibatches(self, rollout):
        batch = TrainBatch(rollout, self.policy, self.settings)
        all_slots = batch.shuffle_minibatches(np.random.default_rng(0))
        return [batch.gather(slots) for slots in all_slots]

    def forward(self, minibatch):
        log_prob, entropy, outputs = evaluate_minibatch(self.policy, minibatch)
        return {
            "action_logp": log_prob,
            "entropy": entropy,
            "vf_preds": outputs.values,
            "outputs": outputs,
        }

    @use_torch_threads(1)
    def play_episodes(self, episodes, seed):
        """Return the `Results` of the evaluation episodes whose indices are `episodes`."""
        weights = self.weights
        for name, policy in self.sampler.policies.items():
            policy.set_weights(weights[name])
        population = self.population.for_evaluation()
        return evaluate_population(population, self.sampler.policies, episodes, seed)

    def evaluate(self):
        return summarize_results(self.play_episodes(range(self.settings.eval.episodes), seed=99))

    def _build_policies(self):
        network, method = self.settings.network.model_dump(), self.settings.method.model_dump()
        return {
            name: Policy(self.env.groups[group], network, method)
            for name, group in self.population.trainable_groups.items()
        }


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(
        np.array_equal(first[policy][name], second[policy][name])
        for policy in first
        for name in first[policy]
    )


def save_checkpoint(harness, directory):
    """Save `harness`'s weights as a snapshot in `directory`, and return that."""
    groups = harness.env.groups
    Checkpoint(
        settings=harness.settings.model_dump(mode="json"),
        groups=groups,
        policies={name: name for name in groups},
        rules_version=0,
        counters={},
        weights=harness.weights,
        optimizer={},
        sampling_weights={},
        worlds={},
    ).save(directory)
    return directory
