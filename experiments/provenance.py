"""Describes the process and the software that produce a run."""

import json
import platform
import shutil
import subprocess
import sys
from datetime import datetime
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from warband.common.filesystem import redact_credentials

RECORDED_PACKAGES = ("warband", "ray", "torch", "numpy", "numba")


def collect_provenance() -> dict[str, Any]:
    """Return the command line, the current time, the package versions and warband's commit."""
    program, *arguments = sys.argv
    versions = {package: version(package) for package in RECORDED_PACKAGES}
    return {
        "command": [Path(program).name, *map(redact_credentials, arguments)],
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | versions,
        "commit": _find_commit(),
    }


@cache
def _find_commit() -> str | None:
    """Return warband's commit, if it was installed from git or runs in a checkout."""
    origin = json.loads(distribution("warband").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return str(origin["vcs_info"]["commit_id"])
    checkout = Path(__file__).resolve().parents[1]
    if not ((checkout / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    process = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    return process.stdout.strip() or None
