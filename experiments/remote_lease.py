"""A lock on a remote directory, for object stores, which have no file locks."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from warband.common.filesystem import RemoteDirectory
from warband.experiments.directory_lock import create_locked_error

LEASE_FILE = ".lease"
LEASE_RENEWAL_SECONDS = 5
LEASE_TIMEOUT_SECONDS = 20  # a lease that is not renewed for this long has expired
LEASE_CONFIRMATION_SECONDS = 1
LEASE_POLL_SECONDS = 0.5


class RemoteLease:
    """A file with its holder's random id and a timestamp, which the holder keeps rewriting."""

    def __init__(self, remote: RemoteDirectory):
        self._remote = remote
        self._holder_id = secrets.token_hex(8)

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Hold the lease inside the block, and renew it from a background thread.

        Raises:
            RunDirectoryError: If another run holds the lease.
        """
        self._wait_until_expired()
        self._write_lease()
        time.sleep(LEASE_CONFIRMATION_SECONDS)  # if two runs race, the last writer wins
        if not self.is_held():
            raise create_locked_error(self._remote.uri, "run")
        released = threading.Event()
        renewal_thread = threading.Thread(target=self._renew_until, args=[released], daemon=True)
        renewal_thread.start()
        try:
            yield
        finally:
            released.set()
            renewal_thread.join()
            with suppress(OSError):
                if self.is_held():
                    self._remote.delete_file(LEASE_FILE)

    def is_held(self) -> bool:
        """Return whether this object holds the lease."""
        return self._read_lease().startswith(self._holder_id)

    def _wait_until_expired(self) -> None:
        """Wait out the lease of a killed run, or raise if a live run renews it."""
        content = self._read_lease()
        deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
        while content and time.monotonic() < deadline:
            time.sleep(LEASE_POLL_SECONDS)
            previous_content, content = content, self._read_lease()
            if content and content != previous_content:
                raise create_locked_error(self._remote.uri, "run")

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_RENEWAL_SECONDS):
            with suppress(OSError):  # the next upload reports an outage
                if self.is_held():
                    self._write_lease()

    def _write_lease(self) -> None:
        self._remote.write_file(LEASE_FILE, f"{self._holder_id} {time.time()}".encode())

    def _read_lease(self) -> str:
        try:
            return self._remote.read_file(LEASE_FILE).decode()
        except FileNotFoundError:
            return ""
