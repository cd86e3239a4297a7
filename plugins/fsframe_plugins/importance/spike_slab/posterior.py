"""Sample the posterior distribution of the set of drivers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fsframe import Context, Data, Index, Mask
from fsframe.kernels import Array
from fsframe_plugins.importance.spike_slab.duplicates import find_duplicates, find_equal_splits
from fsframe_plugins.importance.spike_slab.effects import EffectEstimates, estimate_effects
from fsframe_plugins.importance.spike_slab.gibbs import EMPTY
from fsframe_plugins.importance.spike_slab.search import N_CHAINS, ModelSearch
from fsframe_plugins.importance.spike_slab.terms import BACKGROUND, Shape, Term
from fsframe_plugins.numerics.blas import limit_blas_threads

# Inclusion probability from which a column's duplicates are merged with it (empirical). It is
# higher in a feature group, because the merge extends to the whole group.
_MIN_PIP, _MIN_GROUPED_PIP = 0.02, 0.3
_MIN_SEPARATE_PIP = 0.3  # of a column's other terms, to stay apart from those that share a split


class PosteriorSample(NamedTuple):
    members: list[Index]
    draws: Mask  # (member, draw)
    estimate_effects: Callable[[Sequence[Index], Index], EffectEstimates]
    exceeds_max_drivers: bool
    includes_background: bool  # in most draws


@limit_blas_threads()
def sample_posterior(data: Data, n_draws: int, max_pairs: int, context: Context) -> PosteriorSample:
    search = ModelSearch.from_data(data, context)
    search.grow_pool(max_pairs)
    slots, slabs = np.full((2, 1, 1), EMPTY)
    if search.pool and not search.exceeds_max_drivers:
        slots, slabs = search.draw_models(-(-n_draws // N_CHAINS))

    used, first = np.unique(slots, return_index=True)
    first, used = first[used != EMPTY], used[used != EMPTY]
    pool = list(search.pool)
    included = {pool[t]: (slots == t).any(axis=1) for t in used}
    by_column: dict[int, list[Term]] = {}
    for term in sorted(included, key=lambda term: -included[term].sum()):
        for j in term.columns:
            by_column.setdefault(j, []).append(term)
    draws = {
        j: np.any([included[term] for term in terms], axis=0)
        for j, terms in by_column.items()
        if not data.forced[j]
    }
    typical = {j: _select_typical(by_column[j], included, draws[j]) for j in draws}

    members = _group_members(draws, included, search)
    for j in {j for columns in members for j in columns.tolist()} - typical.keys():
        # A member that was never drawn gets a flexible shape, unless only its group was drawn.
        is_grouped = data.feature_groups is not None and data.feature_groups[j]
        shape = Shape.LINEAR if is_grouped else Shape.CURVE
        shape = Shape.LEVELS if search.proposer.screen.columns.categorical[j] else shape
        typical[j] = [Term.from_shape(shape, j)]
    merged = [np.any([draws[j] for j in row.tolist() if j in draws], axis=0) for row in members]
    slab_of = dict(zip(included, slabs.flat[first].tolist(), strict=True))
    return PosteriorSample(
        members,
        np.array(merged, bool).reshape(len(members), len(slots)),
        partial(estimate_effects, search, typical, slab_of),
        search.exceeds_max_drivers,
        bool(np.mean(included.get(BACKGROUND, 0)) > 0.5),
    )


def _select_typical(terms: list[Term], draws: dict[Term, Array], any_term: Array) -> list[Term]:
    """Return the most frequent term, and other frequent terms that mostly co-occur with it."""
    chosen = terms[:1]
    for term in terms[1:]:
        overlaps = [(draws[term] & draws[other]).sum() / draws[term].sum() for other in chosen]
        if min(overlaps) > 0.5 and 3 * draws[term].sum() > any_term.sum():
            chosen.append(term)
    return chosen


def _group_members(
    draws: dict[int, Array], included: dict[Term, Array], search: ModelSearch
) -> list[Index]:
    """Group the columns that are included together: feature groups, duplicates, equal splits."""
    data = search.data
    groups = data.units(np.arange(data.table.n_columns))
    min_pip = np.where(np.bincount(groups)[groups] == 1, _MIN_PIP, _MIN_GROUPED_PIP)
    likely = np.array([j for j in draws if draws[j].mean() >= min_pip[j]], np.intp)
    screen = search.proposer.screen
    duplicates = find_duplicates(likely, screen, search.context) if len(likely) else []
    for columns in [*duplicates, *_iter_equal_splits(included, min_pip, search)]:
        if len(merged := groups[columns[~data.forced[columns]]]):
            groups[np.isin(groups, merged)] = merged.min()
    return [np.flatnonzero(groups == group) for group in np.unique(groups[list(draws)])]


def _iter_equal_splits(
    included: dict[Term, Array], min_pip: Array, search: ModelSearch
) -> Iterator[Index]:
    """Yield the columns that share each likely split of the rows, such as a missingness pattern."""

    def compute_pip(terms: list[Term]) -> float:
        return float(np.any([included[term] for term in terms], axis=0).mean())

    evaluator, terms_by_split = search.proposer.evaluator, dict[bytes, list[Term]]()
    for term in included:
        if term.shape in (Shape.STEP, Shape.MISSING):
            is_high = evaluator.standardize_basis(term.bases[0]) > 0
            terms_by_split.setdefault((is_high ^ is_high[0]).tobytes(), []).append(term)
    for split, terms in terms_by_split.items():
        drawn = [term.columns[0] for term in terms]
        if compute_pip(terms) < min_pip[drawn].min():
            continue
        matches = find_equal_splits(np.frombuffer(split, bool), evaluator.columns, search.context)
        columns = np.union1d(matches, drawn)
        is_binary = np.count_nonzero(evaluator.columns.compute_shapes(columns)[1], axis=1) == 2
        other_terms = [[t for t in included if j in t.columns and t not in terms] for j in columns]
        other_pips = np.array([*map(compute_pip, other_terms)])
        yield columns[is_binary | (other_pips < _MIN_SEPARATE_PIP)]
