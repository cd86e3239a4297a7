"""The record of a run of score tests, from which `descriptions` writes the text."""

from collections.abc import Sequence
from enum import StrEnum, auto

import attrs

from fsframe import Context, Result


class Coverage(StrEnum):
    """How far the tests went. A name that starts with SOME has a `RunRecord.limit`."""

    NOTHING = auto()
    MAIN_EFFECTS = auto()
    TOO_FEW_UNITS = auto()
    SOME_PAIRS = auto()
    ALL_PAIRS = auto()
    # Only in saved results:
    SOME_OUTPUTS = auto()
    SOME_COLUMNS = auto()
    SOME_TRIPLES = auto()
    ALL_TRIPLES = auto()


@attrs.frozen
class RunRecord:
    coverage: Coverage = attrs.field(default=Coverage.NOTHING, converter=Coverage)
    limit: int = 0
    n_sampled_rows: int | None = None  # in the interaction search of a stream
    uses_other_task: bool | None = None  # for effects, if an integer target was tested both ways
    n_log_columns: int = 0
    n_searched_columns: int | None = None  # if the interaction search left some out
    n_searched_outputs: int | None = None  # likewise
    order_scopes: Sequence[Sequence[int]] = ()  # the fields of each `OrderScope`
    level_scope: Sequence[int] = (0, 0)  # columns of four or more levels: all, and the anchors

    def save_to(self, context: Context, component: object) -> None:
        context.record(**{_get_key(component): attrs.asdict(self)})

    @classmethod
    def load_from(cls, result: Result, component: object) -> "RunRecord":
        return cls(**result.facts.get(_get_key(component), {}))


def _get_key(component: object) -> str:
    return type(component).__name__.lower()
