"""Run a recipe file. On the command line: fsframe select FILE --target COL --recipe strict.toml"""

from pathlib import Path

from make_table import make_patients

from fsframe import recipe

X = make_patients()
y = X.pop("relapse")
result = recipe(Path(__file__).with_name("strict.toml"), random_state=0).fit(X, y).result_
print(result.selected)
print(result.summary())
