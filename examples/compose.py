"""Compose a selector in Python, and tune it inside a pipeline."""

from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsframe import Selector
from fsframe_plugins.importance import Forest
from fsframe_plugins.redundancy import Chain

X, y = load_wine(return_X_y=True, as_frame=True)

# Keep the relevant features, drop the redundant ones, and select the top k of the rest.
selector = Selector(
    redundancy=Chain(filters=[Selector(), "markov_blanket"]),
    importance=Forest(n_trees=200),
    stop="top_k",
    random_state=0,
)
pipeline = make_pipeline(selector, StandardScaler(), LogisticRegression())
search = GridSearchCV(pipeline, {"selector__stop__k": [2, 4, 6]}).fit(X, y)

print(search.best_params_, f"accuracy {search.best_score_:.3f}")
print(search.best_estimator_[0].result_.to_frame()[["feature", "decision", "reason"]])
