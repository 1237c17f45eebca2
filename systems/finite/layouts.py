"""The arrays in which MDPs are commonly kept, as lists of outcomes. Nothing sparse is ever made dense."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from systems.finite import ragged
from systems.finite.outcomes import MOST_PAIRS, Outcomes, check_size

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray | spmatrix"
"""Numbers in any form that a user may have them in."""


def by_state_and_action(moves: Matrix, payoffs: Matrix) -> Outcomes:
    transitions, rewards = _array(moves, "transitions"), _array(payoffs, "rewards")
    states, actions = _sizes(transitions, rewards)
    check_size(states, actions)
    offsets, probabilities, successors = _entries(transitions, states)
    if rewards.shape in ((states,), (states, actions)):
        table = rewards.toarray() if _is_sparse(rewards) else rewards
        table = np.broadcast_to(table.reshape(states, -1), (states, actions)).astype(float, copy=False)
        return Outcomes(table != -np.inf, offsets, probabilities, successors, table)
    table, rows = rewards.reshape((-1, states)), ragged.rows_of(offsets)
    if _is_sparse(table):
        table = table.tocsr()
    earned = np.asarray(table[rows, successors], float).ravel() if rows.size else np.zeros(0)
    barred = np.zeros(states * actions, bool)
    barred[(table == -np.inf).nonzero()[0]] = True
    barred[rows[probabilities != 0]] = False
    return Outcomes(~barred.reshape(states, actions), offsets, probabilities, successors, earned)


def by_pair(payoffs: Matrix, moves: Matrix, s_indices: ArrayLike, a_indices: ArrayLike) -> Outcomes:
    rewards, transitions = _array(payoffs, "rewards"), _array(moves, "transitions")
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
    available.ravel()[row] = True
    if np.count_nonzero(available) < pairs:
        first, second = np.flatnonzero(row == np.bincount(row).argmax())[:2]
        raise ValueError(f"state {state[first]}, action {action[first]}: pairs {first} and {second} both describe it")
    table = np.full((states, actions), -np.inf)
    table.ravel()[row] = rewards.toarray() if _is_sparse(rewards) else rewards
    offsets, probabilities, successors = _entries(transitions, states)
    if (row[1:] < row[:-1]).any():
        offsets, order = ragged.grouped(np.repeat(row, np.diff(offsets)), table.size)
        return Outcomes(table != -np.inf, offsets, probabilities[order], successors[order], table)
    lengths = np.zeros(table.size, np.int32)
    lengths[row] = np.diff(offsets)
    return Outcomes(table != -np.inf, ragged.offsets_of(lengths), probabilities, successors, table)


def _is_sparse(array: object) -> bool:
    """Whoever has a sparse matrix has imported SciPy, and nobody else waits for that."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array)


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


def _sizes(transitions: np.ndarray | sparray, rewards: np.ndarray | sparray) -> tuple[int, int]:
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
    """The offsets of the rows, and the values and columns of their entries. These may be the caller's own arrays."""
    matrix = transitions.reshape((-1, states))
    if not _is_sparse(matrix):
        used, columns = matrix != 0, np.arange(states, dtype=np.int32)
        check_size(states, 1, entries := int(np.count_nonzero(used)))
        if entries == used.size:
            return np.arange(0, entries + 1, states, dtype=np.int32), matrix.ravel(), np.tile(columns, len(matrix))
        return ragged.offsets_of(used.sum(1)), matrix[used], np.broadcast_to(columns, used.shape)[used]
    check_size(states, 1, matrix.nnz)
    try:
        if matrix.format == "csr":
            matrix = type(matrix)(matrix)
            matrix.check_format(full_check=True)
            return matrix.indptr, matrix.data, matrix.indices
        matrix = matrix.tocoo()
    except ValueError as error:
        raise ValueError(f"transitions is not a valid sparse matrix of {states:,} states: {error}") from None
    offsets, order = ragged.grouped(matrix.row, matrix.shape[0])
    return offsets, matrix.data[order], matrix.col[order]


def _indices(listed: ArrayLike, argument: str, pairs: int, size: int) -> np.ndarray:
    given = _array(listed, argument)
    if given.shape != (pairs,):
        hint = "; the discount is an argument of solve" * (not given.ndim)
        raise ValueError(f"{argument} must be shaped ({pairs},) to match rewards, found {given.shape}{hint}")
    wrong = ~((given >= 0) & (given < size) & (given == np.round(given)))
    if wrong.any():
        pair = int(wrong.argmax())
        raise ValueError(f"{argument} must be integers from 0 to {size - 1:,}, found {given[pair]} for pair {pair}")
    return given.astype(np.int32)
