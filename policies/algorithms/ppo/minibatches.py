"""Prepares a rollout for an update: advantages on the device, and shuffled minibatches.

A slot is one `(time, world, agent)` entry of a rollout, and a row is a slot whose agent is alive.
A column is the sequence of slots that a minibatch keeps together: `bptt_steps` steps of one agent,
or of all the agents of one world.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warband.policies.algorithms.all_reduce import SINGLE_PROCESS, BatchPartition
from warband.policies.algorithms.ppo.hooks import Trajectories, estimate_advantages
from warband.policies.algorithms.ppo.loss import Targets
from warband.policies.algorithms.ppo.settings import PPOSettings
from warband.policies.networks.base import (
    NetworkInput,
    NetworkOutput,
    PackedSequenceIndex,
    pack_sequences,
    pad_sequences,
    round_up_size,
)
from warband.policies.policy import Policy
from warband.policies.rollouts.buffer import Rollout
from warband.policies.rollouts.frame_stack import restack_frames


class Minibatch(NamedTuple):
    inputs: NetworkInput
    targets: Targets


class MinibatchOutput(NamedTuple):
    """The result of a forward pass over a minibatch."""

    log_prob: Tensor  # [rows], of the actions in the rollout
    entropy: Tensor  # [rows]
    network_output: NetworkOutput


def evaluate_minibatch(policy: Policy, minibatch: Minibatch) -> MinibatchOutput:
    """Run `policy` on `minibatch`, and evaluate the recorded actions under its action masks."""
    outputs = policy(minibatch.inputs)
    log_prob, entropy = policy.actions.evaluate_actions(
        outputs.logits, minibatch.targets.action_mask, minibatch.targets.actions
    )
    return MinibatchOutput(log_prob, entropy, outputs)


class MinibatchIndices(NamedTuple):
    """Selects a minibatch. It is computed on the host, so that no size is read from a GPU."""

    slots: Tensor  # [steps, columns, agents] flat indices into the batch
    rows: Tensor  # [rows] flat indices into the batch
    states: Tensor  # [steps, columns] flat indices into [time, worlds]
    memories: Tensor  # [columns, agents] flat indices into the stored memory
    agent_ids: Tensor  # [columns, agents]
    living: PackedSequenceIndex
    all_agents: PackedSequenceIndex | None
    # False for padding; None if there is none.
    row_mask: Tensor | None
    column_mask: Tensor | None


class DeviceBatch(NamedTuple):
    """A batch on the device. Per-slot tensors are flat: `[time * worlds * agents, ...]`."""

    obs: dict[str, Tensor]
    state: Tensor | None
    memory: Tensor
    targets: Targets
    noise: Tensor | None

    def gather(self, indices: MinibatchIndices) -> Minibatch:
        """Return the minibatch that `indices` selects."""
        targets, slots, rows = self.targets, indices.slots, indices.rows
        inputs = NetworkInput(
            obs={name: part.index_select(0, rows) for name, part in self.obs.items()},
            living=indices.living,
            all_agents=indices.all_agents,
            agent_ids=indices.agent_ids.expand(slots.shape),
            state=None if self.state is None else _select(self.state, indices.states),
            memory=_select(self.memory, indices.memories),
            noise=None if self.noise is None else _select(self.noise, slots),
        )
        ongoing = _select(targets.ongoing, slots)
        return Minibatch(
            inputs,
            Targets(
                action_mask=targets.action_mask.index_select(0, rows),
                actions=targets.actions.index_select(0, rows),
                log_prob=targets.log_prob.index_select(0, rows),
                advantage=targets.advantage.index_select(0, rows),
                ongoing=ongoing if indices.column_mask is None else ongoing & indices.column_mask,
                value=_select(targets.value, slots),
                value_target=_select(targets.value_target, slots),
                row_mask=indices.row_mask,
                fields={name: _select(v, rows) for name, v in (targets.fields or {}).items()},
            ),
        )


def _select(flat: Tensor, index: Tensor) -> Tensor:
    return flat.index_select(0, index.flatten()).view(index.shape + flat.shape[1:])


class TrainBatch:
    """A rollout with its advantages and value targets, on the policy's device.

    With `settings.normalize_values`, the constructor also updates the policy's value normaliser.

    Args:
        rollout: This learner's rollout for `policy`.
        policy: The policy to train.
        settings: The settings of the advantages and the minibatches.
        partition: This learner's part of the batch, if several learners share it.
    """

    def __init__(
        self,
        rollout: Rollout,
        policy: Policy,
        settings: PPOSettings,
        partition: BatchPartition | None = None,
    ):
        self.rollout = rollout
        self.policy = policy
        self.settings = settings
        self.device = policy.device
        self._group = partition.group if partition else SINGLE_PROCESS
        self.device_batch, self.explained_variance = self._build_device_batch()
        self.columns = self._list_columns()
        # For each column of all learners, its index in `columns`, or -1 if another learner has it.
        self._local_indices = np.arange(self.columns.shape[1])
        if partition and self._group.is_distributed:
            self._local_indices = self._map_global_columns(partition)

    def iterate_minibatches(self, rng: np.random.Generator) -> Iterator[Minibatch]:
        """Yield the minibatches of every epoch, and then update the policy's input normalisers."""
        slots = None
        for slots in self.shuffle_minibatches(rng):
            yield self.gather(slots)
        if slots is not None:
            self.update_input_normalizers(slots)

    def shuffle_minibatches(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the slots of every epoch's minibatches. Their sizes differ by at most a column."""
        column_count = len(self._local_indices)
        if not column_count:
            return
        for _ in range(self.settings.epochs):
            shuffled = self._local_indices[rng.permutation(column_count)]
            for indices in np.array_split(shuffled, min(self.settings.minibatches, column_count)):
                yield self.columns.take(indices[indices >= 0], axis=1)

    def gather(self, slots: np.ndarray) -> Minibatch:
        """Return the minibatch whose flat slot indices are `[steps, columns, agents]`."""
        indices = self.compute_indices(slots)
        if self.device.type != "cpu":
            indices = tree_map_only(Tensor, self._to_device, indices)
        return self.device_batch.gather(indices)

    def update_input_normalizers(self, slots: np.ndarray) -> None:
        """Update the policy's input normalisers, if it has any, from one minibatch.

        A random minibatch is enough for a mean and a variance. Call this after the last gradient
        step, so that the update normalises its inputs as sampling did.
        """
        if not self.policy.obs_normalizers:
            return
        inputs = self.gather(slots).inputs
        if inputs.state is not None:  # drop the placeholder column of an empty minibatch
            inputs.state = inputs.state[:, : slots.shape[1]]
        self.policy.update_input_normalizers(inputs, self._group)

    def compute_indices(self, slots: np.ndarray, padded: bool = False) -> MinibatchIndices:
        """Return the indices of a minibatch, on the host.

        Args:
            slots: `[steps, columns, agents]` flat slot indices.
            padded: Whether to pad to one of a few shapes, which changes no gradient. The minibatch
                must then have a row for the padding to copy, because other slots may hold NaN.
        """
        rollout = self.rollout
        step_count, column_count, column_width = slots.shape
        _, world_count, agent_count = rollout.alive.shape
        if not column_count:  # other learners have all columns, but a network needs at least one
            slots = np.zeros((step_count, 1, column_width), int) + np.arange(column_width)
        if padded:  # with at least one spare column, to which the padding rows write
            padding = round_up_size(column_count + 1) - column_count
            slots = np.pad(slots, ((0, 0), (0, padding), (0, 0)), "edge")
        column_mask = np.arange(slots.shape[1])[:, None] < column_count
        first = rollout.first.take(slots)
        living = pack_sequences(rollout.alive.take(slots) & column_mask, first)
        all_agents = None
        if self.policy.network.computes_dead_agents:
            all_agents = pack_sequences(np.broadcast_to(column_mask, slots.shape), first)
        rows = slots.take(living.rows.numpy())
        row_mask = None
        if padded:
            spare_slot = column_count * column_width
            living, row_mask = pad_sequences(living, step_count, spare_slot)
            all_agents = all_agents and pad_sequences(all_agents, step_count, spare_slot)[0]
            rows = np.where(row_mask.numpy(), slots.take(living.rows.numpy()), rows[0])

        slots_per_step = world_count * agent_count
        start_step, offset = np.divmod(slots[0], slots_per_step)
        memories = start_step // rollout.sequence_length * slots_per_step + offset
        return MinibatchIndices(
            slots=torch.from_numpy(slots),
            rows=torch.from_numpy(rows),
            states=torch.from_numpy(slots[..., 0] // agent_count),
            memories=torch.from_numpy(memories),
            agent_ids=torch.from_numpy(rollout.agents.take(offset)),
            living=living,
            all_agents=all_agents,
            row_mask=row_mask,
            column_mask=None if column_mask.all() else torch.from_numpy(column_mask),
        )

    def _build_device_batch(self) -> tuple[DeviceBatch, Tensor]:
        """Return the batch, and the fraction of the returns' variance that the values explain."""
        rollout, policy, to_device = self.rollout, self.policy, self._to_device
        obs = {
            name: restack_frames(spec, to_device(rollout.obs[name]), rollout.first)
            for name, spec in policy.spec.obs_parts.items()
        }
        trajectories = Trajectories(
            obs=policy.method.spec.assemble_obs(obs),
            fields={name: to_device(values) for name, values in rollout.fields.items()},
            **{name: to_device(getattr(rollout, name)) for name in Trajectories._fields[1:-1]},
        )
        advantage = estimate_advantages(policy.method, trajectories, self.settings)
        value = trajectories.value[:-1].where(trajectories.ongoing, 0)
        returns = advantage + value

        ongoing_slots = to_device(np.flatnonzero(rollout.ongoing))
        ongoing_returns = returns.take(ongoing_slots)
        explained_variance = value.new_zeros(())
        pairs = torch.stack([advantage.take(ongoing_slots), ongoing_returns], dim=1)
        if moments := self._group.compute_moments(pairs):
            explained_variance = 1 - moments.variance[0] / moments.variance[1].clamp(min=1e-12)
        # The critic's outputs during sampling, recovered before the normaliser changes.
        old_value = policy.value_normalizer.normalize(value)
        if self.settings.normalize_values:
            policy.value_normalizer.update(ongoing_returns, self._group)

        device_batch = DeviceBatch(
            obs={name: part.flatten(0, 2) for name, part in obs.items()},
            state=None if rollout.state is None else to_device(rollout.state).flatten(0, 1),
            memory=to_device(rollout.memory).flatten(0, 2),
            targets=Targets(
                action_mask=to_device(rollout.action_mask).flatten(0, 2),
                actions=trajectories.actions.flatten(0, 2),
                log_prob=trajectories.log_prob.flatten(),
                advantage=advantage.flatten(),
                ongoing=trajectories.ongoing.flatten(),
                value=old_value.flatten(),
                value_target=policy.value_normalizer.normalize(returns).flatten(),
                fields={name: values.flatten(0, 2) for name, values in trajectories.fields.items()},
            ),
            noise=None if rollout.noise is None else to_device(rollout.noise).flatten(0, 2),
        )
        return device_batch, explained_variance

    def _list_columns(self) -> np.ndarray:
        """Return `[steps, columns, agents]` slot indices of the columns with an ongoing return."""
        ongoing, step_count = self.rollout.ongoing, self.rollout.sequence_length
        column_width = ongoing.shape[2] if self.policy.network.needs_complete_worlds else 1
        shape = (len(ongoing) // step_count, step_count, -1, column_width)
        sequences = np.arange(ongoing.size).reshape(shape)
        slots = sequences.swapaxes(0, 1).reshape(step_count, -1, column_width)
        return slots.compress(ongoing.take(slots).any(axis=(0, 2)), axis=1)

    def _map_global_columns(self, partition: BatchPartition) -> np.ndarray:
        """Order all learners' columns as a single learner would, to get the same minibatches."""
        rollout = self.rollout
        step, world, agent = np.unravel_index(self.columns[0, :, 0], rollout.alive.shape)
        shape = (len(rollout.memory), partition.total_world_count, self.policy.spec.agents)
        local_ids = np.ravel_multi_index(
            (step // rollout.sequence_length, partition.world_indices[world], agent), shape
        )
        is_local = np.zeros(prod(shape), np.uint8)
        is_local[local_ids] = 1
        global_ids = np.flatnonzero(self._group.sum(self._to_device(is_local)).cpu().numpy())
        local_indices = np.full(len(global_ids), -1)
        local_indices[global_ids.searchsorted(local_ids)] = np.arange(len(local_ids))
        return local_indices

    def _to_device(self, array: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(array, device=self.device)
