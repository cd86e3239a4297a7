"""Describe the scores on a holdout table."""

from fsframe.selection.record import HoldoutFacts, Record
from fsframe.selection.text.formatting import format_count

_BASELINES = {"all": "all {size} features", "covariates alone": "the covariates alone"}


def describe_holdout(facts: HoldoutFacts) -> str:
    kept, *baselines = facts["scores"]
    sentences = [
        f"On {format_count(facts['rows'], 'holdout row')}, {kept['scoring']} is "
        f"{_format_estimate(kept, 'score')} with {format_count(kept['size'], 'kept feature')}."
    ]
    sentences += [
        f"With {_BASELINES[row['features']].format(**row)} it is {_format_estimate(row, 'score')}; "
        f"the kept features differ from that by {_format_estimate(row, 'gain', '+')}."
        for row in baselines
    ]
    return " ".join(sentences)


def _format_estimate(row: Record, name: str, sign: str = "") -> str:
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    return f"{value:{sign}.4g}" + ("" if low is None else f" ({low:{sign}.4g} to {high:{sign}.4g})")
