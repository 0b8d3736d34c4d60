"""At least rows test for each common bug in PPO implementations."""

import numpy as np
import pytest
import torch
from harness import NETWORKS, TrainingHarness, are_weights_equal

from warband.common.seeding import draw_action_noise
from warband.policies.algorithms.ppo.minibatches import TrainBatch
from warband.policies.last_step import LAST_STEP
from warband.policies.policy import PolicyInput

for_each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
SMAC = {"seed": 0, "env": {"id": "smac/3m", "worlds": 4}, "rollout_length": 96}


def compute_advantages(harness, rollout):
    batch = TrainBatch(rollout, harness.policy, harness.settings)
    return batch.device_batch.targets.advantage.view(rollout.alive.shape)


@for_each_network
def test_truncation_bootstraps_from_the_final_observation_and_the_old_memory(network):
    harness = TrainingHarness({"network": network, "bptt_steps": 1}).perturb_weights()
    rollout = harness.collect_rollout()
    advantage = compute_advantages(harness, rollout)
    assert rollout.truncated.sum() > 5
    memory = harness.policy.create_initial_memory(5)
    noise = draw_action_noise(
        harness.settings.seed, (0, 0), range(5), (12, 3, 2)
    )  # the same actions
    for t, (step, next_step) in enumerate(
        zip(harness.env.history, harness.env.history[1:], strict=False)
    ):
        policy_input = PolicyInput.from_step(step)
        memory = harness.policy.act(policy_input, step.action_mask, memory, noise[t]).memory
        final = PolicyInput(
            {"obs": next_step.final_obs},
            next_step.final_state,
            next_step.final_alive,
            ~np.ones((5, 3), bool),
        )
        # The trace is cut, so the next episode's advantage is not added.
        expected = (
            next_step.reward
            + 0.99 * harness.policy.estimate_values(final, memory)
            - rollout.value[t]
        )
        assert advantage[t][next_step.truncated].numpy() == pytest.approx(
            expected[next_step.truncated], abs=1e-5
        )


def test_termination_does_not_bootstrap():
    harness = TrainingHarness().perturb_weights()
    rollout = harness.collect_rollout()
    ended = rollout.terminated
    assert ended.sum() > 5
    expected = (rollout.reward - rollout.value[:-1])[ended]
    assert compute_advantages(harness, rollout)[ended].numpy() == pytest.approx(expected, abs=1e-6)


def test_automatic_reset_adds_no_transition():
    sample = TrainingHarness(base=SMAC).sample()
    rollout, episodes = sample.rollouts["allies"], sample.results.episodes["allies"]
    ends = rollout.terminated[:, :, 0]
    assert (rollout.first[1:, :, 0] == ends[:-1]).all()
    assert rollout.alive.any(axis=2).all()
    for world in range(4):
        in_world = episodes["world"] == world
        last_steps = np.flatnonzero(ends[:, world])
        assert len(last_steps) >= 2
        assert np.diff(last_steps, prepend=-1).tolist() == episodes["length"][in_world].tolist()
        total_reward = rollout.reward[: last_steps[-1] + 1, world, 0].sum()
        assert total_reward == pytest.approx(episodes["return"][in_world].sum(), abs=1e-4)


@for_each_network
@pytest.mark.parametrize("bptt_steps", [1, 4, 12])
def test_update_reproduces_the_log_probs_and_values_of_sampling(network, bptt_steps):
    """Masks, memory resets and reshapes all have to be right for the ratio to be 1."""
    harness = TrainingHarness({"network": network, "bptt_steps": bptt_steps}).perturb_weights()
    for _ in range(2):  # the second rollout starts from memories in mid-episode
        rollout = harness.collect_rollout()
        assert not rollout.action_mask[rollout.alive].all()
        for minibatch in harness.build_minibatches(rollout):
            outputs, targets = harness.forward(minibatch), minibatch.targets
            torch.testing.assert_close(outputs["action_logp"], targets.log_prob, atol=1e-4, rtol=0)
            ongoing = targets.ongoing
            torch.testing.assert_close(
                outputs["vf_preds"][ongoing], targets.value[ongoing], atol=1e-4, rtol=0
            )


def test_first_minibatch_ratio_is_1_in_later_updates():
    harness = TrainingHarness({"minibatches": 1, "lr": 0.05, "network.normalize_inputs": True})
    for _ in range(3):
        metrics = harness.update()["losses"]["all"]
        assert metrics["approx_kl"] == pytest.approx(0, abs=1e-7)
        assert metrics["clip_fraction"] == 0
    assert harness.weights["all"]["obs_normalizers.0.mean"].all()


@for_each_network
@pytest.mark.parametrize("garbage", ["nan", 1e6])
def test_garbage_in_dead_and_absent_slots_changes_nothing(network, garbage):
    changes = {"network": network, "normalize_values": True, "lr": 0.01}
    clean, corrupted = TrainingHarness(changes), TrainingHarness(changes | {"env.garbage": garbage})
    before = clean.weights
    sample = corrupted.sample()
    rollout = sample.rollouts["all"]
    assert (~rollout.ongoing).any()
    assert (rollout.ongoing & ~rollout.alive).any()
    rollout.log_prob[~rollout.alive] = float(garbage)
    rollout.actions[~rollout.alive] = 77
    rollout.value[:-1][~rollout.ongoing] = rollout.final_value[~rollout.truncated] = float(garbage)

    assert clean.update()["losses"] == corrupted.update(sample)["losses"]
    assert are_weights_equal(clean.weights, corrupted.weights)
    assert not are_weights_equal(clean.weights, before)


def test_dead_agent_keeps_its_return_but_is_excluded_from_policy_statistics():
    harness = TrainingHarness({"minibatches": 1, "gamma": 1, "gae_lambda": 1})
    sample = harness.sample()
    rollout = sample.rollouts["all"]
    (minibatch,) = harness.build_minibatches(rollout)
    assert len(minibatch.targets.advantage) == rollout.alive.sum() < rollout.ongoing.sum()
    assert minibatch.targets.ongoing.sum() == rollout.ongoing.sum()

    dies = rollout.alive[:-1] & ~rollout.alive[1:] & rollout.ongoing[1:]
    t, world, agent = np.argwhere(dies)[0]
    before = compute_advantages(harness, rollout)[t, world, agent]
    rollout.reward[t + 1, world, agent] += 5
    assert compute_advantages(harness, rollout)[t, world, agent] - before == pytest.approx(
        5, abs=1e-5
    )

    legal_counts = [
        part.sum(axis=1) for part in np.split(rollout.action_mask[rollout.alive], [3], axis=1)
    ]
    uniform_entropy = np.log(legal_counts[0] * legal_counts[1]).mean()
    assert harness.update(sample)["losses"]["all"]["entropy"] == pytest.approx(
        uniform_entropy, abs=1e-3
    )


@pytest.mark.parametrize("name", ["lstm-obs_state", "gru-state", "fcmnet"])
def test_memory_resets_on_the_first_step_of_an_agent_episode(name):
    harness = TrainingHarness({"network": NETWORKS[name], "bptt_steps": 1}).perturb_weights()
    rollout = harness.collect_rollout()
    assert rollout.memory[rollout.first].any(), "an episode must start in a slot with old memory"
    for t, step in enumerate(harness.env.history[:-1]):
        inputs = PolicyInput.from_step(step), step.action_mask
        from_zeros = harness.policy.act(*inputs, harness.policy.create_initial_memory(5))
        from_stored = harness.policy.act(*inputs, torch.tensor(rollout.memory[t]))
        differs = (from_zeros.memory != from_stored.memory).any(dim=2).numpy()
        assert (differs == ~step.first)[step.alive].all()


@for_each_network
def test_agents_may_die_or_appear_on_the_first_and_last_step_of_a_rollout(network):
    harness = TrainingHarness(
        {"network": network, "env.worlds": 40, "rollout_length": 2, "bptt_steps": 2}
    )
    harness.perturb_weights().sample()
    sample = harness.sample()
    rollout = sample.rollouts["all"]
    assert all(rollout.first[t].any() and rollout.terminated[t].any() for t in (0, -1))
    row_count = 0
    for minibatch in harness.build_minibatches(rollout):
        log_prob = harness.forward(minibatch)["action_logp"]
        torch.testing.assert_close(log_prob, minibatch.targets.log_prob, atol=1e-4, rtol=0)
        row_count += len(log_prob)
    assert row_count == rollout.alive.sum() == harness.update(sample)["agent_steps"]


@for_each_network
def test_policy_may_have_no_rows(network):
    harness = TrainingHarness(
        {"network": network, "env.spawn_probability": 0, "normalize_values": True}
    )
    before = harness.weights
    report = harness.update()
    assert (report["agent_steps"], report["losses"]["all"]["gradient_steps"]) == (0, 0)
    assert are_weights_equal(before, harness.weights)


@for_each_network
def test_minibatch_may_contain_only_dead_agents(network):
    harness = TrainingHarness({"network": network})
    sample = harness.sample()
    sample.rollouts["all"].alive[:] = False
    metrics = harness.update(sample)["losses"]["all"]
    assert metrics["policy_loss"] == metrics["entropy"] == 0 < metrics["value_loss"]


def test_values_are_denormalized_for_advantages_and_the_normalizer_is_in_the_weights():
    unscaled_rollout = TrainingHarness().perturb_weights().collect_rollout()
    scaled = TrainingHarness({"normalize_values": True}).perturb_weights()
    scaled.policy.value_normalizer.update(torch.tensor([97.0, 103.0]))
    rollout = scaled.collect_rollout()  # the normaliser reaches the sampler with the weights
    assert rollout.value == pytest.approx(100 + 3 * unscaled_rollout.value, abs=1e-3)

    batch = TrainBatch(rollout, scaled.policy, scaled.settings)
    ended = rollout.terminated.ravel()
    reward = rollout.reward.ravel()[ended]
    assert batch.device_batch.targets.advantage[ended].numpy() == pytest.approx(
        reward - rollout.value[:-1].ravel()[ended]
    )
    mean, variance = (scaled.weights["all"][f"value_normalizer.{k}"] for k in ("mean", "variance"))
    assert mean < 100
    assert batch.device_batch.targets.value_target[ended].numpy() == pytest.approx(
        (reward - mean) / variance**0.5, abs=1e-4
    )


@for_each_network
def test_outputs_of_a_world_do_not_depend_on_other_worlds(network):
    harness = TrainingHarness({"network": network, "env.spawn_probability": 0.8}).perturb_weights()
    step = harness.env.history[0]
    memory = torch.randn_like(harness.policy.create_initial_memory(5))
    policy_input = PolicyInput.from_step(step)._replace(first=np.zeros_like(step.first))
    batched = harness.policy.act(policy_input, step.action_mask, memory)
    for world in range(5):
        rows = slice(world, world + 1)
        single_input = PolicyInput(
            {"obs": step.obs[rows]}, step.state[rows], step.alive[rows], policy_input.first[rows]
        )
        single = harness.policy.act(single_input, step.action_mask[rows], memory[rows])
        assert single.value == pytest.approx(batched.value[rows], abs=1e-5)
        assert single.log_prob == pytest.approx(batched.log_prob[rows], abs=1e-5)


def test_central_critic_combines_each_observation_with_the_state_of_its_world():
    harness = TrainingHarness({"network": NETWORKS["mlp-obs_state"]}).perturb_weights()
    rollout = harness.collect_rollout()
    critic = harness.policy.network.critic
    for t, world, agent in np.argwhere(rollout.alive):
        step = harness.env.history[t]
        x = torch.tensor([*step.obs[world, agent], *np.eye(3)[agent], *step.state[world]]).float()
        expected = critic.head(critic.tower.layers(x)).item()
        assert rollout.value[t, world, agent] == pytest.approx(expected, abs=1e-5)


@for_each_network
@pytest.mark.parametrize("minibatch_count", [1, 7, 1000])
def test_minibatch_counts_need_not_divide_the_batch(network, minibatch_count):
    harness = TrainingHarness({"network": network, "minibatches": minibatch_count, "epochs": 2})
    rollout = harness.collect_rollout()
    minibatches = harness.build_minibatches(rollout)
    seen = np.concatenate([minibatch.inputs.obs["obs"][:, 0] for minibatch in minibatches])
    assert sorted(seen) == sorted(2 * list(rollout.obs["obs"][rollout.alive][:, 0]))
    sizes = [minibatch.inputs.shape[1] for minibatch in minibatches]
    assert max(sizes) - min(sizes) <= 1
    assert len(minibatches) == 2 * minibatch_count or set(sizes) == {1}


def test_last_step_features_belong_to_the_agent_and_are_zero_at_episode_start():
    rollout = TrainingHarness({"network.last_step": True}).collect_rollout()
    features = rollout.obs[LAST_STEP]
    continued = (rollout.alive & ~rollout.first)[1:]
    change = np.diff(rollout.obs["obs"], axis=0)[continued]
    first_head, second_head = rollout.actions[:-1][continued].T
    expected = np.hstack([change, np.eye(3)[first_head], np.eye(2)[second_head]])
    assert (features[1:][continued] == expected).all()
    assert not features[rollout.first].any()
