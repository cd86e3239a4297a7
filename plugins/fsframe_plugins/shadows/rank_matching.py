"""Rank matching: give jointly drawn shadows their sources' marginal distributions."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fsframe import Context, Index, Sampler, Table, require_memory
from fsframe.kernels import Array
from fsframe.stats import compute_normal_scores

_ENTRIES_PER_TASK = 2**17


def transform_columns(table: Table, transform: Callable[[Array], Array], context: Context) -> Array:
    """Apply `transform` to blocks of columns; return a (rows, columns) float32 array."""
    n, p = table.n_rows, table.n_columns
    task = f"Drawing shadows of {n} rows by {p} columns"
    require_memory(12 * n * p, task, "the recipe 'relevant' needs none")
    out = np.empty((n, p), np.float32, order="F")

    def write_block(block: Index) -> None:
        out[:, block] = transform(table.take(block).values())

    context.map(write_block, _split_columns(table))
    return out


def standardize_scores(values: Array) -> Array:
    """Replace each column by its normal scores, with mean 0 and variance 1."""
    for column in values.T:
        scores = compute_normal_scores(column)
        column[:] = (scores - scores.mean()) / max(scores.std(), 1e-9)
    return values


def build_sampler(table: Table, draw_latent: Callable[[int], Array], context: Context) -> Sampler:
    """Build a sampler that reorders each source's values by the ranks of `draw_latent(draw)`.

    Missing values rank lowest. The latent array is overwritten if float32 is lossless.
    """
    blocks = _split_columns(table)
    is_exact = all(context.map(lambda block: _is_float32_exact(table.take(block)), blocks))

    @lru_cache(maxsize=1)  # so that a draw is binned once
    def build_table(draw: int) -> Table:
        latent = draw_latent(draw)
        shadows = latent if is_exact else np.empty_like(latent, float)

        def match_ranks(block: Index) -> None:
            columns = table.take(block).values().T
            ordered = -np.sort(-columns)[:, ::-1]
            np.put_along_axis(columns, np.argsort(latent.T[block]), ordered, axis=1)
            shadows.T[block] = columns

        context.map(match_ranks, blocks)
        return Table.of(shadows, categorical=table.categorical, n_jobs=context.n_jobs)

    return lambda columns, draw: build_table(draw).take(columns)


def _split_columns(table: Table) -> list[Index]:
    width = 1 + _ENTRIES_PER_TASK // table.n_rows
    return np.split(np.arange(table.n_columns), range(width, table.n_columns, width))


def _is_float32_exact(table: Table) -> bool:
    values = table.values()
    with np.errstate(over="ignore"):
        return bool(((values.astype(np.float32) == values) | np.isnan(values)).all())
