"""Settings for small runs, and readers of a run's files."""

import json
import signal

SINGLE_PROCESS_OVERRIDES = ["shards.count=0", "learners.count=0"]
# One gradient step per update, on one thread: a second thread would mostly spin.
CHEAP_UPDATE_OVERRIDES = ["minibatches=1", "epochs=1", "learners.threads=1"]


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_metrics(directory):
    """Return every line of `metrics.jsonl`. A damaged line raises an exception."""
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def read_logged_updates(directory):
    return [record["updates"] for record in read_metrics(directory)]


def read_all_files(directory):
    """Return the content of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_signal_handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}
