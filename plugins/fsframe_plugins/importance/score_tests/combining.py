"""Combine the z-scores of a column into one log p-value for each shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

import attrs
import numpy as np

from fsframe import Index
from fsframe.kernels import Array
from fsframe.stats import compute_normal_log_p, compute_simes_log_p
from fsframe_plugins.importance.score_tests.effects import Effects
from fsframe_plugins.importance.score_tests.responses import Family
from fsframe_plugins.numerics.shapes import GROUPS, LEVEL
from fsframe_plugins.numerics.spectrum import Spectrum

_Block = TypeVar("_Block")


class ShapeTests(NamedTuple):
    """The results of one analysis. The first three fields are (column, shape)."""

    log_p: Array
    signs: Array  # against the strongest response
    testable: Array
    information: Array  # by column: the weight of this analysis among the others
    value_odds: Array  # by column: prior odds of VALUE against TREND
    cuts: Array  # see `Shapes`
    effects: Effects
    missing_odds: Array | None = None  # by column: the least prior odds of MISSING against trends


def combine_responses(
    z: Array, family: Family, levels: Spectrum | None = None
) -> tuple[Array, Index]:
    """Return the log p-value of (tests, responses) z-scores, and the strongest response.

    With `levels`, each z is the root of a sum of squares with that spectrum.
    """
    best = (z * z / 2 + np.log(family.priors)).argmax(axis=1)
    best_z = z[np.arange(len(z)), best].astype(float)
    single = compute_normal_log_p(best_z) if levels is None else levels.compute_log_p(best_z**2)
    single = np.minimum(single - np.log(family.priors)[best], 0)
    if not family.joint.any():
        return single, best
    null = family.spectrum if levels is None else family.spectrum.compute_kronecker_product(levels)
    joint = null.compute_log_p(np.square(z, dtype=float) @ family.joint)
    return compute_simes_log_p(np.c_[single, joint], np.array([family.odds, 1]))[0], best


def combine_by_shape(
    z: Array, testable: Array, family: Family, levels: Spectrum, n_levels: Array
) -> tuple[Array, Array]:
    """Return (column, shape) log p-values and signs, from (column, shape, response) z-scores."""
    log_p, best = np.zeros(testable.shape), np.zeros(testable.shape, np.intp)
    contrast, omnibus, level = testable.copy(), testable[:, GROUPS], testable[:, LEVEL]
    contrast[:, [GROUPS, LEVEL]] = False
    separate = attrs.evolve(family, joint=0 * family.joint)  # the best level differs by class
    log_p[level, LEVEL], best[level, LEVEL] = combine_responses(z[level, LEVEL], separate)
    log_p[contrast], best[contrast] = combine_responses(z[contrast], family)
    levels = Spectrum(*(field[omnibus] for field in levels))
    combined = combine_responses(z[omnibus, GROUPS], family, levels)
    log_p[omnibus, GROUPS], best[omnibus, GROUPS] = combined
    log_p[:, LEVEL] = np.minimum(log_p[:, LEVEL] + np.log(count_comparisons(n_levels)), 0)
    return log_p, np.sign(np.take_along_axis(z, best[..., None], 2)[..., 0])


def count_comparisons(n_levels: Array) -> Array:
    """Count the distinct one-against-the-rest contrasts."""
    return np.where(n_levels > 2, n_levels, 1)


def join_blocks(blocks: Sequence[_Block]) -> _Block:
    """Concatenate the nested named tuples of arrays of several column blocks."""
    first, *_ = parts = list[Any](blocks)
    if len(parts) == 1 or first is None:
        return blocks[0]
    if isinstance(first, np.ndarray):
        return cast(_Block, np.concatenate(parts))
    return cast(_Block, type(first)(*map(join_blocks, zip(*parts, strict=True))))
