"""A table with a row for each outcome of an MDP, or for each logged transition."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from optics.wording import some
from systems.arguments import SUM_TOLERANCE
from systems.data.columns import endings, first_number
from systems.data.dataset import Dataset, evaluated_on
from systems.data.reading import cells
from systems.data.reading.headings import choices
from systems.data.reading.labels import Labels, labelled, slips
from systems.data.reading.sheet import Sheet
from systems.data.reading.unused import check_spare
from systems.environment import System, environment
from systems.finite.mdp import MDP
from systems.finite.outcomes import MOST_PAIRS, check_size
from systems.naming import NAMES, Names, states_in
from systems.spaces import Continuous, Discrete


def opened(path: Path, given: Mapping[str, Any]) -> Sheet:
    chosen = choices(given.get("columns") or {})
    return Sheet(path, str(given.get("encoding", "utf-8")), chosen, given.get("decimal"), given.get("sheet"))


def is_model(sheet: Sheet) -> bool:
    """A log may have the probability with which each action was picked, so its episodes give it away."""
    logged = {"episode", "truncated"} & sheet.roles.keys() or "next state" in sheet.chosen - sheet.roles.keys()
    return "probability" in sheet.roles and not logged


def model(
    sheet: Sheet, exact: bool, start: object = None, terminal: object = None, time_limit: int | None = None
) -> MDP:
    sheet.need("state", "action", "next state", "probability", "reward")
    check_spare(sheet)
    for role, columns in sheet.roles.items():
        if len(columns) > 1:
            found = some([sheet.headings[column] for column in columns])
            raise ValueError(f"an MDP has one column for the {role}, found {found}")
    rewards, probabilities = _rewards(sheet, sheet.roles["probability"])
    if "%" in sheet.headings[sheet.roles["probability"][0]] and probabilities.max() > 1 + SUM_TOLERANCE:
        probabilities = probabilities / 100
    terminated, following, barred = _endings(sheet)[0], sheet.roles["next state"][0], rewards == -np.inf
    states = labelled(sheet, [*sheet.roles["state"], following], exact, terminated | barred)
    actions = labelled(sheet, sheet.roles["action"], exact)
    (sources, successors), size, count = states.codes, len(states.names), len(actions.names)
    check_size(size, count)
    rows, available = count * sources + actions.codes[0], np.zeros((size, count), bool)
    available.ravel()[rows] = True
    ends = np.count_nonzero(available, 1) == 0
    available.flat[rows[barred]] = False

    listed = _listed(terminal, states.names, "terminal")
    if terminal is not None or {"terminated", "done"} & set(sheet.roles):
        stranded = ends[successors] & ~np.isin(successors, listed) & ~terminated & available.ravel()[rows]
        if (stranded := stranded & (probabilities != 0)).any():
            raise sheet.refusal(following, stranded.argmax(), "that state has no rows and is not marked as terminal")
    elif not exact and states.numbers is None and ends.any():
        _refuse_slips(sheet, following, successors, states.names, ends)
    ends[listed] = True
    if isinstance(start, Mapping):
        start = dict(zip(_listed(list(start), states.names, "start").tolist(), start.values(), strict=True))
    elif start is not None and np.asarray(start).ndim == 0:
        start = int(_listed([start], states.names, "start")[0])
    elif start is None and (starts := np.unique(sources[cells.flags(sheet, "start")])).size:
        start = dict.fromkeys(starts.tolist(), 1 / starts.size)
    return MDP.from_outcomes(
        size,
        count,
        rows,
        probabilities,
        successors,
        rewards,
        terminated,
        start,
        time_limit,
        terminal=ends,
        state_names=_unless_numbered(states),
        action_names=_unless_numbered(actions),
        available=available,
        origins=sheet.rows,
    )


def _refuse_slips(sheet: Sheet, column: int, successors: np.ndarray, names: list[str], ends: np.ndarray) -> None:
    """A state without rows is taken to be terminal, unless it looks like a misspelling of one with rows."""
    doubtful = {slip: state for state in np.flatnonzero(ends) for slip in slips(names[state])}
    for name in compress(names, ~ends):
        for slip in doubtful.keys() & slips(name):
            advice = f"that state has no rows and looks like {name!r}; if it ends the episode, name it in terminal="
            raise sheet.refusal(column, (successors == doubtful[slip]).argmax(), advice)


def log(
    sheet: Sheet,
    exact: bool,
    system: System | str | None = None,
    terminal: object = None,
    dead_end: float | None = None,
) -> Dataset:
    """With no next state, each row leads to the next; or if nothing says where episodes end, each is one."""
    roles, episodic = sheet.roles, bool({"terminated", "truncated", "done", "episode"} & sheet.roles.keys())
    sheet.need("state", "action", "reward")
    if terminal is not None or not (episodic or "next state" in sheet.chosen):
        sheet.need("next state")
    check_spare(sheet)
    system, following = evaluated_on(system), roles.get("next state", [])
    if following and len(roles["state"]) != len(following):
        raise ValueError(f"the state has {len(roles['state'])} columns, but the next state {len(following)}")
    known = None if system is None else environment(system).simulator.spaces
    seen, taken = roles["state"] + following, roles["action"]
    real_states = _is_real(sheet, seen, len(roles["state"]), known and known.observation, exact)
    real_actions = _is_real(sheet, taken, len(taken), known and known.action, exact)
    measured = seen * real_states + taken * real_actions
    rewards, *vectors = _rewards(sheet, measured)
    for column, values in zip([_reward_column(sheet), *measured], [rewards, *vectors], strict=True):
        if (wrong := abs(values) > np.finfo(np.float32).max).any():
            raise sheet.refusal(column, wrong.argmax(), "it must be finite in single precision")

    terminated, truncated = _endings(sheet)
    terminated |= not (following or episodic)
    state_names = action_names = None
    if real_states:
        before, *after = np.split(np.column_stack(vectors[: len(seen)]), 2 if following else 1, axis=1)
        if terminal is not None:
            raise ValueError("terminal is for named or numbered states; give the table a column 'terminated'")
    else:
        states = labelled(sheet, seen, exact, terminated)
        terminated |= np.isin(states.codes[-1], _listed(terminal, states.names, "terminal"))
        (before, *after), state_names = _indices(sheet, seen, states, system, 0)
    if real_actions:
        actions = np.column_stack(vectors[-len(taken) :])
    else:
        chosen = labelled(sheet, taken, exact)
        (actions,), action_names = _indices(sheet, taken, chosen, system, 1)
    if "episode" in roles:
        episodes = sheet.column(roles["episode"][0])
        written = np.array(list(map(bool, episodes.texts)))[episodes.codes]
        truncated[:-1] |= (np.diff(episodes.codes) != 0) & written[1:] & ~terminated[:-1]
    return Dataset.from_arrays(
        *(before, actions, rewards, after[0] if after else None, terminated, truncated),
        spaces=known,
        system=system,
        state_names=state_names,
        action_names=action_names,
        dead_end=dead_end,
    )


def _reward_column(sheet: Sheet) -> int:
    return (sheet.roles.get("reward") or sheet.roles["cost"])[0]


def _rewards(sheet: Sheet, others: list[int]) -> list[np.ndarray]:
    """The rewards less the costs, of which one may be missing, and the other columns of numbers."""
    amounts = {role: sheet.roles[role][0] for role in ("reward", "cost") if role in sheet.roles}
    found = cells.numbers(sheet, [*amounts.values(), *others])
    given = dict(zip(amounts, found, strict=False))
    return [given.get("reward", 0.0) + (0.0 - given.get("cost", 0.0)), *found[len(amounts) :]]


def _endings(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    flags = {role: cells.flags(sheet, role) for role in ("terminated", "truncated", "done") if role in sheet.roles}
    return endings(len(sheet.rows), **flags)


def _listed(given: object, names: list[str], argument: str) -> np.ndarray:
    """States as the table spells them: one, a list, or text with commas between them."""
    if isinstance(given, str) and given not in names:
        given = given.split(",")
    several = [] if given is None else given if isinstance(given, list | tuple | set | np.ndarray) else [given]
    return states_in([str(state).strip() for state in several], len(names), tuple(names), argument)


def _unless_numbered(labels: Labels) -> Names:
    numbered = labels.numbers is not None and np.array_equal(labels.numbers, np.arange(len(labels.names)))
    return None if numbered else tuple(labels.names)


def _is_real(sheet: Sheet, columns: list[int], entries: int, space: Discrete | Continuous | None, exact: bool) -> bool:
    if entries > 1 or space is not None:
        return entries > 1 or isinstance(space, Continuous)
    return not exact and cells.are_real(sheet, columns)


def _indices(
    sheet: Sheet, columns: list[int], labels: Labels, system: System | None, side: int
) -> tuple[np.ndarray, Names]:
    """A log's own numbers are kept, so that they mean the same to the controller. Names get numbers."""
    names = getattr(system, NAMES[side], None)
    space = None if system is None else environment(system).simulator.spaces[side]
    if names is not None:
        positions = {name: number for number, name in enumerate(names)}
        indices, size = np.array([positions.get(name, -1) for name in labels.names]), len(names)
        expected = f"the system has only {some(names)}"
    elif system is not None and isinstance(space, Discrete):
        wholes, first = map(cells.WHOLE.fullmatch, labels.names), first_number(system, side)
        indices, size = np.array([int(whole[1]) - first if whole else -1 for whole in wholes]), space.size
        expected = f"the system numbers them from {first} to {first + size - 1}"
    elif labels.numbers is not None and labels.numbers[0] >= 0:
        indices, size = labels.numbers, MOST_PAIRS
        expected = f"an index must be below {size:,}; put a letter before it to make it a name"
    else:
        indices = np.array([-1 if name[0] in "[(" and "." in name else code for code, name in enumerate(labels.names)])
        size, names = len(indices), tuple(labels.names)
        expected = "a vector needs a column for each entry, such as state_0 and next_state_0"
    indices = indices[labels.codes]
    if (wrong := (indices < 0) | (indices >= size)).any():
        index, place = np.argwhere(wrong.T)[0]
        raise sheet.refusal(columns[place], index, expected)
    return indices, names
