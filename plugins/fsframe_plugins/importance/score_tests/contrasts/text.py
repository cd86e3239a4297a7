"""The methods sentences about contrasts."""

from fsframe import Data, Result, Task

CONTRAST_LIMITS = "Curves, missingness and interactions were not tested."


def describe_null(data: Data, result: Result) -> str:
    """Say which contrasts were tested, and against what size."""
    hypothesis, subject = data.hypothesis, "Each column's effect"
    if hypothesis.reference is not None:
        compared = "each other class" if result.positive is None else repr(result.positive)
        subject = f"Each column's contrast of {compared} with {result.reference!r}"
    elif data.n_classes > 2:
        subject = "Each column's contrast of each class with the rest"
    text = f"{subject} was tested against 0"
    if hypothesis.min_effect:
        text = (
            f"{subject} was tested against an absolute size of {hypothesis.min_effect:g} "
            "(McCarthy and Smyth 2009)"
        )
    is_combined = len(hypothesis.compared) > 1 or (data.n_classes > 2 and not hypothesis.compared)
    is_combined |= data.task == Task.SEVERAL
    return (
        text + ", and its p-values were combined by Simes's rule (Simes 1986)" * is_combined + "."
    )


def describe_contrast_tests(data: Data, result: Result) -> str:
    design = data.table.design
    removed = ["covariates"] * bool(data.covariates.any()) + ["strata"] * (
        design.strata is not None
    )
    adjusted = f" with the {' and '.join(removed)}" * bool(removed)
    model = (
        f"Estimates came from a linear model of all rows{adjusted}. Its residual variances were "
        "moderated across columns (Smyth 2004), and raised towards the sandwich variances where "
        "those were larger."
    )
    is_survival = data.task == Task.SURVIVAL
    sentences = [
        "Exact copies of a row were counted once." * design.copies,
        describe_null(data, result),
        f"Estimates came from a Cox model{adjusted}." if is_survival else model,
        "Variances were clustered by subject." * (design.groups is not None and not design.copies),
        "Weights were taken as sampling weights." * (data.weights is not None),
        "A column also had to pass the score tests of association under the design."
        * (is_survival or design.order is not None),
        CONTRAST_LIMITS,
        result.effects_in_words(),
    ]
    return " ".join(filter(None, sentences))
