"""Actions for Neural MMO tests."""

from functools import partial

import numpy as np
from nmmo_reference import choose_actions

from warband.envs.nmmo.baselines import SCRIPTS


def choose_mixed_actions(env, step, rng):
    """Use scripts, which survive and collect items, and replace 15% of the heads at random."""
    gatherer = partial(SCRIPTS["Carver"].compute_actions, specialised=False)
    actions = choose_actions(env, step, rng, gatherer)
    actions[:, ::3] = choose_actions(env, step, rng, SCRIPTS["Melee"].compute_actions)[:, ::3]
    return np.where(rng.random(actions.shape) < 0.15, choose_actions(env, step, rng), actions)
