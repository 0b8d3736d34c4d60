"""Synchronizes the local copy of a run directory with a storage URI."""

from pathlib import Path, PurePosixPath

from warband.common.filesystem import RemoteDirectory, redact_credentials
from warband.common.run_paths import CHECKPOINTS_DIRECTORY, MANIFEST_FILE
from warband.experiments.remote_lease import LEASE_FILE, RemoteLease

METRICS_FILE = "metrics.jsonl"
METRICS_PARTS_DIRECTORY = "metrics"


class RemoteSync:
    """Object stores cannot append, so the metrics are uploaded as one part per checkpoint."""

    def __init__(self, uri: str, local_path: Path):
        self.remote = RemoteDirectory(uri)
        self.lease = RemoteLease(self.remote)
        self._local_path = local_path
        self._uploaded_metrics_bytes = 0

    def is_empty(self) -> bool:
        """Return whether the remote directory has no files other than a lease."""
        return all(LEASE_FILE in name for name in self.remote.list_files())

    def download_run(self) -> None:
        """Download the top-level files, the complete checkpoints and the metrics."""
        paths = [PurePosixPath(name) for name in self.remote.list_files()]
        paths = [path for path in paths if not path.name.startswith(".")]
        directories = {PurePosixPath()} | {
            path.parent
            for path in paths
            if path.parts[0] == CHECKPOINTS_DIRECTORY and path.name == MANIFEST_FILE
        }
        names = [str(path) for path in paths if path.parent in directories]
        self.remote.download_files(names, self._local_path)
        for name in self._list_metrics_parts():
            with open(self._local_path / METRICS_FILE, "ab") as file:
                file.write(self.remote.read_file(name).rstrip() + b"\n")

    def upload(self, name: str) -> None:
        """Upload the file `name`, or the checkpoint directory `name` with its manifest last."""
        if not self.lease.is_held():
            raise OSError(f"another run has taken over {redact_credentials(self.remote.uri)}")
        path = self._local_path / name
        files = list(path.iterdir()) if path.is_dir() else [path]
        for file in sorted(files, key=lambda file: file.name == MANIFEST_FILE):
            self.remote.write_file(self._get_remote_name(file), file.read_bytes())

    def upload_metrics(self, checkpoint_name: str) -> None:
        """Upload the records since the last upload, as the part for `checkpoint_name`."""
        with open(self._local_path / METRICS_FILE, "rb") as file:
            file.seek(self._uploaded_metrics_bytes)
            records = file.read()
        if records and self.lease.is_held():
            self.remote.write_file(f"{METRICS_PARTS_DIRECTORY}/{checkpoint_name}.jsonl", records)
            self._uploaded_metrics_bytes += len(records)

    def rewind_metrics(self, checkpoint_name: str) -> None:
        """Delete the parts after `checkpoint_name`. The local file must already end there."""
        for name in self._list_metrics_parts():
            if PurePosixPath(name).stem > checkpoint_name:
                self.remote.delete_file(name)
        self._uploaded_metrics_bytes = (self._local_path / METRICS_FILE).stat().st_size

    def delete_checkpoint(self, directory: Path) -> None:
        """Delete the remote copy of the local checkpoint `directory`.

        The manifest is deleted first, so that a partly deleted checkpoint is never loaded.
        """
        for file in sorted(directory.iterdir(), key=lambda file: file.name != MANIFEST_FILE):
            self.remote.delete_file(self._get_remote_name(file))

    def _get_remote_name(self, file: Path) -> str:
        return file.relative_to(self._local_path).as_posix()

    def _list_metrics_parts(self) -> list[str]:
        prefix = f"{METRICS_PARTS_DIRECTORY}/update"
        return [name for name in self.remote.list_files() if name.startswith(prefix)]
