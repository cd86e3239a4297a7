"""Fit a stream's nuisance models to a sample that is as large as its row count requires.

The stream's own sample holds every column, so it may be far smaller. This one holds only the
covariates and the probes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from fsframe import Data, Rows, Stream
from fsframe.kernels import Array
from fsframe_plugins.numerics.nuisance import NuisanceModel
from fsframe_plugins.numerics.nuisance.covariates import take_rows
from fsframe_plugins.numerics.nuisance.sampling import choose_sample_size, impute_codes

_MAX_UNIT_FRACTION = 0.01  # of the rows: subjects or strata that are all smaller are sampled whole


def refit_models(
    models: list[NuisanceModel], data: Data, stream: Stream, encode: Callable[[Rows], Array]
) -> list[NuisanceModel]:
    """Refit the `models` of the rows and of the subjects. `encode` returns a batch's responses."""
    size, adjusted = choose_sample_size(stream.n_rows), np.flatnonzero(data.covariates)
    if size <= len(data.y) or not len(probes := models[0].probes):
        return models
    rows = _draw_sample(stream.take(np.r_[adjusted, probes]), size)
    codes = data.table.take(probes).normal_cuts()(
        np.ascontiguousarray(rows.values[len(adjusted) :])
    )
    rows = rows._replace(values=rows.values[: len(adjusted)])
    fit_model = partial(
        NuisanceModel.fit,
        data,
        encode(rows),
        probes=impute_codes(codes),
        rows=rows,
        covariates=models[0].covariates,
    )
    between = fit_model(len(rows.y) if rows.subjects is None else len(np.unique(rows.subjects)))
    is_paired = data.table.design.paired
    return [fit_model(len(rows.y), within_subjects=True) if is_paired else between, between]


def _draw_sample(stream: Stream, size: int) -> Rows:
    """Return about `size` rows, by hash and in order of their keys."""
    unit = "strata" if stream.sample.subjects is None else "subjects"
    labels = getattr(stream.sample, unit)
    if labels is None or pd.Series(labels).value_counts(normalize=True).max() > _MAX_UNIT_FRACTION:
        unit = "keys"
    fraction = size / stream.n_rows

    def sample_batch(rows: Rows) -> list[Rows]:
        return [take_rows(rows, pd.util.hash_array(getattr(rows, unit)) < fraction * 2.0**64)]

    by_field = zip(*stream.reduce(sample_batch, list.__add__, keyed=True), strict=True)
    rows = Rows._make(None if parts[0] is None else np.hstack(parts) for parts in by_field)
    return take_rows(rows, np.argsort(np.asarray(rows.keys), kind="stable"))
