"""A worksheet as CSV."""

import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from optics.wording import some
from systems.data.reading.headings import TITLE_ROWS

MOST_BYTES = 10**9

NO_VALUE = re.compile(rb"(?:</f>|<f [^<>]*/>)(?:<v ?/>|<v></v>)?</c>")
"""A formula that a program wrote, and that no spreadsheet has calculated since."""

UNCALCULATED = "#UNCALCULATED FORMULA"


def worksheet(path: Path, name: object, decimal: str, merit: Callable[[str], float]) -> str:
    """The sheet of this name, or else the one whose top has most `merit` as a table. Only one may reach 1."""

    def spelt(cell: object) -> object:
        return str(cell).replace(".", decimal) if isinstance(cell, float) and not np.isnan(cell) else cell

    def exported(sheet: str, rows: int | None = None) -> str:
        cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=rows)
        if uncalculated and rows is None:
            formulas = {"engine": "openpyxl", "engine_kwargs": {"data_only": False}}
            written = pd.read_excel(path, sheet, header=None, dtype=object, na_filter=False, **formulas)
            cells = cells.reindex(index=written.index, columns=written.columns, fill_value="").astype(object)
            cells = cells.mask((cells == "") & (written != ""), UNCALCULATED)
        texts = np.frompyfunc(spelt, 1, 1)(cells.to_numpy())
        return pd.DataFrame(texts, dtype=object).to_csv(header=False, index=False, na_rep="#N/A", lineterminator="\n")

    try:
        with zipfile.ZipFile(path) as zipped:
            if (size := sum(member.file_size for member in zipped.infolist())) > MOST_BYTES:
                raise ValueError(f"a workbook may unpack to {MOST_BYTES:,} bytes, found {size:,}; use a .npz file")
            parts = [part for part in zipped.namelist() if "worksheets/" in part]
            uncalculated = any(NO_VALUE.search(xml) and b' t="str"' not in xml for xml in map(zipped.read, parts))
        with pd.ExcelFile(path, engine="openpyxl") as book:
            if name is not None:
                if str(name) not in book.sheet_names:
                    raise ValueError(f"sheet must be one of {some(book.sheet_names, 20)}, found {name!r}")
                return exported(str(name))
            merits = {sheet: merit(exported(sheet, TITLE_ROWS)) for sheet in book.sheet_names}
            if len(found := [sheet for sheet in merits if merits[sheet] >= 1]) > 1:
                raise ValueError(f"the sheets {some(found)} each hold a table; pick one, as in sheet={found[0]!r}")
            return exported(max(merits, key=merits.__getitem__))
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise ValueError(f"this is not a whole .xlsx workbook without a password: {error}") from None
