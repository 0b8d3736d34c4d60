"""Compares the batched networks with simple loops over torch's own cells."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from network_helpers import (
    assert_outputs_and_gradients_close,
    call_torch_cell,
    perturb_parameters,
    step_reference_lstm,
)

from warband.envs import ArraySpec, GroupSpec, make
from warband.policies.agent_rows import AllRows
from warband.policies.networks.base import NetworkInput, pack_sequences
from warband.policies.networks.layers import GRU, LSTM
from warband.policies.networks.pointer_head import PointerHead
from warband.policies.policy import Policy, PolicyInput, TensorInput
from warband.tune_configs import load_settings

SMALL_FCMNET = {"id": "fcmnet", "encoder": 16, "critic_encoder": 12, "channel": 8, "memory": 6}


def step_reference_layer(layer, x, state):
    if isinstance(layer, LSTM):
        return step_reference_lstm(layer.weight_ih, layer.weight_hh, layer.bias, x, state)
    weights = (layer.weight_ih, layer.weight_hh, layer.input_bias, layer.output_bias)
    return call_torch_cell(torch.nn.GRUCell, *weights, x, state)


@pytest.mark.parametrize("layer_class", [LSTM, GRU])
@given(seed=st.integers(0, 10_000), step_count=st.integers(1, 7), slot_count=st.integers(1, 5))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_packed_layer_backpropagates_through_time(layer_class, seed, step_count, slot_count):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    layer = perturb_parameters(layer_class(3, 4))
    present = rng.random((step_count, slot_count, 1)) < 0.7
    present[0, 0] = True
    first = present & (rng.random(present.shape) < 0.3)
    x = torch.randn(step_count * slot_count, 3, requires_grad=True)
    memory = torch.randn(slot_count, 1, layer.size)

    outputs_by_row = {}
    states = list(memory[:, 0])
    for t, slot, _ in np.argwhere(present):
        row = t * slot_count + slot
        previous_state = torch.zeros(layer.size) if first[t, slot, 0] else states[slot]
        states[slot] = step_reference_layer(layer, x[row], previous_state)
        outputs_by_row[row] = states[slot][: layer.width]

    packed = pack_sequences(present, first)
    assert sorted(packed.rows.tolist()) == sorted(outputs_by_row)
    expected = torch.stack([outputs_by_row[row] for row in packed.rows.tolist()])
    actual, _ = layer(x[packed.rows], packed, memory)
    assert_outputs_and_gradients_close(actual, expected, [x, *layer.parameters()])


def step_reference_tower(tower, team_inputs, memories):
    """Run one step of one team. Return the agents' stacked outputs and memories."""
    agent_count = len(team_inputs)
    channels = tower.channels
    encoded = [torch.relu(tower.encoder[0](x)) for x in team_inputs]
    messages = [[] for _ in range(agent_count)]
    for k in range(agent_count):
        state = torch.zeros(2 * channels.weight_hh.shape[2])
        weights = (channels.weight_ih[k], channels.weight_hh[k], channels.bias[k])
        for agent in [other for other in range(agent_count) if other != k] + [k]:
            state = step_reference_lstm(*weights, encoded[agent], state)
            messages[agent].append(state.chunk(2)[0])
    outputs, next_memories = [], []
    for agent in range(agent_count):
        memory = step_reference_layer(tower.memory, encoded[agent], memories[agent])
        outputs.append(tower.head(torch.cat([*messages[agent], memory.chunk(2)[0]])))
        next_memories.append(memory)
    return torch.stack(outputs), torch.stack(next_memories)


@pytest.mark.parametrize(("team_size", "team_count"), [(1, 1), (2, 1), (5, 1), (8, 1), (3, 2)])
@pytest.mark.parametrize("step_count", [1, 3])
def test_fcmnet_matches_loop_over_channels_and_agents(team_size, team_count, step_count):
    torch.manual_seed(team_size)
    rng = np.random.default_rng(team_size)
    world_count = 2
    spec = GroupSpec(
        agents=team_size * team_count,
        obs=ArraySpec(shape=(4,)),
        state=ArraySpec(shape=(3,)),
        heads=(6,),
        teams=np.repeat(range(team_count), team_size).tolist(),
    )
    network = perturb_parameters(Policy(spec, SMALL_FCMNET).network)
    shape = (step_count, world_count, spec.agents)
    alive = rng.random(shape) < 0.8
    first = alive & (rng.random(shape) < 0.3)
    obs = torch.randn(*shape, 4)
    state = torch.randn(step_count, world_count, 3)
    memory = torch.randn(world_count, spec.agents, network.memory_size)

    logits = torch.zeros(*shape, 6)
    values = torch.zeros(shape)
    for world, team in np.ndindex(world_count, team_count):
        members = slice(team * team_size, (team + 1) * team_size)
        actor_memory, critic_memory = memory[world, members].chunk(2, dim=1)
        for t in range(step_count):
            index = (t, world, members)
            continues = torch.tensor(~first[index])[:, None]
            x = obs[index] * torch.tensor(alive[index])[:, None]
            logits[index], actor_memory = step_reference_tower(
                network.actor, x, actor_memory * continues
            )
            x = torch.cat([x, state[t, world].expand(team_size, 3)], dim=1)
            team_values, critic_memory = step_reference_tower(
                network.critic, x, critic_memory * continues
            )
            values[index] = team_values[:, 0]

    living = pack_sequences(alive, first)
    inputs = NetworkInput(
        obs={"obs": obs.flatten(0, 2)[living.rows]},
        living=living,
        all_agents=pack_sequences(np.ones_like(alive), first),
        agent_ids=torch.arange(spec.agents).expand(shape),
        state=state,
        memory=memory,
    )
    output = network(inputs)
    actual = torch.cat([output.logits.flatten(), output.values.flatten()])
    expected = torch.cat([logits.flatten(0, 2)[living.rows].flatten(), values.flatten()])
    assert_outputs_and_gradients_close(actual, expected, network.parameters())


def test_published_fcmnet_has_published_parameter_counts():
    network_settings = load_settings("fcmnet-5m6m").network.model_dump()
    policy = Policy(make("smac/5m_vs_6m").spec, network_settings)

    def count_tower_parameters(input_size, encoder_width, output_size):
        lstm_count = 6  # five channels and the memory, each of width 64
        encoder = (input_size + 1) * encoder_width
        lstms = lstm_count * (encoder_width + 64 + 1) * 4 * 64
        return encoder + lstms + (lstm_count * 64 + 1) * output_size

    counts = {
        role: sum(parameter.numel() for parameter in parameters)
        for role, parameters in policy.get_parameters_by_role().items()
    }
    assert counts == {
        "actor": count_tower_parameters(55, 128, 12),
        "critic": count_tower_parameters(153, 256, 1),
    }
    for bias in (policy.network.actor.memory.bias, *policy.network.critic.channels.bias):
        assert bias.flatten().tolist() == [0] * 64 + [1] * 64 + [0] * 128


def test_fcmnet_rejects_unequal_teams():
    spec = GroupSpec(agents=3, obs=ArraySpec(shape=(1,)), heads=(2,), teams=(0, 0, 1))
    with pytest.raises(ValueError, match="teams of one size"):
        Policy(spec, {"id": "fcmnet"})


def test_pointer_head_logits_follow_set_elements():
    torch.manual_seed(0)
    head = perturb_parameters(PointerHead(5, 4, head_sizes=(2, 4), heads_by_set={"items": (1,)}))
    features = torch.randn(6, 5)
    keys = torch.randn(6, 3, 4)
    logits = head(features, {"items": keys})
    permuted = head(features, {"items": keys[:, [2, 0, 1]]})
    # Two categorical logits, one for each of the three elements, and one for selecting none.
    torch.testing.assert_close(permuted, logits[:, [0, 1, 4, 2, 3, 5]])
    assert head(features, {"items": torch.randn(6, 7, 4)}).shape == (6, 10)


@pytest.mark.parametrize(
    "network_settings",
    [
        {"id": "mlp", "hidden": [8], "last_step": True},
        {"id": "lstm", "hidden": [8], "memory": 6, "share_parameters": False},
        SMALL_FCMNET | {"last_step": True},
    ],
    ids=lambda network_settings: network_settings["id"],
)
def test_step_on_all_rows_matches_step_on_living_rows(network_settings):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    spec = GroupSpec(agents=3, obs=ArraySpec(shape=(4,)), heads=(3, 2))
    policy = perturb_parameters(Policy(spec, network_settings))
    alive = rng.random((8, 3)) < 0.7
    first = alive & (rng.random(alive.shape) < 0.3)
    obs = rng.random((8, 3, 4), np.float32)
    obs[~alive] = np.nan
    mask = np.ones((8, 3, 5), bool)
    noise = rng.random((8, 3, 2), np.float32)
    memory = torch.randn_like(policy.create_initial_memory(8))

    policy_input = PolicyInput({"obs": obs}, None, alive, first)
    expected = policy.act(policy_input, mask, memory, noise, compute_values=False)
    obs, alive, first, mask, noise = map(torch.from_numpy, (obs, alive, first, mask, noise))
    rows = AllRows(alive, first)
    inputs = TensorInput({"obs": obs}, None, alive, first, torch.arange(3), None, rows)
    actual = policy.step(inputs, mask, memory, noise, compute_values=False)
    np.testing.assert_array_equal(actual.actions, expected.actions)
    np.testing.assert_allclose(actual.log_prob, expected.log_prob, atol=1e-5)
    torch.testing.assert_close(actual.memory, expected.memory)


@pytest.mark.filterwarnings("error")
def test_act_accepts_read_only_and_reversed_arrays():
    spec = GroupSpec(agents=2, obs=ArraySpec(shape=(4,)), heads=(3,))
    policy = perturb_parameters(Policy(spec, {"id": "mlp", "last_step": True}))
    reversed_obs = np.random.default_rng(0).random((5, 2, 4), np.float32)[..., ::-1]
    alive = np.broadcast_to(True, (5, 2))
    mask = np.broadcast_to(True, (5, 2, 3))
    memory = policy.create_initial_memory(5)
    actual, expected = (
        policy.act(PolicyInput({"obs": obs}, None, alive, alive), mask, memory)
        for obs in (reversed_obs, reversed_obs.copy())
    )
    np.testing.assert_array_equal(actual.log_prob, expected.log_prob)
