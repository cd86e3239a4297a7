"""Clone estimators that `sklearn.base.clone` rejects.

CatBoost's `get_params` returns copies, so a list or a dict fails scikit-learn's identity check.
"""

from typing import Any

from sklearn.base import clone


def clone_estimator(value: Any) -> Any:
    """Clone an estimator, a list of them or any other parameter value."""
    if type(value) in (list, tuple):
        return type(value)(map(clone_estimator, value))
    if not holds_foreign_estimator(value):
        return clone(value, safe=False)
    params = value.get_params(deep=False)
    return type(value)(**{name: clone_estimator(param) for name, param in params.items()})


def holds_foreign_estimator(value: Any) -> bool:
    """Return whether `value` is or contains an estimator without scikit-learn's clone protocol."""
    return is_estimator(value) and any(
        is_estimator(part) and not hasattr(part, "__sklearn_clone__")
        for part in (value, *value.get_params().values())
    )


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)
