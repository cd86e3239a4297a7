"""The protocol of each slot, and the optional protocols that a component may also implement."""

from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from fsframe.contracts.context import Context
from fsframe.contracts.evidence import Evidence
from fsframe.contracts.grouping import Grouping
from fsframe.contracts.posterior import Posterior
from fsframe.contracts.round import Round, Sampler, Verdict
from fsframe.data.arrays import Index, Scores
from fsframe.data.data import Data
from fsframe.data.table import Table


class Slot(StrEnum):
    """The slots of a selector, in the order in which their components run.

    Attributes
    ----------
    REDUNDANCY, SHADOWS, IMPORTANCE, STOP
        For a `RedundancyFilter`, a `ShadowGenerator`, an `ImportanceBackend` and a `StoppingRule`.
    """

    REDUNDANCY = "redundancy"
    SHADOWS = "shadows"
    IMPORTANCE = "importance"
    STOP = "stop"


@runtime_checkable
class ShadowGenerator(Protocol):
    """Generates synthetic null columns. It never receives the target."""

    def prepare(self, table: Table, context: Context) -> Sampler:
        """Do the work that all draws share.

        Parameters
        ----------
        table, context
            The real columns, and the run's randomness and threads.

        Returns
        -------
        Sampler
            `sampler(columns, draw)` returns one shadow for each column, deterministically.
        """


@runtime_checkable
class ImportanceBackend(Protocol):
    """Scores columns without knowing which of them are shadows."""

    def score(self, data: Data, context: Context) -> Scores:
        """Score the columns.

        Parameters
        ----------
        data, context
            Real columns and shadows in shuffled order, and the run's randomness and threads.

        Returns
        -------
        ndarray of float
            One finite score for each column; higher is more important.
        """


@runtime_checkable
class PValueBackend(Protocol):
    """An importance backend that also has valid p-values."""

    def evidence(self, data: Data, context: Context) -> Evidence:
        """Test each column.

        Parameters
        ----------
        data, context
            Real columns, and the run's randomness and threads.

        Returns
        -------
        Evidence
            With `p_values` that are valid under the design, covariates and weights.
        """


@runtime_checkable
class PosteriorBackend(Protocol):
    """An importance backend that also has a joint Bayesian model of the columns."""

    def posterior(self, data: Data, context: Context) -> Posterior:
        """Sample the inclusion indicators.

        Parameters
        ----------
        data, context
            Real columns, and the run's randomness and threads.

        Returns
        -------
        Posterior
            The draws.
        """


@runtime_checkable
class RedundancyFilter(Protocol):
    """Removes columns once, before the first round."""

    def group(self, data: Data, context: Context) -> Index:
        """Assign each column a representative.

        Parameters
        ----------
        data, context
            All columns with the target, and the run's randomness and threads.

        Returns
        -------
        ndarray of int
            For each column: itself to keep it, the column that covers it, or -1 to drop it.
        """


@runtime_checkable
class ExplainingFilter(Protocol):
    """A redundancy filter that also gives reasons and figures for the result table."""

    def explain_groups(self, data: Data, context: Context) -> Grouping:
        """Do the work of `group`, in place of which the engine calls it.

        Parameters
        ----------
        data, context
            As for `group`.

        Returns
        -------
        Grouping
            Its `cover` equals the output of `group`.
        """


@runtime_checkable
class StoppingRule(Protocol):
    """Requests evidence in each round, and decides."""

    def decide(self, round: Round) -> Verdict:
        """Run one round.

        Parameters
        ----------
        round
            The candidates, and the evidence that can be requested.

        Returns
        -------
        Verdict
            Which columns survive, which are selected, and whether the run is over.
        """


@runtime_checkable
class DelegatingRule(Protocol):
    """A stopping rule that runs one of several others, whose `requires` then apply."""

    def choose_rule(self, data: Data, has_p_values: bool) -> StoppingRule:
        """Return the rule that `decide` will call.

        Parameters
        ----------
        data, has_p_values
            The whole problem, and whether the backend has p-values for it.

        Returns
        -------
        StoppingRule
            The delegate.
        """


@runtime_checkable
class ModelRule(Protocol):
    """A stopping rule that selects for a model, which the selector then fits to `predict`."""

    def build_validator(self, data: Data, context: Context) -> Any:
        """Return the model and the metric that `decide` uses.

        Parameters
        ----------
        data, context
            The whole problem, and the randomness of the last round.

        Returns
        -------
        fsframe.validation.CrossValidator
            On all columns.
        """


@runtime_checkable
class Streaming(Protocol):
    """A filter, backend or rule that can run out of core, on `Data.stream`."""

    def streams(self, data: Data) -> bool:
        """Return whether it can use all rows of the table from which `data` was sampled.

        Parameters
        ----------
        data
            The sample.

        Returns
        -------
        bool
            The run streams only if this is true for the filter, the backend and the rule.
        """


PROTOCOLS: dict[Slot, Any] = {
    Slot.REDUNDANCY: RedundancyFilter,
    Slot.SHADOWS: ShadowGenerator,
    Slot.IMPORTANCE: ImportanceBackend,
    Slot.STOP: StoppingRule,
}


def find_slots(component: object) -> list[Slot]:
    """Return the slots whose protocol `component` implements."""
    return [slot for slot, protocol in PROTOCOLS.items() if isinstance(component, protocol)]
