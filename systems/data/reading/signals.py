"""A table with a row for each moment of a test on a plant."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from optics.wording import some
from systems.data.reading import cells
from systems.data.reading.headings import Header, words
from systems.data.reading.sheet import Sheet

Column = str | int

STAMP = re.compile(r"\s*(\d+[-/.]\d+[-/.]\d+[ T])?\d+:\d\d")


class Signals(NamedTuple):
    """The columns side by side, time first, with their headings and the number of each row."""

    values: np.ndarray
    names: list[str]
    rows: np.ndarray


def from_frame(frame: pd.DataFrame, wanted: Sequence[Column]) -> Signals:
    """Its index counts as a last column."""
    frame = frame.reset_index(allow_duplicates=True).iloc[
        :, np.roll(np.arange(frame.shape[1] + frame.index.nlevels), -1)
    ]
    headings = list(map(str, frame.columns))
    found = _places(headings, wanted)
    if None in found:
        raise _missing(wanted[found.index(None)], headings)
    time, *rest = (frame.iloc[:, place] for place in found)
    if time.dtype.kind in "mM" or (len(time) and STAMP.match(str(time.iloc[0]))):
        time = pd.Series(_seconds(time.astype(str)))
    values = np.column_stack([pd.to_numeric(column, errors="coerce").astype(float) for column in (time, *rest)])
    return Signals(values, [headings[place] for place in found if place is not None], np.arange(len(values)))


def from_file(
    path: Path, wanted: Sequence[Column], outputs: int, encoding: str, decimal: str | None, name: str | None
) -> Signals:
    """The last columns that are `wanted` are `outputs`, whose readings may be missing."""
    sheet = Sheet(path, encoding, {}, decimal, name, partial(_header, wanted))
    columns = sheet.roles["time"] + sheet.roles["signal"]
    stamps, seen = sheet.column(columns[0]), columns[-outputs:]
    if STAMP.match(sheet.text(columns[0], 0)):
        time = _seconds(pd.Series(stamps.texts))[stamps.codes]
        if np.isnan(time).any():
            expected = "a time must be a number, or be written as 2024-03-31 14:05:00 or 14:05:00"
            raise sheet.refusal(columns[0], np.isnan(time).argmax(), expected)
        values = [time, *cells.numbers(sheet, columns[1:], seen)]
    else:
        values = cells.numbers(sheet, columns, seen)
    return Signals(np.column_stack(values), [sheet.headings[column] for column in columns], sheet.rows)


def _seconds(stamps: pd.Series) -> np.ndarray:
    """Since the first, or NaN. Only ISO dates are read, since 01/02 could be either of two days."""
    stamps = stamps.str.strip()
    if re.match(r"\d{4}-", stamps.iloc[0]):
        times = pd.to_datetime(stamps, format="ISO8601", utc=True, errors="coerce")
    else:
        times = pd.to_timedelta(stamps, errors="coerce")
    return (times - times.iloc[0]).dt.total_seconds().to_numpy()


def _places(headings: list[str], wanted: Sequence[Column]) -> list[int | None]:
    """A heading is matched exactly if it can be, and else without its case and its unit."""

    def place(column: Column) -> int | None:
        if not isinstance(column, str):
            return int(column) if 0 <= column < len(headings) else None
        exact = [i for i, heading in enumerate(headings) if heading == column.strip()]
        found = exact or [i for i, heading in enumerate(headings) if words(heading) == words(column) != []]
        if len(found) > 1:
            raise ValueError(f"more than one column is headed {column!r}; give its number, one of {some(found)}")
        return found[0] if found else None

    return list(map(place, wanted))


def _missing(column: Column, headings: list[str]) -> ValueError:
    return ValueError(f"there is no column {column!r}; counted from 0, the columns are {some(headings, 20)}")


def _header(wanted: Sequence[Column], rows: Iterator[Header]) -> Header:
    """The row with the wanted headings; or, for column numbers, whatever is above the first row of numbers."""

    def numbers(row: Header) -> int:
        return sum(cells.is_number(cell) or bool(STAMP.match(cell)) for cell in row.headings)

    filled = [row for row in rows if any(row.headings)]
    data = [row for row in filled if numbers(row) > 1 and 2 * numbers(row) >= sum(map(bool, row.headings))]
    if not data:
        raise ValueError("no row near the top has numbers between commas, semicolons or tabs")
    first = min(data, key=lambda row: (row.separator == ",", row.row))  # beside another separator, a comma is decimal
    above = [row for row in filled if row.separator == first.separator and row.row < first.row]
    above = [row for row in above if sum(map(bool, row.headings)) >= numbers(first) - 1 and len(row.headings) > 1]
    bare = [f"column {place}" for place in range(len(first.headings))]
    unwritten = first._replace(row=first.row - 1, headings=bare, written=False)
    header = min([*above, unwritten], key=lambda row: _places(row.headings, wanted).count(None))
    found = _places(header.headings, wanted)
    if None in found:
        raise _missing(wanted[found.index(None)], header.headings)
    headings = [heading or f"column {place}" for place, heading in enumerate(header.headings)]
    time, *signals = (place for place in found if place is not None)
    return unwritten._replace(headings=headings + bare[len(headings) :], roles={"time": [time], "signal": signals})
