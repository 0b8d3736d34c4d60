"""Turns SIGINT, SIGTERM and SIGHUP into a request to save and stop."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event
from time import monotonic
from types import FrameType

STDOUT, STDERR = 1, 2
DUPLICATE_WINDOW_SECONDS = 1  # `uv run` and shells forward a signal that this process also gets
NOTICE = b"\nSaving after the current update. Press Ctrl-C again to stop without waiting for it.\n"


class StopSignalHandler:
    """Sets `stop_event` at the first signal, and raises KeyboardInterrupt at the second.

    Attributes:
        stop_event: Pass it to `train`, `resume` or `run_sweep`.
        signal_number: The first signal, or 0 if none has arrived.
    """

    def __init__(self) -> None:
        self.stop_event = Event()
        self.signal_number = 0
        self._first_signal_time = 0.0

    @contextmanager
    def install(self) -> Iterator[None]:
        """Handle the signals inside the block. After one, a failed actor is not replaced."""
        from warband.distributed.actors import shutdown_requested
        from warband.distributed.ray_compat import TERMINATION_SIGNALS

        terminals = [descriptor for descriptor in (STDOUT, STDERR) if os.isatty(descriptor)]

        def handle_signal(number: int, frame: FrameType | None) -> None:
            is_hangup = signal.Signals(number).name == "SIGHUP"
            if is_hangup:
                for descriptor in terminals:  # a write to a closed terminal would raise
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            if not self.signal_number:
                self._first_signal_time = monotonic()
                self.signal_number = number
                self.stop_event.set()
                shutdown_requested.set()
                with suppress(OSError):
                    os.write(STDERR, NOTICE)  # `print` is not reentrant
            elif not is_hangup and monotonic() - self._first_signal_time > DUPLICATE_WINDOW_SECONDS:
                raise KeyboardInterrupt

        previous_handlers = {
            number: signal.signal(number, handle_signal)
            for number in (signal.SIGINT, *TERMINATION_SIGNALS)
            # SIGHUP stays ignored under `nohup`.
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN
        }
        try:
            yield
        finally:
            shutdown_requested.clear()
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
