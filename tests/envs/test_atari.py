"""Atari against ale-py itself, and the PPO update against Stable-Baselines3's."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv
from harness import TrainingHarness
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from warband.envs import make
from warband.envs.base import derive_world_seeds
from warband.policies.algorithms.ppo.minibatches import TrainBatch
from warband.tune_configs import load_settings

PONG_SETTINGS = load_settings("atari-pong", ["seed=1", "env.worlds=2"]).model_dump(mode="json")


def test_rewards_are_clipped_lives_terminate_and_score_covers_whole_game():
    env = make("atari/SpaceInvaders", seed=3)
    reference = AtariVectorEnv("space_invaders", 1, reward_clipping=False)
    rng = np.random.default_rng(0)
    step = env.reset()
    frames, _ = reference.reset(seed=derive_world_seeds(3, 0, 1)[0])
    score = clipped_return = termination_count = 0
    is_game_over = False
    while not is_game_over:
        assert np.array_equal(step.obs[:, 0], frames)
        action = rng.integers(6, size=1)
        step = env.step(action[None, None])
        frames, reward, is_game_over, _, _ = reference.step(action)
        assert step.reward.item() == (reward > 0)
        assert step.first.item() == bool(step.episodes) == is_game_over
        score += reward.item()
        clipped_return += step.reward.item()
        termination_count += step.terminated.item()
    assert step.episodes["return"].item() == score > clipped_return > 0
    assert termination_count == 3


@pytest.mark.parametrize("sticky_actions", [0, 0.25])
def test_breakout_forces_fire_after_lost_life(sticky_actions):
    env = make("atari/breakout", sticky_actions=sticky_actions, max_frames=2000)
    steps = [env.reset()]
    while not steps[-1].episodes:
        steps.append(env.step(np.zeros((1, 1, 1), int)))
    masks = [step.action_mask.ravel().tolist() for step in steps if step.terminated.item()]
    assert masks == [[0, 1, 0, 0]] * 5


@pytest.mark.parametrize("rollout_length", [2, 23])
def test_rollout_stores_each_frame_once_and_rebuilds_stacks(rollout_length, monkeypatch):
    changes = {"env.max_frames": 36, "rollout_length": rollout_length, "network.hidden": [8]}
    harness = TrainingHarness(changes, PONG_SETTINGS)
    stepper = harness.sampler.stepper
    advance = stepper.advance
    expected_stacks = []

    def record_and_advance(*arguments):
        expected_stacks.append(stepper.step.obs)
        return advance(*arguments)

    monkeypatch.setattr(stepper, "advance", record_and_advance)
    truncation_count = 0
    for _ in range(24 // rollout_length + 1):
        expected_stacks.clear()
        rollout = harness.collect_rollout()
        assert rollout.obs["obs"].dtype == np.uint8
        assert rollout.obs["obs"].nbytes == (rollout_length + 3) * 2 * 84 * 84
        stacks = TrainBatch(rollout, harness.policy, harness.settings).device_batch.obs["obs"]
        assert np.array_equal(stacks, np.reshape(expected_stacks, (-1, 4, 84, 84)))
        assert rollout.final_value[rollout.truncated].all()
        truncation_count += rollout.truncated.sum()
    assert truncation_count >= 4


class PongSpacesEnv(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)


def convert_to_sb3_layout(network, get_tensor):
    """Return `get_tensor(parameter)` for each parameter, with Stable-Baselines3's names."""
    convolutions = network.observation_encoder.image_encoders[0]
    layers = {f"features_extractor.cnn.{index}": convolutions[index] for index in (0, 2, 4)}
    layers["features_extractor.linear.0"] = network.actor.layers[0]
    layers["action_net"] = network.head
    layers["value_net"] = network.critic.head
    tensors = {
        f"{layer_name}.{name}": get_tensor(parameter)
        for layer_name, layer in layers.items()
        for name, parameter in layer.named_parameters()
    }
    # warband's linear layer reads its features with the channels last.
    key = "features_extractor.linear.0.weight"
    tensors[key] = tensors[key].view(512, 7, 7, 64).permute(0, 3, 1, 2).flatten(1)
    return tensors


def train_sb3_on_rollout(weights, rollout, stacks):
    """Return Stable-Baselines3's PPO after one gradient step from `weights` on `rollout`."""
    model = PPO(
        "CnnPolicy",
        DummyVecEnv([PongSpacesEnv, PongSpacesEnv]),
        learning_rate=0,
        n_steps=24,
        batch_size=48,
        n_epochs=1,
        clip_range=0.1,
        ent_coef=0.01,
        vf_coef=0.25,
        max_grad_norm=0.05,
        policy_kwargs={"ortho_init": False},  # slow, and the weights are overwritten
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    for name, parameter in model.policy.named_parameters():
        parameter.data.copy_(weights[name])
    values = torch.tensor(rollout.value[..., 0])
    episode_starts = np.zeros(2)
    for time, stack in enumerate(stacks):
        model.rollout_buffer.add(
            stack,
            rollout.actions[time, :, 0],
            rollout.reward[time, :, 0],
            episode_starts,
            values[time],
            torch.tensor(rollout.log_prob[time, :, 0]),
        )
        episode_starts = rollout.terminated[time, :, 0]
    model.rollout_buffer.compute_returns_and_advantage(values[-1], episode_starts)
    model.train()
    return model


def test_loss_and_gradients_match_stable_baselines3():
    # Stable-Baselines3 takes no maximum in its clipped value loss, and does not halve the error.
    changes = {"rollout_length": 24, "minibatches": 1, "epochs": 1, "clip_value_loss": False}
    harness = TrainingHarness(changes | {"grad_clip": 0.05}, PONG_SETTINGS)
    network = harness.policy.network
    rng = np.random.default_rng(0)
    rollout = harness.collect_rollout()
    rollout.reward[:] = rng.integers(-1, 2, rollout.reward.shape)
    rollout.terminated[10, 1] = True
    rollout.log_prob += rng.normal(0, 0.15, rollout.log_prob.shape)  # so that ratios are clipped
    batch = TrainBatch(rollout, harness.policy, harness.settings)
    minibatch = batch.gather(next(batch.shuffle_minibatches(rng)))
    _, metrics = harness.trainer.compute_gradients(minibatch)
    policy_loss, value_loss, entropy, kl, clip_fraction, gradient_norm = metrics.tolist()
    assert 0.2 < clip_fraction < 0.8
    assert gradient_norm > 0.05

    stacks = batch.device_batch.obs["obs"].view(24, 2, 4, 84, 84).numpy()
    reference = train_sb3_on_rollout(convert_to_sb3_layout(network, torch.detach), rollout, stacks)
    actual = {
        "loss": policy_loss + 0.5 * value_loss - 0.01 * entropy,
        "value_loss": 2 * value_loss,
        "policy_gradient_loss": policy_loss,
        "approx_kl": kl,
        "clip_fraction": clip_fraction,
    }
    expected = {key: reference.logger.name_to_value[f"train/{key}"] for key in actual}
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-6)
    gradients = convert_to_sb3_layout(network, lambda parameter: parameter.grad)
    for name, parameter in reference.policy.named_parameters():
        assert (gradients[name] - parameter.grad).norm() < 1e-3 * parameter.grad.norm(), name
