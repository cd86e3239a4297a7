"""Selection frequencies over subsamples."""

import numpy as np
import pandas as pd
import pytest

from fsframe import Component, RecipeError, Result, Selector, Verdict, recipe, stability


def test_the_frequency_counts_the_subsamples_that_select_a_column(table):
    X, y = table
    samples = []

    class HighMeans(Component):
        def decide(self, round):
            samples.append(values := round.data.table.values())
            return Verdict.final(round, np.flatnonzero(values.mean(axis=0) > 0), "High", "Low")

    selector = Selector(stop=HighMeans(), random_state=0)
    result = stability(selector, X.assign(constant=1), y, 20)
    assert [len(values) for values in samples] == [200] + [100] * 20
    expected = np.mean([values.mean(axis=0) > 0 for values in samples[1:]], axis=0)
    assert result.columns["frequency"] == pytest.approx([*expected, 0])
    assert not hasattr(selector, "result_")


def test_it_changes_no_decision_and_repeats_with_the_seed(table):
    selector = recipe("relevant", adjust_for="n0", random_state=0)
    result = stability(selector, *table, 10)
    frequency = result.to_frame().set_index("feature")["frequency"]
    assert list(frequency[["a", "b", "n0"]]) == [1, 1, 1]
    assert frequency.drop(["a", "b", "n0"]).max() < 0.5
    expected = selector.fit(*table).result_.to_frame()
    pd.testing.assert_frame_equal(result.to_frame().drop(columns="frequency"), expected)
    assert Result.from_json(result.to_json()) == stability(
        selector.set_params(n_jobs=1), *table, 10
    )
    assert "10 random subsamples" in result.methods()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_subsamples": 1}, "n_subsamples: expected a whole number of at least 2"),
        ({"share": 1.0}, "share: expected a number between 0 and 1"),
        ({"selector": "relevant"}, "selector: expected a Selector"),
    ],
)
def test_bad_settings_are_named(table, arguments, message):
    with pytest.raises(RecipeError, match=message):
        stability(X=table[0], y=table[1], **{"selector": Selector(), **arguments})
