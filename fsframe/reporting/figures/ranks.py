"""The critical-difference diagram of a comparison."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fsframe.errors import InputError
from fsframe.evaluation.comparison import Comparison
from fsframe.evaluation.rank_tests import compute_critical_difference
from fsframe.evaluation.ranking import describe_scores
from fsframe.reporting.figures import style
from fsframe.reporting.figures.style import CHARCOAL, GREY, RED
from fsframe.validation.intervals import ALPHA

_BAR_SPACING = 0.4  # in rows of labels


def critical_difference(
    comparison: Comparison,
    ax: Axes | None = None,
    *,
    metric: str | None = None,
    model: str | None = None,
    selectors: Sequence[str] | None = None,
    method: str = "nemenyi",
    alpha: float = ALPHA,
) -> Axes:
    """Plot the mean ranks, with bars that join selectors of which no two differ significantly.

    Parameters
    ----------
    comparison
        Of at least two data sets.
    ax
        Where to draw; by default in a new figure.
    metric, model, selectors, method
        As in `Comparison.posthoc`. Only "nemenyi" has one critical difference (CD) to draw.
    alpha
        The significance level.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    if not 0 < alpha < 1:
        raise InputError(f"alpha: expected a level between 0 and 1, got {alpha!r}")
    tests = comparison.posthoc(metric, model, selectors, method=method)
    ranks = comparison.ranks(metric, model, selectors)
    n_datasets, n_selectors = comparison.by_dataset(metric, model, selectors).shape
    cliques = _find_cliques([*ranks.index], set(tests.index[tests["p_value"] < alpha]))
    first_row = _BAR_SPACING * len(cliques) + 0.8
    height = first_row + (n_selectors + 1) // 2
    if ax is None:
        ax = style.create_axes()
        cast(Figure, ax.figure).set_size_inches(8, 1.2 + 0.27 * height)

    for row, (first, last) in enumerate(cliques, 1):
        ends = [ranks[first], ranks[last]]
        ax.plot(ends, [_BAR_SPACING * row] * 2, color=CHARCOAL, linewidth=3, gid="clique", zorder=3)
    margin = 0.04 * (n_selectors - 1)
    for index, (name, rank) in enumerate(ranks.items()):
        y = first_row + min(index, n_selectors - 1 - index)
        is_left = index < n_selectors / 2
        x, alignment = (1 - margin, "right") if is_left else (n_selectors + margin, "left")
        ax.plot([rank, rank, x], [0, y, y], color=GREY, linewidth=1)
        label = f" {style.truncate_label(name)} ({rank:.2f}) "
        ax.text(x, y, label, ha=alignment, va="center", size="small", parse_math=False)
    title = f"{method.capitalize()} test at {alpha:g}"
    if method == "nemenyi":
        distance = compute_critical_difference(n_datasets, n_selectors, alpha)
        ax.plot([1, 1 + distance], [height] * 2, color=RED, marker="|", clip_on=False)
        ax.text(1, height + 0.3, f"CD = {distance:.2f}", color=RED, va="top", size="small")

    ax.set(xlim=(1 - margin, n_selectors + margin), ylim=(height + 1, 0), yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.xaxis.tick_top()
    ax.spines[["left", "right", "bottom"]].set_visible(False)
    subject = describe_scores(comparison.scoring, metric, model)
    title = f"Mean rank by {subject} on {n_datasets} data sets; {title}"
    ax.set_title(title, size="medium", parse_math=False)
    return ax


def _find_cliques(names: list[str], significant: Collection[Any]) -> list[tuple[str, str]]:
    """Return the ends of each maximal run of `names` that holds no `significant` pair."""
    cliques, previous_stop = [], 0
    for start in range(len(names)):
        stop = start + 1
        while stop < len(names) and not any(
            pair in significant or pair[::-1] in significant
            for pair in combinations(names[start : stop + 1], 2)
        ):
            stop += 1
        if stop > max(previous_stop, start + 1):
            cliques.append((names[start], names[stop - 1]))
        previous_stop = stop
    return cliques
