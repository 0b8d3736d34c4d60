"""`network.share_parameters=false`: a separate network for each agent."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from warband.policies.networks.base import (
    Network,
    NetworkInput,
    NetworkOutput,
    PackedSequenceIndex,
)


class PerAgentNetwork(Network):
    """Passes the block to each agent's network, with only that agent's rows as living."""

    supports_cuda_graphs = False

    def __init__(self, build_network: Callable[[], Network], agent_count: int):
        super().__init__()
        networks = [build_network() for _ in range(agent_count)]
        self.agent_networks: Any = nn.ModuleList(networks)
        self.memory_size = networks[0].memory_size
        self.uses_state = networks[0].uses_state
        self.actor_uses_state = networks[0].actor_uses_state
        self.needs_complete_worlds = networks[0].needs_complete_worlds

    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        agent_ids = inputs.agent_ids
        row_agent_ids = agent_ids.flatten().index_select(0, inputs.living.rows)
        values = torch.zeros((), device=agent_ids.device)
        memory = inputs.memory
        outputs, row_indices = [], []
        for agent, network in enumerate(self.agent_networks):
            indices, living = _select_agent_rows(inputs, row_agent_ids, agent)
            obs = {name: part[indices] for name, part in inputs.obs.items()}
            output = network(replace(inputs, obs=obs, living=living))
            values = output.values.where(agent_ids == agent, values)
            memory = output.memory.where(agent_ids[0, ..., None] == agent, memory)
            outputs.append(output)
            row_indices.append(indices)

        def merge_rows(parts: list[Tensor]) -> Tensor:
            rows = torch.cat(parts)
            return torch.zeros_like(rows).index_copy(0, torch.cat(row_indices), rows)

        extra_outputs = {
            name: merge_rows([output.extra_outputs[name] for output in outputs])
            for name in outputs[0].extra_outputs
        }
        logits = merge_rows([output.logits for output in outputs])
        return NetworkOutput(logits, values, memory, extra_outputs)

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        for network in self.agent_networks:
            yield from network.critic_parameters()


def _select_agent_rows(
    inputs: NetworkInput, row_agent_ids: Tensor, agent: int
) -> tuple[Tensor, PackedSequenceIndex]:
    """Return the indices of `agent`'s rows among the rows of `inputs`, and their packed order."""
    living = inputs.living
    if inputs.alive_mask is None:
        is_agent = row_agent_ids == agent
        indices = is_agent.nonzero()[:, 0]
        counts = [int(step_mask.sum()) for step_mask in is_agent.split(living.counts)]
    else:  # the rows are all the slots of one step, in order
        indices = living.rows.view(inputs.shape)[0, :, agent]
        counts = [inputs.shape[1]]
    sequence_indices = indices[: counts[0]]
    return indices, PackedSequenceIndex(
        rows=living.rows[indices],
        counts=counts,
        state_indices=living.state_indices[sequence_indices],
        resets_state=living.resets_state[sequence_indices],
    )
