"""Sends each update's metrics to Weights & Biases. A W&B failure never stops training."""

import logging
from importlib.util import find_spec
from io import BytesIO
from typing import Any

from ray.tune.utils import flatten_dict

from warband.common.errors import ConfigError
from warband.distributed.loggers.base import MetricsLogger
from warband.tune_configs import Settings

logger = logging.getLogger("warband")
WANDB_TIMEOUT_SECONDS = 15  # for the server, when a run starts and when it finishes


def check_wandb_installed(settings: Settings) -> None:
    """Raise ConfigError if `settings` enable W&B and its client is not installed."""
    if settings.wandb.project and not find_spec("wandb"):
        raise ConfigError("wandb.project needs the W&B client: run `uv sync --extra wandb`.")


class WandbLogger(MetricsLogger):
    """Logs to one W&B run. It does nothing unless `wandb.project` is set."""

    # Shared by all instances, so that a sweep's later trials do not wait for a failed server.
    _is_server_unavailable = False

    def __init__(self, settings: Settings, run_id: str | None):
        """Start a W&B run, or resume the run `run_id` if W&B already has it."""
        self._run: Any = None
        if settings.wandb.project:
            try:
                self._run = self._start_run(settings, run_id)
                self._run.define_metric("*", step_metric="env_steps")
                self._first_new_step = self._run.step
            except Exception as error:
                self._disable(error)

    def log(self, metrics: dict[str, Any], clip: bytes | None) -> None:
        # A resumed run repeats the updates after its checkpoint, which W&B may already have.
        if not self._run or metrics["env_steps"] < self._first_new_step:
            return
        try:
            import wandb

            values = flatten_dict(metrics)
            if clip:
                values["evaluation/clip"] = wandb.Video(BytesIO(clip), format="gif")
            self._run.log(values, step=metrics["env_steps"], commit=True)
        except Exception as error:
            self._disable(error)

    def close(self) -> None:
        run, self._run = self._run, None
        try:
            if run:
                run.finish()
        except Exception as error:
            self._disable(error)

    @classmethod
    def _start_run(cls, settings: Settings, run_id: str | None) -> Any:
        """Return an online run, or an offline one if there is no login or no server."""
        import wandb

        arguments: dict[str, Any] = settings.wandb.model_dump(exclude={"clips"}) | {
            "id": run_id,
            "name": settings.name,
            "config": settings.model_dump(mode="json"),
            "reinit": "create_new",
            "resume": "allow",  # offline too, or `wandb sync` would restart the run's history
            "settings": {
                "console": "off",  # a sweep's runs share one process, so none may capture stdout
                "quiet": True,
                "init_timeout": WANDB_TIMEOUT_SECONDS,
                "finish_timeout": WANDB_TIMEOUT_SECONDS,
            },
        }
        if wandb.setup().settings.mode in ("offline", "dryrun", "disabled"):
            return wandb.init(**arguments)
        if not cls._is_server_unavailable:
            try:
                if wandb.login(prompt=False, verify=False):
                    return wandb.init(**arguments)
                reason = "there is no login (`wandb login`)"
            except Exception as error:
                reason = str(error)
                if run_id:  # a failed `init` leaves the id reserved
                    wandb.setup().ensure_service().inform_finish(run_id)
            cls._is_server_unavailable = True
            logger.warning(f"W&B is logging offline; upload the run with `wandb sync`: {reason}")
        return wandb.init(**arguments, mode="offline")

    def _disable(self, error: Exception) -> None:
        self._run = None
        logger.warning(f"W&B failed, and training continues without it: {error}")
