"""A delimited text file or a worksheet as columns of text, with its rows numbered as a spreadsheet numbers them."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from optics.wording import some
from systems.data.reading.headings import Roles, roles, words

MOST_BYTES = 10**9
MOST_CELLS = 10**8
MOST_COLUMNS = 10**4

TITLE_ROWS = 30
"""The headings must be within this many rows of the top."""

SAMPLE_ROWS = 1000
"""In a longer table whose amounts are plain numbers this far down, they are parsed without becoming text first."""


class Header(NamedTuple):
    separator: str
    row: int
    lines_above: int
    headings: list[str]
    roles: Roles
    written: bool = True


Finder = Callable[[Iterator[Header]], Header]


class Sheet:
    """The header is found at once, and the rest is read when it is first asked for.

    `find` picks the header from the first rows, or raises a ValueError. By default, it goes by the roles of an MDP.
    """

    def __init__(
        self,
        path: Path,
        encoding: str,
        chosen: Mapping[str, Sequence[str]],
        decimal: str | None,
        name: object = None,
        find: Finder | None = None,
    ) -> None:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"a table may have {MOST_BYTES:,} bytes, found {path.stat().st_size:,}; use a .npz file")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', found {decimal!r}")
        self._path, self._encoding, self.decimal = path, encoding, decimal
        workbook = path.suffix.lower() == ".xlsx"
        self._exported = _worksheet(path, name, chosen, decimal or ".", find) if workbook else None
        if name is not None and self._exported is None:
            raise ValueError("the setting sheet is for an .xlsx workbook")
        with self._text() as file:
            top = file.read(2**20).removeprefix("\ufeff")
        if not top.strip():
            raise ValueError("the file is empty")
        rows = _candidates(top, chosen)
        header = find(rows) if find else max(rows, key=lambda header: (len(header.roles), -header.row), default=None)
        if header is None or len(header.roles) < 2:
            raise ValueError(
                f"none of the first {TITLE_ROWS} rows has headings such as state, action, next state and reward, "
                f"and the file starts with {top.lstrip().splitlines()[0][:80]!r}; give others with the setting columns"
            )
        self.separator, self._row, self._lines_above, headings, self.roles, self._written = header
        self._width = len(headings)
        self.headings = headings[: max(column for column, heading in enumerate(headings) if heading) + 1]
        self._check_headings(chosen)
        taken = {column for columns in self.roles.values() for column in columns}
        self.spare = [column for column, heading in enumerate(self.headings) if heading and column not in taken]
        self.chosen = set(chosen)

    def _check_headings(self, chosen: Mapping[str, Sequence[str]]) -> None:
        for heading in (heading for headings in chosen.values() for heading in headings):
            if heading not in self.headings:
                raise ValueError(f"columns names {heading!r}, but the headings are {some(self.headings, 20)}")
        keys = [tuple(words(heading)) for heading in self.headings]
        counts, exact = Counter(keys), Counter(self.headings)
        for role, columns in self.roles.items():
            for column in columns:
                if (exact[self.headings[column]] if role in chosen else counts[keys[column]]) > 1:
                    raise ValueError(f"row {self._row}: more than one column is headed {self.headings[column]!r}")

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with (
                self._path.open(encoding=self._encoding)
                if self._exported is None
                else io.StringIO(self._exported) as file
            ):
                yield file
        except UnicodeError:
            raise ValueError(
                f"the file is not {self._encoding} text; save it as CSV UTF-8, or give its encoding, "
                "as in encoding='cp1252' or encoding='utf-16'"
            ) from None
        except LookupError:
            raise ValueError(f"encoding must name a text encoding, found {self._encoding!r}") from None

    @property
    def points(self) -> bool:
        """Whether a number that Python can read means what it does to Python."""
        return self.decimal == "." or (self.decimal is None and self.separator != ";")

    @cached_property
    def _body(self) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The rows that are not blank, and their cells in each column that has a heading. Amounts may be floats."""
        amounts = [column for role in ("probability", "reward", "cost") for column in self.roles.get(role, ())]
        with suppress(ValueError):
            if self.points and len(sample := self._frame(SAMPLE_ROWS)) == SAMPLE_ROWS:
                sample[amounts].to_numpy()[1:].astype(float)
                return self._columns(amounts)
        return self._texts

    @cached_property
    def _texts(self) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        return self._columns([])

    def _columns(self, floats: list[int]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        frame = self._frame(MOST_CELLS // self._width + 1, floats)
        if len(frame) * self._width > MOST_CELLS:
            raise ValueError(f"a table may have {MOST_CELLS:,} cells, and this has more; use a .npz file")
        frame = frame[1:] if self._written and not floats else frame
        beyond = (frame.iloc[:, len(self.headings) :].to_numpy() != "").any(1)
        if beyond.any():
            raise self._overflow(self._row + 1 + int(beyond.argmax()))
        cells = {column: frame[column].to_numpy() for columns in self.roles.values() for column in columns}
        spare = {column: frame[column].to_numpy() for column in self.spare}
        if floats:
            return self._row + 1 + np.arange(len(frame)), cells | spare
        used = np.logical_or.reduce([column != "" for column in cells.values()])
        if not used.any():
            raise ValueError(f"there is nothing below the headings in row {self._row}")
        return self._row + 1 + np.flatnonzero(used), {column: text[used] for column, text in (cells | spare).items()}

    def _frame(self, most: int, floats: Sequence[int] = ()) -> Any:
        """From the header down, or from below it if some columns are `floats`.

        One more column catches what lies beyond the last heading.
        """
        with self._text() as file:
            for _ in range(self._lines_above):
                file.readline()
            try:
                return pd.read_csv(
                    file,
                    sep=self.separator,
                    header=None,
                    names=range(self._width + 1),
                    dtype={column: float if column in floats else object for column in range(self._width + 1)},
                    skiprows=int(self._written and bool(floats)),
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    nrows=most,
                )
            except pd.errors.ParserError as error:
                if line := re.search(r"fields in line (\d+)", str(error)):
                    raise self._overflow(self._row + int(line[1]) - self._written) from None
                if line := re.search(r"inside string starting at row (\d+)", str(error)):
                    raise ValueError(f"row {self._row + int(line[1])}: a quotation mark is never closed") from None
                raise

    def _overflow(self, row: int) -> ValueError:
        return ValueError(
            f"row {row} has more cells than the {len(self.headings)} headings; "
            f"a name or a number that holds {self.separator!r} must be in double quotes"
        )

    @property
    def rows(self) -> np.ndarray:
        return self._body[0]

    def cells(self, column: int) -> np.ndarray:
        found = self._body[1][column]
        return found if found.dtype == object else self._texts[1][column]

    def floats(self, column: int) -> np.ndarray:
        """A ValueError unless every cell is a plain number."""
        return self._body[1][column].astype(float)

    def need(self, *needed: str) -> None:
        for role in needed:
            if role not in self.roles and not (role == "reward" and "cost" in self.roles):
                vector = " entry by entry" * (role == "next state" and len(self.roles.get("state", ())) > 1)
                bandit = ", with None for a bandit's log" * (role == "next state" and len(needed) == 1)
                raise ValueError(
                    f"no column gives the {role}{vector}; the headings in row {self._row} are "
                    f"{some(self.headings, 20)}. Rename one, or pass columns={{{role!r}: HEADING}}{bandit}"
                )

    def refusal(self, column: int, index: Any, expected: str) -> ValueError:
        text = self.cells(column)[index].strip()
        found = repr(text[:60]) if text else "an empty cell"
        return ValueError(f"row {self.rows[index]}, column {self.headings[column]!r}: found {found}, but {expected}")


def _worksheet(path: Path, name: object, chosen: Mapping[str, Sequence[str]], decimal: str, find: Finder | None) -> str:
    """As CSV, the sheet of this name, or else the only one that has headings."""

    def spelt(cell: object) -> object:
        return str(cell).replace(".", decimal) if isinstance(cell, float) and not np.isnan(cell) else cell

    def exported(sheet: str, rows: int | None = None) -> str:
        cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=rows)
        texts = np.frompyfunc(spelt, 1, 1)(cells.to_numpy())
        return pd.DataFrame(texts, dtype=object).to_csv(header=False, index=False, na_rep="#N/A", lineterminator="\n")

    def is_table(sheet: str) -> bool:
        rows = _candidates(exported(sheet, TITLE_ROWS), chosen)
        with suppress(ValueError):
            return bool(find(rows)) if find else any({"state", "action"} <= row.roles.keys() for row in rows)
        return False

    try:
        with zipfile.ZipFile(path) as zipped:
            if (size := sum(member.file_size for member in zipped.infolist())) > MOST_BYTES:
                raise ValueError(f"a workbook may unpack to {MOST_BYTES:,} bytes, found {size:,}; use a .npz file")
        with pd.ExcelFile(path, engine="openpyxl") as book:
            sheets = book.sheet_names
            if name is not None and str(name) not in sheets:
                raise ValueError(f"sheet must be one of {some(sheets, 20)}, found {name!r}")
            found = [str(name)] if name is not None else list(filter(is_table, sheets)) or sheets[:1]
            if len(found) > 1:
                raise ValueError(f"the sheets {some(found)} each hold a table; pick one, as in sheet={found[0]!r}")
            return exported(found[0])
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise ValueError(f"this is not a whole .xlsx workbook without a password: {error}") from None


def _candidates(top: str, chosen: Mapping[str, Sequence[str]]) -> Iterator[Header]:
    """Each of the first rows as the header, under each separator."""
    for separator in ",;\t|":
        reader, above = csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True), 0
        try:
            for row, cells in enumerate(islice(reader, TITLE_ROWS), 1):
                if len(cells) > MOST_COLUMNS:
                    raise ValueError(f"row {row} has {len(cells):,} columns; the limit is {MOST_COLUMNS:,}")
                headings = [cell.strip() for cell in cells]
                yield Header(separator, row, above, headings, roles(headings, chosen))
                above = reader.line_num
        except csv.Error:
            continue
