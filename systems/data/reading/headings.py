"""What each column of a table, or each array of an archive, holds, going by its name."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from optics.wording import some

MOST_COLUMNS = 10**4

TITLE_ROWS = 30
"""The headings must be within this many rows of the top."""

SYNONYMS = {
    "state": "state, states, observation, observations, obs, s, from state, state from, from, current state, source",
    "action": "action, actions, act, a, decision, choice, control, u",
    "next state": "next state, next states, next observation, next observations, next obs, next s, state next, "
    "observation next, obs next, s next, new state, new obs, to state, state to, to, next, successor, "
    "successor state, destination, target, state prime, s prime, sp, ns, s2, state2, obs2",
    "probability": "probability, probabilities, prob, probs, proba, p, pr, transition probability, transition prob, "
    "chance, likelihood",
    "reward": "reward, rewards, rew, r, expected reward, immediate reward, payoff, profit, revenue, income",
    "cost": "cost, costs",
    "terminated": "terminated, terminations, termination, terminal, terminals, is terminal",
    "done": "done, dones, is done, finished, game over, episode end",
    "truncated": "truncated, truncations, truncation, timeout, timeouts",
    "episode": "episode, episodes, trajectory",
    "start": "start, is start, initial, is initial",
}
"""For each role, the headings that it may have. Where a table has several, the first of them counts."""

KEYS = {role: names.replace(" ", "").split(",") for role, names in SYNONYMS.items()}

ROLES = {key: role for role, keys in KEYS.items() for key in keys}

Roles = dict[str, list[int]]


def words(heading: str) -> list[str]:
    """Without letter case, punctuation, or a unit in brackets. A prime stands for "next".

    >>> words("nextState"), words("s'"), words("Reward (EUR)"), words("obs[10]")
    (['next', 'state'], ['s', 'next'], ['reward'], ['obs', '10'])
    """
    text = re.sub(r"(?<=\w)\s*[(\[][^\d()\[\]]*[)\]]\s*$", "", unicodedata.normalize("NFKC", heading[:200]))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=\w)['’′]\s*$", " next", text))
    return re.findall(r"[^\W\d_]+|\d+", text.casefold())


def roles(headings: Sequence[str], chosen: Mapping[str, Sequence[str]]) -> Roles:
    """The columns of each role that is there. A vector has several. `chosen` gives headings for some roles."""
    split, exact = [words(heading) for heading in headings], [heading.strip() for heading in headings]
    keys = ["".join(parts[:-1] if parts[-1:] in (["id"], ["name"], ["index"]) else parts) for parts in split]
    taken = {name for names in chosen.values() for name in names}
    free = [column for column, name in enumerate(exact) if name not in taken]
    found: Roles = {}
    for role, known in KEYS.items():
        if columns := [column for column in free if keys[column] in known]:
            found[role] = [min(columns, key=lambda column: known.index(keys[column]))]
    if "state" not in found or "next state" not in found:
        found |= _vector_states({tuple(split[column]): column for column in free}, "state" not in found)
    if "action" not in found:
        found["action"] = [c for c in free if re.fullmatch(r"(actions?|act|a|u) (\d+|[xyz])", " ".join(split[c]))]
    if all(split[column][-1].isdecimal() for column in found.get("action", ())):
        found["action"].sort(key=lambda column: int(split[column][-1]))
    found |= {role: [exact.index(name) for name in names if name in exact] for role, names in chosen.items()}
    if chosen.get("state") and "next state" not in chosen and not found.get("next state"):
        later = _later({tuple(split[column]): column for column in free})
        entries = [tuple(split[column]) for column in found["state"]]
        found["next state"] = [later[parts] for parts in entries] if later.keys() >= set(entries) else []
    return {role: columns for role, columns in found.items() if columns}


def _later(columns: dict[tuple[str, ...], int]) -> dict[tuple[str, ...], int]:
    """The columns whose headings have "next", by the rest of their words."""
    return {
        parts[:place] + parts[place + 1 :]: column
        for parts, column in columns.items()
        for place, word in enumerate(parts)
        if word in ("next", "new")
    }


def _vector_states(columns: dict[tuple[str, ...], int], alone: bool) -> Roles:
    """A column is an entry of the state if another has the same heading with "next". Numbered ones go by number.

    If they are `alone`, with no column for a whole state, numbered ones need no "next".
    """
    later = _later(columns)
    entries = [parts for parts in columns if parts and parts in later and _may_be_state(parts)]
    if not entries:
        numbered = [
            x for x in columns if len(x) == 2 and x[0] != "s" and ROLES.get(x[0]) == "state" and x[1].isdecimal()
        ]
        numbered.sort(key=lambda parts: int(parts[1]))
        # Just state 1 and state 2 are likelier to be a state and the next.
        vector = len(numbered) > 2 or (numbered and numbered[0][1] == "0")
        return {"state": [columns[parts] for parts in numbered], "next state": []} if vector and alone else {}
    if all(parts[-1].isdecimal() and parts[:-1] == entries[0][:-1] for parts in entries):
        entries.sort(key=lambda parts: int(parts[-1]))
    stems = {parts[0] for parts in entries if ROLES.get(parts[0]) == "state"}
    present = [parts for parts in columns if parts and parts[0] in stems and not {"next", "new"} & set(parts)]
    if {*present, *(parts for parts in later if parts and parts[0] in stems)} - {*entries}:
        return {"state": [columns[parts] for parts in present], "next state": []}
    return {"state": [columns[parts] for parts in entries], "next state": [later[parts] for parts in entries]}


def _may_be_state(parts: tuple[str, ...]) -> bool:
    """A log may also hold the next action or the next reward."""
    return ROLES.get(parts[0]) != "action" and ROLES.get("".join(parts)) not in ("reward", "terminated", "done")


def choices(columns: object) -> dict[str, list[str]]:
    """The setting `columns`, checked."""
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must map roles to headings, as in {{'state': 'Stock'}}, found {columns!r}")
    chosen = {}
    for name, headings in columns.items():
        role = ROLES.get("".join(words(str(name))))
        if role is None:
            raise ValueError(f"columns has no role {name!r}; the roles are: {some(list(KEYS), len(KEYS))}")
        listed = headings if isinstance(headings, list | tuple) else [] if headings is None else [headings]
        chosen[role] = [str(heading).strip() for heading in listed]
    return chosen


class Header(NamedTuple):
    separator: str
    row: int
    lines_above: int
    headings: list[str]
    roles: Roles
    written: bool = True


Finder = Callable[[Iterator[Header]], Header]
"""Picks the header from the first rows, or raises a ValueError."""


def candidates(top: str, chosen: Mapping[str, Sequence[str]]) -> Iterator[Header]:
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
