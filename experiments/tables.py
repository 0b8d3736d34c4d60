"""A table, rendered as plain text, Markdown, CSV or LaTeX with its cells escaped."""

import csv
import io
import re
from typing import Any, NamedTuple

LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
# An underscore between two letters or digits has no meaning in Markdown, so it is not escaped.
MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
SPREADSHEET_FORMULA_PATTERN = re.compile(r"[\t\r]|\s*[=+\-@]")


class Table(NamedTuple):
    """Column names, and rows of numbers and strings. None is an empty cell."""

    header: list[str]
    rows: list[list[Any]]

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether it has no strings."""
        return [str not in map(type, column) for column in zip(*self.rows, strict=True)]

    def transpose(self, corner_label: str) -> "Table":
        """Return the table with rows and columns swapped, and `corner_label` in the first cell."""
        (_, *header), *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table([corner_label, *header], rows)

    def format_cells(self, thousands_separator: str = "") -> list[list[str]]:
        """Return the header and the rows as single-line strings.

        Floats get four significant digits. With a `thousands_separator`, numbers from 10,000 are
        written as integers instead.
        """

        def format_cell(cell: Any) -> str:
            if thousands_separator and isinstance(cell, int | float) and abs(cell) >= 10_000:
                return f"{cell:{thousands_separator}.0f}"
            if isinstance(cell, float):
                return f"{cell:.4g}"
            return "" if cell is None else " ".join(str(cell).split())

        return [[format_cell(cell) for cell in row] for row in [self.header, *self.rows]]

    def to_text(self) -> str:
        """Return the table as plain text with left-aligned columns."""
        rows = self.format_cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def to_markdown(self) -> str:
        """Return the table as a Markdown pipe table."""
        header, *rows = (
            [MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", cell) for cell in row]
            for row in self.format_cells()
        )
        separator = ["---"] * len(header)
        return "".join(f"| {' | '.join(row)} |\n" for row in [header, separator, *rows])

    def to_csv(self) -> str:
        """Return the table as CSV at full precision, with an apostrophe before any formula."""

        def escape_formula(cell: Any) -> Any:
            is_formula = isinstance(cell, str) and SPREADSHEET_FORMULA_PATTERN.match(cell)
            return f"'{cell}" if is_formula else cell

        buffer = io.StringIO()
        rows = ([escape_formula(cell) for cell in row] for row in [self.header, *self.rows])
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        return buffer.getvalue()

    def to_latex(self) -> str:
        """Return the table as a LaTeX `tabular` environment."""
        escapes = str.maketrans(LATEX_ESCAPES)
        header, *rows = (
            " & ".join(cell.translate(escapes) for cell in row) + r" \\"
            for row in self.format_cells()
        )
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        rule = r"\hline"
        return "\n".join([begin, rule, header, rule, *rows, rule, r"\end{tabular}", ""])
