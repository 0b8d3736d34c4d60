"""The settings of `smac/MAP` and `sc2/MAP`. Those shared with SMAC keep its names and defaults."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from warband.common.errors import ConfigError
from warband.common.options import Float, Int
from warband.common.yaml_io import read_yaml_mapping
from warband.envs.options import EnvOptions, SequentialEnvOptions
from warband.envs.smac.scenarios import Scenario


class SharedOptions(EnvOptions):
    """The options that oxwhirl's `StarCraft2Env` also accepts."""

    continuing_episode: bool = Field(
        False, description="Treat a timeout as a truncation instead of a termination."
    )
    step_mul: Int = Field(8, ge=1, le=1000, description="Game loops per step.")
    move_amount: Int = Field(2, ge=1, le=32, description="Distance of a move order, in cells.")

    obs_all_health: bool = Field(
        True, description="Observe the health and shields of visible units."
    )
    obs_own_health: bool = Field(
        True, description="Observe own health and shield, even without `obs_all_health`."
    )
    obs_last_action: bool = Field(False, description="Observe the last actions of visible allies.")
    obs_pathing_grid: bool = Field(
        False, description="Observe whether 8 nearby points are passable."
    )
    obs_terrain_height: bool = Field(False, description="Observe the height of 9 nearby points.")
    obs_timestep_number: bool = Field(
        False, description="Observe the elapsed fraction of the step limit."
    )
    obs_instead_of_state: bool = Field(
        False, description="Use the concatenated observations as the state."
    )
    state_last_action: bool = Field(
        True, description="Include each agent's last action in the state."
    )
    state_timestep_number: bool = Field(
        False, description="Include the elapsed fraction of the step limit in the state."
    )

    reward_sparse: bool = Field(False, description="Reward only a win (1) or a defeat (-1).")
    reward_only_positive: bool = Field(
        True, description="If false, penalize allied damage and deaths."
    )
    reward_negative_scale: Float = Field(
        0.5, ge=0, description="Scale of the penalty for allied damage and deaths."
    )
    reward_death_value: Float = Field(10, ge=0, description="Reward for a kill.")
    reward_win: Float = Field(200, ge=0, description="Reward for a win.")
    reward_defeat: Float = Field(0, le=0, description="Reward for a defeat.")
    reward_scale: bool = Field(True, description="If false, rewards are unscaled hit points.")
    reward_scale_rate: Float = Field(
        20, gt=0, description="Return of a complete victory after scaling."
    )


class SmacOptions(SharedOptions):
    """The options of the simulator."""

    reward_type: Literal["dense", "sparse", "normalized"] = Field(
        "dense", description="`normalized` values a unit's total hit points as one kill."
    )
    reward_per_agent: bool = Field(
        False, description="Credit damage and kills to the agent that dealt them."
    )
    reward_shield_regeneration: bool = Field(
        True, description="If false, regenerated health and shields yield no reward."
    )
    two_player: bool = Field(False, description="Agents control both armies.")
    scenario: Scenario | None = Field(
        None, description="For `smac/custom`: a YAML file, or its keys."
    )

    @field_validator("reward_type", mode="before")
    @classmethod
    def _translate_di_engine_name(cls, name: Any) -> Any:
        return {"original": "dense", "new": "normalized"}.get(str(name), name)

    @field_validator("scenario", mode="before")
    @classmethod
    def _read_scenario_file(cls, scenario: Any) -> Any:
        """Store the file's content, so that resumed runs and remote shards do not need it."""
        is_path = isinstance(scenario, str | os.PathLike)
        return read_yaml_mapping(Path(scenario).expanduser(), "like: 3m") if is_path else scenario


class RealGameOptions(SharedOptions, SequentialEnvOptions):
    """The options of the StarCraft II adapter."""

    max_evaluation_worlds = 1

    difficulty: Literal["1", "2", "3", "4", "5", "6", "7", "8", "9", "A"] = Field(
        "7", description="Difficulty of the game's built-in AI."
    )
    game_version: str | None = Field(
        None, description="`null` selects the latest installed version."
    )

    @field_validator("difficulty", mode="before")
    @classmethod
    def _normalize_difficulty(cls, difficulty: Any) -> str:
        return str(difficulty).upper()

    @model_validator(mode="before")
    @classmethod
    def _drop_package(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Configs stored by releases up to 0.4.0 contain `package`."""
        if data.get("package", "smac") != "smac":
            raise ConfigError(
                "env.package has been removed, because smacv2 gives wrong observations on SMAC's"
                " maps. Delete the key, and install oxwhirl's smac."
            )
        return {key: value for key, value in data.items() if key != "package"}

    @property
    def environment_variables(self) -> dict[str, str]:
        # The game's generated messages are too old for the native runtime of Ray's protobuf.
        return {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}

    @property
    def bytes_per_world(self) -> int:
        return 500_000_000  # an allowance for a StarCraft II process; not measured
