"""Time probatus's ShapRFECV on a Parquet table, in its own environment. Prints JSON."""

import json
import sys
import time

import lightgbm
import pandas as pd
from probatus.feature_elimination import ShapRFECV

X = pd.read_parquet(sys.argv[1])
y, params = X.pop("target"), json.loads(sys.argv[2])
is_numeric = y.dtype.kind == "f"
model = (lightgbm.LGBMRegressor if is_numeric else lightgbm.LGBMClassifier)(**params)
scoring = "neg_mean_squared_error" if is_numeric else "roc_auc"
start = time.process_time()
selector = ShapRFECV(model, step=0.2, cv=5, scoring=scoring, n_jobs=1, random_state=0)
selector.fit_compute(X, y, check_additivity=False)  # SHAP's check raises on spambase
print(json.dumps(time.process_time() - start))
