"""Checks that a Bellman optic is monotone and a contraction, which is why its iteration converges.

With T the operator K(optic), and v and w any values:

- monotonicity: v ≤ w implies T(v) ≤ T(w);
- contraction: max|T(v) − T(w)| ≤ discount × max|v − w|, which at discount 1 is non-expansion;
- availability: the value of an action that cannot be taken does not reach T(v).
"""

from optics.laws import LawError
from rl.laws.checks import check_bellman, check_contraction, check_monotone
from rl.laws.strategies import mdps, transitions, value_pairs

__all__ = ["LawError", "check_bellman", "check_contraction", "check_monotone", "mdps", "transitions", "value_pairs"]
