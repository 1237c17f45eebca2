"""Checks of the laws on your own diagrams, to call from a test, and the Hypothesis strategies behind them.

A check returns nothing if it finds no fault. It raises `LawError` with a shrunk counterexample if it
finds one, and `ValueError` if there was nothing to test.
"""

from optics.extras import require

require("hypothesis", "laws")

# ruff: noqa: E402
from optics.laws.claims import LawError
from optics.laws.composition import check_composition
from optics.laws.equivalence import check_equivalent
from optics.laws.gradients import check_gradient
from optics.laws.lenses import check_lens
from optics.laws.strategies import arrays, like

__all__ = ["LawError", "arrays", "check_composition", "check_equivalent", "check_gradient", "check_lens", "like"]
