"""Validate the options that say what to test."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fsframe.data.hypothesis import Hypothesis
from fsframe.errors import RecipeError
from fsframe.inputs.target import NamedTarget


def read_hypothesis(
    target: NamedTarget, column_by_role: Mapping[str, int], effect_scale: Any, min_effect: Any
) -> Hypothesis:
    if effect_scale not in ("standardized", "raw"):
        raise RecipeError(f"effect_scale: expected 'standardized' or 'raw', got {effect_scale!r}")
    is_number = isinstance(min_effect, Real) and not isinstance(min_effect, bool)
    if not (is_number and 0 <= min_effect < np.inf):
        raise RecipeError(f"min_effect: expected a finite number of at least 0, got {min_effect!r}")
    return Hypothesis(
        reference=target.reference,
        compared=target.compared,
        modifier=column_by_role.get("interact_with"),
        is_raw=effect_scale == "raw",
        min_effect=float(min_effect),
    )
