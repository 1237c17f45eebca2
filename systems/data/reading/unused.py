"""Columns that would be passed over, though they look as if they change the answer."""

import logging

import numpy as np
import pandas as pd

from optics.wording import some
from systems.data.reading import cells
from systems.data.reading.headings import words
from systems.data.reading.sheet import Sheet


def check_spare(sheet: Sheet) -> None:
    """Refuse a table that leaves a doubt, unless the setting `columns` has settled it."""
    roles, headings = sheet.roles, sheet.headings
    if {"reward", "cost"} <= roles.keys() and not {"reward", "cost"} <= sheet.chosen:
        reward, cost = (headings[roles[role][0]] for role in ("reward", "cost"))
        raise ValueError(
            f"{reward!r} may or may not be net of {cost!r}; pass columns={{'cost': None}} if it is, or "
            f"columns={{'reward': {reward!r}, 'cost': {cost!r}}} to subtract"
        )
    for column in sheet.spare:
        if "next state" not in roles.keys() | sheet.chosen and _are_states(sheet, column):
            raise _doubt("next state", headings[column], "the next state")
        if not {"terminated", "done"} & (roles.keys() | sheet.chosen) and _are_flags(sheet, column):
            raise _doubt("terminated", headings[column], "whether the episode terminates")
        if "probability" not in roles.keys() | sheet.chosen and _are_probabilities(sheet, column):
            raise _doubt("probability", headings[column], "the probabilities of an MDP")
    if sheet.spare:
        logging.getLogger("systems").info("columns not used: %s", some([repr(headings[c]) for c in sheet.spare]))


def _doubt(role: str, heading: str, meaning: str) -> ValueError:
    return ValueError(
        f"the column {heading!r} may give {meaning}; pass columns={{{role!r}: {heading!r}}} if it does, "
        f"or columns={{{role!r}: None}}"
    )


def _are_states(sheet: Sheet, column: int) -> bool:
    if {"next", "new"} & set(words(sheet.headings[column])):
        return True
    cells, states = sheet.column(column), map(sheet.column, sheet.roles["state"])
    return any(pd.Index(cells.texts).isin(own.texts)[cells.codes].mean() >= 0.5 for own in states)


def _are_flags(sheet: Sheet, column: int) -> bool:
    texts = sheet.column(column).texts
    return len(texts) < len(cells.FLAGS) and {cells.flag(text) for text in texts} == {True, False}


def _are_probabilities(sheet: Sheet, column: int) -> bool:
    """Whether they sum to 1 for each state and action, and are not all 1."""
    try:
        (numbers,) = cells.numbers(sheet, [column])
    except ValueError:
        return False
    if not 0 <= numbers.min() < 1:
        return False
    keys = [sheet.column(sheet.roles[role][0]).codes for role in ("state", "action")]
    return bool(np.allclose(pd.Series(numbers).groupby(keys).sum(), 1, atol=0.02))
