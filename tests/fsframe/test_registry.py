import pytest

from fsframe import RecipeError, Selector, recipe
from fsframe.config.registry import get_registry

SOURCE = """
import fsframe

@fsframe.component
class Spread(fsframe.Component):
    power: float = 2.0

    def score(self, data, context):
        return data.table.values().std(axis=0) ** self.power

@fsframe.hookimpl
def fsframe_importance_backends():
    return {"spread": Spread}
"""


def test_installed_package_is_discovered_listed_and_usable(install, table, cli):
    install("good_plugin", SOURCE)
    X, y = table
    selector = recipe("boruta", stop="top_k", stop__k=1, importance="spread", importance__power=1)
    assert selector.fit(X.assign(n3=X.n3 * 9), y).result_.selected == ["n3"]
    assert 'use = "spread"' in selector.to_recipe()
    [line] = [line for line in cli("plugins")[1].splitlines() if "spread" in line]
    assert "power=2.0" in line
    assert "good_plugin 1.0" in line


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("crashing", "import no_such_library", "no_such_library"),
        ("misspelt", SOURCE.replace("backends", "backend"), "unknown hook"),
        ("clashing", SOURCE.replace('"spread"', '"forest"'), "already registered by fsframe"),
        ("misplaced", SOURCE.replace("importance_backends", "stopping_rules"), "lacks the method"),
    ],
)
def test_broken_package_does_not_affect_other_plugins(install, table, name, source, cause):
    install(name, source)
    with pytest.warns(UserWarning, match=f"{name} 1.0 .*{cause}"):
        get_registry()
    assert Selector(stop="top_k").fit(*table).get_support().all()
    with pytest.raises(RecipeError, match=f"{name} 1.0 failed to load"):
        Selector(importance="spread").fit(*table)
