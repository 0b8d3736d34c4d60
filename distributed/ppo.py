"""The algorithm class that is registered with RLlib and Tune."""

from warband.distributed.algorithm import WarbandAlgorithm
from warband.distributed.config import WarbandConfig


class WarbandPPO(WarbandAlgorithm):
    """Trains with PPO, or with the `Trainer` that `algorithm.id` names."""


WarbandConfig.default_algo_class = WarbandPPO
