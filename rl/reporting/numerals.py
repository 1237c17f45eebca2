"""Scores as a table shows them, and as JSON holds them."""

import math
from typing import Any

import numpy as np

NOTHING = "–"


def number(value: float, failed: bool = True) -> str:
    """NaN stands for a failure, or if none `failed`, for no score."""
    if math.isnan(value):
        return "failed" if failed else NOTHING
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:,.5g}"


def plain(value: Any) -> Any:
    """Nested results as JSON holds them, with None for NaN."""
    if hasattr(value, "_asdict") or isinstance(value, dict):
        return {key: plain(x) for key, x in (value if isinstance(value, dict) else value._asdict()).items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
