"""Exports a policy's greedy step to ONNX. docs/export.md lists the model's inputs and outputs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from warband.policies.agent_rows import AllRows
from warband.policies.policy import Policy, TensorInput

OPSET_VERSION = 18
EXAMPLE_WORLD_COUNT = 3  # torch.export would treat a dimension of size 0 or 1 as a constant


class GreedyStep(nn.Module):
    """Adapts `Policy.step` to the named inputs and outputs of the ONNX model."""

    def __init__(self, policy: Policy, action_starts: Sequence[int] = ()):
        """`action_starts` has the value of each head's first action, if any of them is not 0."""
        super().__init__()
        self.policy = policy
        self.action_starts = torch.tensor(action_starts) if any(action_starts) else None
        self.obs_input_names = {
            part: "obs" if part == "obs" else f"obs.{part}" for part in policy.env_spec.obs_parts
        }
        self.has_memory = policy.create_initial_memory(1).numel() > 0
        self.output_names = ["actions", "logits"] + (["next_memory"] if self.has_memory else [])

    def create_example_inputs(self, world_count: int) -> dict[str, Tensor]:
        """Return a tensor for each input that the policy needs, for `world_count` worlds."""
        spec = self.policy.env_spec
        network = self.policy.network
        shape = (world_count, spec.agents)
        inputs = {}
        for name, part in spec.obs_parts.items():
            dtype = getattr(torch, part.dtype)
            inputs[self.obs_input_names[name]] = torch.zeros(*shape, *part.shape, dtype=dtype)
        if spec.heads:
            inputs["action_mask"] = torch.ones(*shape, sum(spec.heads), dtype=torch.bool)
        inputs["alive"] = torch.ones(shape, dtype=torch.bool)
        if self.has_memory:
            inputs["first"] = torch.ones(shape, dtype=torch.bool)
            inputs["memory"] = self.policy.create_initial_memory(world_count)
        if network.noise_size:
            inputs["noise"] = torch.full((*shape, network.noise_size), 0.5)
        if network.actor_uses_state and spec.state:
            dtype = getattr(torch, spec.state.dtype)
            inputs["state"] = torch.zeros(world_count, *spec.state.shape, dtype=dtype)
        return inputs

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """Return a tensor for each of `output_names`."""
        policy = self.policy
        alive = inputs["alive"]
        mask = inputs.get("action_mask")
        if self.has_memory:
            first, memory = inputs["first"], inputs["memory"]
        else:  # placeholders, which no output depends on
            first, memory = alive, alive[..., None][..., :0].float()
        tensor_input = TensorInput(
            obs={part: inputs[name] for part, name in self.obs_input_names.items()},
            state=inputs.get("state"),
            alive=alive,
            first=first,
            agent_indices=torch.arange(policy.spec.agents),
            noise=inputs.get("noise"),
            rows=AllRows(alive, first),
        )
        output = policy.step(tensor_input, mask, memory, compute_values=False)

        actions = output.actions
        logits = output.logits.unflatten(0, alive.shape)
        if policy.spec.bounds:
            actions = policy.actions.to_env_actions(actions)
        else:
            logits = policy.actions.mask_logits(logits, mask)
        if self.action_starts is not None:
            actions = actions + self.action_starts
        return (actions, logits, output.memory) if self.has_memory else (actions, logits)


@torch.no_grad()
def export_to_onnx(
    policy: Policy, metadata: Mapping[str, Any], world_count: int | None = None
) -> bytes:
    """Return the serialized ONNX model of `policy`'s greedy step.

    Args:
        policy: The policy to export.
        metadata: Stored in the model as JSON values. Its `action_starts` are added to the actions.
        world_count: A fixed batch size, or None for a model that accepts any.

    Raises:
        torch.onnx.OnnxExporterError: The network cannot be exported.
    """
    step = GreedyStep(policy, metadata.get("action_starts", ())).eval()
    inputs = step.create_example_inputs(world_count or EXAMPLE_WORLD_COUNT)
    dynamic_shapes = None
    if world_count is None:
        world_dimension = torch.export.Dim("worlds")
        dynamic_shapes = {"inputs": {name: {0: world_dimension} for name in inputs}}
    program = torch.onnx.export(
        step,
        (),
        kwargs={"inputs": inputs},
        input_names=list(inputs),
        output_names=step.output_names,
        dynamic_shapes=dynamic_shapes,
        opset_version=OPSET_VERSION,
        dynamo=True,
        verbose=False,
    )
    assert program
    graph = program.model.graph
    has_fixed_batch = any(value.shape and value.shape.is_static(0) for value in graph.inputs)
    if world_count is None and has_fixed_batch:
        raise torch.onnx.OnnxExporterError("its code fixes the number of rows, as len() does.")
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    return bytes(program.model_proto.SerializeToString())
