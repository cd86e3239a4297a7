"""The model of a wrapper rule, as a methods section names it."""

from typing import Any


def describe_model(estimator: Any) -> str:
    if estimator is None:
        return "a random forest"
    if isinstance(estimator, str):
        return f"the model “{estimator}”"
    if steps := getattr(estimator, "steps", None):
        return f"a pipeline that ends in {type(steps[-1][1]).__name__}"
    return f"the model {type(estimator).__name__}"
