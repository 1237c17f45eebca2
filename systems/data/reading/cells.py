"""Cells as numbers and flags, in the spellings that people and spreadsheets use."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from systems.data.reading.sheet import Sheet


def _spelling(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{groups} '’]\d{{3}})+|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
"""A number under each decimal mark. The other mark may then separate thousands."""

CURRENCY = re.compile(r"(?<![\d.,]) *[$€£¥₹] *| *[$€£¥₹](?=\)?$)")
INFINITY = re.compile(r"([-+]?)(?:inf|infinity|∞)", re.IGNORECASE)
WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:[.,]0{1,2})?")


FLAGS = dict.fromkeys(["true", "t", "yes", "y", "x", "1", "1.0", "1,0"], True)
FLAGS |= dict.fromkeys(["false", "f", "no", "n", "", "0", "0.0", "0,0"], False)


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").strip()


def numbers(sheet: Sheet, columns: Sequence[int]) -> list[np.ndarray]:
    """Every column of numbers at once, because they share one decimal mark.

    Beside decimals, there are fractions such as 1/3, percentages such as 50%, and amounts such as ($5.00).
    """
    found: dict[int, np.ndarray] = {}
    if sheet.points:
        with contextlib.suppress(ValueError):
            found = {column: sheet.floats(column) for column in columns}
    if not found:
        distinct = {column: pd.factorize(sheet.cells(column)) for column in columns}
        mark, reason = (sheet.decimal, "") if sheet.decimal else _decimal_mark(sheet, distinct)
        for column, (codes, texts) in distinct.items():
            values = np.array([_number(plain(text), mark) for text in texts])
            wrong = np.isnan(values)[codes]
            if wrong.any() and not np.isnan(_number(plain(texts[codes[wrong.argmax()]]), ".,".replace(mark, ""))):
                raise sheet.refusal(column, wrong.argmax(), f"the decimal mark is {mark!r}{reason}")
            found[column] = values[codes]
    for column, values in found.items():
        if np.isnan(values).any():
            raise sheet.refusal(column, np.isnan(values).argmax(), "it must be a number, such as -2.5, 1/3 or 50%")
    return [found[column] for column in columns]


def _decimal_mark(sheet: Sheet, distinct: dict[int, tuple[np.ndarray, np.ndarray]]) -> tuple[str, str]:
    """That of the first number which can be read in only one way, and where that is."""
    doubt = None
    for column, (codes, texts) in distinct.items():
        for code, text in enumerate(texts):
            if "," in text or "." in text:
                marks = [mark for mark in SPELLINGS if not np.isnan(_number(plain(text), mark))]
                if len(marks) == 1:
                    return marks[0], f", as in {text.strip()!r} in row {sheet.rows[(codes == code).argmax()]}"
                if marks and doubt is None and ("," in text or sheet.separator == ";"):
                    doubt = column, (codes == code).argmax()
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
    codes, texts = pd.factorize(sheet.cells(column))
    known = list(map(flag, texts))
    if None in known:
        raise sheet.refusal(column, (codes == known.index(None)).argmax(), "it must be true, false, yes, no, 1 or 0")
    return np.array(known)[codes]


def are_real(sheet: Sheet, columns: Sequence[int]) -> bool:
    """Whether these columns hold measurements: mostly numbers, and not all of them whole."""
    texts = [plain(text) for column in columns for text in pd.unique(sheet.cells(column))[:1000]]
    numeric = [text for text in texts if any(spelling.fullmatch(text) for spelling in SPELLINGS.values())]
    fractional = any(not WHOLE.fullmatch(text) and re.search(r"[.,]|[eE][-+]", text) for text in numeric)
    return fractional and 2 * len(numeric) > len(texts)
