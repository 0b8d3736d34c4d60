"""Aiming, attacks, damage, healing and regeneration."""

from math import cos, radians, sqrt

from warband.envs.jit import jit_inline
from warband.envs.rng import sample_uniform
from warband.envs.smac.engine.records import (
    LOOPS_PER_SECOND,
    NO_UNIT,
    Record,
    World,
    compute_distance_squared,
    get_army_range,
    is_within,
)
from warband.envs.smac.engine.targeting import call_for_help, can_target

# From the game's data. All unit types share them.
MIN_DELAY, MAX_DELAY = -1.0, 2.0  # loops, added at random to each weapon period
RANGE_SLOP = 1.0  # an attack that has started still hits this far out of range
MIN_DAMAGE = 0.5
SHIELD_REGEN_DELAY = 10 * LOOPS_PER_SECOND
SHIELD_REGEN_RATE = 2 / LOOPS_PER_SECOND

ENERGY_EPSILON = 1e-6  # the rounding error of a healer that has spent all its energy

# Measured in recorded games: the angles that a unit turns in its first loops of aiming.
ONE_LOOP_TURN_COS, TWO_LOOP_TURN_COS = cos(radians(74)), cos(radians(74 + 62.5))


@jit_inline
def attack_target(world: World, index: int) -> None:
    """Simulate one loop of a unit whose target is in range."""
    unit = world.units[index]
    unit_type = world.unit_types[unit.type_index]
    aim_at_target(unit, world.units[unit.target])
    if unit_type.is_healer:
        heal_target(world, unit)
    elif unit.aim_loops == 0 and unit.cooldown <= 0:
        delay = sample_uniform(world.battle) * (MAX_DELAY - MIN_DELAY)
        unit.cooldown += unit_type.period + MIN_DELAY + delay
        unit.wind_up_loops = unit_type.wind_up + 1


@jit_inline
def aim_at_target(unit: Record, target: Record) -> None:
    """Start or continue aiming. Stopping takes one loop, and turning takes up to two more."""
    if unit.is_firing and unit.aim_target == unit.target:
        unit.aim_loops = max(unit.aim_loops - 1, 0)
        return
    dx, dy = target.x - unit.x, target.y - unit.y
    distance = max(sqrt(dx * dx + dy * dy), 1e-9)
    turn_cos = (dx * unit.heading_x + dy * unit.heading_y) / distance
    turn_loops = int(turn_cos < ONE_LOOP_TURN_COS) + int(turn_cos < TWO_LOOP_TURN_COS)
    unit.aim_loops = int(not unit.is_firing) + turn_loops
    unit.aim_target = unit.target
    unit.heading_x, unit.heading_y = dx / distance, dy / distance
    unit.avoidance_side = 0
    unit.is_firing = True
    unit.is_moving = False


@jit_inline
def advance_wind_up(world: World, index: int) -> None:
    """Simulate one loop of an attack's wind-up. The last loop launches the shot."""
    unit = world.units[index]
    unit_type = world.unit_types[unit.type_index]
    target = world.units[unit.target]
    if target.health <= 0 or not is_within(unit, target, unit.range + RANGE_SLOP):
        cancel_wind_up(unit)
    elif unit.wind_up_loops > 1:
        unit.wind_up_loops -= 1
    elif unit.shot_hits == 0:  # a unit has at most one shot in flight
        unit.wind_up_loops = 0
        # An agent's next order would cancel its backswing.
        unit.backswing_loops = unit_type.backswing if unit.is_ai_controlled else 0
        launch_shot(unit, unit.target, unit_type.hits, unit_type.delay)
        if unit_type.missile_speed > 0:
            distance = sqrt(compute_distance_squared(unit, target))
            unit.shot_loops += int(distance / unit_type.missile_speed)


@jit_inline
def launch_shot(unit: Record, target_index: int, hit_count: int, delay_loops: int) -> None:
    """Start a shot of `hit_count` hits, the first of which lands after `delay_loops`."""
    unit.shot_target = target_index
    unit.shot_hits = hit_count
    unit.shot_loops = delay_loops


@jit_inline
def cancel_wind_up(unit: Record) -> None:
    """Cancel an attack that has not been launched, and its cooldown."""
    if unit.wind_up_loops > 0:
        unit.wind_up_loops = 0
        unit.cooldown = 0.0


@jit_inline
def update_cooldown(unit: Record) -> None:
    """Decrement the cooldown. Its fraction carries over only if the unit fires again at once."""
    unit.cooldown = unit.cooldown - 1 if unit.cooldown > 0 else 0.0


@jit_inline
def advance_shot(world: World, index: int) -> None:
    """Simulate one loop of a shot.

    A missile hits even if its shooter dies. A follow-up hit requires the attack to continue.
    """
    unit = world.units[index]
    unit_type = world.unit_types[unit.type_index]
    target = world.units[unit.shot_target]
    if unit.shot_loops > 0:
        unit.shot_loops -= 1
        return
    is_follow_up = unit_type.hit_interval > 0 and unit.shot_hits < unit_type.hits
    unit.shot_hits -= 1
    unit.shot_loops = unit_type.hit_interval
    is_attacking = unit.health > 0 and unit.target == unit.shot_target
    if is_follow_up and not (is_attacking and is_within(unit, target, unit.range + RANGE_SLOP)):
        return
    start, end = unit.shot_target, unit.shot_target + 1
    if unit_type.blast_radius > 0 or unit_type.beam_length > 0:
        start, end = get_army_range(world, 1 - unit.side)
    for victim_index in range(start, end):
        if is_hit(world, unit, world.units[victim_index]):
            apply_damage(world, index, world.units[victim_index])
    if unit_type.blast_radius > 0:
        unit.health = unit.shield = 0.0


@jit_inline
def is_hit(world: World, unit: Record, victim: Record) -> bool:
    """Return whether the shot of `unit` can damage `victim`, and its splash area covers it."""
    unit_type = world.unit_types[unit.type_index]
    target = world.units[unit.shot_target]
    if not can_target(world, unit, victim):
        return False
    if unit_type.blast_radius > 0:
        max_distance = unit_type.blast_radius + victim.radius
        return bool(compute_distance_squared(unit, victim) <= max_distance**2)
    if unit_type.beam_length > 0:  # a segment through the target, across the line of fire
        distance = max(sqrt(compute_distance_squared(unit, target)), 1e-9)
        fire_x, fire_y = (target.x - unit.x) / distance, (target.y - unit.y) / distance
        dx, dy = victim.x - target.x, victim.y - target.y
        beyond_end = max(abs(dx * fire_y - dy * fire_x) - unit_type.beam_length / 2, 0.0)
        off_axis = dx * fire_x + dy * fire_y
        max_distance = unit_type.beam_width / 2 + victim.radius
        return bool(beyond_end**2 + off_axis**2 <= max_distance**2)
    return True


@jit_inline
def apply_damage(world: World, attacker_index: int, victim: Record) -> None:
    """Apply one hit to `victim`. The shield absorbs it first, and armor reduces the remainder."""
    attacker = world.units[attacker_index]
    attacker_type = world.unit_types[attacker.type_index]
    victim_type = world.unit_types[victim.type_index]
    bonus = attacker_type.bonus if attacker_type.bonus_traits & victim_type.traits else 0.0
    damage = attacker_type.damage + bonus
    shield_damage = min(damage, victim.shield)
    health_damage = 0.0
    if damage > shield_damage:
        health_damage = max(damage - shield_damage - victim_type.armour, MIN_DAMAGE)
        health_damage = min(health_damage, victim.health)
    victim.shield -= shield_damage
    victim.health -= health_damage
    victim.last_hit_loop = world.battle.loop
    total_damage = shield_damage + health_damage
    attacker.damage_dealt += total_damage
    attacker.damage_fraction_dealt += total_damage / (victim_type.health + victim_type.shield)
    if victim.health <= 0:
        attacker.kills += 1
        if victim_type.blast_radius > 0 and victim.shot_hits == 0:  # it explodes on death
            launch_shot(victim, attacker_index, victim_type.hits, 0)
    if victim.is_ai_controlled:
        call_for_help(world, victim, attacker_index)


@jit_inline
def heal_target(world: World, unit: Record) -> None:
    """Convert one loop's energy of the healer `unit` into health. At 0, its order ends."""
    unit_type = world.unit_types[unit.type_index]
    target = world.units[unit.target]
    max_amount = min(unit_type.heal_rate, unit.energy / unit_type.heal_cost)
    new_health = min(target.health + max_amount, world.unit_types[target.type_index].health)
    unit.energy = max(unit.energy - (new_health - target.health) * unit_type.heal_cost, 0.0)
    target.health = new_health
    if unit.energy < ENERGY_EPSILON:
        unit.target = NO_UNIT


@jit_inline
def regenerate_unit(world: World, unit: Record, loop_count: int) -> None:
    """Apply the health, energy and shield regeneration of the last `loop_count` loops."""
    unit_type = world.unit_types[unit.type_index]
    unit.health = min(unit.health + unit_type.regen * loop_count, unit_type.health)
    unit.energy = min(unit.energy + unit_type.energy_regen * loop_count, unit_type.max_energy)
    loops_after_delay = world.battle.loop - unit.last_hit_loop - SHIELD_REGEN_DELAY
    shield_loops = min(max(loops_after_delay, 0), loop_count)
    unit.shield = min(unit.shield + SHIELD_REGEN_RATE * shield_loops, unit_type.shield)
