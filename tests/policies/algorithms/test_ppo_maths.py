"""PPO's mathematics, against references and manual calculations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from warband.common.seeding import draw_action_noise
from warband.envs import make
from warband.policies.algorithms.ppo.advantages import compute_gae
from warband.policies.algorithms.ppo.loss import (
    Targets,
    compute_ppo_loss,
    compute_value_error,
)
from warband.policies.algorithms.ppo.settings import PPOSettings
from warband.policies.distributions import DiagonalGaussian, MaskedMultiCategorical
from warband.policies.normalization import RunningMeanStd
from warband.policies.results import Results, summarize_results


@given(st.integers(0, 10_000), st.integers(1, 12), st.floats(0, 1), st.floats(0, 1))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_gae_is_the_weighted_mean_of_n_step_returns(seed, step_count, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    reward = rng.normal(size=step_count)
    final_value = rng.normal(size=step_count)
    value = rng.normal(size=step_count + 1)
    terminated = rng.random(step_count) < 0.2
    truncated = rng.random(step_count) < 0.2

    def compute_n_step_return(t, last):
        bootstrap = (
            0 if terminated[last] else final_value[last] if truncated[last] else value[last + 1]
        )
        return sum(gamma**k * r for k, r in enumerate([*reward[t : last + 1], bootstrap]))

    expected = []
    for t in range(step_count):
        end = next(
            (u for u in range(t, step_count) if terminated[u] or truncated[u]), step_count - 1
        )
        mixed = sum(
            (1 - gae_lambda) * gae_lambda ** (u - t) * compute_n_step_return(t, u)
            for u in range(t, end)
        )
        expected.append(mixed + gae_lambda ** (end - t) * compute_n_step_return(t, end) - value[t])

    arrays = (reward, value, final_value, terminated, truncated, np.ones(step_count, bool))
    assert compute_gae(*map(torch.tensor, arrays), gamma, gae_lambda).numpy() == pytest.approx(
        expected, abs=1e-5
    )


def compute_example_loss(**changes):
    targets = Targets(
        action_mask=None,
        actions=None,
        log_prob=torch.zeros(3),
        advantage=torch.tensor([2.0, -1.0, 5.0]),
        ongoing=torch.tensor([True, True, False]),
        value=torch.tensor([0.0, 0.0, 0.0]),
        value_target=torch.tensor([2.0, -1.0, 50.0]),
    )
    ratio, entropy, value = torch.tensor([[1.5, 1.5, 0.5], [1, 2, 3], [1, 1, 1]])
    options = PPOSettings(**{"normalize_advantages": False} | changes)
    loss, metrics = compute_ppo_loss(ratio.log(), entropy, value, targets, options)
    return {"loss": loss.item()} | {key: metric.item() for key, metric in metrics.items()}


def test_loss_matches_manual_calculation():
    policy_loss = -(1.2 * 2 + 1.5 * -1 + 0.5 * 5) / 3
    value_loss = (1.8**2 + 2**2) / 2 / 2  # the first is clipped to 0.2, and the error is halved
    result = compute_example_loss(policy_weight=2, value_weight=0.5, entropy_weight=0.1)
    assert result["loss"] == pytest.approx(2 * policy_loss + 0.5 * value_loss - 0.1 * 2)
    assert result["clip_fraction"] == 1
    assert compute_example_loss(clip_value_loss=False)["value_loss"] == pytest.approx(
        (1 + 4) / 2 / 2
    )
    # Standardised, the advantages are 0, -1 and 1.
    assert compute_example_loss(normalize_advantages=True)["policy_loss"] == pytest.approx(
        (1.5 - 0.5) / 3
    )


def draw_noise(row_count, size):
    return torch.tensor(draw_action_noise(0, (0,), range(row_count), (1, 1, size))[0, :, 0])


def test_masked_multi_categorical_matches_torch_categorical():
    heads, row_count = MaskedMultiCategorical((4, 2)), 20_000
    logits = torch.tensor([9.0, 0.5, -1.0, 0.0, 1.0, 0.0]).expand(row_count, 6)
    mask = torch.tensor([False, True, True, True, True, True]).expand(row_count, 6)
    parts = logits.masked_fill(~mask, -torch.inf).split([4, 2], dim=1)
    first, second = (torch.distributions.Categorical(logits=part) for part in parts)

    actions, sampled_log_prob = heads.select_actions(logits, mask, draw_noise(row_count, 2))
    joint = torch.bincount(actions[:, 0] * 2 + actions[:, 1], minlength=8).view(4, 2) / row_count
    torch.testing.assert_close(joint, first.probs[0, :, None] * second.probs[0], atol=0.01, rtol=0)
    log_prob, entropy = heads.evaluate_actions(logits, mask, actions)
    torch.testing.assert_close(
        log_prob, first.log_prob(actions[:, 0]) + second.log_prob(actions[:, 1])
    )
    torch.testing.assert_close(log_prob, sampled_log_prob)
    torch.testing.assert_close(entropy, first.entropy() + second.entropy())
    assert heads.select_actions(logits[:1], mask[:1], None)[0].tolist() == [[1, 0]]


@pytest.mark.parametrize("sizes", [(1,), (12,), (3, 1, 40)])
def test_log_prob_and_entropy_gradients_match_autograd(sizes):
    torch.manual_seed(0)
    heads, row_count = MaskedMultiCategorical(sizes), 50
    logits = (
        torch.randn(row_count, sum(sizes)) * torch.logspace(-2, 2, row_count)[:, None]
    ).requires_grad_()
    head_offsets = torch.tensor([0, *sizes[:-1]]).cumsum(0)
    mask = (torch.rand(logits.shape) < 0.5).index_fill(1, head_offsets, True)
    actions, _ = heads.select_actions(
        logits.detach() / 1e3, mask, torch.rand(row_count, len(sizes))
    )
    parts = logits.double().masked_fill(~mask, -1e9).split(sizes, dim=1)
    references = [torch.distributions.Categorical(logits=part) for part in parts]
    log_prob = sum(head.log_prob(a) for head, a in zip(references, actions.T, strict=True))
    expected = torch.stack([log_prob, sum(head.entropy() for head in references)]).float()
    actual = torch.stack(heads.evaluate_actions(logits, mask, actions))
    torch.testing.assert_close(actual, expected)
    weights = torch.randn(2, row_count)
    (actual_gradient,) = torch.autograd.grad(actual, logits, weights)
    (expected_gradient,) = torch.autograd.grad(expected, logits, weights)
    torch.testing.assert_close(actual_gradient, expected_gradient)
    assert not actual_gradient[~mask].any()


@pytest.mark.parametrize("noise", [2.0**-23, 1 - 2.0**-23])
def test_extreme_noise_never_selects_an_illegal_action(noise):
    generator = torch.Generator().manual_seed(0)
    logits = 10 * torch.randn(5000, 9, generator=generator)
    mask = (torch.rand(5000, 9, generator=generator) < 0.4) | (torch.arange(9) == 4)
    actions, _ = MaskedMultiCategorical((9,)).select_actions(
        logits, mask, torch.full((5000, 1), noise)
    )
    assert mask.gather(1, actions).all()


@torch.no_grad()
def test_diagonal_gaussian_matches_torch_normal():
    gaussian = DiagonalGaussian(((-9, 9),) * 2, False)
    means = torch.tensor([1.0, -2.0]).expand(20_000, 2)
    gaussian.log_std.copy_(torch.tensor([0.5, 2.0]).log())
    actions, _ = gaussian.select_actions(means, None, draw_noise(20_000, 2))
    assert actions.mean(0).tolist() == pytest.approx([1, -2], abs=0.05)
    assert actions.std(0).tolist() == pytest.approx([0.5, 2], abs=0.05)
    normal = torch.distributions.Normal(means, torch.tensor([0.5, 2.0]))
    log_prob, entropy = gaussian.evaluate_actions(means, None, actions)
    torch.testing.assert_close(log_prob, normal.log_prob(actions).sum(1))
    torch.testing.assert_close(entropy, normal.entropy().sum(1))


def test_value_normalizer_tracks_the_weighted_moments_of_all_batches():
    normalizer = RunningMeanStd.for_values()
    batches = np.random.default_rng(0).normal([[1], [50], [-7]], 3, (3, 100))
    for batch in batches:
        normalizer.update(torch.tensor(batch).float())
    weights = np.repeat([0.99**2, 0.99, 1], 100)
    mean = np.average(batches.ravel(), weights=weights)
    variance = np.average((batches.ravel() - mean) ** 2, weights=weights)
    assert [normalizer.mean.item(), normalizer.variance.item()] == pytest.approx(
        [mean, variance], rel=1e-4
    )


def test_confidence_intervals_agree_with_scipy():
    returns, wins = np.array([1.0, 4.0, 2.0, 9.0]), np.array([True, True, True, False])
    summary = summarize_results(
        Results({"a": {"world": np.arange(4), "return": returns, "win": wins}}), True
    )
    assert (summary["episodes"], summary["return"], summary["win_rate"]) == (4, 4, 0.75)
    assert summary["return_ci95"] == pytest.approx(
        stats.ttest_1samp(returns, 0).confidence_interval()
    )
    assert summary["win_rate_ci95"] == pytest.approx(
        stats.binomtest(3, 4).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize("count", [2, 3, 100])
def test_confidence_intervals_stay_in_the_possible_range(count):
    best = {"return": 20.0, "length": 1, "dead_allies": 0}
    worst = {"return": 0.0, "length": 60, "dead_allies": 3}
    table = {key: np.array([worst[key]] + [best[key]] * (count - 1)) for key in best}
    bounds = make("smac/3m").statistic_bounds if count < 100 else {}
    summary = summarize_results(Results({"a": table | {"world": np.arange(count)}}), True, bounds)
    for key in best:
        low, high = summary[f"{key}_ci95"]
        assert min(best[key], worst[key]) <= low < summary[key] < high <= max(best[key], worst[key])


def test_huber_error_is_squared_up_to_delta_and_then_linear():
    errors = compute_value_error(torch.tensor([1.0, -2.0, 5.0]), torch.zeros(3), huber_delta=2)
    assert errors.tolist() == [1, 4, 16]
