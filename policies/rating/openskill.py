"""OpenSkill ratings from episode results."""

from typing import NamedTuple

import numpy as np
from openskill.models import PlackettLuce

from warband.policies.results import Results, compute_world_means

SCORE_DECIMALS = 6  # scores are rounded, so that rounding errors do not break ties


class Rating(NamedTuple):
    """The mean and standard deviation of a player's estimated skill."""

    mean: float
    std: float


def compute_ratings(column: str, results: Results) -> dict[str, Rating]:
    """Return each player's rating, from its rank in each episode by its mean of `column`.

    Episodes update the ratings in the order of their world index.
    """
    scores_by_episode: dict[int, dict[str, float]] = {}
    for name, lives in results.lives.items():
        means = compute_world_means(lives)
        for episode, score in zip(means["world"].tolist(), means[column], strict=True):
            scores_by_episode.setdefault(episode, {})[name] = round(score, SCORE_DECIMALS)

    model = PlackettLuce(tau=0)  # skill is constant across these episodes
    ratings = {name: model.rating() for name in results.lives}
    for _, scores in sorted(scores_by_episode.items()):
        if len(scores) > 1:
            values = np.array(list(scores.values()))
            ranks = (values[:, None] < values).sum(axis=1).tolist()
            teams = model.rate([[ratings[name]] for name in scores], ranks=ranks)
            ratings |= {name: team[0] for name, team in zip(scores, teams, strict=True)}
    return {name: Rating(rating.mu, rating.sigma) for name, rating in ratings.items()}
