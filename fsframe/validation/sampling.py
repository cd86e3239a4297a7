"""Row subsampling and class weights."""

import math

import attrs
import numpy as np

from fsframe.contracts.context import Context
from fsframe.data.arrays import Index
from fsframe.data.data import Data
from fsframe.data.design import BlockPartition
from fsframe.errors import InputError, LimitError
from fsframe.validation.formulas import balance_weights

# A class is rare below this fraction of the largest one, where always predicting the majority is
# over 83% accurate. The value is empirical.
_RARE_CLASS_RATIO = 0.2
_MIN_UNITS_PER_STRATUM = 4  # half of a smaller stratum leaves no pair to compare within it


def draw_subsample(data: Data, fraction: float, rng: np.random.Generator) -> Index:
    """Draw whole subjects, stratified by class and stratum; of a time series, one time block.

    Parameters
    ----------
    data, fraction, rng
        The data, the fraction of its subjects, rows or times to draw, and the generator.

    Returns
    -------
    ndarray of int
        Increasing row indices, without repeats.
    """
    if not 0 < fraction <= 1:
        raise InputError(f"fraction: expected a number above 0 and at most 1, got {fraction!r}")
    design = data.table.design
    if design.order is not None and (design.groups is None or design.copies):
        times = np.unique(design.order)
        length = max(2, math.ceil(fraction * len(times)))  # a past and a future
        start = rng.integers(len(times) - length + 1)
        return np.flatnonzero(np.isin(design.order, times[start : start + length]))
    units = BlockPartition.from_keys(
        np.arange(design.n_rows) if design.groups is None else design.groups
    )
    strata, classes = design.strata, None if design.paired else data.target.strata
    keys = [key[units.first_members] for key in (strata, classes) if key is not None]
    if strata is not None and len(units.sizes) < _MIN_UNITS_PER_STRATUM * len(np.unique(strata)):
        units, keys = (
            BlockPartition.from_keys(strata[units.first_members][units.block_index]),
            [],
        )  # whole matched sets
    # Systematic sampling along the shuffled strata gives each its fraction to within one unit.
    order = np.lexsort((rng.permutation(len(units.sizes)), *keys))
    is_drawn = np.diff(np.floor(rng.random() + fraction * np.arange(len(order) + 1))) > 0
    return np.flatnonzero(np.isin(units.block_index, order[is_drawn]))


def draw_halves(data: Data, rng: np.random.Generator) -> tuple[Index, Index]:
    """Draw complementary halves: `draw_subsample` of half of the units, and all other rows.

    Parameters
    ----------
    data, rng
        The data and the generator.

    Returns
    -------
    first, second : ndarray of int
        Increasing row indices. The halves are independent unless the design has a time order.
    """
    first = draw_subsample(data, 0.5, rng)
    second = np.setdiff1d(np.arange(data.table.n_rows), first, assume_unique=True)
    if min(len(first), len(second)) < 2:
        raise InputError(
            f"The data has too few rows, subjects or times to halve: got halves of {len(first)} "
            f"and {len(second)} rows"
        )
    return first, second


def sample_rows(max_rows: int, data: Data, context: Context, caller: str | None) -> Index:
    """Sample about `max_rows` single rows to bound a cost, oversampling rare classes.

    Parameters
    ----------
    max_rows, data, context
        The sample size, the data, and the context that seeds the sample.
    caller
        The subject of the notice that reports the sampling; None for no notice.

    Returns
    -------
    ndarray of int
        Increasing row indices; all of them if there are at most `max_rows`.
    """
    if (n_rows := data.table.n_rows) <= max_rows:
        return np.arange(n_rows)
    if caller:
        context.notice(f"{caller} used a sample of about {max_rows} rows; see its max_rows.")
    rng = context.rng("rows")
    if not data.n_classes:
        return np.sort(rng.choice(n_rows, max_rows, replace=False))
    counts = np.bincount(data.y)
    min_size = 1 + max_rows // (5 * len(counts))  # a fifth of a balanced allocation
    sizes = enumerate(np.minimum(np.maximum(counts * max_rows // n_rows, min_size), counts))
    samples = [rng.choice(np.flatnonzero(data.y == k), size, replace=False) for k, size in sizes]
    return np.sort(np.concatenate(samples))


def limit_rows(max_rows: int, data: Data, context: Context, caller: str | None) -> Data:
    """Restrict the data to the rows of `sample_rows`.

    Parameters
    ----------
    max_rows, data, context, caller
        As in `sample_rows`.

    Returns
    -------
    Data
        `data` itself if it has at most `max_rows` rows.
    """
    if data.table.n_rows <= max_rows:
        return data
    return data.take_rows(sample_rows(max_rows, data, context, caller))


def limit_split_rows(
    max_rows: int, data: Data, context: Context, caller: str
) -> tuple[Index, Data]:
    """Sample rows for cross-validation. The user's `cv` is applied first, and each side sampled.

    Parameters
    ----------
    max_rows, data, context, caller
        As in `sample_rows`.

    Returns
    -------
    rows, sample : ndarray of int, Data
        The row indices, and the data on those rows.
    """
    if isinstance(data.table.design.cv, int | None) or data.table.n_rows <= max_rows:
        return (rows := sample_rows(max_rows, data, context, caller)), data.take_rows(rows)

    def sample_side(side: Index) -> Index:
        if len(side) > max_rows:
            context.notice(
                f"{caller} cut the longer sides of the splits in cv to about {max_rows} rows; "
                "raise its max_rows to use them whole."
            )
        return side[sample_rows(max_rows, data.take_rows(side), context, None)]

    splits = [[*map(sample_side, split)] for split in data.splits(context.seed("folds"), 0)]
    rows = np.unique(np.concatenate([side for split in splits for side in split]))
    cv = [(rows.searchsorted(train), rows.searchsorted(test)) for train, test in splits]
    sample = data.take_rows(rows)
    return rows, sample.under(attrs.evolve(sample.table.design, cv=cv))


def check_table_size(
    n_rows: int, n_columns: int, max_size: int, caller: str, parameter: str | None = "max_cells"
) -> None:
    """Raise `LimitError` before any work on a table that is too large.

    Parameters
    ----------
    n_rows, n_columns, max_size
        The shape of the table, and the limit of their product.
    caller, parameter
        For the message: the component, and its parameter that sets the limit, if any.
    """
    if (size := n_rows * n_columns) > max_size:
        remedy = f"Raise its {parameter}, use" if parameter else "Use"
        raise LimitError(
            f"{caller} takes up to {max_size:,} cells, and {n_rows} rows by {n_columns} columns "
            f"are {size:,}. {remedy} the recipe 'relevant', or filter the columns first with "
            "redundancy='selector'"
        )


def has_rare_class(data: Data) -> bool:
    counts = np.bincount(data.y) if data.n_classes else np.ones(1)
    return bool(counts[counts > 0].min() < _RARE_CLASS_RATIO * counts.max())


def balance_rare_classes(data: Data) -> Data:
    """Give all classes the same total weight if one has under a fifth of the rows of another.

    Parameters
    ----------
    data
        With any target.

    Returns
    -------
    Data
        With weights of mean 1; `data` itself if no class is rare.
    """
    if not has_rare_class(data):
        return data
    weights = np.ones(len(data.y)) if data.weights is None else data.weights
    [weights] = balance_weights(data.y, weights[None])
    return attrs.evolve(data, weights=weights / weights.mean())
