"""The arrays in which MDPs are commonly kept, as lists of outcomes. Nothing sparse is ever made dense."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from systems.outcomes import MOST_PAIRS, check_size


class Entries(NamedTuple):
    """The transitions that are not zero, with row = state × actions + action. `available` is shaped (S, A)."""

    available: np.ndarray
    rows: np.ndarray
    probabilities: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray


def by_state_and_action(transitions: Any, rewards: Any) -> Entries:
    transitions, rewards = _array(transitions, "transitions"), _array(rewards, "rewards")
    states, actions = _sizes(transitions, rewards)
    check_size(states, actions)
    rows, successors, probabilities = _entries(transitions, states)
    if rewards.shape in ((states,), (states, actions)):
        table = rewards.toarray() if _is_sparse(rewards) else rewards
        table = np.broadcast_to(table.reshape(states, -1), (states, actions)).astype(float)
        return Entries(table != -np.inf, rows, probabilities, successors, table.ravel()[rows])
    table = rewards.reshape((-1, states))
    if _is_sparse(table):
        table = sparse.csr_array(table)
    earned = np.asarray(table[rows, successors], float) if rows.size else np.zeros(0)
    barred = np.zeros(states * actions, bool)
    barred[(table == -np.inf).nonzero()[0]] = True
    barred[rows] = False
    return Entries(~barred.reshape(states, actions), rows, probabilities, successors, earned)


def by_pair(rewards: Any, transitions: Any, s_indices: Any, a_indices: Any) -> Entries:
    rewards, transitions = _array(rewards, "rewards"), _array(transitions, "transitions")
    if rewards.ndim != 1 or transitions.ndim != 2 or transitions.shape[:1] != rewards.shape or 0 in transitions.shape:
        raise ValueError(
            "for L pairs, rewards must be shaped (L,) and transitions (L, S), in that order, "
            f"found {rewards.shape} and {transitions.shape}"
        )
    pairs, states = transitions.shape
    check_size(states, 1)
    state = _indices(s_indices, "s_indices", pairs, states)
    action = _indices(a_indices, "a_indices", pairs, MOST_PAIRS)
    actions = int(action.max()) + 1
    check_size(states, actions)
    row, available = state * actions + action, np.zeros((states, actions), bool)
    available.flat[row] = True
    if np.count_nonzero(available) < pairs:
        first, second = np.flatnonzero(row == np.bincount(row).argmax())[:2]
        raise ValueError(f"state {state[first]}, action {action[first]}: pairs {first} and {second} both describe it")
    rewards = (rewards.toarray() if _is_sparse(rewards) else rewards).astype(float)
    available.flat[row] = rewards != -np.inf
    pair, successors, probabilities = _entries(transitions, states)
    return Entries(available, row[pair], probabilities, successors, rewards[pair])


def _is_sparse(array: Any) -> bool:
    return sparse.issparse(array)


def _array(given: Any, argument: str) -> Any:
    if not _is_sparse(given):
        nested = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim)
        if nested and any(map(_is_sparse, given[:1])):
            raise ValueError(
                f"{argument} has a sparse matrix for each action, the layout (A, S, S); pass one shaped (S × A, S), "
                f"which is scipy.sparse.hstack({argument}).reshape(-1, S)"
            )
        try:
            given = np.asarray(given)
            given = given.astype(float) if given.dtype == object else given
        except (TypeError, ValueError) as error:
            raise ValueError(f"{argument} must be numbers in rows of one length: {error}") from None
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must be real numbers, found {given.dtype}")
    return given


def _sizes(transitions: Any, rewards: Any) -> tuple[int, int]:
    """The numbers of states and actions."""
    shape, found = transitions.shape, f"found {transitions.shape} and rewards shaped {rewards.shape}"
    if len(shape) in (2, 3) and 0 not in shape:
        states = shape[-1]
        actions = shape[1] if len(shape) == 3 else shape[0] // states
        whole = (states, actions, states), (states * actions, states)
        if shape in whole and rewards.shape in ((states,), (states, actions), *whole):
            return states, actions
    if len(shape) == 3 and shape[0] != shape[1] == shape[2]:
        also = ", and the same for rewards" * (rewards.ndim == 3)
        found += f"; for the layout (A, S, S), pass transitions.transpose(1, 0, 2){also}"
    elif len(shape) < rewards.ndim:
        found += "; the transitions come first"
    elif len(shape) == 2 and rewards.shape == shape[:1]:
        found += "; for state-action pairs, use MDP.from_pairs"
    raise ValueError(
        f"transitions must be shaped (S, A, S) or (S × A, S), with rewards shaped (S, A), (S,) or the same, {found}"
    )


def _entries(transitions: Any, states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the entries that are not zero."""
    matrix = transitions.reshape((-1, states))
    if not _is_sparse(matrix):
        check_size(states, 1, int(np.count_nonzero(matrix)))
        rows, columns = matrix.nonzero()
        return rows.astype(np.int32), columns.astype(np.int32), matrix[rows, columns].astype(float)
    check_size(states, 1, matrix.nnz)
    try:
        matrix = sparse.coo_array(matrix)
    except ValueError as error:
        raise ValueError(f"transitions is not a valid sparse matrix of {states:,} states: {error}") from None
    kept = slice(None) if matrix.data.all() else matrix.data != 0
    rows, columns = (index[kept].astype(np.int32, copy=False) for index in matrix.coords)
    return rows, columns, matrix.data[kept].astype(float, copy=False)


def _indices(given: Any, argument: str, pairs: int, size: int) -> np.ndarray:
    given = _array(given, argument)
    if given.shape != (pairs,):
        hint = "; the discount is an argument of solve" * (not given.ndim)
        raise ValueError(f"{argument} must be shaped ({pairs},) to match rewards, found {given.shape}{hint}")
    wrong = ~((given >= 0) & (given < size) & (given == np.round(given)))
    if wrong.any():
        pair = int(wrong.argmax())
        raise ValueError(f"{argument} must be integers from 0 to {size - 1:,}, found {given[pair]} for pair {pair}")
    return given.astype(np.int32)
