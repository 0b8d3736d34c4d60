"""Adapts a user's plain torch module to the `Network` interface. See docs/extending.md."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.specs import ArraySpec, GroupSpec
from warband.policies.last_step import LAST_STEP
from warband.policies.networks.base import (
    Network,
    NetworkInput,
    NetworkOutput,
    PackedSequenceIndex,
)
from warband.policies.networks.layers import gather_initial_state, scatter_final_state

OPTIONAL_ARGUMENTS = ("agent", "state", "memory")
PROBE_TEAM_COUNT = 4
PROBE_NOISE_STD = 0.05

Tensors = dict[str, Tensor]


class CustomModuleAdapter(Network):
    """Calls the module on the rows of living agents; a recurrent module, once per time step."""

    supports_cuda_graphs = False

    def __init__(self, spec: GroupSpec, build_module: Callable[[GroupSpec], nn.Module]):
        super().__init__()
        self._input_parts = spec.obs_parts
        # A plain array observation stays one array when `network.last_step` extends it.
        self._concatenates_last_step = spec.obs_parts.keys() == {"obs", LAST_STEP}
        if self._concatenates_last_step:
            spec = spec.model_copy(update={"obs": ArraySpec(shape=(spec.obs_size,))})
        self.spec = spec
        self.module = build_module(spec)
        self.class_name = type(self.module).__name__
        self.dead_value = nn.Parameter(torch.zeros(spec.agents))
        self._argument_names = _get_optional_argument_names(self.module)
        self.uses_state = self.actor_uses_state = "state" in self._argument_names
        self.memory_size = getattr(self.module, "memory_size", 0)
        if self.uses_state and spec.state is None:
            raise ConfigError(
                f"{self.class_name}.forward takes a state, and this environment has none."
            )
        if bool(self.memory_size) != ("memory" in self._argument_names):
            raise ConfigError(
                f"{self.class_name} must have both memory_size and memory, or neither."
            )

    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        if self.module.training != torch.is_grad_enabled():  # for dropout and batch normalization
            self.module.train(torch.is_grad_enabled())
        living = inputs.living
        agent_ids = inputs.agent_ids.flatten()
        arguments = {"agent": agent_ids.index_select(0, living.rows)}
        if inputs.state is not None:
            columns = living.rows // inputs.shape[2]
            arguments["state"] = inputs.state.flatten(0, 1).index_select(0, columns)

        if self.memory_size:
            outputs, memory = self._unroll_module(inputs.obs, arguments, living, inputs.memory)
        else:
            outputs, memory = self._call_module(inputs.obs, arguments), inputs.memory
        values = self.dead_value.index_select(0, agent_ids)
        values = values.index_copy(0, living.rows, outputs.pop("value"))
        return NetworkOutput(outputs.pop("logits"), values.view(inputs.shape), memory, outputs)

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        yield self.dead_value
        if isinstance(critic := getattr(self.module, "critic", None), nn.Module):
            yield from critic.parameters()

    @torch.no_grad()
    def check_rows_are_independent(self) -> None:
        """Raise ConfigError if a row's outputs depend on another row's inputs.

        The probe runs in evaluation mode, which allows batch normalization, and with perturbed
        parameters, so that a layer that is initialized to zero hides no dependency.
        """
        initial_state = {name: value.clone() for name, value in self.module.state_dict().items()}
        try:
            with torch.random.fork_rng(devices=[]):
                mixes_rows = self._detect_row_mixing()
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            if isinstance(error, ConfigError):
                raise
            return  # the module rejects random observations; training reports any real error
        finally:
            self.module.load_state_dict(initial_state)
        if mixes_rows:
            raise ConfigError(
                f"{self.class_name}.forward mixes its rows: one row's output depends on other rows."
                " Rows must be independent, because dead agents have none and the update shuffles"
                " them. For communication between agents, use network.id=fcmnet."
            )

    def _detect_row_mixing(self) -> bool:
        """Perturb the parameters, and return whether changing some rows changes the others."""
        torch.manual_seed(0)
        for parameter in self.module.eval().parameters():
            if parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter), alpha=PROBE_NOISE_STD)
        is_first_row = torch.arange(PROBE_TEAM_COUNT * self.spec.agents) == 0
        expected = self._run_probe(torch.zeros_like(is_first_row))
        for is_changed in (is_first_row, ~is_first_row):
            actual = self._run_probe(is_changed)
            if not torch.allclose(
                actual[~is_changed], expected[~is_changed], rtol=1e-5, atol=1e-6, equal_nan=True
            ):
                return True
        return False

    def _run_probe(self, is_inverted: Tensor) -> Tensor:
        """Return `[rows, outputs]` for fixed random bits, flipped in the `is_inverted` rows."""
        torch.manual_seed(0)
        row_count = len(is_inverted)

        def sample_bits(part: ArraySpec) -> Tensor:
            bits = (torch.rand(row_count, part.size) < 0.5) ^ is_inverted[:, None]
            dtype = torch.float32 if part.image else getattr(torch, part.dtype)
            return bits.to(dtype).view(row_count, *part.shape)

        obs = {name: sample_bits(part) for name, part in self._input_parts.items()}
        arguments = {
            "agent": torch.arange(row_count) % self.spec.agents,
            "memory": sample_bits(ArraySpec(shape=(self.memory_size,))),
        }
        if self.spec.state:
            arguments["state"] = sample_bits(self.spec.state)
        outputs = self._call_module(obs, arguments)
        tensors = [outputs[name] for name in ("logits", "value", "memory") if name in outputs]
        return torch.cat([tensor.reshape(row_count, -1).float() for tensor in tensors], dim=1)

    def _unroll_module(
        self, obs: Tensors, arguments: Tensors, packed: PackedSequenceIndex, memory: Tensor
    ) -> tuple[Tensors, Tensor]:
        """Call the module for each time step of `packed`. Return its outputs and the memory."""
        state = gather_initial_state(packed, memory)
        step_outputs = []
        start = 0
        for count in packed.counts:
            rows = slice(start, start + count)
            start += count
            step_obs = {name: part[rows] for name, part in obs.items()}
            step_arguments = {name: values[rows] for name, values in arguments.items()}
            outputs = self._call_module(step_obs, step_arguments | {"memory": state[:count]})
            state = outputs.pop("memory")
            step_outputs.append(outputs)
        if len(step_outputs) == 1:
            memory = scatter_final_state(packed, memory, state)
        names = step_outputs[0]
        return {name: torch.cat([step[name] for step in step_outputs]) for name in names}, memory

    def _call_module(self, obs: Tensors, arguments: Tensors) -> Tensors:
        """Call the module with the `arguments` that it declares, and validate its outputs."""
        row_count = arguments["agent"].shape[0]
        if self._concatenates_last_step:
            obs = {"obs": torch.cat([obs["obs"].flatten(1), obs[LAST_STEP]], dim=1)}
        expected_shapes = {"logits": (row_count, self.spec.output_size), "value": (row_count,)}
        if self.memory_size:
            expected_shapes["memory"] = (row_count, self.memory_size)
        declared_arguments = {name: arguments[name] for name in self._argument_names}
        result: Any = self.module(self.spec.assemble_obs(obs), **declared_arguments)
        if isinstance(result, tuple | list) and len(result) == len(expected_shapes):
            result = dict(zip(expected_shapes, result, strict=True))
        if not (isinstance(result, Mapping) and result.keys() >= expected_shapes.keys()):
            raise ConfigError(
                f"{self.class_name}.forward must return {', '.join(expected_shapes)}."
            )
        outputs = dict(result)
        if outputs["value"].numel() == row_count:
            outputs["value"] = outputs["value"].reshape(row_count)
        for name, expected_shape in expected_shapes.items():
            if (shape := tuple(outputs[name].shape)) != expected_shape:
                raise ConfigError(
                    f"{self.class_name}.forward gave {name} of shape {shape}, not {expected_shape}."
                )
        return outputs


def _get_optional_argument_names(module: nn.Module) -> set[str]:
    """Return the `OPTIONAL_ARGUMENTS` that `module.forward` declares. It may require no others."""
    signature = inspect.signature(module.forward)
    names = signature.parameters.keys() & OPTIONAL_ARGUMENTS
    try:
        signature.bind(None, **dict.fromkeys(names))
    except TypeError as error:
        raise ConfigError(
            f"cannot call {type(module).__name__}.forward: {error}. Its first argument is the"
            f" observation, and the others can be {', '.join(OPTIONAL_ARGUMENTS)}."
        ) from None
    return names
