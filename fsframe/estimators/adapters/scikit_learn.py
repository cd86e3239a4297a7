"""The adapters of scikit-learn and scikit-survival."""

from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from fsframe.estimators.adapters.base import Adapter

_EQUIVARIANT_MODULES = ("sklearn.tree", "sklearn.ensemble", "sklearn.svm", "sklearn.neural_network")


class ScikitLearn(Adapter):
    @property
    def is_shift_equivariant(self) -> bool:
        params = self.params
        has_log_link = params.get("loss", params.get("criterion")) in ("poisson", "gamma")
        is_known = type(self.model).__module__.startswith(_EQUIVARIANT_MODULES)
        return is_known and not has_log_link and "estimators" not in params

    def prepare(self) -> None:
        if getattr(self.model, "handle_unknown", None) != "error":
            return
        if isinstance(self.model, OneHotEncoder):
            self.model.set_params(handle_unknown="ignore")
        elif isinstance(self.model, OrdinalEncoder):
            self.model.set_params(handle_unknown="use_encoded_value", unknown_value=-1)


class ScikitSurvival(Adapter):
    @property
    def needs_survival(self) -> bool:
        return True

    @property
    def predicts_time(self) -> bool:
        return not getattr(self.model, "_predict_risk_score", True)  # as its `score` reads it
