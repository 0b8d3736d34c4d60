"""A real shard and a real learner, called directly, so that Ray need not run."""

from harness import DEFAULT_SETTINGS, TrainingHarness, build_settings

from warband.distributed import WarbandConfig


def build_shard(changes=(), base=DEFAULT_SETTINGS):
    config = WarbandConfig.from_settings(build_settings(changes, base))
    shard = config.env_runner_cls(config=config, worker_index=0, num_workers=0)
    shard.build()
    return shard


def build_learner(changes=(), base=DEFAULT_SETTINGS):
    config = WarbandConfig.from_settings(build_settings(changes, base))
    learner = config.learner_class(config=config, module_spec=config.get_default_rl_module_spec())
    learner.build()
    return learner


class RLlibHarness(TrainingHarness):
    """A `TrainingHarness` whose sampler and trainers are those of its `shard` and `learner`."""

    def __init__(self, changes=(), base=DEFAULT_SETTINGS):
        self.shard = build_shard(changes, base)
        self.learner = build_learner(changes, base)
        self.settings = self.shard.settings
        self.env = self.shard.env
        self.population = self.shard.population
        self.sampler = self.shard.sampler
        self.trainers = self.learner.trainer
        self.trainer = next(iter(self.trainers.trainers.values()))
        self.policy = self.trainer.policy
        self.updates = 0
