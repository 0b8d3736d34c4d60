"""The interface of every metrics logger."""

from typing import Any, Protocol


class MetricsLogger(Protocol):
    def log(self, metrics: dict[str, Any], clip: bytes | None) -> None:
        """Record one update's `metrics`, and the GIF `clip` of its evaluation if there is one."""

    def close(self) -> None:
        """Flush the logger and release its resources."""
