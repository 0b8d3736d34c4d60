"""The learner: an RLlib `Learner` that hosts the algorithm's trainers."""

from typing import Any

import ray
import torch
from ray.exceptions import RayError
from ray.rllib.core import COMPONENT_OPTIMIZER, COMPONENT_RL_MODULE
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.learner.training_data import TrainingData

from warband.common.errors import ConfigError
from warband.distributed.actors import is_actor_failure
from warband.distributed.learners import rendezvous
from warband.distributed.module import get_policies
from warband.distributed.worker import WorkerMixin
from warband.policies.algorithms.all_reduce import AllReduceGroup
from warband.policies.algorithms.factory import seed_weight_initialization
from warband.policies.algorithms.multi_policy import MultiPolicyTrainer
from warband.policies.checkpoints.format import Weights
from warband.policies.process_setup import configure_malloc, set_deterministic
from warband.policies.rollouts.buffer import Sample
from warband.tune_configs import Settings

NO_CUDA_MESSAGE = (
    f"torch {torch.__version__} cannot use this GPU: install NVIDIA's driver and a CUDA build of"
    " torch on its node, or set learners.device=cpu"
)


class WarbandLearner(WorkerMixin, TorchLearner):
    """Adapts a `MultiPolicyTrainer` to RLlib.

    The trainers own the losses and the optimisers, so RLlib's methods for those are never called.

    Args:
        rank: This learner's index among those that share each batch.
    """

    _device: Any

    def __init__(self, *, rank: int = 0, **kwargs: Any):
        super().__init__(**kwargs)
        self._learner_index = rank

    def __repr__(self) -> str:
        return f"learner {self._learner_index}"

    def build(self) -> None:
        """Create the policies and their trainers."""
        config: Any = self.config
        self.settings: Settings = config.settings
        set_deterministic(self.settings.deterministic)
        configure_malloc()
        self._device = self.select_device()
        with seed_weight_initialization(self.settings.seed):
            self._module = self._make_module()
        self.trainer = MultiPolicyTrainer(get_policies(self._module), self.settings, self._device)
        self._is_built = True

    def select_device(self) -> torch.device:
        """Return the device for `learners.device`. Ray shows an actor only its own GPU."""
        requested = self.settings.learners.device
        if requested == "gpu" and not torch.cuda.is_available():
            raise ConfigError(f"learners.device=gpu, but {NO_CUDA_MESSAGE}.")
        return torch.device("cuda" if requested != "cpu" and torch.cuda.is_available() else "cpu")

    def describe_device(self) -> str:
        """Return a description such as `CPU (2 threads)`."""
        if self.device.type == "cuda":
            return f"GPU ({torch.cuda.get_device_name()})"
        thread_count = self.trainer.thread_count
        details = "1 thread" if thread_count == 1 else f"{thread_count} threads"
        if self.settings.learners.device == "auto":
            details += f"; {NO_CUDA_MESSAGE}"
        return f"CPU ({details})"

    def create_store(self) -> tuple[str, int]:
        """Start the store through which the learners find each other, and return its address."""
        self._store, host, port = rendezvous.create_store()
        return host, port

    def init_process_group(self, host: str, port: int, learner_count: int) -> None:
        """Join the other learners through the store at `host` and `port`."""
        rendezvous.init_process_group(host, port, self._learner_index, learner_count, self._device)
        self.trainer.all_reduce_group = AllReduceGroup(is_distributed=True)

    def update(  # type: ignore[override]
        self, *, training_data: TrainingData, timesteps: dict[str, Any], **kwargs: Any
    ) -> dict[str, Any]:
        """Return the report of `MultiPolicyTrainer.update`. Only rank 0's has a `state`.

        Args:
            training_data: Its `batch_refs` are samples, or object references to them.
            timesteps: The number of `updates` so far, and the run's `progress` from 0 to 1.
            kwargs: Ignored.
        """
        samples = [s for s in map(_fetch_sample, training_data.batch_refs or ()) if s]
        report = self.trainer.update(
            samples, timesteps["updates"], timesteps["progress"], self._learner_index == 0
        )
        components = {}
        if state := report["state"]:
            components[COMPONENT_RL_MODULE] = state.weights
            components[COMPONENT_OPTIMIZER] = state.trainer_states
        return report | {"state": components}

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Return the weights, and the trainers' state as RLlib's optimiser component."""
        state = {COMPONENT_RL_MODULE: self.trainer.get_weights()}
        if self._check_component(COMPONENT_OPTIMIZER, components, kwargs.get("not_components")):
            state[COMPONENT_OPTIMIZER] = self.trainer.state_dict()
        return state

    def set_state(self, state: dict[str, Weights]) -> None:
        """Restore `get_state`'s components. Unlike RLlib's version, it accepts older weights."""
        self.trainer.set_weights(state.get(COMPONENT_RL_MODULE, {}))
        if COMPONENT_OPTIMIZER in state:
            self.trainer.load_state_dict(state[COMPONENT_OPTIMIZER])

    def compute_loss_for_module(self, **kwargs: Any) -> Any:
        """RLlib declares this method abstract."""
        raise NotImplementedError("the Trainer that algorithm.id selects computes the loss")


def _fetch_sample(sample: Any) -> Sample | None:
    """Resolve an object reference. Return None if the object was lost with its node."""
    try:
        fetched: Sample = ray.get(sample) if isinstance(sample, ray.ObjectRef) else sample
    except RayError as error:
        if is_actor_failure(error):
            return None
        raise
    return fetched
