"""Action selection and small battles for SMAC tests."""

import numpy as np

from warband.envs import make
from warband.envs.smac.constants import Action

STOP, ATTACK = Action.STOP, Action.ATTACK
MAX_LOOPS_TO_HIT = 200


def sample_legal_actions(step, rng):
    return (rng.random(step.action_mask.shape) * step.action_mask).argmax(axis=2)[..., None]


def focus_fire(step):
    """Return actions that attack the first enemy in range, or else move east."""
    attack_mask = step.action_mask[..., ATTACK:]
    moves = np.where(step.action_mask[..., Action.EAST], Action.EAST, STOP)
    return np.where(attack_mask.any(axis=2), ATTACK + attack_mask.argmax(axis=2), moves)[..., None]


class SmallBattle:
    """One world that advances one loop per step. Each unit is given as `(type, x, y)`."""

    def __init__(self, allies, enemies, two_player=True, options=(), **scenario):
        scenario["step_limit"] = 10_000
        for side, army in (("allies", allies), ("enemies", enemies)):
            scenario[side] = [{"type": name, "at": position} for name, *position in army]
        options = {"step_mul": 1} | dict(options)
        self.env = make("smac/custom", scenario=scenario, two_player=two_player, **options)
        self.step = self.env.reset()
        self.units = self.env.units[0]

    def run_steps(self, *actions, steps=1):
        """Repeat one action per agent, allies first, and return each side's summed rewards."""
        groups = self.env.groups
        by_side = np.split(np.reshape(actions, (1, -1, 1)), [groups["allies"].agents], axis=1)
        totals = dict.fromkeys(groups, 0)
        for _ in range(steps):
            self.step = self.env.step(dict(zip(groups, by_side, strict=False)))
            totals = {name: totals[name] + self.step.groups[name].reward[0] for name in groups}
        return totals

    def run_until_hit(self, victim, *actions):
        """Return the loops until unit `victim` is hit and its health and shield loss, or None."""
        for loop_count in range(1, MAX_LOOPS_TO_HIT):
            before = self.units[victim].copy()
            self.run_steps(*actions)
            losses = [before[field] - self.units[victim][field] for field in ("health", "shield")]
            if sum(losses) > 0:
                return loop_count, *losses
        return None
