"""The fields of a result, and the keys of its `study` and `facts`. All are in the file format."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any, TypedDict, cast

import attrs

from fsframe.contracts.evidence import Claim
from fsframe.selection.feature_names import encode_name
from fsframe.validation import CurveFacts, FoldFacts, HeldOutFacts

Record = dict[str, Any]
ClassSize = TypedDict("ClassSize", {"label": str, "n": int})  # noqa: UP013
StabilityFacts = TypedDict("StabilityFacts", {"subsamples": int, "share": float})  # noqa: UP013


class Decision(StrEnum):
    """The decision on a column. Members are in order of rank.

    Attributes
    ----------
    FORCED, SELECTED
        Kept: on request, or on its evidence.
    TENTATIVE
        Neither selected nor ruled out.
    REJECTED, REDUNDANT
        Left out: on its evidence, or because another column covers it.
    """

    FORCED = "forced"
    SELECTED = "selected"
    TENTATIVE = "tentative"
    REJECTED = "rejected"
    REDUNDANT = "redundant"


class StudyFacts(TypedDict, total=False):
    """`Result.study`. Only what applies has a key."""

    rows: int
    rows_streamed: int  # if present, the other counts are of an in-memory sample of these rows
    rows_pictured: int  # the sample size behind `Result.profiles`
    left_out: int
    candidates: int
    classes: list[ClassSize]
    targets: list[str]
    events: int
    quartiles: list[float]
    subjects: int
    distinct_rows: int
    strata: int
    paired: bool
    ordered: bool
    weighted: bool
    group_by: list[str]
    stratify_by: list[str]
    order_by: list[str]
    adjust_for: list[str]
    interact_with: list[str]
    gap: str


class HoldoutFacts(TypedDict):
    """`facts["holdout"]`: a row count, and the records of `Selector.evaluate` on those rows."""

    rows: int
    scores: list[Record]


class RunFacts(TypedDict, total=False):
    """The keys of `Result.facts` that fsframe reads. A component may record others."""

    summary: str
    curve: CurveFacts
    held_out: HeldOutFacts
    folds: list[FoldFacts]
    holdout: HoldoutFacts
    stability: StabilityFacts


def convert_names(records: list[Record], convert: Callable[[Any], Any]) -> list[Record]:
    """Apply `convert` to every feature name in `records`."""
    converted = [dict(record) for record in records]
    for record in converted:
        for key in record.keys() & {"feature", "covered_by"}:
            record[key] = convert(record[key])
        if isinstance(partners := record.get("partners"), list):
            record["partners"] = [convert(name) for name in partners]
    return converted


def encode_records(records: list[Record]) -> list[Record]:
    """Return JSON records. They also define equality, under which the name NaN equals itself."""
    return convert_names(records, encode_name)


def to_records(columns: dict[str, list[Any]]) -> list[Record]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@attrs.frozen(kw_only=True, repr=False)
class ResultRecord:
    """The data of a `Result`, which documents the fields. `selection.text` describes it."""

    columns: dict[str, list[Any]] = attrs.field(eq=lambda table: encode_records(to_records(table)))
    target: str | None
    task: str
    n_rows: int
    seed: int
    recipe: str | None
    version: str
    notices: list[str]
    facts: dict[str, Any]
    history: list[dict[str, Any]]
    claim: Claim | None = None
    target_columns: list[str] = attrs.Factory(list)
    effects_by_target: list[dict[str, Any]] = attrs.field(factory=list, eq=encode_records)
    effect_unit: str | None = None
    positive: str | None = None
    reference: str | None = None
    adjusted_for: list[str] = attrs.Factory(list)
    limits: list[str] = attrs.Factory(list)
    study: StudyFacts = attrs.field(factory=StudyFacts)
    profiles: list[dict[str, Any]] = attrs.Factory(list)
    correlations: list[dict[str, Any]] = attrs.Factory(list)
    sentences: list[str] = attrs.Factory(list)
    references: list[str] = attrs.Factory(list)
    named: bool | None = attrs.field(default=None, eq=False)
    n_padded: int = 0


def get_run_facts(result: ResultRecord) -> RunFacts:
    return cast(RunFacts, result.facts)


def list_set_members(columns: Mapping[str, Sequence[Any]]) -> dict[int, list[int]]:
    """Return each credible set's indices in the result table, in order of rank."""
    sets: dict[int, list[int]] = {}
    for j, set_number in enumerate(columns.get("set", ())):
        if set_number is not None:
            sets.setdefault(set_number, []).append(j)
    return {n: sorted(sets[n], key=columns["rank"].__getitem__) for n in sorted(sets)}
