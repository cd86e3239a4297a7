"""The scoring function of a SelectArena entry: one score per column, and higher is better.

An entry subclasses SelectArena's `AbstractFeatureSelector`, sets `feature_scoring_method = True`
and defines:

    def _fit_feature_scoring(self, *, X, y, time_limit=None):
        return score_features(X, y, self.problem_type, self.random_state)
"""

from sklearn.datasets import load_wine

from fsframe import recipe


def score_features(X, y, problem_type, random_state=0):
    """Return {column name: score}. Categories and missing values need no preprocessing."""
    task = "regression" if problem_type == "regression" else "classification"
    ranks = recipe("rank", task=task, random_state=random_state).fit(X, y).ranking_
    return {name: -float(rank) for name, rank in zip(X.columns, ranks, strict=True)}


if __name__ == "__main__":
    scores = score_features(*load_wine(return_X_y=True, as_frame=True), "multiclass")
    print(sorted(scores, key=scores.get, reverse=True)[:5])
