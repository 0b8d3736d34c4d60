"""FCMNet's unreliable channels: message loss, binary messages and random order."""

import numpy as np
import pytest
import torch
from harness import SMALL_FCMNET, TrainingHarness
from network_helpers import (
    assert_outputs_and_gradients_close,
    perturb_parameters,
    step_reference_lstm,
)

from warband.envs import make
from warband.policies.networks.channels import CommunicationChannels, MessageLink
from warband.policies.policy import Policy, PolicyInput

VARIANTS = {
    "message_loss": {"message_loss": 0.4},
    "random_order": {"random_order": True, "critic_channels": False},
    "binary": {"message_bits": 10},
    "all": {"message_loss": 0.2, "random_order": True, "message_bits": 3},
}


@pytest.mark.parametrize(("loss_probability", "bit_count"), [(0.5, 0), (0, 4), (0.3, 2)])
def test_unreliable_channels_match_loop_over_hops(loss_probability, bit_count):
    torch.manual_seed(0)
    channels = perturb_parameters(CommunicationChannels(3, 4, 5, loss_probability, bit_count))
    inputs = torch.randn(3, 4, 2)
    noise = torch.rand(3, channels.noise_size, 2)
    expected = torch.zeros(3, 3, 5, 2)
    for team, channel in np.ndindex(2, 3):
        state = torch.zeros(10)
        noise_by_hop = noise[channel, :, team].view(2, -1)
        weights = (channels.weight_ih[channel], channels.weight_hh[channel], channels.bias[channel])
        agent_order = [agent for agent in range(3) if agent != channel] + [channel]
        for hop, agent in enumerate(agent_order):
            if hop and bit_count:
                mean = channels.link.encoder(state).tanh()
                bits = 2.0 * (noise_by_hop[hop - 1, :bit_count] < (1 + mean) / 2) - 1
                state = channels.link.decoder(bits + mean - mean.detach())
            if hop and loss_probability and noise_by_hop[hop - 1, -1] < loss_probability:
                state = 0 * state
            state = step_reference_lstm(*weights, inputs[agent, :, team], state)
            expected[agent, channel, :, team] = state[:5]
    assert_outputs_and_gradients_close(
        channels(inputs, noise), expected.flatten(1, 2), channels.parameters()
    )


def test_binary_message_depends_only_on_its_bits():
    received = MessageLink(6, 0, bit_count=2)(torch.randn(1, 6, 500), torch.rand(1, 2, 500))
    assert len(received[0].T.round(decimals=3).unique(dim=0)) == 4


def compute_policy_output(policy, obs, noise, memory):
    """Run `policy` on one pathfinding world, in which all agents are alive."""
    alive = np.ones((1, 5), bool)
    inputs = PolicyInput({"obs": obs}, np.zeros((1, 30), np.float32), alive, ~alive, noise=noise)
    return policy.act(inputs, np.ones((1, 5, 5), bool), memory)


@pytest.mark.parametrize(("message_loss", "depends_on_teammates"), [(0, True), (1, False)])
def test_agent_depends_on_teammates_only_through_messages(message_loss, depends_on_teammates):
    env = make("pathfinding")
    policy = perturb_parameters(Policy(env.spec, SMALL_FCMNET | {"message_loss": message_loss}))
    memory = policy.create_initial_memory(1)
    obs = env.reset().obs
    other_obs = env.reset().obs
    other_obs[0, 2] = obs[0, 2]
    log_prob = compute_policy_output(policy, obs, None, memory).log_prob[0, 2]
    other_log_prob = compute_policy_output(policy, other_obs, None, memory).log_prob[0, 2]
    assert (log_prob != other_log_prob) == depends_on_teammates


def test_random_order_equals_fixed_order_on_permuted_agents():
    env = make("pathfinding")
    policy = perturb_parameters(Policy(env.spec, SMALL_FCMNET | VARIANTS["random_order"]))
    reference = Policy(env.spec, SMALL_FCMNET | {"critic_channels": False})
    reference.set_weights(policy.get_weights())
    obs = env.reset().obs
    memory = torch.randn_like(reference.create_initial_memory(1))
    noise = np.random.default_rng(0).random((1, 5, 1), np.float32)
    order = noise.ravel().argsort()
    actual = compute_policy_output(policy, obs, noise, memory)
    expected = compute_policy_output(reference, obs[:, order], None, memory[:, order])
    assert actual.log_prob[:, order] == pytest.approx(expected.log_prob, abs=1e-5)
    torch.testing.assert_close(actual.memory[:, order], expected.memory)


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_update_replays_noise_that_is_resampled_each_step(variant):
    harness = TrainingHarness({"network": SMALL_FCMNET | variant}).perturb_weights()
    rollout = harness.collect_rollout()
    assert len(np.unique(rollout.noise)) > 0.99 * rollout.noise.size
    for minibatch in harness.build_minibatches(rollout):
        log_prob = harness.forward(minibatch)["action_logp"]
        torch.testing.assert_close(log_prob, minibatch.targets.log_prob, atol=1e-4, rtol=0)
        minibatch.inputs.noise = torch.rand_like(minibatch.inputs.noise)
        assert (harness.forward(minibatch)["action_logp"] - log_prob).abs().max() > 1e-3


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_evaluation_with_channel_noise_is_reproducible(variant):
    env = {"id": "pathfinding", "horizon": 10}
    harness = TrainingHarness({"network": SMALL_FCMNET | variant, "env": env, "eval.episodes": 4})
    harness.perturb_weights()
    assert harness.evaluate() == harness.evaluate()
