"""Selection frequencies over subsamples, as in stability selection."""

from collections import deque
from typing import Any

import attrs
import numpy as np
from sklearn.base import clone

from fsframe.config.assembly import assemble_plan
from fsframe.contracts.context import Context
from fsframe.data.data import Data
from fsframe.engine.loop import run_plan
from fsframe.errors import FsframeError, InputError, RecipeError
from fsframe.runtime.progress import Progress, show_progress
from fsframe.runtime.threads import thread_count
from fsframe.selection.deployment import skip_deployment
from fsframe.selection.fit_arguments import read_fit_arguments
from fsframe.selection.result import Result
from fsframe.selection.selector import Selector
from fsframe.selection.settings import validate_integer
from fsframe.validation import draw_subsample

_MIN_SUBSAMPLE_ROWS = 20  # smaller subsamples have so little power that a notice says so
_REFERENCE = (
    'Meinshausen and Bühlmann (2010), "Stability selection", Journal of the Royal Statistical '
    "Society B 72(4)."
)


def stability(
    selector: Selector,
    X: Any,
    y: Any = None,
    n_subsamples: int = 50,
    *,
    share: float = 0.5,
    sample_weight: Any = None,
    groups: Any = None,
) -> Result:
    """Select on all rows and again on subsamples, and give each column's `frequency`.

    A subsample takes whole subjects, stratified by class and stratum. Of a time series it takes
    one contiguous block. The frequencies change no decision, and are no error rate.

    Parameters
    ----------
    selector
        It is cloned. Its seed also draws the subsamples.
    X, y, sample_weight, groups
        As `Selector.fit` takes them.
    n_subsamples
        The number of subsamples.
    share
        The fraction of the rows or subjects in each subsample; of a lazy table, of its sample.

    Returns
    -------
    Result
        That of all rows, with the column `frequency`: the fraction of subsamples that select it.

    References
    ----------
    Meinshausen and Bühlmann (2010). Stability selection. JRSS B 72(4).

    Examples
    --------
    >>> from fsframe import Selector, simulate, stability
    >>> table = simulate("few", seed=0)
    >>> result = stability(Selector(random_state=0), table.X, table.y, 10)
    >>> result.columns["frequency"][0]
    1.0
    """
    if not isinstance(selector, Selector):
        raise RecipeError(f"selector: expected a Selector, as from recipe(), got {selector!r}")
    n_subsamples = validate_integer("n_subsamples", n_subsamples, minimum=2)
    if not (isinstance(share, float) and 0 < share < 1):
        raise RecipeError(f"share: expected a number between 0 and 1, got {share!r}")
    with skip_deployment():
        result: Result = clone(selector).fit(X, y, sample_weight, groups).result_
    n_jobs = thread_count(selector.n_jobs)
    plan = assemble_plan(selector.get_params(deep=False))
    problem = read_fit_arguments(selector, plan, X, y, sample_weight, groups, n_jobs, Progress())
    data = problem.data

    counts = np.zeros(len(problem.names))
    with show_progress(selector.verbose) as progress:
        for index in range(n_subsamples):
            progress.set_stage(f"Subsample {index + 1} of {n_subsamples}", index / n_subsamples)
            context = Context(result.seed, n_jobs).child("subsample", index)
            sample = data.take_rows(draw_subsample(data, share, context.rng("rows")))
            try:
                [state] = deque(run_plan(plan, sample, context), maxlen=1)
            except FsframeError as error:
                message = (
                    f"stability: a subsample of {len(sample.y)} rows cannot be fitted: {error}"
                )
                raise InputError(message) from error
            counts[problem.positions[state.selected]] += 1
    counts[problem.positions[data.forced]] = n_subsamples

    is_small = len(sample.y) < _MIN_SUBSAMPLE_ROWS or len(data.y) < result.n_rows
    notice = (
        f"The subsamples have only about {len(sample.y):,} of {result.n_rows:,} rows, so even "
        "a true effect may have a low frequency."
    )
    return attrs.evolve(
        result,
        columns=result.columns | {"frequency": (counts / n_subsamples).tolist()},
        facts=result.facts | {"stability": {"subsamples": n_subsamples, "share": share}},
        sentences=[*result.sentences, _describe_subsampling(data, n_subsamples, share)],
        references=sorted([*result.references, _REFERENCE]),
        notices=result.notices + [notice] * is_small,
    )


def _describe_subsampling(data: Data, n_subsamples: int, share: float) -> str:
    design = data.table.design
    if design.groups is not None and not design.copies:
        population = "the subjects"
    else:
        population = (
            "the observations" if design.order is None else "the series in one contiguous block"
        )
    population += "" if data.stream is None else f" in a sample of {len(data.y):,} rows"
    return (
        f"To gauge its stability, the selection was repeated on {n_subsamples} random subsamples, "
        f"each with {share:.0%} of {population} (Meinshausen and Bühlmann 2010)."
    )
