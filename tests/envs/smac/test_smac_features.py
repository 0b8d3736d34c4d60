"""The compiled features against a plain implementation of SMAC's documentation."""

from math import hypot

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from smac_helpers import sample_legal_actions

from warband.envs import make

FLAGS = (
    *("obs_all_health", "obs_own_health", "obs_last_action", "obs_pathing_grid"),
    *("obs_terrain_height", "obs_timestep_number", "obs_instead_of_state"),
    *("state_last_action", "state_timestep_number"),
)
# Each map's type bits, for allies and for enemies. SMAC swaps them on the stalker and zealot maps.
TYPES = {
    "2s3z": (["stalker", "zealot"], ["zealot", "stalker"]),
    "MMM2": (["marauder", "marine", "medivac"],) * 2,
    "corridor": ([], []),
    "2c_vs_64zg": ([], []),
}


class ReferenceFeatures:
    def __init__(self, env, name):
        self.options = env.options
        self.simulator = env.simulator
        self.types = TYPES[name]
        self.allies, self.enemies = np.split(env.units[0], [env.spec.agents])
        self.rows = env.simulator.scenario.rows
        self.actions = env.spec.heads[0]
        self.time = [env.battles["steps"][0] / env.simulator.scenario.step_limit]

    def get_type_name(self, unit):
        names = self.simulator.scenario.type_names
        return names[unit["type_index"] % len(names)]

    def get_type_bits(self, unit):
        return [self.get_type_name(unit) == name for name in self.types[unit["side"]]]

    def get_health(self, unit):
        unit_type = self.simulator.unit_types[unit["type_index"]]
        return [unit[part] / unit_type[part] for part in ("health", "shield") if unit_type[part]]

    def get_last_action(self, unit):
        return [action == unit["last_action"] for action in range(self.actions)]

    def get_cell(self, x, y):
        return self.rows[y][x] if 0 <= x < 32 and 0 <= y < 32 else None

    def get_mask(self, agent_unit):
        if agent_unit["health"] == 0:
            return [True] + [False] * (self.actions - 1)
        directions = [(0, 1), (0, -1), (1, 0), (-1, 0)]
        moves = [
            self.get_cell(int(agent_unit["x"] + x), int(agent_unit["y"] + y)) in tuple(".+/")
            for x, y in directions
        ]
        heals = self.get_type_name(agent_unit) == "medivac"
        targets = [
            u["health"] > 0 and compute_distance(agent_unit, u) <= 6
            for u in (self.allies[:-1] if heals else self.enemies)
        ]
        return [False, True, *moves, *targets] + [False] * (self.actions - 6 - len(targets))

    def get_obs(self, agent):
        agent_unit = self.allies[agent]
        options = self.options
        mask = self.get_mask(agent_unit)
        directions = [(0, 4), (0, -4), (4, 0), (-4, 0), (2, 2), (-2, -2), (2, -2), (-2, 2), (0, 0)]
        cells = [
            self.get_cell(int(agent_unit["x"]) + x, int(agent_unit["y"]) + y) for x, y in directions
        ]
        heights = {None: 255, "#": 127, ".": 191, "/": 199, "^": 199, "+": 207}
        values = (
            mask[2:6] + [cell not in ("#", "^") for cell in cells[:8]] * options.obs_pathing_grid
        )
        values += [heights[cell] / 255 for cell in cells] * options.obs_terrain_height
        others = [(mask[6 + i], unit) for i, unit in enumerate(self.enemies)]
        others += [(True, unit) for i, unit in enumerate(self.allies) if i != agent]
        for flag, unit in others:
            features = [
                flag,
                compute_distance(agent_unit, unit) / 9,
                *((unit[axis] - agent_unit[axis]) / 9 for axis in "xy"),
            ]
            features += self.get_health(unit) * options.obs_all_health + self.get_type_bits(unit)
            features += self.get_last_action(unit) * bool(
                options.obs_last_action and unit["side"] == 0
            )
            values += (
                features
                if unit["health"] > 0 and compute_distance(agent_unit, unit) < 9
                else [0] * len(features)
            )
        values += self.get_health(agent_unit) * (
            options.obs_all_health or options.obs_own_health
        ) + self.get_type_bits(agent_unit)
        return (
            values if agent_unit["health"] > 0 else [0] * len(values)
        ) + self.time * options.obs_timestep_number

    def get_state(self):
        if self.options.obs_instead_of_state:
            return np.ravel([self.get_obs(agent) for agent in range(len(self.allies))])
        scales = {"stalker": 35, "zealot": 22, "marauder": 25, "marine": 15, "colossus": 24}
        values = []
        for unit in [*self.allies, *self.enemies]:
            (health, *shield), name = self.get_health(unit), self.get_type_name(unit)
            weapon = []
            if unit["side"] == 0:
                weapon = [
                    max(unit["cooldown"], 0) / scales[name]
                    if name in scales
                    else unit["energy"] / 200
                ]
            row = [health, *weapon, (unit["x"] - 16) / 28, (unit["y"] - 16) / 28, *shield]
            values += [value * (health > 0) for value in row + self.get_type_bits(unit)]
        for unit in self.allies:
            values += self.get_last_action(unit) * self.options.state_last_action
        return values + self.time * self.options.state_timestep_number


def compute_distance(a, b):
    return hypot(a["x"] - b["x"], a["y"] - b["y"])


@pytest.mark.parametrize("name", TYPES)
@given(st.fixed_dictionaries(dict.fromkeys(FLAGS, st.booleans())), st.integers(0, 1000))
@settings(derandomize=True, deadline=None, max_examples=8)
def test_features_match_reference_for_any_options(name, options, seed):
    env, rng = make(f"smac/{name}", seed=seed, **options), np.random.default_rng(seed)
    step = env.reset()
    for t in range(31):
        if t % 6 == 0:
            reference = ReferenceFeatures(env, name)
            assert step.action_mask[0].tolist() == [
                reference.get_mask(agent_unit) for agent_unit in reference.allies
            ]
            obs = [reference.get_obs(agent) for agent in range(env.spec.agents)]
            np.testing.assert_allclose(step.obs[0], np.array(obs, float), atol=1e-6)
            np.testing.assert_allclose(
                step.state[0], np.array(reference.get_state(), float), atol=1e-6
            )
        step = env.step(sample_legal_actions(step, rng))
