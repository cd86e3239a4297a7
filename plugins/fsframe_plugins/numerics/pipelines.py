"""Whether the importances of a pipeline's final step refer to its input features."""

from typing import Any

from sklearn.pipeline import Pipeline


def has_identity_features(model: Any, n_features: int) -> bool:
    """Return whether the final step receives the input features one to one, unlike after PCA."""
    if not isinstance(model, Pipeline):
        return True
    if len(model) == 1:
        return has_identity_features(model[0], n_features)
    names = [*getattr(model, "feature_names_in_", (f"x{j}" for j in range(n_features)))]
    try:
        is_identity = [*model[:-1].get_feature_names_out(names)] == names
    except AttributeError:
        return False
    return is_identity and not isinstance(model[-1], Pipeline)
