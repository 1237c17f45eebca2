"""Cells as the names or the numbers of states and actions, and the slips that people make in them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from systems.data.reading.cells import MISSING, WHOLE, plain
from systems.data.reading.sheet import Sheet
from systems.data.reading.workbook import UNCALCULATED

SPREADSHEET_ERROR = re.compile(r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?|##+)")


class Labels(NamedTuple):
    """For each column, the position of each cell among `names`. `numbers` are the names, if all are integers."""

    codes: np.ndarray
    names: list[str]
    numbers: np.ndarray | None


def labelled(sheet: Sheet, columns: Sequence[int], exact: bool, optional: np.ndarray | None = None) -> Labels:
    """Names in the order in which they come, or integers in ascending order.

    In the rows that are `optional`, the last column may be empty, and then repeats the first.
    """
    cells = [sheet.column(column) for column in columns]
    if len(counts := [column.counts for column in cells if column.counts is not None]) == len(cells):
        return _numbered(np.stack(counts))
    texts = [unicodedata.normalize("NFC", text).strip() for column in cells for text in column.texts]
    places, found = pd.factorize(np.array(texts, object))
    parts = np.split(places, np.cumsum([len(column.texts) for column in cells[:-1]], dtype=int))
    codes = np.stack([part[column.codes] for column, part in zip(cells, parts, strict=True)])
    if optional is not None and "" in cells[-1].texts:
        np.copyto(codes[-1], codes[0], where=optional & (cells[-1].codes == cells[-1].texts.index("")))
        renumbered, used = pd.factorize(codes.ravel())
        codes, found = renumbered.reshape(codes.shape), found[used]
    names = found.tolist()

    def first(code: int) -> tuple[int, int]:
        index, place = divmod(int(np.argmax(code == codes.T)), len(columns))
        return columns[place], index

    for code, name in enumerate(names):
        if name in ("", UNCALCULATED) or (not exact and SPREADSHEET_ERROR.fullmatch(name)):
            raise sheet.refusal(
                *first(code), "it must be a name or a number" + "; fill in any merged cells" * (not name)
            )
    wholes = [whole and whole[1] for whole in map(WHOLE.fullmatch, names)]
    others = [code for code, whole in enumerate(wholes) if not whole]
    if not exact and len(others) == 1 < len(names) and names[others[0]].casefold() in MISSING:
        raise sheet.refusal(*first(others[0]), "the others are numbers; pass exact_names=True if it is a name")
    present = np.stack([np.bincount(column, minlength=len(names)) > 0 for column in codes])
    if not others:
        values = np.array([int(whole or 0) for whole in wholes])
        if not (exact and len(np.unique(values)) < len(names)) and all(
            pd.Index(values[seen]).is_unique for seen in present
        ):
            ordered, where, positions = np.unique(values, return_index=True, return_inverse=True)
            return Labels(positions[codes], [names[code] for code in where], ordered)
    # A state that is both entered and left under each of two spellings is taken to be two states.
    sure, spelt = present.sum(0) > 1, dict[str, int]()
    for code, name in enumerate(() if exact else names):
        other = spelt.setdefault(_likeness(name), code)
        if other != code and not (sure[code] and sure[other]):
            rare, usual = sorted((code, other), key=lambda code: np.count_nonzero(codes == code))
            advice = "spell them alike, or pass exact_names=True if they differ"
            raise sheet.refusal(*first(rare), f"row {sheet.rows[first(usual)[1]]} has {names[usual]!r}; {advice}")
    return Labels(codes, names, None)


def _numbered(counts: np.ndarray) -> Labels:
    present = np.zeros(counts.max() + 1, bool)
    present[counts] = True
    numbers = np.flatnonzero(present)
    return Labels(counts if present.all() else present.cumsum()[counts] - 1, list(map(str, numbers.tolist())), numbers)


def _likeness(name: str) -> str:
    """Without letter case, letter width, invisible characters, doubled spaces, or a final point."""
    text = " ".join(plain(name).casefold().split())
    return re.sub(r"(?<=\w)\.0*$", "", text if text.isprintable() else "".join(filter(str.isprintable, text)))


def slips(name: str) -> set[str]:
    """Two names that share one of these differ by a slip of the finger in their letters."""
    text = _likeness(name)
    return {text} | {text[:i] + text[i + 1 :] for i, letter in enumerate(text) if letter.isalpha() and len(text) > 2}
