"""Write a small synthetic table: python examples/make_table.py FILE.csv

Relapse depends on age, marker, smoker and stage. The other columns are noise.
"""

import sys

import numpy as np
import pandas as pd


def make_patients(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "patient": [f"P{i:04}" for i in range(n_rows)],
            "age": rng.integers(30, 85, n_rows),
            "marker": rng.lognormal(size=n_rows).round(2),
            "smoker": rng.choice(["yes", "no"], n_rows),
            "stage": rng.choice(["I", "II", "III"], n_rows),
            "height": rng.normal(170, 9, n_rows).round(),
            "blood_group": rng.choice(["A", "B", "AB", "O"], n_rows),
            **{f"lab_{i}": rng.normal(size=n_rows).round(2) for i in range(1, 6)},
        }
    )
    risk = (table.age - 57) / 15 + np.log(table.marker) + 1.5 * (table.smoker == "yes")
    risk += table.stage.map({"I": -2, "II": -1, "III": 0.5}) + rng.normal(size=n_rows)
    table["marker"] = table.marker.mask(rng.random(n_rows) < 0.1)
    return table.assign(relapse=np.where(risk > 0, "yes", "no"))


if __name__ == "__main__":
    make_patients().to_csv(sys.argv[1] if len(sys.argv) > 1 else "patients.csv", index=False)
