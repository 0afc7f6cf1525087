"""Read CSV files as spreadsheets save them: any separator, titles above the header, local numbers."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from provisor.api.files.encodings import as_text
from provisor.model.errors import InvalidInput

MOST_BYTES = 256 * 2**20
_HEADER_WITHIN = 20  # lines
_SEPARATORS = ",;\t|"
_BLANKS = {"", "-", "n/a", "#n/a", "na", "nan", "null", "none"}
_DECORATION = re.compile(r"US\$|USD|[$\s'\u2019]")
_TOTAL = re.compile(
    r"(^|\s)((sub-?)?tota(l|ls|le|al)|sum|summe|somme|suma|gesamt\w*|ergebnis|average|итого|合计|合計)(\s|:|$)",
    re.IGNORECASE,
)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = {
    mark: re.compile(
        # A number with an exponent has no thousands: 5.672E+00 is not 5672.
        rf"[+-]?(\d*(\{mark}\d*)?([eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}(\{mark}\d*)?)"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True, slots=True)
class Row:
    table: "Table"
    line: int
    cells: list[str]

    def text(self, column: str, default: str = "") -> str:
        index = self.table.positions.get(column, len(self.cells))
        return (self.cells[index] if index < len(self.cells) else "") or default

    def number(self, column: str) -> float | None:
        """None for a blank cell, or a column that the file does not have."""
        text = self.text(column)
        if unit := self.table.units.get(column):
            text = unit.sub("", text)
        if text.isascii() and text.isdigit() and len(text) < 20:
            return float(text)
        if text.lower() in _BLANKS:
            return None
        bare = _DECORATION.sub("", text).replace("\u2212", "-")
        marks = _marks(bare)
        if len(marks) > 1 and _AMBIGUOUS.fullmatch(bare):
            marks = self.table.decimal_marks(column, bare)
            if len(marks) != 1:
                cause = f"{text!r} could have a decimal mark or a thousands separator"
                raise self.error(column, cause, "write numbers as 1234.5")
        if marks:
            mark = min(marks)
            number = float(bare.replace("," if mark == "." else ".", "").replace(mark, "."))
            if math.isfinite(number):
                return number
        raise self.error(column, f"{text[:40]!r} is not a number", "write it as 1234.5")

    def error(self, column: str, cause: str, fix: str) -> InvalidInput:
        return InvalidInput(file=self.table.file, obj=f"line {self.line}", field=column, cause=cause, fix=fix)


@dataclass
class Table:
    file: str
    columns: tuple[str, ...]  # lower case, with underscores for spaces and hyphens
    separator: str
    written: tuple[str, ...]  # the columns before they were renamed
    rows: list[Row] = field(default_factory=list)
    units: dict[str, re.Pattern[str]] = field(default_factory=dict)  # by column: what may stand by a number
    whole: set[str] = field(default_factory=set)  # columns that can have no fractions
    _marks: dict[str, set[str]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.columns)}

    def without_totals(self, name: str, amount: str) -> Iterator[Row]:
        """The rows but for a spreadsheet's sums: those that say so, or have no name and add up the rest."""
        total = 0.0
        for row in self.rows:
            if _TOTAL.search(row.text(name) or row.cells[0]):
                continue
            value = row.number(amount) or 0.0
            if row.text(name) or not math.isclose(value, total, rel_tol=1e-3):
                total += value
                yield row

    def decimal_marks(self, column: str, doubtful: str) -> set[str]:
        """What `1,234` or `1.234` means, going by the numbers in its column that can be read only one way."""
        if column not in self._marks:
            unit = self.units.get(column, _DECORATION)
            texts = [_DECORATION.sub("", unit.sub("", row.text(column))) for row in self.rows]
            found = {mark for marks in map(_marks, texts) if len(marks) == 1 for mark in marks}
            if column in self.whole and not found:
                grouped = (each for each in texts if _AMBIGUOUS.fullmatch(each) and not each.endswith("000"))
                found = {"," if "." in each else "." for each in grouped}
            self._marks[column] = found
        plain = "." in doubtful and self.separator != ";"
        return self._marks[column] or ({"."} if plain else set())


def read_table(
    path: Path | str, *, required: Sequence[str] = (), rename: Callable[[str], str] = str
) -> Table:
    """The header is the first line that has the required columns. Blank and `#` lines are skipped.

    `rename` gives the usual name of a column that has several.
    """
    file, text = str(path), _read_text(Path(path))
    unpaired = text.count('"') % 2
    try:
        table, header_line = _find_header(file, text, required, rename)
        for line, cells in _records(text, table.separator):
            # The reader takes the rest of the file for one value, and says nothing.
            if any("\n" in cell or "\r" in cell for cell in cells) and unpaired:
                raise csv.Error(f"a quote before line {line} is never closed")
            if line > header_line and tuple(map(_column, cells)) != table.written[: len(cells)]:
                table.rows.append(_row(table, line, cells))
    except csv.Error as error:
        raise InvalidInput(file=file, cause=f"it is not valid CSV: {error}", fix="check its quotes") from None
    return table


def _marks(number: str) -> set[str]:
    """The decimal marks under which this is a number."""
    has_digits = any(each.isdigit() for each in number.lower().partition("e")[0])
    return {mark for mark, form in _NUMBER.items() if has_digits and form.fullmatch(number)}


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = f"it cannot be read: {getattr(error, 'strerror', None) or error}"
        raise InvalidInput(file=str(path), cause=cause, fix="give the path of a CSV file") from None
    if len(data) > MOST_BYTES:
        raise InvalidInput(file=str(path), cause=f"it is over {MOST_BYTES >> 20} MiB", fix="use a part of it")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InvalidInput(file=str(path), cause="it is a workbook or an archive", fix="save it as CSV")
    return as_text(data)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for record in reader:
        cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("#"):
            yield reader.line_num, cells


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _find_header(
    file: str, text: str, required: Sequence[str], rename: Callable[[str], str]
) -> tuple[Table, int]:
    top = "".join(text[: 2**16].splitlines(keepends=True)[:_HEADER_WITHIN])
    candidates = [
        (Table(file, tuple(map(rename, written)), separator, written), line)
        for separator in _SEPARATORS
        for line, cells in _records(top, separator)
        for written in [tuple(map(_column, cells))]
    ]
    if not candidates:
        raise InvalidInput(file=file, cause="it is empty", fix="give a CSV file with a header line")
    table, line = max(
        candidates, key=lambda each: (len({*required} & {*each[0].columns}), _names(each[0]), -each[1])
    )
    if missing := [name for name in required if name not in table.columns]:
        fix = f"name the columns {', '.join(required)} in a header line"
        raise InvalidInput(file=file, cause=f"it has no column {missing[0]!r}", fix=fix)
    if twice := [name for name in table.columns if name and table.columns.count(name) > 1]:
        one, other, *_ = (a for a, b in zip(table.written, table.columns, strict=True) if b == twice[0])
        alike = f"the columns {one!r} and {other!r} both give the {twice[0]}"
        cause = f"two columns are named {one!r}" if one == other else alike
        raise InvalidInput(file=file, cause=cause, fix="rename or remove one")
    return table, line


def _names(table: Table) -> int:
    return sum(name[:1].isalpha() for name in table.columns)


def _row(table: Table, line: int, cells: list[str]) -> Row:
    row = Row(table, line, cells)
    if len(cells) > len(table.columns):
        cause = f"it has {len(cells)} values, and the header has {len(table.columns)}"
        raise row.error("", cause, f"put quotes around any value that contains {table.separator!r}")
    return row
