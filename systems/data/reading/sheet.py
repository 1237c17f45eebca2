"""A delimited text file or a worksheet as columns, with its rows numbered as a spreadsheet numbers them."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, SupportsIndex, TextIO

import numpy as np
import pandas as pd

from optics.wording import some
from systems.data.reading.column import Column
from systems.data.reading.headings import TITLE_ROWS, Finder, candidates, words
from systems.data.reading.workbook import MOST_BYTES, UNCALCULATED, worksheet

MOST_CELLS = 10**8

SAMPLE_ROWS = 1000
"""A longer table is first read as if the rest were like so many rows."""

WIDEST = 64
"""The most bytes in a cell that is read without becoming a Python string."""

DECIMAL = re.compile(r"[-+]?\d+([.,])(?:\d\d?|\d{4,})")
"""A number whose mark cannot be one between thousands."""


class Body(NamedTuple):
    """The numbers of the rows that are not blank, and each column that has a heading, as texts or else as floats."""

    rows: np.ndarray
    texts: dict[int, Column]
    floats: dict[int, np.ndarray]


class Sheet:
    """The header is found at once, and the rest is read when it is first asked for.

    By default, the header is the row with most of the roles of an MDP.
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
        self._exported = worksheet(path, name, decimal or ".", partial(_merit, chosen, find)) if workbook else None
        if name is not None and self._exported is None:
            raise ValueError("the setting sheet is for an .xlsx workbook")
        with self._text() as file:
            top, breaks = file.read(2**20).removeprefix("\ufeff"), file.newlines
        if not top.strip():
            raise ValueError("the file is empty")
        rows = candidates(top, chosen)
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
        self.chosen, self._headed = set(chosen), [*taken, *self.spare]
        # Then pandas counts the rows above the body as they are counted here.
        self._regular = not workbook and breaks in ("\n", "\r\n") and self._lines_above + self._written == self._row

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
    def _body(self) -> Body:
        """Whatever goes wrong with the quick reading of a long table, the plain one gives the reason or gets by."""
        with suppress(ValueError):
            long = self._exported is None and len(sample := self._frame(rows=SAMPLE_ROWS)) == SAMPLE_ROWS
            if long and _lines(self._path) * self._width <= MOST_CELLS:
                return self._quickly(sample[1:])
        return self._plainly

    @cached_property
    def _plainly(self) -> Body:
        frame = self._frame(rows=MOST_CELLS // self._width + 1)
        if len(frame) * self._width > MOST_CELLS:
            raise ValueError(f"a table may have {MOST_CELLS:,} cells, and this has more; use a .npz file")
        return self._kept({column: frame[column].to_numpy()[int(self._written) :] for column in frame})

    def _quickly(self, sample: pd.DataFrame) -> Body:
        """Amounts and measurements are parsed as floats, and the rest as bytes of a width that suits the sample."""
        amounts = [column for role in ("probability", "reward", "cost") for column in self.roles.get(role, ())]
        measures = [column for role in ("state", "action", "next state") for column in self.roles.get(role, ())]
        marks = (found[1] for text in sample[amounts].to_numpy().flat if (found := DECIMAL.fullmatch(text)))
        mark = "." if self.points else self.decimal or next(marks, "")
        kinds: dict[int, str | type] = dict.fromkeys(sample, "S1")
        for column in self._headed:
            texts = set(sample[column].tolist()) - {""}
            width = max(map(len, map(str.encode, texts)), default=0) + 2
            kinds[column] = f"S{width // 8 * 8 + 8}" if width < WIDEST else object
            with suppress(ValueError):
                fractions, _ = np.modf([float(text.replace(mark, ".")) for text in texts])
                measured = column in measures and "probability" not in self.roles and fractions.any()
                kinds[column] = float if mark and (measured or column in amounts) else kinds[column]
        while True:
            try:
                frame = self._frame(kinds=kinds, mark=mark or ".")
            except ValueError:  # Allowing for empty cells takes a quarter longer.
                frame = self._frame(kinds=kinds, mark=mark or ".", gaps=True)
            cells = {column: np.asarray(frame[column], kinds[column]) for column in frame}
            if not (cut := [column for column in self._headed if _is_cut(cells[column])]):
                return self._kept(cells)
            kinds |= dict.fromkeys(cut, object)

    def _kept(self, cells: dict[int, np.ndarray]) -> Body:
        beyond = np.any([_filled(cells[column]) for column in range(len(self.headings), len(cells))], 0)
        if beyond.any():
            raise self._overflow(self._row + 1 + int(beyond.argmax()))
        used = np.zeros_like(beyond)
        for column in sorted(set(self._headed) - set(self.spare), key=lambda column: cells[column].dtype != float):
            used = used if used.all() else used | _filled(cells[column])
        if not used.any():
            raise ValueError(f"there is nothing below the headings in row {self._row}")
        kept = {column: cells[column] if used.all() else cells[column][used] for column in self._headed}
        floats = {column: kept.pop(column) for column in self._headed if cells[column].dtype == float}
        with ThreadPoolExecutor(2) as pool:
            texts = dict(zip(kept, pool.map(Column, kept.values()), strict=True))
        rows = np.arange(len(used), dtype=np.int32) + (self._row + 1)
        return Body(rows if used.all() else rows[used], texts, floats)

    def _frame(
        self,
        rows: int | None = None,
        kinds: Mapping[int, str | type] | None = None,
        mark: str = ".",
        gaps: bool = False,
    ) -> pd.DataFrame:
        """Some `rows` as text from the header down, or all those below it in their `kinds`, with `gaps` as NaN.

        One more column catches what lies beyond the last heading. Given a path, pandas reads on every core.
        """
        with self._text() as file:
            for _ in range(self._lines_above):
                file.readline()
            by_path, floats = kinds and self._regular, [column for column, x in (kinds or {}).items() if x is float]
            try:
                return pd.read_csv(
                    self._path.absolute() if by_path else file,
                    encoding=self._encoding if by_path else None,
                    compression=None,
                    sep=self.separator,
                    decimal=mark,
                    header=None,
                    names=range(self._width + 1),
                    dtype=kinds or object,
                    skiprows=self._row if by_path else int(self._written and bool(kinds)),
                    na_filter=gaps,
                    keep_default_na=False,
                    na_values={column: [""] for column in floats},
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    nrows=rows,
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
        return self._body.rows

    @property
    def parsed(self) -> dict[int, np.ndarray]:
        """The columns that were read as floats. An empty cell is NaN."""
        return self._body.floats

    def column(self, column: int) -> Column:
        return (self._plainly if column in self.parsed else self._body).texts[column]

    def text(self, column: int, index: SupportsIndex) -> str:
        found = self.column(column)
        return found.texts[found.codes[index]].strip()

    def need(self, *needed: str) -> None:
        for role in needed:
            if role not in self.roles and not (role == "reward" and "cost" in self.roles):
                vector = " entry by entry" * (role == "next state" and len(self.roles.get("state", ())) > 1)
                bandit = ", with None for a bandit's log" * (role == "next state" and len(needed) == 1)
                raise ValueError(
                    f"no column gives the {role}{vector}; the headings in row {self._row} are "
                    f"{some(self.headings, 20)}. Rename one, or pass columns={{{role!r}: HEADING}}{bandit}"
                )

    def refusal(self, column: int, index: SupportsIndex, expected: str) -> ValueError:
        text = self.text(column, index)
        found = repr(text[:60]) if text else "an empty cell"
        if text == UNCALCULATED:
            found, expected = "a formula", "no value was saved with it; open and save the workbook in a spreadsheet"
        return ValueError(f"row {self.rows[index]}, column {self.headings[column]!r}: found {found}, but {expected}")


def _lines(path: Path) -> int:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, 2**18), b"")
        return sum(int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) for block in blocks)


def _filled(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind == "S":
        return _bytes(cells)[:, 0] != 0
    return cells != "" if cells.dtype == object else ~np.isnan(cells)


def _is_cut(cells: np.ndarray) -> bool:
    """Whether some cell fills its width, and so may be longer."""
    return cells.dtype.kind == "S" and bool(_bytes(cells)[:, -1].any())


def _bytes(cells: np.ndarray) -> np.ndarray:
    return cells[:, None].view(np.uint8)


def _merit(chosen: Mapping[str, Sequence[str]], find: Finder | None, top: str) -> float:
    """1 if these rows surely begin a table, and otherwise less for fewer roles."""
    rows = candidates(top, chosen)
    if find is None:
        return max((1 if {"state", "action"} <= row.roles.keys() else len(row.roles) / 100 for row in rows), default=0)
    with suppress(ValueError):
        return bool(find(rows))
    return 0
