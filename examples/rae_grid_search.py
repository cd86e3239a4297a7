"""The RAE-PFS paper's grid search over μ and λ, scored by a forest: [--quick]"""

import sys

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline

from fsframe import recipe

quick = "--quick" in sys.argv
X, y = load_breast_cancer(return_X_y=True)
steps = [
    ("select", recipe("rae-pfs", min_features=1, random_state=0)),
    ("model", RandomForestClassifier(20 if quick else 100, random_state=0)),
]
grid = {
    "select__shadows__mu": [0.1] if quick else [0.01, 0.05, 0.1, 0.5, 1],
    "select__shadows__lam": [0.1, 0.2] if quick else [0.05, 0.1, 0.2, 0.3, 0.5],
}
scoring = {
    "accuracy": "accuracy",
    "kept": lambda fitted, X, y: fitted["select"].get_support().mean(),
}
folds = StratifiedKFold(2 if quick else 10, shuffle=True, random_state=0)
search = GridSearchCV(Pipeline(steps), grid, scoring=scoring, refit=False, cv=folds).fit(X, y)

results = pd.DataFrame(search.cv_results_["params"]).set_axis(["λ", "μ"], axis="columns")
for name in scoring:
    results[name] = search.cv_results_[f"mean_test_{name}"]
    print(f"\n{name}\n{results.pivot(index='μ', columns='λ', values=name).round(3)}")
