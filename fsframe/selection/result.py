"""The result of a fit, and its file format."""

import html
import json
from collections import Counter
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd

from fsframe.contracts.evidence import Claim
from fsframe.data.arrays import Mask
from fsframe.errors import InputError
from fsframe.inputs.schemas import validate_frame
from fsframe.runtime.atomic import write_atomically
from fsframe.selection import record
from fsframe.selection.changes import tabulate_changes
from fsframe.selection.feature_names import decode_name, encode_name
from fsframe.selection.migrations import migrate_result
from fsframe.selection.record import Decision
from fsframe.selection.serving import take_selected_columns
from fsframe.selection.text.holdout import describe_holdout
from fsframe.selection.text.paragraph import write_methods_paragraph
from fsframe.selection.text.summary import (
    describe_effect_scale,
    describe_outcome,
    describe_sets,
    suggest_narrower_selection,
)

FORMAT = 1
NOTEBOOK_ROWS = 30


@attrs.frozen(kw_only=True, repr=False)
class Result(record.ResultRecord):
    """A decision and a reason for every input column, and how they came about.

    Attributes
    ----------
    columns
        The table that `to_frame` gives, as lists.
    target
        The name of the target, if it had one.
    task
        "classification", "regression", "ordinal", "survival" or "several"; "none" without a target.
    n_rows
        The rows that were used.
    seed
        The `random_state` that repeats this run, also when none was given.
    recipe
        The selector as TOML, or None and a notice if it held an object that a recipe cannot name.
    version
        The version of fsframe that made it.
    notices
        What the user should know before relying on it.
    facts
        What the components recorded about the whole run.
    history
        The metrics of each round.
    claim
        The selection's error rate, or why none is stated; None if the method has no such thing.
    target_columns
        The names of all the target's columns, such as a time and its event.
    effects_by_target
        For several targets, or contrasts of several classes: the records behind `effects`.
    effect_unit
        The scale of the table's `effect`.
    positive
        Of two classes, the one in which a positive effect is higher.
    reference
        The class that the others were compared with, if `reference` was set.
    adjusted_for
        The covariates' names.
    limits
        What the method did not look for, or had too few rows to see.
    study
        The counts of classes, events, subjects, strata and excluded rows.
    profiles
        The top-ranked columns against the target, as `plots.column` draws them: quantiles, bins
        and curves, each over five rows, or five subjects, or more.
    correlations
        Spearman correlations among the members of each top-ranked set.
    sentences, references
        What the components say of this run, and the works that they cite; see `methods`.
    named
        Whether the columns had names, or are an array's x0, x1, …; None if a file does not say.
    n_padded
        How many columns were selected only to reach `min_features`.

    Examples
    --------
    >>> from fsframe import Result, recipe, simulate
    >>> table = simulate("few", seed=0)
    >>> result = recipe("mrmr", stop__k=3).fit(table.X, table.y).result_
    >>> result
    <Result: Classification on 500 rows and 100 columns: 3 selected, 97 rejected.>
    >>> result.save("result.json")
    >>> Result.load("result.json").selected
    ['x0', 'x1', 'x2']
    """

    @property
    def support(self) -> Mask:
        """The mask of the input columns that are selected or forced."""
        kept = (Decision.SELECTED, Decision.FORCED)
        return np.array([decision in kept for decision in self.columns["decision"]], bool)

    @property
    def selected(self) -> list[Any]:
        """The names of the selected and forced columns, in input order."""
        return [self.columns["feature"][j] for j in np.flatnonzero(self.support)]

    def transform(self, X: Any) -> Any:
        """Keep the selected columns of a new table, with their values and types.

        Parameters
        ----------
        X : array, sparse matrix, data frame, dict or Series
            A frame is read by name, and needs only the selected columns; so does one row as a dict
            or a Series. An array, or any table after a fit on an array, is read by position, and
            needs all that the fit saw.

        Returns
        -------
        array, sparse matrix, data frame, dict or Series
            Of the same kind as X, with the columns in the order of `selected`.
        """
        return take_selected_columns(X, self.columns["feature"], self.support, self.named)

    def rows(self) -> list[dict[str, Any]]:
        """Return the table as one mapping for each input column."""
        return record.to_records(self.columns)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each input column: feature, decision, rank, score, reason, details."""
        frame = pd.DataFrame(self.columns)
        for name, values in self.columns.items():
            if set(map(type, values)) == {int, type(None)}:  # pandas would convert to float
                frame[name] = pd.Series(values, dtype=object if name == "covered_by" else "Int64")
        validate_frame(frame, _build_table_schema(), "The result")
        return frame

    def effects(self) -> pd.DataFrame:
        """Return the effects by target: feature, target, effect, effect_low, effect_high.

        With `reference` there is a row for each contrast, which the column `contrast` names, with
        its unadjusted `p_value`. `contrast` also names the levels that a categorical feature's
        hazard ratio compares. With `interact_with` there is a row for each arm, or a low and a
        high value, which `at` names. `class` and `level` say which of several an effect is of.
        """
        if "effect" not in self.columns:
            raise InputError(
                "This result has no effects; the recipes relevant, counts and drivers give them "
                "if any column can be tested"
            )
        keys = set[str]().union(*self.effects_by_target)
        keys = keys or self.columns.keys() - (set() if self.reference else {"p_value"})
        labels = [key for key in ("contrast", "class", "level", "at") if key in keys]
        numbers = ["effect", "effect_low", "effect_high"] + ["p_value"] * ("p_value" in keys)
        records = self.effects_by_target or [{**row, "target": self.target} for row in self.rows()]
        frame = pd.DataFrame(records, columns=["feature", "target", *labels, *numbers])
        return frame.astype(dict.fromkeys(numbers, float))

    def diff(self, previous: "Result") -> pd.DataFrame:
        """List what changed since an earlier selection.

        Parameters
        ----------
        previous
            The earlier result, as `load` gives it.

        Returns
        -------
        DataFrame
            A row for each feature that either keeps. `change` is "added", "dropped" or "kept", and
            `replaced_by` names the kept feature that covers a dropped one, if any. It also has
            `previous_rank`, `rank` and this result's `reason`.
        """
        if not isinstance(previous, Result):
            raise InputError(f"previous: expected a Result, got {type(previous).__name__}")
        return tabulate_changes(previous, self)

    def summary(self) -> str:
        """Return the outcome in a sentence, followed by the method's claim and limits."""
        claim = self.claim.statement if self.claim else None
        lines = [self._describe_outcome(), *describe_sets(self), claim]
        facts = record.get_run_facts(self)
        holdout = describe_holdout(facts["holdout"]) if "holdout" in facts else None
        lines += [facts.get("summary"), holdout, self.effects_in_words(), *self.limits]
        lines.append(suggest_narrower_selection(self))
        return "\n".join(filter(None, lines))

    def methods(self) -> str:
        """Return a methods paragraph for a paper. It cites `references`."""
        return write_methods_paragraph(self)

    def effects_in_words(self) -> str | None:
        """Describe the scale and the sign of the effects, if there are any."""
        return describe_effect_scale(self)

    def _describe_outcome(self) -> str:
        counts = Counter(self.columns["decision"])
        return describe_outcome(self, {decision: counts[decision] for decision in Decision})

    def __repr__(self) -> str:
        return f"<Result: {self._describe_outcome()}>"

    def _repr_html_(self) -> str:
        table = self.to_frame().sort_values("rank").head(NOTEBOOK_ROWS)
        lines = [*self.summary().splitlines(), *self.notices]
        text = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        return text + table.to_html(index=False, na_rep="", float_format="{:.3g}".format, border=0)

    def to_json(self) -> str:
        """Return the JSON that `save` writes."""
        fields = attrs.asdict(self, recurse=False)
        del fields["columns"]
        fields["claim"] = self.claim and self.claim.to_dict()
        fields["effects_by_target"] = record.encode_records(self.effects_by_target)
        selected, features = encode_name(self.selected), record.encode_records(self.rows())
        document = {"format": FORMAT, "selected": selected, "features": features, **fields}
        return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False, default=str)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Result":
        """Read a result from JSON.

        Parameters
        ----------
        text
            As `to_json` gives it.

        Returns
        -------
        Result
            Equal to the one that was written.
        """
        try:
            document = json.loads(text)
            if (version := document["format"]) == FORMAT:
                document = migrate_result(document)
                rows = record.convert_names(document["features"], decode_name)
                fields = {key: document[key] for key in attrs.fields_dict(cls).keys() & document}
                fields["columns"] = {name: [row[name] for row in rows] for name in rows[0]}
                effects = fields["effects_by_target"]
                fields["effects_by_target"] = record.convert_names(effects, decode_name)
                fields["claim"] = fields["claim"] and Claim(**fields["claim"])
                return cls(**fields)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"This is not a whole fsframe result: {error!r}") from error
        raise InputError(f"This result has format {version!r}; upgrade fsframe: it reads {FORMAT}")

    def save(self, path: str | PathLike[str]) -> None:
        """Write JSON. An existing file is replaced atomically.

        Parameters
        ----------
        path
            The file to write.
        """
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Result":
        """Read a result from a file, and check its table.

        Parameters
        ----------
        path
            A file that `save` wrote, in this release or an earlier one.

        Returns
        -------
        Result
            Equal to the one that was saved.
        """
        (result := cls.from_json(Path(path).read_bytes())).to_frame()  # validates the table
        return result


@cache
def _build_table_schema() -> Any:
    import pandera.pandas as pa

    probability = pa.Column(checks=pa.Check.between(0, 1), nullable=True, required=False)
    return pa.DataFrameSchema(
        {
            "feature": pa.Column(nullable=True),
            "decision": pa.Column(checks=pa.Check.isin([decision.value for decision in Decision])),
            "rank": pa.Column(int, pa.Check.ge(1), unique=True),
            "score": pa.Column(float),
            "reason": pa.Column(),
            "p_value": probability,
            "q_value": probability,
            "set_probability": probability,
            "frequency": probability,
        }
    )
