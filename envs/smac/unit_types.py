"""The schema of unit types. Distances are cells, from edge to edge, and times are game seconds."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from warband.common.options import Float, Int, Options

Trait = Literal["light", "armoured", "biological", "mechanical", "massive", "structure"]
NonNegative = Annotated[Float, Field(ge=0, le=100_000)]
Positive = Annotated[Float, Field(gt=0, le=100_000)]
Distance = Annotated[Float, Field(ge=0, le=100)]
Seconds = Annotated[Float, Field(ge=0, le=100)]
Speed = Annotated[Float, Field(ge=0, le=8)]  # at most half a cell per loop: cannot skip a wall


class Weapon(Options):
    damage: NonNegative
    bonus: dict[Trait, NonNegative] = Field(default={}, max_length=1)
    range: Distance
    scan_range: Distance = 5  # the built-in AI acquires targets within max(scan_range, range)
    period: Float = Field(ge=0.125, le=100)
    wind_up: Seconds = 0
    backswing: Seconds = 0.5
    hits: Int = Field(default=1, ge=1, le=100)
    hit_interval: Seconds = 0
    hits_air: bool = False
    auto_attack: bool = False  # an idle agent attacks the nearest enemy without an order
    missile_speed: Positive | None = None
    delay: Seconds = 0  # from launch to the first hit, in addition to a missile's flight time
    beam: tuple[Distance, Distance] | None = None  # length and width, across the line of fire
    blast: Distance | None = None  # radius of the unit's explosion, on attack or on death


class Healing(Options):
    rate: Positive
    cost: Positive  # energy per point of health
    range: Distance
    energy: NonNegative
    min_energy: NonNegative = 0  # required to start healing a target
    max_energy: Positive
    energy_regen: NonNegative


class AgentOverrides(Options):
    """The stats that SMAC's maps override for agent-controlled units."""

    health: Positive | None = None
    speed: Speed | None = None
    acceleration: Positive | None = None


class UnitType(Options):
    health: Positive
    shield: NonNegative = 0
    armour: NonNegative = 0
    regen: NonNegative = 0
    speed: Speed
    acceleration: Positive = 1000
    radius: Float = Field(ge=0.125, le=2)
    inner_radius: Float | None = Field(default=None, ge=0.125, le=2)  # for wall collisions
    sight: Distance
    moves: Literal["ground", "cliffs", "air"] = "ground"
    traits: tuple[Trait, ...] = ()
    weapon: Weapon | None = None
    healing: Healing | None = None
    cooldown_scale: Positive = 15  # SMAC's state divides the cooldown, in loops, by this
    as_agent: AgentOverrides = AgentOverrides()

    @model_validator(mode="after")
    def _check_one_ability(self) -> Self:
        if (self.weapon is None) == (self.healing is None):
            raise ValueError("a unit must have exactly one of weapon and healing")
        return self

    def apply_agent_overrides(self) -> Self:
        """Return a copy with the stats in `as_agent`."""
        return self.model_copy(update=self.as_agent.model_dump(exclude_none=True))
