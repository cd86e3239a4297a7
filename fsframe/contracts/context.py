"""The run's services for a component: randomness, threads, checkpoints and notices."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from fsframe.contracts.stash import Checkpoint, Stash
from fsframe.data.arrays import Scores
from fsframe.runtime.cluster import get_active_client, map_on_cluster
from fsframe.runtime.threads import is_worker_thread, run_tasks

_Task = TypeVar("_Task")
_Output = TypeVar("_Output")

VIOLATIONS, QUALIFICATIONS = "violations", "qualifications"  # keys of `Context.facts`


@attrs.frozen(eq=False)
class Context:
    """A component's view of the run.

    Randomness depends on the run's seed and on the purposes named, never on a thread or on the
    order of calls: one seed gives one result at any `n_jobs`.

    Attributes
    ----------
    entropy
        The run's seed.
    n_jobs
        The number of threads.
    path
        The hashed purposes that lead to this context.
    notices, facts
        What `notice` and `record` have collected.
    checkpoint
        Where the run saves its work, if it does. Use it through `stash`.
    n_wanted
        For importance backends: if set, the rule reads only this many leading columns.
    shown
        What `show` has collected.
    on_progress
        The callback of `progress`.
    call_log
        The paths of the components that have been called, such as "importance.backends[0]".
    """

    entropy: int = 0
    n_jobs: int = 1
    path: tuple[int, ...] = ()
    notices: list[str] = attrs.Factory(list)
    facts: dict[str, Any] = attrs.Factory(dict)
    checkpoint: Checkpoint | None = None
    n_wanted: int | None = None
    on_progress: Callable[[int, int], None] | None = None
    shown: list[tuple[Scores, Scores]] = attrs.Factory(list)
    call_log: list[str] = attrs.Factory(list)

    def child(self, *purpose: str | int) -> "Context":
        """Return a context of the same run, with independent random streams for this purpose.

        Parameters
        ----------
        *purpose
            Strings and integers that identify the use.

        Returns
        -------
        Context
            It shares this one's notices, facts and call log.
        """
        return attrs.evolve(self, path=self._extend_path(purpose))

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """Return a random generator that depends only on the seed and the purpose.

        Parameters
        ----------
        *purpose
            Strings and integers that identify the use.

        Returns
        -------
        numpy.random.Generator
            In its initial state.
        """
        return np.random.default_rng(self._create_seed_sequence(purpose))

    def seed(self, *purpose: str | int) -> int:
        """Return a seed for libraries and kernels that depends only on the seed and the purpose.

        Parameters
        ----------
        *purpose
            Strings and integers that identify the use.

        Returns
        -------
        int
            Below 2³¹.
        """
        return int(self._create_seed_sequence(purpose).generate_state(1)[0] >> 1)

    def map(self, function: Callable[[_Task], _Output], tasks: Sequence[_Task]) -> list[_Output]:
        """`[function(task) for task in tasks]`, in parallel and with progress.

        Parameters
        ----------
        function
            Runs on threads, so it gains only if it releases the GIL.
        tasks
            Its arguments.

        Returns
        -------
        list
            The return values, in order.
        """
        return self._collect_outputs(run_tasks(function, tasks, self.n_jobs), len(tasks))

    def distribute(
        self, function: Callable[[_Task], _Output], tasks: Sequence[_Task]
    ) -> list[_Output]:
        """Like `map`, but on a Dask cluster if one is active.

        Parameters
        ----------
        function
            It is pickled, and must have no side effects.
        tasks
            Its arguments.

        Returns
        -------
        list
            The return values, in order.
        """
        if is_worker_thread() or (client := get_active_client()) is None:
            return self.map(function, tasks)
        return self._collect_outputs(map_on_cluster(client, function, tasks), len(tasks))

    def progress(self, done: int, total: int) -> None:
        """Move the progress bar, in a long loop of your own.

        Parameters
        ----------
        done, total
            Counts of steps.
        """
        if self.on_progress and not is_worker_thread():
            self.on_progress(done, total)

    def quiet(self) -> "Context":
        """Return a copy whose tasks do not move the progress bar."""
        return attrs.evolve(self, on_progress=None)

    def stash(self, *purpose: str | int) -> Stash:
        """Return storage for intermediate results, which persists if the run has a checkpoint.

        Parameters
        ----------
        *purpose
            Strings and integers that identify the use.

        Returns
        -------
        Stash
            The same storage when the run is resumed.
        """
        name = "-".join(f"{number:x}" for number in self._extend_path(purpose))
        return Stash(self.checkpoint, name, self.notices, self.facts, self.call_log)

    def notice(self, text: str) -> None:
        """Add a notice to the result.

        Parameters
        ----------
        text
            A sentence. It is shown once, however often it is given.
        """
        if text not in self.notices:
            self.notices.append(text)

    def record(self, **facts: Any) -> None:
        """Keep facts about the whole run in the result.

        Parameters
        ----------
        **facts
            JSON values. The text of `summary` ends the result's summary.
        """
        self.facts.update(facts)

    def withhold_claim(self, reason: str) -> None:
        """Make the result state no error rate, because the data violates an assumption.

        Parameters
        ----------
        reason
            A clause, such as "the covariates confound in a way that could not be fitted".
        """
        self._add_fact(VIOLATIONS, reason)

    def qualify_claim(self, sentence: str) -> None:
        """Add a sentence to the statement of the error rate, if the result states one.

        Parameters
        ----------
        sentence
            What the rate means for this table.
        """
        self._add_fact(QUALIFICATIONS, sentence)

    def show(self, places: Scores, values: Scores) -> None:
        """For a backend whose scores are ranks: have the result show the underlying values.

        Parameters
        ----------
        places
            The scores that it returns, which rules use.
        values
            One for each column.
        """
        self.shown.append((places, values))

    def _add_fact(self, key: str, value: str) -> None:
        self.facts[key] = [*dict.fromkeys([*self.facts.get(key, ()), value])]

    def _collect_outputs(self, outputs: Iterable[_Output], total: int) -> list[_Output]:
        collected = []
        for output in outputs:
            collected.append(output)
            self.progress(len(collected), total)
        return collected

    def _extend_path(self, purpose: tuple[str | int, ...]) -> tuple[int, ...]:
        numbers = (zlib.crc32(p.encode()) if isinstance(p, str) else int(p) for p in purpose)
        return (*self.path, *numbers)

    def _create_seed_sequence(self, purpose: tuple[str | int, ...]) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.entropy, spawn_key=self._extend_path(purpose))
