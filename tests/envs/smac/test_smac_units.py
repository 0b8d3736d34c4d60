"""Each game rule in a minimal scenario, against values derived from the unit stats."""

import numpy as np
import pytest
from smac_helpers import ATTACK, STOP, SmallBattle

from warband.envs.smac.constants import Action


@pytest.mark.parametrize(
    ("attacker", "victim", "health", "shield"),
    [
        ("marine", "marine", 6, 0),
        ("marine", "marauder", 5, 0),
        ("marine", "zealot", 0, 6),  # armour does not protect shields
        ("marauder", "marauder", 19, 0),
        ("stalker", "stalker", 0, 18),
        ("stalker", "zealot", 0, 13),
        ("hydralisk", "marauder", 11, 0),
        ("spine_crawler", "marauder", 29, 0),
    ],
)
def test_damage_includes_armor_and_bonus(attacker, victim, health, shield):
    battle = SmallBattle([(attacker, 10, 16)], [(victim, 14, 16)])
    assert battle.run_until_hit(1, ATTACK, STOP)[1:] == (health, shield)


def test_armor_reduces_damage_that_exceeds_shield():
    battle = SmallBattle([("stalker", 10, 16)], [("stalker", 14, 16)])
    battle.units["shield"][1] = 8
    assert battle.run_until_hit(1, ATTACK, STOP)[1:] == (18 - 8 - 1, 8)


def test_shields_regenerate_after_delay_and_zerg_health_immediately():
    battle = SmallBattle([("marine", 10, 16)], [("zealot", 14, 16), ("zergling", 20, 16)])
    battle.run_until_hit(1, ATTACK, STOP, STOP)
    battle.units["health"][2] = 10
    battle.run_steps(STOP, STOP, STOP, steps=160)
    assert battle.units["shield"][1] == 44
    assert battle.units["health"][2] == pytest.approx(10 + 2.734)
    battle.run_steps(STOP, STOP, STOP, steps=16)
    assert battle.units["shield"][1] == 46


def test_zealot_hits_twice():
    battle = SmallBattle([("zealot", 10, 16)], [("marauder", 11.1, 16)])
    assert battle.run_until_hit(1, ATTACK, STOP)[1] == 7
    assert battle.run_until_hit(1, ATTACK, STOP) == (pytest.approx(0.28 * 16, abs=1), 7, 0)


def test_missile_has_flight_time_and_outlives_shooter():
    def count_loops_to_hit(x):
        return SmallBattle([("stalker", 10, 16)], [("marine", x, 16)]).run_until_hit(
            1, ATTACK, STOP
        )[0]

    assert count_loops_to_hit(15.9) - count_loops_to_hit(11.2) == pytest.approx(
        4.7 / 18.75 * 16, abs=1
    )
    battle = SmallBattle([("stalker", 10, 16), ("zealot", 5, 16)], [("marine", 15.9, 16)])
    battle.run_steps(ATTACK, STOP, STOP, steps=count_loops_to_hit(15.9) - 2)
    battle.units["health"][0] = 0
    assert battle.run_until_hit(2, STOP, STOP, STOP)[1] == 13


def test_new_order_cancels_wind_up_without_cooldown():
    battle = SmallBattle([("spine_crawler", 10, 16)], [("marauder", 14, 16)])
    while not battle.units["cooldown"][0]:
        battle.run_steps(ATTACK, STOP)
    assert battle.run_until_hit(1, STOP, STOP) is None
    assert battle.run_until_hit(1, ATTACK, STOP)[0] < 10  # its period is 30 loops
    battle.run_steps(Action.EAST, STOP, steps=8)
    assert battle.units["x"][0] == 10


@pytest.mark.parametrize("killed", [False, True])
def test_baneling_explodes_once_on_nearby_ground_enemies(killed):
    allies = [("baneling", 10, 16), ("zergling", 9, 16)]
    enemies = [("marine", 14, 16), ("marine", 12, 17), ("marauder", 10.9, 16), ("medivac", 10, 16)]
    battle = SmallBattle(
        allies, enemies
    )  # the second player numbers them marauder, far marine, near one
    battle.units["health"][0] = 1
    actions = [STOP, STOP, STOP, ATTACK, STOP, STOP] if killed else [ATTACK] + [STOP] * 5
    while battle.units["health"][0]:
        battle.run_steps(*actions)
    battle.run_steps(*[STOP] * 6, steps=20)
    assert battle.units["health"].tolist() == [0, 35, 125 - 19, 45, 45 - 35, 150]


def test_colossus_beam_is_perpendicular_to_line_of_fire():
    marines = [("marine", x, y) for x, y in [(16.5, 16), (15, 18.2), (15, 17), (15, 16), (15, 15)]]
    battle = SmallBattle([("colossus", 10, 16)], marines)
    battle.run_steps(ATTACK + 3, *[STOP] * 5, steps=18)
    assert battle.units["health"][1:].tolist() == [45, 45, 15, 15, 15]


def test_medivac_heals_for_energy():
    battle = SmallBattle([("marauder", 10, 16), ("medivac", 13, 16)], [("marine", 28, 16)])
    battle.units["health"][0], battle.units["energy"][1] = 10, 5
    battle.run_steps(STOP, ATTACK, STOP, steps=16)
    assert battle.units["health"][0] == pytest.approx(19)
    assert battle.units["energy"][1] == pytest.approx(5 - 9 * 0.33 + 0.5625)
    battle.run_steps(STOP, ATTACK, STOP, steps=144)
    seconds_to_empty = 5 / (9 * 0.33 - 0.5625)  # it then waits for 5 energy, which takes longer
    assert battle.units["health"][0] == pytest.approx(10 + 9 * seconds_to_empty, abs=0.2)


def test_medivac_acceleration_matches_replays():
    battle = SmallBattle([("marine", 5, 16), ("medivac", 9, 16)], [("marine", 28, 16)])
    for x in (9.3252, 10.2285):
        battle.run_steps(STOP, Action.EAST, STOP, steps=8)
        assert battle.units["x"][1] == pytest.approx(x, abs=1e-3)


def test_only_anti_air_weapons_hit_medivac_and_healers_alone_lose():
    battle = SmallBattle(
        [("marauder", 10, 16), ("marine", 10, 15)], [("marine", 25, 9), ("medivac", 14, 16)]
    )
    assert battle.run_until_hit(3, ATTACK + 1, STOP, STOP, STOP) is None
    assert battle.run_until_hit(3, STOP, ATTACK + 1, STOP, STOP)[1] == 5
    battle.units["health"][2] = 0
    battle.run_steps(STOP, STOP, STOP, STOP)
    assert battle.step.groups["allies"].episodes["win"].tolist() == [True]


@pytest.mark.parametrize(("hunter", "takes_ramp"), [("zergling", True), ("colossus", False)])
def test_only_colossus_crosses_cliffs(hunter, takes_ramp):
    scenario = {"terrain": "plateau", "enemy_order": "hunt"}
    battle = SmallBattle([("stalker", 17, 19)], [(hunter, 17, 6)], two_player=False, **scenario)
    max_x = 0
    for _ in range(300):
        battle.run_steps(STOP)
        max_x = max(max_x, battle.units["x"][1])
    assert (max_x > 26) == takes_ramp
    assert (
        battle.units["health"][0] < 80
        or battle.units["shield"][0] < 80
        or battle.env.battles["steps"] < 300
    )


def test_unit_steers_around_enemy_without_overlap():
    battle, min_distance = SmallBattle([("marine", 10, 16)], [("stalker", 12, 16)]), np.inf
    for _ in range(40):
        battle.run_steps(Action.EAST, STOP)
        min_distance = min(min_distance, np.hypot(*(np.diff(battle.units[axis]) for axis in "xy")))
    assert battle.units["x"][0] > 14
    assert min_distance > 0.375 + 0.625 - 0.07


def test_ai_prefers_attacker_and_healer_to_nearest():
    def find_victims(allies, *actions):
        battle = SmallBattle(allies, [("marine", 15, 16)], two_player=False, enemy_order="hold")
        battle.run_steps(*actions, steps=12)
        before = battle.units["health"][:2].copy()
        battle.run_steps(*actions, steps=20)
        return (before > battle.units["health"][:2]).tolist()

    marines = [("marine", 10, 16), ("marine", 13, 16)]
    assert find_victims(marines, STOP, STOP) == [False, True]
    assert find_victims(marines, ATTACK, STOP) == [True, False]
    assert find_victims([("marine", 13, 16), ("medivac", 10, 16)], STOP, STOP) == [False, True]


@pytest.mark.parametrize(("gap", "victim"), [(0.7, "wall"), (3, "attacker")])
def test_blocked_melee_unit_attacks_blocker_instead_of_attacker(gap, victim):
    """Marines stand `gap` apart across a passage, between a zealot and the one that shoots it."""
    passage = ["#" * 24] * 2 + ["##" + "." * 20 + "##"] * 4 + ["#" * 24] * 2
    wall = [("marine", 10, y) for y in np.arange(2.35, 6, gap).tolist()]
    allies = [("marine", 7, 4), *wall]
    battle = SmallBattle(
        allies, [("zealot", 12, 4)], False, terrain="\n".join(passage), enemy_order="hold"
    )
    battle.run_steps(ATTACK, *[STOP] * len(wall), steps=60)
    is_damaged = battle.units["health"][: len(allies)] < 45
    assert (is_damaged[0], is_damaged[1:].any()) == (victim == "attacker", victim == "wall")


@pytest.mark.parametrize(("name", "fires"), [("colossus", True), ("stalker", False)])
def test_only_colossus_attacks_without_an_order(name, fires):
    battle = SmallBattle([(name, 10, 16)], [("marauder", 14, 16)], options={"step_mul": 8})
    assert (battle.run_until_hit(1, STOP, STOP) is not None) == fires


def test_colossus_with_move_order_does_not_attack():
    battle = SmallBattle([("colossus", 10, 12)], [("marauder", 14, 16)], options={"step_mul": 8})
    battle.run_steps(Action.NORTH, STOP, steps=5)
    assert battle.units["health"][1] == 125


def test_ai_healer_selects_lowest_health_fraction_and_keeps_it():
    enemies = [("marine", 25, 16), ("marauder", 23, 16), ("marine", 24, 14), ("medivac", 25, 16)]
    battle = SmallBattle([("marine", 5, 16)], enemies, two_player=False, enemy_order="hold")
    units = battle.units
    marauder, weakest = (np.argmax(units["x"] == x) for x in (23, 24))
    nearest = np.argmax((units["x"] == 25) & (units["radius"] < 0.5))
    units["health"][[nearest, marauder, weakest]] = 20, 40, 16  # 44%, 32% and 36%
    battle.run_steps(STOP, steps=60)
    assert units["health"][[nearest, weakest]].tolist() == [20, 16]
    assert units["health"][marauder] > 65


def test_medivac_needs_five_energy_to_start_healing():
    battle = SmallBattle([("marauder", 10, 16), ("medivac", 13, 16)], [("marine", 28, 16)])
    battle.units["health"][0] = 10
    battle.units["energy"][1] = 5 - 0.5625
    battle.run_steps(STOP, ATTACK, STOP, steps=15)
    assert battle.units["health"][0] == 10
    battle.run_steps(STOP, ATTACK, STOP, steps=3)
    assert battle.units["health"][0] > 10


def test_medivac_braking_distance_matches_replays():
    battle = SmallBattle([("marine", 5, 16), ("medivac", 9, 16)], [("marine", 28, 16)])
    battle.run_steps(STOP, Action.EAST, STOP, steps=8)
    battle.run_steps(STOP, STOP, STOP, steps=16)
    assert battle.units["x"][1] == pytest.approx(9.53, abs=0.01)


@pytest.mark.parametrize(("y", "takes_ramp"), [(12.9, True), (12.1, False)])
def test_unit_on_cliff_is_approached_from_nearest_side(y, takes_ramp):
    scenario = {"terrain": "plateau", "enemy_order": "hunt"}
    battle = SmallBattle([("colossus", 24, 16)], [("zergling", 24, 9)], False, **scenario)
    battle.env.simulator.unit_types["auto_attack"] = False
    battle.units["y"][0] = y
    assert battle.run_until_hit(0, STOP)
    assert (battle.units["y"][1] > 13) == takes_ramp


@pytest.mark.parametrize("side", [-1, 1])
def test_unit_steers_away_from_firing_units(side):
    """The blocker is slightly to one side of the path, and two more marines are on the other."""
    line = [("marine", 12, 16 + side * y) for y in (-0.05, 0.7, 1.4)]
    battle = SmallBattle([("marine", 10, 16), *line], [("spine_crawler", 17, 16)])
    battle.run_steps(Action.STOP, *[ATTACK] * 3, STOP, steps=2)
    battle.run_steps(Action.EAST, *[ATTACK] * 3, STOP, steps=24)
    assert battle.units["x"][0] > 12
    assert side * (battle.units["y"][0] - 16) < 0
