"""Draw the README's figure from a generated study: python docs/picture.py"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fsframe import Selector, plots

rng = np.random.default_rng(1)
tissue = pd.Series(np.repeat(["normal", "tumour"], 60), name="tissue")
X = pd.DataFrame(rng.normal(8, 1, (120, 3000))).add_prefix("gene_")
X.iloc[:, ::25] += np.outer(tissue == "tumour", rng.normal(0, 0.7, 120))
result = Selector().fit(X, tissue).result_

figure = Figure((9, 3.9), layout="constrained")
volcano_axes, column_axes = figure.subplots(1, 2, width_ratios=[3, 2])
plots.volcano(result, volcano_axes, most=8)
plots.column(result, ax=column_axes)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
