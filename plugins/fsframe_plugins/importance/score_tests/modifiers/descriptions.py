"""The text about a test of effect modification: its scale, its claim and its method."""

from fsframe import Data, Result, Task
from fsframe_plugins.importance.score_tests.modifiers.design import MAX_PERIODS
from fsframe_plugins.importance.score_tests.modifiers.evidence import Scale

_ODDS = " A constant odds ratio is a modified risk difference."
_TARGET = "the target's {mean} is any function of the column plus any function of {name!r}"
_FEATURE = "the column's {} is any function of the target plus any function of {{name!r}}"
_NULLS = {
    Scale.TARGET: ("means and risks", _TARGET),
    Scale.FEATURE: ("the columns' means", _FEATURE.format("mean")),
    Scale.BOTH: ("means and risks", f"{_TARGET}, or if {_FEATURE.format('mean')}"),
    Scale.HAZARD: ("the log hazard", _TARGET.replace("target's {mean}", "log hazard")),
    Scale.COUNTS: ("log mean counts", _FEATURE.format("log mean")),
}
_OF_TARGET = "The target was regressed on each column times {name!r}, given splines of both"
_OF_FEATURE = "Each column was regressed on the target times {name!r}, given the main effects"
_MODERATED = ", and variances were moderated across columns (Smyth 2004)."
_METHODS = {
    Scale.TARGET: f"{_OF_TARGET}. No column was associated with {{name!r}}, as in a randomized "
    "experiment.",
    Scale.FEATURE: f"The design fixed the target. {_OF_FEATURE}{_MODERATED}",
    Scale.BOTH: f"{_OF_TARGET}. {_OF_FEATURE}. The larger of the two p-values was used, since the "
    "design did not show which is the response.",
    Scale.HAZARD: "Each column times {name!r} was tested in a Cox model (Efron's ties) with "
    "splines of both, or a baseline hazard for each arm.",
    Scale.COUNTS: "Each sample's depth was estimated from the columns that did not change. "
    f"{_OF_FEATURE}, in a log-linear quasi-likelihood model with that offset{_MODERATED}",
}
PANEL_REASON = f"interact_with allows for shocks common to subjects at up to {MAX_PERIODS} times"
SERIES_REASON = "interact_with allows for autocorrelation only if the modifier is randomized by row"


def describe_scale(scale: Scale, name: str, data: Data) -> str:
    """Return the sentences that the claim gains."""
    (label, null), mean = _NULLS[scale], "risk" if data.n_classes else "mean"
    odds = _ODDS * (scale in (Scale.TARGET, Scale.BOTH) and data.task != Task.REGRESSION)
    null = null.format(name=name, mean=mean)
    return f"Modification is on the scale of {label}: a column is not modified if {null}.{odds}"


def describe_limits(scale: Scale) -> str:
    """Return the sentence on the modifications that the tests can detect."""
    shapes = "linear trend or its curvature" if scale == Scale.TARGET else "linear trend"
    return f"Only a change in a column's {shapes}, or in a level's effect, was tested."


def describe_unit(scale: Scale, data: Data) -> str:
    """Name the unit of the effect within an arm."""
    is_raw, per_target = data.hypothesis.is_raw, "" if data.n_classes else " per SD of the target"
    per_column = " per unit" if is_raw else " per SD"
    if scale == Scale.COUNTS:
        return f"log₂ fold change{per_target}"
    if scale == Scale.HAZARD:
        return f"log hazard ratio{per_column}"
    if not data.n_classes:
        slope = "slope of the column" if scale == Scale.FEATURE else "slope of the target"
        return f"{slope} per unit" if is_raw else f"standardised {slope}"
    if scale == Scale.FEATURE:
        return "mean difference" if is_raw else "mean difference in SDs"
    return f"risk difference{per_column}"


def describe_modifier_tests(data: Data, result: Result) -> str:
    """Return the sentences of the methods paragraph."""
    if not (facts := result.facts.get("modifier")):
        return "No column could be tested for effect modification."
    scale, name, design = Scale(facts["scale"]), facts["name"], data.table.design
    adjusted = ["other covariates"] * bool(data.covariates.sum() > 1)
    adjusted += ["strata"] * (design.strata is not None)
    adjusted += ["periods"] * facts.get("has_periods", False)
    units = "subjects" if design.groups is not None else "rows"
    units = "blocks of time" if design.order is not None and design.groups is None else units
    sentences = [
        f"Each column was tested for a relation to the target that changes with {name!r}.",
        f"Classes were compared with the reference class {result.reference!r}."
        * (data.hypothesis.reference is not None),
        describe_scale(scale, name, data),
        _METHODS[scale].format(name=name),
        f"The models included the {' and '.join(adjusted)}, and their products with it."
        * bool(adjusted),
        f"Variances were cluster-robust, with {units} as the units."
        * (scale != Scale.HAZARD or units != "rows"),
        "Weights were taken as sampling weights." * (data.weights is not None),
        f"The null hypothesis was a change of at most {data.hypothesis.min_effect:g} (McCarthy and "
        "Smyth 2009)." * (data.hypothesis.min_effect > 0),
        describe_limits(scale),
        f"An effect is the change with {name!r} in the {facts['unit']}, with a 95% confidence "
        "interval that does not allow for the selection.",
    ]
    return " ".join(filter(None, sentences))
