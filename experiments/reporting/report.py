"""Writes a report's HTML page, CSV tables and SVG figures."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from warband.common.filesystem import Location
from warband.experiments.arguments import normalize_locations
from warband.experiments.output_files import (
    render_template,
    validate_output_path,
    write_output_file,
)
from warband.experiments.tables import Table


@dataclass(frozen=True)
class ReportResult:
    """The outcome of `write_report`.

    Attributes:
        path: The HTML page.
        files_directory: The directory of its CSV tables and SVG figures.
        tables: Each table, by the stem of its CSV file, such as `"scores"`.
        run_count: The number of runs in the report.
        unfinished_run_count: How many of those have not reached their stop limit.
        damaged_record_count: The number of metrics records that were skipped as unreadable.
    """

    path: Path
    files_directory: Path
    tables: dict[str, Table]
    run_count: int
    unfinished_run_count: int
    damaged_record_count: int

    @property
    def summary(self) -> str:
        """The counts as a phrase, such as `"7 runs, 2 unfinished"`."""
        parts = [f"{self.run_count:,} {'run' if self.run_count == 1 else 'runs'}"]
        if self.unfinished_run_count:
            parts.append(f"{self.unfinished_run_count:,} unfinished")
        if self.damaged_record_count:
            noun = "row" if self.damaged_record_count == 1 else "rows"
            parts.append(f"without {self.damaged_record_count:,} damaged {noun}")
        return ", ".join(parts)


def write_report(
    directories: Location | Iterable[Location],
    *,
    output_path: Location = "report.html",
    metric: str | None = None,
) -> ReportResult:
    """Compare runs in one self-contained HTML page, with its tables as CSV and figures as SVG.

    The runs are only read, so they may still be training.

    Args:
        directories: One or more runs, sweeps, or directories that contain them. A run may be a URI.
        output_path: The page, which must end in `.html`. For `NAME.html`, the tables and figures
            go to `NAME-files/`, and replace those of an earlier report at that path.
        metric: A numeric key of the runs' metrics records. The default is a sweep's own metric,
            or else the first of `win_rate`, `lifetime` and `return` that varies.

    Raises:
        ConfigError: If `directories` is empty, `output_path` is invalid, or no run has `metric`.
        RunDirectoryError: If a directory holds no run, or a file cannot be read or written.
    """
    # Imported here because PyArrow's readers and Matplotlib are slow to import.
    from warband.experiments.reporting.runs import read_runs
    from warband.experiments.reporting.sections import build_sections

    path = validate_output_path(output_path, [".html"])
    runs = read_runs(normalize_locations(directories), metric)
    sections = build_sections(runs, metric)
    panels = [panel for section in sections.values() for panel in section]
    result = ReportResult(
        path=path,
        files_directory=path.with_name(f"{path.stem}-files"),
        tables={panel.file_stem: panel.table for panel in panels},
        run_count=len(runs),
        unfinished_run_count=sum(not run.is_finished for run in runs),
        damaged_record_count=sum(run.damaged_record_count for run in runs),
    )

    files_directory = result.files_directory
    _remove_earlier_files(path, files_directory)
    for panel in panels:
        write_output_file(files_directory / f"{panel.file_stem}.csv", panel.table.to_csv())
        if panel.svg:
            write_output_file(files_directory / f"{panel.file_stem}.svg", panel.svg)
    page = render_template(
        "report.html",
        summary=result.summary,
        sections=sections,
        files_url=quote(files_directory.name),
    )
    write_output_file(path, page)
    return result


def _remove_earlier_files(page: Path, directory: Path) -> None:
    """Delete the files in `directory` that an earlier report at `page` links to, and no others."""
    if not page.is_file():
        return
    directory_pattern = re.escape(quote(directory.name))
    link_pattern = rf'<a href="\./{directory_pattern}/([\w-]+\.(?:csv|svg))">(?:CSV|SVG)<'
    for name in re.findall(link_pattern, page.read_text("utf-8", "replace")):
        (directory / name).unlink(missing_ok=True)
