"""Model terms (a function of one column, or a product of two) and their prior odds."""

import math
from enum import IntEnum
from typing import NamedTuple

from fsframe import MISSING_BIN, Index


class Form(IntEnum):
    ONE = 0
    VALUE = 1
    SCORE = 2  # the normal score
    COSINE = 3  # with `parameter` half periods over the range
    ABOVE = 4  # ±1, by whether the normal score exceeds `parameter`
    IN_BIN = 5
    COMPONENT = 6  # a principal component
    OUTSIDE = 7  # ±1, by whether the absolute normal score exceeds `parameter`


class Basis(NamedTuple):
    """A basis function of one column."""

    column: int
    form: Form
    parameter: float = 0.0


class Shape(IntEnum):
    LINEAR = 0  # in the values
    TREND = 1  # in the normal scores
    CURVE = 2
    STEP = 3  # or one level against the rest
    LEVELS = 4
    MISSING = 5
    PAIR = 6
    BACKGROUND = 7  # principal components, which absorb many small effects
    LEVEL_MEANS = 8  # of the other columns, by the levels of a categorical one


class Term(NamedTuple):
    """A block of coefficients that is included or excluded as a whole."""

    shape: Shape
    bases: tuple[Basis, ...]

    @classmethod
    def from_shape(cls, shape: Shape, column: int) -> "Term":
        """Build a term whose shape needs no split point."""
        form = {Shape.TREND: Form.SCORE, Shape.MISSING: Form.IN_BIN}.get(shape, Form.VALUE)
        return cls(shape, (Basis(column, form, MISSING_BIN),))

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(basis.column for basis in self.bases)

    @property
    def padded_columns(self) -> tuple[int, ...]:
        return (*self.columns, -1, -1)[:2]


BACKGROUND = Term(Shape.BACKGROUND, ())
_SPLIT_FORMS = Form.ABOVE, Form.OUTSIDE, Form.IN_BIN

# The priors are empirical. Higher odds detect such a term sooner, and admit more false ones.
_NUMERIC_PRIOR = (0.45, 0.15, 0.2, 0.1, 0.1, 0.1)  # by `Shape`
_CATEGORICAL_PRIOR = (0, 0, 0, 0.3, 0.7, 0.1)
EXTRA_TERM_ODDS = 0.2  # that a driver has one more term
_LEVEL_MEANS_PRIOR = 0.1
_N_THRESHOLDS = 20  # effective split points per column: the multiplicity penalty for fitting one
_BACKGROUND_ODDS = 0.2
_PAIR_ODDS = 0.004  # makes an interaction about as likely for a driver as an extra term


def compute_log_prior(term: Term, n_levels: Index) -> float:
    """Return the log prior odds of `term`, given that its columns are drivers.

    `n_levels` is 0 for a numeric column.
    """
    if term == BACKGROUND:
        return math.log(_BACKGROUND_ODDS)
    if term.shape == Shape.LEVEL_MEANS:
        return math.log(EXTRA_TERM_ODDS * _LEVEL_MEANS_PRIOR)
    splits = [basis for basis in term.bases if basis.form in _SPLIT_FORMS]
    n_choices = math.prod(max(_N_THRESHOLDS, n_levels[basis.column]) for basis in splits)
    if term.shape == Shape.PAIR:
        n_forms = 2 ** sum(basis.form != Form.IN_BIN for basis in splits)  # ABOVE or OUTSIDE
        return math.log(_PAIR_ODDS / n_choices / n_forms)
    prior = (_CATEGORICAL_PRIOR if n_levels[term.columns[0]] else _NUMERIC_PRIOR)[term.shape]
    return math.log(EXTRA_TERM_ODDS * prior / (n_choices if term.shape == Shape.STEP else 1))
