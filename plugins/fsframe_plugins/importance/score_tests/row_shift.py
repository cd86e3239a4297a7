"""Detect a shift of whole rows that follows the target, such as unequal loading of samples."""

import attrs
import numpy as np
from scipy import special

from fsframe import Context, Data, Evidence, Index, Table
from fsframe_plugins.importance.score_tests.evidence import run_score_tests
from fsframe_plugins.numerics.columns import Columns
from fsframe_plugins.numerics.regressors import lookup_columns
from fsframe_plugins.numerics.shapes import TREND

# These are empirical, and only decide a notice.
_MIN_COLUMNS, _MAX_COLUMNS = 50, 256  # to judge by; and to average, which costs a pass
_REFERENCE_FRACTION = 0.5  # of the columns: those that change least
_MIN_IMBALANCE = 0.25  # their mean sign; a shift of 0.65 standard errors gives about this
_SIGN_ALPHA, _ROW_ALPHA = 0.01, 0.1  # lenient for the rows, since a small study has few


def has_row_shift(data: Data, evidence: Evidence) -> bool:
    """Return whether the columns that change least move one way, and row means follow the target.

    True changes in one direction leave those columns balanced. The test of the row means excludes
    shifts that differ among the rows only by chance.
    """
    if evidence.effects is None or evidence.classes is None:
        return False
    effect, low, high = evidence.effects.T
    is_numeric = ~data.table.categorical & ~data.covariates
    columns = np.flatnonzero(is_numeric & np.isfinite(effect) & (low < high))
    if len(columns) < _MIN_COLUMNS:
        return False
    order = np.argsort(np.abs(effect[columns]) / (high[columns] - low[columns]))
    reference = columns[order[: int(_REFERENCE_FRACTION * len(columns))]]
    classes = np.unique(evidence.classes[reference], return_inverse=True)[1]
    chi2 = np.bincount(classes, np.sign(effect[reference])) ** 2 / np.bincount(classes)
    is_large = chi2.sum() - len(chi2) > _MIN_IMBALANCE**2 * len(reference)
    if not is_large or special.chdtrc(len(chi2), chi2.sum()) > _SIGN_ALPHA:
        return False
    return _test_row_means(data, columns[:: 1 + len(columns) // _MAX_COLUMNS]) < _ROW_ALPHA


def _test_row_means(data: Data, indices: Index) -> float:
    """Return the p-value of the rows' mean normal score, under the design and the covariates."""
    columns, totals = Columns.from_table(data.table.take(indices)), np.zeros(len(data.y))
    for block in columns.split_blocks(len(data.y)):
        scores = columns.compute_shapes(block)[0].contrasts[:, TREND]
        totals += lookup_columns(columns, block, scores).sum(axis=1)
    data = data.take(np.r_[indices[0], np.flatnonzero(data.covariates)])
    joined = Table.join([data.table, Table.of(totals[:, None])])
    table = joined.take(np.r_[data.table.n_columns, 1 : data.table.n_columns])
    evidence, _ = run_score_tests(attrs.evolve(data, table=table, stream=None), 0, Context())
    return float(np.exp(-evidence.scores[0]))
