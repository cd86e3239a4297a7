"""Profiles: the summary statistics from which a column is plotted against the target."""

from typing import Any

import numpy as np
from scipy import special

from fsframe.contracts.evidence import Pattern
from fsframe.data.arrays import Index
from fsframe.kernels import Array
from fsframe.selection import disclosure
from fsframe.selection.disclosure import MIN_SAMPLING_UNITS, count_sampling_units, is_reportable
from fsframe.selection.summaries.groups import RowGroups, compute_quantiles, make_rounder
from fsframe.selection.summaries.sample import Sample, Variable
from fsframe.selection.summaries.survival import build_time_grid, estimate_kaplan_meier

Profile = dict[str, Any]

_MAX_DISCRETE_VALUES = 6  # a column with no more distinct values is drawn as discrete
_WHISKER_TAILS = (0.05, 0.1)  # tail fractions; the first that is reportable is used


def compute_profile(
    sample: Sample, column: Variable, target: Variable, pattern: str | None
) -> Profile | None:
    """Return the profile that suits the types and `pattern`, or None with too few rows."""
    n_rows, weights, subjects = len(column.values), sample.sampling_weights, sample.subjects
    if target.values.ndim == 2:
        groups = column.group_rows(2 if n_rows < 150 else 3, subjects)
        profile = _compute_survival_curves(groups, target.values, weights)
    elif target.levels is None:
        n_bins = int(np.clip(n_rows // 15, 3, 10))
        profile = _compute_regression_profile(column, target, n_bins, subjects)
    else:
        profile = _compute_classification_profile(column, target.levels, weights, pattern)
    return profile and {"x": column.name, "y": target.name, **profile}


def compute_interaction_grid(
    sample: Sample, column: Variable, partner: Variable, target: Variable
) -> Profile | None:
    """Summarize the target by the bins of two columns. `value` is None in a suppressed cell."""
    max_bins = 2 if len(column.values) < 150 else 3 if len(column.values) < 600 else 4
    x_bins, y_bins = (axis.group_rows(max_bins, sample.subjects) for axis in (column, partner))
    if min(len(x_bins), len(y_bins)) < 2 or (target.levels is not None and len(target.levels) < 2):
        return None
    inside = (x_bins.codes >= 0) & (y_bins.codes >= 0)
    codes = np.where(inside, y_bins.codes * len(x_bins) + x_bins.codes, -1)
    cells = RowGroups(codes, [""] * (len(x_bins) * len(y_bins)), sample.subjects)
    weights = sample.sampling_weights
    values, totals, title = target.values, np.ones(len(codes)), f"Mean {target.name}"
    if values.ndim == 2:
        values, title = values[:, 1], "Events observed ÷ expected"
        totals = values - sample.data.target.residuals(weights=weights)[:, 0]
    elif target.levels is not None:
        k = _find_max_variance_class(cells, target.levels)
        values = target.levels.codes == k
        title = f"Share of {target.name} = {target.levels.labels[k]}"
    sizes, denominators = cells.compute_sums(), cells.compute_sums(weights * totals)
    reportable = [is_reportable(cells.get_rows(k), sample.subjects) for k in range(len(cells))]
    if (is_valid := (denominators > 0) & reportable).sum() < 2:
        return None
    means = cells.compute_sums(weights * values)[is_valid] / denominators[is_valid]
    entries = np.full((2, len(cells)), None)
    entries[0, is_valid] = [*map(make_rounder(np.sort(means)), means)]
    entries[1, is_valid] = sizes[is_valid]
    value, n = entries.reshape(2, len(y_bins), len(x_bins)).tolist()
    labels: Profile = {"across": x_bins.labels, "down": y_bins.labels, "what": title}
    labels["is_fraction"] = target.levels is not None
    return {"kind": "grid", "x": column.name, "y": partner.name, **labels, "value": value, "n": n}


def _find_max_variance_class(cells: RowGroups, classes: RowGroups) -> int:
    """Return the class whose fraction varies most among `cells`; of two, the positive class."""
    if len(classes) == 2:
        return 1
    sizes = np.maximum(cells.compute_sums(), 1)
    counts = np.array([cells.compute_sums(classes.codes == k) for k in range(len(classes))])
    return int(np.argmax((counts**2 / sizes).sum(axis=1) - counts.sum(axis=1) ** 2 / sizes.sum()))


def _is_discrete(column: Variable) -> bool:
    """Return whether `column` has levels, or so few values or so many ties that boxes collapse."""
    if column.levels is not None:
        return True
    sorted_values = np.sort(column.values[~np.isnan(column.values)])
    if len(sorted_values) < 4 * MIN_SAMPLING_UNITS:
        return False
    lower, upper = compute_quantiles(sorted_values, [0.25, 0.75])
    distinct_count = 1 + np.count_nonzero(sorted_values[1:] > sorted_values[:-1])
    return bool(lower == upper or distinct_count <= _MAX_DISCRETE_VALUES)


def _compute_classification_profile(
    column: Variable, classes: RowGroups, weights: Array, pattern: str | None
) -> Profile | None:
    needs_bins = pattern in (Pattern.CURVED, Pattern.MISSINGNESS)
    if len(classes) > 1 and (_is_discrete(column) or needs_bins):
        n_bins = int(np.clip(len(weights) // 20, 3, _MAX_DISCRETE_VALUES))
        groups = column.group_rows(n_bins, classes.subjects)
        profile = _compute_class_fractions(groups, classes, weights)
        if profile or column.levels is not None:
            return profile
    profile = None if column.levels is not None else _compute_boxes(column.values, classes)
    return profile and {**profile, "of": "x"}


def _compute_regression_profile(
    column: Variable, target: Variable, n_bins: int, subjects: Index | None
) -> Profile | None:
    if _is_discrete(column):
        profile = _compute_boxes(target.values, column.group_rows(_MAX_DISCRETE_VALUES, subjects))
        return profile and {**profile, "of": "y"}
    groups = column.group_rows(n_bins, subjects)
    if len(groups) < 2:
        return None
    round_x = make_rounder(np.sort(column.values[~np.isnan(column.values)]))
    round_y, points = make_rounder(np.sort(target.values)), []
    for k, label in enumerate(groups.labels):
        x, y = (variable.values[groups.codes == k] for variable in (column, target))
        mean, margin = y.mean(), special.stdtrit(len(y) - 1, 0.975) * y.std() / (len(y) - 1) ** 0.5
        ends = {"mean": mean, "low": mean - margin, "high": mean + margin}
        median = None if np.isnan(x[0]) else round_x(compute_quantiles(np.sort(x), [0.5])[0])
        point = {"label": label, "n": len(y), "at": median}
        points.append(point | {key: round_y(value) for key, value in ends.items()})
    return {"kind": "means", "groups": points}


def _compute_boxes(values: Array, groups: RowGroups) -> Profile | None:
    """Compute quartiles, with whiskers if the tails are reportable; means for a small study."""
    present, subjects, samples = ~np.isnan(values), groups.subjects, []
    is_small = count_sampling_units(np.arange(len(values)), subjects) <= disclosure.SMALL_STUDY_SIZE
    for k, label in enumerate(groups.labels):
        group_rows = groups.get_rows(k)
        rows = group_rows[present[group_rows]]
        is_complete = len(rows) == len(group_rows) and count_sampling_units(rows, subjects) > 1
        if is_reportable(rows, subjects) or (is_small and is_complete):
            samples.append((label, rows[np.argsort(values[rows], kind="stable")]))
    if len(samples) < 2:
        return None
    round_value = make_rounder(np.sort(values[present]))
    if not all(is_reportable(rows, subjects) for _, rows in samples):
        means = []
        for label, rows in samples:
            has_sd = count_sampling_units(rows, subjects) > 2  # mean and SD determine two values
            mean = round_value(values[rows].mean())
            sd = round_value(values[rows].std(ddof=1)) if has_sd else None
            means.append({"label": label, "n": len(rows), "mean": mean, "sd": sd})
        return {"kind": "spreads", "groups": means}

    def has_reportable_tails(fraction: float) -> bool:
        return all(
            is_reportable(rows[::direction][: int(fraction * len(rows))], subjects)
            for _, rows in samples
            for direction in (1, -1)
        )

    tail = next(filter(has_reportable_tails, _WHISKER_TAILS), None)
    probs = [tail or 0.25, 0.25, 0.5, 0.75, 1 - (tail or 0.25)]
    boxes = []
    for label, rows in samples:
        quantiles = [*map(round_value, compute_quantiles(values[rows], probs))]
        boxes.append({"label": label, "n": len(rows), "quantiles": quantiles})
    return {"kind": "boxes", "whiskers": tail, "groups": boxes}


def _compute_class_fractions(
    groups: RowGroups, classes: RowGroups, weights: Array
) -> Profile | None:
    if len(groups) < 2:
        return None
    counts = [groups.compute_sums(weights * (classes.codes == k)) for k in range(len(classes))]
    fractions = (counts / groups.compute_sums(weights)).T.round(4)
    rows = [
        {"label": label, "n": n, "shares": row}
        for label, n, row in zip(groups.labels, groups.compute_sums(), fractions, strict=True)
    ]
    return {"kind": "shares", "classes": classes.labels, "groups": rows}


def _compute_survival_curves(groups: RowGroups, outcome: Array, weights: Array) -> Profile | None:
    times, curves = build_time_grid(outcome[:, 0]), []
    for k, label in enumerate(groups.labels):
        rows = groups.get_rows(k)
        subjects = groups.take(rows).subjects
        time, event = outcome[rows].T
        curve = estimate_kaplan_meier(time, event, weights[rows], times, subjects)
        curves += [{"label": label, **curve}] if len(curve["time"]) > 1 else []
    return {"kind": "survival", "groups": curves} if len(curves) > 1 else None
