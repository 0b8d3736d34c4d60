"""Settings for small sweeps, a reader of their files, and a way to run them without Tune."""

import json
from copy import deepcopy

SMALL_SWEEP_OVERRIDES = [
    *("env.worlds=8", "rollout_length=16", "eval.episodes=8"),
    *("shards.count=null", "learners.device=cpu"),
]


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_trials_in_process(monkeypatch):
    """Make sweeps run their trials one by one in this process, which saves starting an actor."""
    target = "warband.experiments.sweeps.tune_adapter.run_tune_experiment"
    monkeypatch.setattr(target, _run_without_tune)


def _run_without_tune(controller):
    from warband.experiments.sweeps.trial import TrialWorker

    def should_stop():
        controller.poll()
        return controller.is_stopping

    worker = TrialWorker()
    try:
        while not should_stop() and (launch := controller.open_next_trial()):
            for message in worker.run_job(lambda: launch.job, should_stop):
                if not controller.handle_messages(launch.trial_id, [deepcopy(message)]):
                    break
            controller.close_trial(launch.trial_id)
    finally:
        worker.close()
        controller.close()
