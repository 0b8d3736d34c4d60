"""Experience and levels."""

from math import sqrt

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine.records import EXPERIENCE, LEVEL, Record, World
from warband.envs.nmmo.engine.tables import clip_to_int16, log_event
from warband.envs.nmmo.game import MAX_LEVEL, Event

# Element i is the experience required for level i + 1.
EXPERIENCE_THRESHOLDS = np.cumsum([round(90 * sqrt(level)) for level in range(MAX_LEVEL)])


@jit_noinline
def gain_experience(world: World, player: Record, skill_index: int, points: int) -> None:
    """Add `points` to a skill. No gain is large enough to raise it by more than one level."""
    if not world.rules.progression:
        return
    skill = player.skills[skill_index]
    skill[EXPERIENCE] = clip_to_int16(skill[EXPERIENCE] + points)
    if skill[LEVEL] < MAX_LEVEL and skill[EXPERIENCE] >= EXPERIENCE_THRESHOLDS[skill[LEVEL]]:
        skill[LEVEL] += 1
        event = log_event(world, Event.LEVEL_UP, player)
        event.type = skill_index + 1
        event.level = skill[LEVEL]


@jit_noinline
def get_max_level(entity: Record, skill_count: int) -> int:
    """Return the highest level among the first `skill_count` skills of `entity`."""
    max_level = 0
    for skill_index in range(skill_count):
        max_level = max(max_level, entity.skills[skill_index, LEVEL])
    return max_level
