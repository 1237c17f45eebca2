"""Cells as numbers and flags, in the spellings that people and spreadsheets use."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from systems.data.reading.sheet import Sheet


def _spelling(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{groups} '’]\d{{3}})+|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
"""A number under each decimal mark. The other mark may then separate thousands."""

CURRENCY = re.compile(r"(?<![\d.,]) *[$€£¥₹] *| *[$€£¥₹](?=\)?$)")
INFINITY = re.compile(r"([-+]?)(?:inf|infinity|∞)", re.IGNORECASE)
WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?")

MISSING = "na", "n/a", "nan", "null", "<na>", "?"

FLAGS = dict.fromkeys(["true", "t", "yes", "y", "x", "1", "1.0", "1,0"], True)
FLAGS |= dict.fromkeys(["false", "f", "no", "n", "", "0", "0.0", "0,0"], False)


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").strip()


def numbers(sheet: Sheet, columns: Sequence[int], optional: Sequence[int] = ()) -> list[np.ndarray]:
    """Every column of numbers at once, because they share one decimal mark. In an `optional` one, NaN is missing.

    Beside decimals, there are fractions such as 1/3, percentages such as 50%, and amounts such as ($5.00).
    """
    try:
        found = {column: _floats(sheet, column) for column in columns}
    except ValueError:
        mark, reason = (sheet.decimal, "") if sheet.decimal else _decimal_mark(sheet, columns)
        found = {}
        for column in columns:
            cells = sheet.column(column)
            found[column] = np.array([_number(plain(text), mark) for text in cells.texts])[cells.codes]
            for index in np.flatnonzero(np.isnan(found[column]))[:1]:
                if is_number(sheet.text(column, index)):
                    raise sheet.refusal(column, index, f"the decimal mark is {mark!r}{reason}") from None
    for column, values in found.items():
        for index in np.flatnonzero(np.isnan(values)):
            if column not in optional or sheet.text(column, index).casefold() not in ("", "#n/a", *MISSING):
                raise sheet.refusal(column, index, "it must be a number, such as -2.5, 1/3 or 50%")
    return [found[column] for column in columns]


def _floats(sheet: Sheet, column: int) -> np.ndarray:
    """A ValueError unless every cell is a plain number."""
    if column in sheet.parsed:
        return sheet.parsed[column]
    if not sheet.points:
        raise ValueError("a point may separate thousands")
    return np.array(list(map(float, sheet.column(column).texts)))[sheet.column(column).codes]


def _decimal_mark(sheet: Sheet, columns: Sequence[int]) -> tuple[str, str]:
    """That of the first number which can be read in only one way, and where that is."""
    doubt = None
    for column in columns:
        cells = sheet.column(column)
        for code, text in enumerate(cells.texts):
            if "," in text or "." in text:
                marks = [mark for mark in SPELLINGS if not np.isnan(_number(plain(text), mark))]
                if len(marks) == 1:
                    return marks[0], f", as in {text.strip()!r} in row {sheet.rows[cells.first(code)]}"
                if marks and doubt is None and ("," in text or sheet.separator == ";"):
                    doubt = column, cells.first(code)
    if doubt:
        raise sheet.refusal(*doubt, "that mark may separate decimals or thousands; pass decimal='.' or decimal=','")
    return ".", ""


def _number(text: str, mark: str) -> float:
    """NaN for anything else."""
    if SPELLINGS[mark].fullmatch(text):
        return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
    if infinite := INFINITY.fullmatch(text):
        return float(f"{infinite[1]}inf")
    if (amount := CURRENCY.sub("", text, count=1)) != text:
        return _number(amount.strip(), mark) if not CURRENCY.search(amount) else np.nan
    if re.fullmatch(r"\(\d[^()]*\)", text):
        return -_number(text[1:-1].strip(), mark)
    if text.count("%") == 1 and text.endswith("%"):
        return _number(text[:-1].strip(), mark) / 100
    if text.count("/") == 1:
        above, below = (_number(part.strip(), mark) for part in text.split("/"))
        return above / below if below else np.nan
    return np.nan


def is_number(text: str) -> bool:
    return any(not np.isnan(_number(plain(text), mark)) for mark in SPELLINGS)


def flag(text: str) -> bool | None:
    return FLAGS.get(plain(text).casefold())


def flags(sheet: Sheet, role: str) -> np.ndarray:
    """False where the cell is empty, or the column is missing."""
    if role not in sheet.roles:
        return np.zeros(len(sheet.rows), bool)
    column = sheet.roles[role][0]
    cells = sheet.column(column)
    known = list(map(flag, cells.texts))
    if None in known:
        raise sheet.refusal(column, cells.first(known.index(None)), "it must be true, false, yes, no, 1 or 0")
    return np.array(known)[cells.codes]


def are_real(sheet: Sheet, columns: Sequence[int]) -> bool:
    """Whether these columns hold measurements: mostly numbers, and not all of them whole."""
    if sheet.parsed.keys() >= set(columns):
        return True
    texts = [plain(text) for column in columns for text in sheet.column(column).texts[:1000]]
    numeric = [text for text in texts if any(spelling.fullmatch(text) for spelling in SPELLINGS.values())]
    fractional = any(not WHOLE.fullmatch(text) and re.search(r"[.,]|[eE][-+]", text) for text in numeric)
    return fractional and 2 * len(numeric) > len(texts)
