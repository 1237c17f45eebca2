"""What makes a log unfit as it stands: readings that a sensor dropped, and an input that only follows the output."""

import numpy as np
from scipy.ndimage import median_filter

FAR = 8
"""A reading is suspect if it is this many times the noise from its neighbours, and a twentieth of their range."""

FOLLOWING = 0.98
"""The share of an input's variation that the outputs must explain for it to count as feedback alone."""


def suspects(readings: np.ndarray) -> np.ndarray:
    """Flags for those that jump away and stay at one number until they jump back, and for short spikes."""
    moves = np.diff(readings)
    if not (changes := np.flatnonzero(moves)).size:
        return np.zeros(len(readings), bool)
    noise = max(np.median(np.abs(moves)), np.abs(moves[changes]).min())
    far = max(FAR * noise, np.ptp(readings) / 20)
    jumps = np.where(np.abs(moves[changes]) > far, np.sign(moves[changes]), 0)
    stuck = np.r_[jumps[0] != 0, jumps[:-1] * jumps[1:] < 0, jumps[-1] != 0]
    found = np.repeat(stuck, np.diff(np.r_[0, changes + 1, len(readings)]))
    found |= np.abs(readings - median_filter(readings, 7, mode="mirror")) > far
    if not found.all() and np.ptp(readings[~found]) < np.ptp(readings) / 2:  # The worst may have hidden others.
        found[~found] = suspects(readings[~found])
    return found


def follows(moved: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether an input's moves are those of a PID controller of the outputs, whose set point stays."""
    recent = np.column_stack([outputs[3:], outputs[2:-1], outputs[1:-2], outputs[:-3], np.ones(len(moved) - 3)])
    known = np.isfinite(recent).all(1)
    recent, moves = recent[known], np.diff(moved)[2:][known]
    if np.count_nonzero(moves) < 10 * recent.shape[1]:
        return False
    return bool((moves - recent @ np.linalg.lstsq(recent, moves)[0]).var() < (1 - FOLLOWING) * moves.var())
