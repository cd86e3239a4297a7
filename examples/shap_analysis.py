"""The RAE-PFS paper's medical analyses: select, then explain a forest with SHAP: [--quick]

Writes one figure per data set. The diabetes data is read from $FSFRAME_DATA.
"""

import os
import sys

import pandas as pd
from sklearn.datasets import load_breast_cancer

from fsframe import explain, plots, recipe

X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
studies = {"breast_cancer": (X, benign.map({0: "malignant", 1: "benign"}), "malignant")}
if "FSFRAME_DATA" in os.environ:
    X = pd.read_parquet(f"{os.environ['FSFRAME_DATA']}/tables/pima_diabetes.parquet")
    studies["diabetes"] = (X, X.pop("target"), "tested_positive")
else:
    print("Skipped diabetes: FSFRAME_DATA is not set.")

for name, (X, y, disease) in studies.items():
    selector = recipe("rae-pfs", random_state=0).fit(X, y)
    max_rows = 20 if "--quick" in sys.argv else 800
    values = explain(selector, X, y, of_class=disease, max_rows=max_rows)
    plots.explanation(values).figure.savefig(f"{name}_shap.png", dpi=150)
    importances = pd.Series(abs(values.values).mean(axis=0), values.feature_names)
    print(f"\n{name}: mean absolute SHAP value\n{importances.nlargest(6).round(3).to_string()}")
