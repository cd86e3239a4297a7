import numpy as np
import pytest
from scipy import stats

from fsframe import Selector, recipe
from fsframe_plugins.stopping import Boruta

MADELON_RELEVANT = [28, 48, 64, 105, 128, 153, 241, 281, 318, 336,
           338, 378, 433, 442, 451, 453, 455, 472, 475, 493]  # fmt: skip


class ScriptedBackend:
    """Column j scores `script[j](t)` in round t. Shadows have the value -1 and score 0."""

    def __init__(self, *script):
        self.script, self.shadow_counts = script, []

    def prepare(self, table, context):
        return lambda columns, draw: np.full((table.n_rows, len(columns)), -1.0)

    def score(self, data, context):
        ids, t = data.table.values()[0].astype(int), len(self.shadow_counts)
        self.shadow_counts.append((ids < 0).sum())
        return [0 if j < 0 else self.script[j](t) for j in ids]

    def fit_boruta(self, **params):
        X = np.arange(len(self.script)) + np.array([[0], [0.5]])
        return Selector(shadows=self, importance=self, stop=Boruta(**params)).fit(X, [0, 1]).result_


def test_decisions_follow_the_binomial_tests():
    backend = ScriptedBackend(lambda t: 1, lambda t: 0, lambda t: t % 2, lambda t: t % 5 > 0)
    result = backend.fit_boruta()
    assert result.columns["decision"] == ["selected", "rejected", "tentative", "selected"]
    n_rounds = 2 * int(stats.binom.ppf(0.01 / 4, 100, 0.5))  # then column 2 is undecidable
    assert result.columns["hits"][:3] == [n_rounds, 0, n_rounds // 2]
    hits = np.cumsum(np.arange(100) % 5 > 0)
    confirming_round = np.argmax(stats.binom.sf(hits - 1, np.arange(1, 101), 0.5) < 0.01 / 4)
    confirmed = [row["selected"] for row in result.history]
    assert (confirmed.index(1), confirmed.index(2)) == (8, confirming_round)  # 2⁻⁹ < 0.01 / 4 < 2⁻⁸
    assert backend.shadow_counts == [8] * 9 + [6] * (n_rounds - 9)


def test_decisions_are_final_and_settle_resolves_tentative_by_median():
    script = (lambda t: t < 10, lambda t: t % 5 < 3, lambda t: 1 if t % 5 < 2 else -1)
    result = ScriptedBackend(*script).fit_boruta()
    assert result.columns["decision"] == ["selected", "tentative", "tentative"]
    result = ScriptedBackend(*script).fit_boruta(settle=True)
    assert result.columns["decision"] == ["selected", "selected", "rejected"]


def test_the_two_step_correction_decides_in_round_8():
    result = ScriptedBackend(lambda t: 1, lambda t: 0).fit_boruta(alpha=0.05, correction="two_step")
    assert len(result.history) == 8  # 2⁻⁸ ≤ 0.05 / 8, but 2⁻⁷ > 0.05 / 7


@pytest.mark.simulation
def test_selects_relevant_columns_of_madelon(dataset):
    selector = recipe("boruta", random_state=0).fit(*dataset("madelon"))
    assert selector.get_support(True).tolist() == MADELON_RELEVANT


def test_ozone_through_the_command_line(dataset, cli, tmp_path):
    X, y = dataset("ozone")
    X.assign(V4=y).dropna().to_csv(tmp_path / "ozone.csv", index=False)
    _, stdout, _ = cli(
        "select", tmp_path / "ozone.csv", "--target", "V4", "--recipe", "boruta", "--format", "csv"
    )
    decisions = dict(line.split(",")[:2] for line in stdout.splitlines()[1:])
    assert decisions == {
        name: "rejected" if name in ("V2", "V3", "V6") else "selected" for name in X
    }


@pytest.mark.parametrize("n_jobs", [2, 3])
def test_result_is_independent_of_n_jobs(table, n_jobs):
    expected = recipe("boruta", random_state=5, n_jobs=1).fit(*table).result_
    assert recipe("boruta", random_state=5, n_jobs=n_jobs).fit(*table).result_ == expected
