"""The prediction cache: a model predicts the test rows once, however many subsets are scored."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fsframe.data.arrays import Index
from fsframe.errors import RecipeError
from fsframe.kernels import Array


@attrs.frozen(eq=False)
class CachedPredictor:
    """A fitted model's outputs on fixed rows, by method name, as in `predictor["predict"]`.

    Attributes
    ----------
    model, X
        The fitted model, and the rows in the form that it accepts.
    """

    model: Any
    X: Any
    _outputs: dict[str, Any] = attrs.Factory(dict)

    @classmethod
    def from_predictions(
        cls,
        X: Any,
        predicted: Array,
        classes: Array | None = None,
        scores: Array | None = None,
        probabilistic: bool = True,
    ) -> "CachedPredictor":
        """Wrap predictions that were computed without a scikit-learn estimator.

        Parameters
        ----------
        X
            The features that a custom scorer receives.
        predicted, classes
            The predicted values and None; or indices into `classes` and the class labels.
        scores, probabilistic
            (rows, classes) probabilities if `probabilistic`, otherwise decision values.

        Returns
        -------
        CachedPredictor
            Its `model` is a placeholder that can predict these rows only.
        """
        if classes is None:
            return cls(_Regressor(), X, {"predict": predicted})
        model, order, outputs = _Classifier(), np.argsort(classes), {"predict": classes[predicted]}
        model.classes_ = classes[order]
        if scores is not None and probabilistic:
            outputs["predict_proba"] = scores[:, order]
        elif scores is not None:
            outputs["decision_function"] = scores[:, order[1] if len(order) == 2 else order]
        return cls(model, X, outputs)

    def __contains__(self, method: str) -> bool:
        return method in self._outputs or hasattr(self.model, method)

    def __getitem__(self, method: str) -> Any:
        if method not in self._outputs:
            output = getattr(self.model, method)(self.X)  # a list for multi-output classifiers
            if not isinstance(output, list):
                output = np.asarray(output)  # CatBoost returns one column of predicted classes
                is_column = method == "predict" and output.shape[1:] == (1,)
                output = output[:, 0] if is_column else output
            self._outputs[method] = output
        return self._outputs[method]


def make_subset_model(predictor: CachedPredictor, X_subset: Any, rows: Index) -> Any:
    """Return a shallow copy of the model that answers `X_subset` with the cached `rows`."""

    def make_method(name: str) -> Callable[..., Any]:
        def get_output(*args: Any, **kwargs: Any) -> Any:
            if not kwargs and len(args) == 1 and args[0] is X_subset:
                output = predictor[name]
                return [part[rows] for part in output] if isinstance(output, list) else output[rows]
            if not hasattr(predictor.model, name):
                raise RecipeError(f"a scorer must call {name} on the X that it receives")
            return getattr(predictor.model, name)(*args, **kwargs)

        get_output.__name__ = name  # scikit-learn infers the output type from it
        return get_output

    cls: Any = type(predictor.model)
    names = ("predict", "predict_proba", "decision_function")
    model = cls.__new__(cls)  # `copy.copy` would serialize a CatBoost model
    vars(model).update(vars(predictor.model))
    vars(model).update({name: make_method(name) for name in names if name in predictor})
    return model


class _Classifier(ClassifierMixin, BaseEstimator):
    classes_: Array


class _Regressor(RegressorMixin, BaseEstimator):
    pass
