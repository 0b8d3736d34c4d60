"""The Ray and RLlib integration. Importing it registers `WarbandPPO` with RLlib and Tune."""

from warband.common.garbage_collection import disable_gc

with disable_gc():
    from ray.rllib.algorithms.registry import ALGORITHMS
    from ray.tune.registry import register_trainable

    from warband.distributed.cluster.connection import start_ray
    from warband.distributed.config import WarbandConfig
    from warband.distributed.ppo import WarbandPPO
    from warband.distributed.rating import rate
    from warband.distributed.ray_compat import patch_tune_auto_init, silence_irrelevant_warnings
    from warband.distributed.search import search_space

# Tune's registry is cleared when Ray shuts down, and is then refilled from `ALGORITHMS`.
ALGORITHMS["WarbandPPO"] = lambda: (WarbandPPO, WarbandPPO.get_default_config())
register_trainable("WarbandPPO", WarbandPPO)
patch_tune_auto_init(start_ray)
silence_irrelevant_warnings()

__all__ = ["WarbandConfig", "WarbandPPO", "rate", "search_space", "start_ray"]
