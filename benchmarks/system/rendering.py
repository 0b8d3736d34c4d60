"""The size and speed of replays and reports, and the README's images."""

import json
import shutil
import tempfile
from pathlib import Path
from time import perf_counter

from browser import Browser
from measurement import DOCS
from measurement.commands import WARBAND, read_json_lines, run_training, time_command
from measurement.tables import print_table

RUN_COUNT, UPDATE_COUNT = 100, 2200  # smac-5m6m makes about 1,500 updates


def benchmark_rendering():
    """Time `watch` and `report`, and each page's first frame in headless Chromium."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        browser = Browser()
        rows = []
        game = ["nmmo-eval", "env.horizon=1024", "env.tasks=null", "env.respawn=true"]
        time_command(WARBAND, "watch", *game, "--steps", 1, "--out", directory / "compiled.html")
        runs = create_run_copies(directory)
        for name, file_name, arguments, open_page in (
            ("1,024 ticks of 128 players", "a.html", ["watch", *game], browser.open_replay),
            ("The same as MP4", "a.mp4", ["watch", *game], None),
            (f"Report on {RUN_COUNT} runs", "b.html", ["report", runs], browser.open),
        ):
            seconds = time_command(WARBAND, *arguments, "--out", directory / file_name)
            start = perf_counter()
            load_time = (
                f"{open_page(directory / file_name) or perf_counter() - start:.1f} s"
                if open_page
                else ""
            )
            size = (directory / file_name).stat().st_size / 1e6
            rows.append([name, f"{seconds:.1f} s", f"{size:.1f} MB", load_time])
        browser.driver.quit()
    print_table(["Output", "Command", "Size", "Opens in"], rows)


def create_run_copies(directory):
    """Write runs in groups of five seeds, whose records repeat those of a short real run."""
    run_training("smac-5m6m", ["stop.updates=50"], source := directory / "source")
    records = read_json_lines(source / "metrics.jsonl")
    metrics = "".join(
        json.dumps(records[n % 50] | {"updates": n, "env_steps": 4096 * n, "train_seconds": n / 16})
        + "\n"
        for n in range(1, UPDATE_COUNT + 1)
    )
    config = (source / "config.yaml").read_text()
    for index in range(RUN_COUNT):
        run = shutil.copytree(source, directory / "runs" / str(index))
        (run / "metrics.jsonl").write_text(metrics)
        (run / "summary.json").write_text(json.dumps({"finished": True, "updates": UPDATE_COUNT}))
        (run / "config.yaml").write_text(config.replace("epochs: 1", f"epochs: {index // 5 + 1}"))
    return directory / "runs"


def render_readme_images(runs, replayed_name):
    """Write the replay of the run `replayed_name`, and the curves of all `runs`, to docs/."""
    time_command(WARBAND, "watch", Path(runs, replayed_name), "--out", DOCS / "battle.gif")
    time_command(WARBAND, "report", runs, "--out", Path(runs, "report.html"))
    shutil.copy(Path(runs, "report-files", "training-curves.svg"), DOCS / "learning.svg")
