"""Runs `train`, `resume` or `run_sweep` with terminal output and signal handling."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from warband.cli.formatting import format_training_result
from warband.cli.progress import TrainingProgressPrinter
from warband.cli.signals import StopSignalHandler
from warband.cli.sweep_formatting import format_sweep_result, print_sweep_event
from warband.experiments import SweepResult, TrainingResult, TrainingStarted
from warband.experiments.events import ProgressEvent
from warband.experiments.sweeps.events import SweepStarted

SIGNAL_EXIT_CODE_OFFSET = 128


def run_in_terminal(function: Callable[..., TrainingResult | SweepResult]) -> int:
    """Call `function` with `on_progress` and `stop_event`, and print its events and result.

    Returns:
        128 plus the signal number if a signal ended the work, 1 for a sweep without any score,
        and otherwise 0.
    """
    handler = StopSignalHandler()
    printer = TrainingProgressPrinter()
    stack = ExitStack()

    def handle_event(event: Any) -> None:
        if isinstance(event, TrainingStarted | SweepStarted):
            stack.enter_context(handler.install())  # until now there was nothing to save
        with _suppress_after_signal(handler, BrokenPipeError):  # Ctrl-C also ends `tee`
            if isinstance(event, ProgressEvent):
                printer.print_event(event)
            else:
                print_sweep_event(event)

    with _suppress_after_signal(handler, KeyboardInterrupt, BrokenPipeError):
        with stack, closing(printer):
            result = function(on_progress=handle_event, stop_event=handler.stop_event)
            printer.flush()
        was_signalled = handler.stop_event.is_set()
        if isinstance(result, TrainingResult):
            print(format_training_result(result))
            if result.is_finished:
                return 0
        else:
            print(format_sweep_result(result, was_signalled))
            if not was_signalled:
                return 0 if result.has_scores else 1
    return SIGNAL_EXIT_CODE_OFFSET + handler.signal_number


@contextmanager
def _suppress_after_signal(
    handler: StopSignalHandler, *error_types: type[BaseException]
) -> Iterator[None]:
    try:
        yield
    except error_types:
        if not handler.stop_event.is_set():
            raise
