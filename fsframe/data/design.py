"""The study design. All permutations, bootstrap samples and splits are drawn through it."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from scipy import special

from fsframe.data.arrays import Index, Mask
from fsframe.data.time_splits import is_subject_level, separate_subjects, split_by_time
from fsframe.errors import InputError
from fsframe.kernels import Array, below, kernel, shuffle, stream
from fsframe.runtime.limits import require_memory

Split = tuple[Index, Index]

_ROW_FIELDS = ("groups", "strata", "order", "seconds", "times", "gap_ends")

TIME_BLOCK_SIZE = 6
"""Minimum rows per time block. Empirical: shorter blocks preserve more trend but permute less."""

MIN_SUBJECT_POOL_SIZE = 8
"""Minimum subjects per pool of similar size. Empirical: trades size matching for permutations."""


@attrs.frozen(eq=False)
class BlockPartition:
    """Items partitioned into blocks: block b is `members[bounds[b]:bounds[b + 1]]`."""

    block_index: Index
    members: Array
    bounds: Index

    @classmethod
    def from_keys(cls, *keys: Array) -> "BlockPartition":
        """Create one block per distinct combination of the keys' values."""
        members = np.lexsort(keys[::-1])
        is_start = np.any([key[members][1:] != key[members][:-1] for key in keys], axis=0)
        block_index = np.empty(len(members), np.intp)
        block_index[members] = np.r_[0, np.cumsum(is_start)]
        bounds = np.r_[0, np.flatnonzero(is_start) + 1, len(members)]
        return cls(block_index, members.astype(np.uint32), bounds)

    @property
    def sizes(self) -> Index:
        return np.diff(self.bounds)

    @property
    def first_members(self) -> Array:
        return self.members[self.bounds[:-1]]

    def draw_permutations(self, seed: int, tasks: Index) -> Array:
        """Return one within-block permutation of the items per task."""
        require_memory_for_permutations(len(tasks), len(self.members), bytes_per_entry=9)
        out = np.empty((len(tasks), len(self.members)), np.uint32)
        _shuffle_blocks(self.members, self.bounds, seed, tasks, self.members.copy(), out)
        return out


@attrs.frozen(eq=False, slots=False)
class Design:
    """The rows' subjects (repeated measures), strata and time order, and the user's `cv`.

    Attributes
    ----------
    n_rows
        The number of rows.
    groups, strata, order
        An integer code per row, or None.
    paired
        Whether the target varies within subjects.
    cv
        A number of folds, a scikit-learn splitter, a list of splits, or None.
    seconds
        If `order` comes from dates, each row's local time in seconds since 1970.
    inferred
        Whether `groups` or `order` were inferred from the table. Inferred groups are duplicate
        rows (see `copies`), which a test must count once.
    times
        With `order`, each row's time as the user gave it.
    gap_ends
        With a `gap`, the last value of `order` that is within it from each row.
    """

    n_rows: int
    groups: Index | None = None
    strata: Index | None = None
    order: Index | None = None
    paired: bool = False
    cv: Any = None
    seconds: Array | None = None
    inferred: bool = False
    times: Any = None
    gap_ends: Index | None = None

    def take(self, rows: Index) -> "Design":
        """Return the design of a subset of the rows.

        Parameters
        ----------
        rows
            Row indices; duplicates are allowed.

        Returns
        -------
        Design
            With explicit `cv` splits restricted to `rows`.
        """
        fields = {name: getattr(self, name) for name in _ROW_FIELDS}
        subsets = {name: values[rows] for name, values in fields.items() if values is not None}
        cv = _subset_splits(self.cv, rows) if isinstance(self.cv, list) else self.cv
        return attrs.evolve(self, n_rows=len(rows), cv=cv, **subsets)

    def mark_late_rows(self) -> Mask:
        """Mark the later half of the rows by `order`, keeping equal times together."""
        order = np.zeros(self.n_rows) if self.order is None else self.order
        _, index, counts = np.unique(order, return_inverse=True, return_counts=True)
        return np.asarray(2 * np.cumsum(counts) - counts > self.n_rows)[index]

    def permutations(self, seed: int, tasks: Index) -> Array:
        """Draw one row permutation per task, restricted to exchangeable rows.

        Rows are permuted within strata and time blocks, and within subjects if `paired`. Otherwise
        whole subjects are permuted, and a smaller subject's rows are cycled to fill a larger one.

        Parameters
        ----------
        seed
            From `Context.seed`.
        tasks
            Integer task indices. A draw is a deterministic function of `seed` and its task.

        Returns
        -------
        ndarray
            (tasks, rows) row indices.
        """
        permutations = self._exchangeable_blocks.draw_permutations(seed, np.asarray(tasks, np.intp))
        if self.groups is None or self.paired:
            return permutations
        subjects = self._subjects
        visit = np.argsort(subjects.members) - subjects.bounds[subjects.block_index]
        donor = permutations.take(subjects.block_index, axis=1)
        return np.asarray(subjects.members[subjects.bounds[donor] + visit % subjects.sizes[donor]])

    def bootstrap(self, seed: int, tasks: Index, share: float = 1.0) -> Array:
        """Draw bootstrap samples; with `groups`, a cluster bootstrap of whole subjects.

        Parameters
        ----------
        seed
            From `Context.seed`.
        tasks
            Integer task indices. A draw is a deterministic function of `seed` and its task.
        share
            The number of draws, as a fraction of the rows or subjects.

        Returns
        -------
        ndarray
            (tasks, rows) draw counts.
        """
        n_subjects = self.n_rows if self.groups is None else len(self._subjects.sizes)
        counts = np.zeros((len(tasks), n_subjects), np.uint8)
        _count_draws(seed, np.asarray(tasks, np.intp), max(1, round(share * n_subjects)), counts)
        return counts if self.groups is None else counts.take(self._subjects.block_index, axis=1)

    def splits(self, seed: int, n_folds: int, y: Array, stratified: bool) -> list[Split]:
        """Return cross-validation splits: the user's `cv` if set, else up to `n_folds` folds.

        With `order`, splits are forward-chaining by each row's time, and a subject can be on both
        sides only if `y` usually varies within subjects. Without `order`, no subject is split.

        Parameters
        ----------
        seed
            From `Context.seed`.
        n_folds
            The maximum number of folds.
        y
            The target.
        stratified
            Whether to stratify the folds by `y`.

        Returns
        -------
        list of (train, test)
            Row indices.
        """
        if isinstance(self.cv, list):
            return self.cv
        if hasattr(self.cv, "split"):
            return self._run_splitter(seed, y)
        if self.n_rows < (n_folds := self.cv or n_folds):
            raise InputError(f"{n_folds} folds need as many rows, got {self.n_rows}; set cv")
        if self.order is not None:
            return self._split_by_time(self.order, seed, n_folds, y)
        subjects = self._subjects
        # Round-robin assignment, class by class, also handles classes smaller than `n_folds`.
        shuffled = np.random.default_rng(seed).permutation(len(subjects.sizes))
        if stratified:
            shuffled = shuffled[np.argsort(y[subjects.first_members][shuffled], kind="stable")]
        fold = (np.argsort(shuffled) % n_folds)[subjects.block_index]
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]

    def _split_by_time(self, order: Index, seed: int, n_folds: int, y: Array) -> list[Split]:
        splits = split_by_time(order, order if self.gap_ends is None else self.gap_ends, n_folds)
        if self.groups is None or not is_subject_level(y, self.groups):
            return splits
        # The target is constant within subjects, so an earlier row would leak it to a later one.
        splits = [separate_subjects(*split, self.groups, seed) for split in splits]
        if splits := [(train, test) for train, test in splits if len(train)]:
            return splits
        raise InputError("group_by, order_by: no split has earlier rows of other subjects")

    def _run_splitter(self, seed: int, y: Array) -> list[Split]:
        splitter = copy.deepcopy(self.cv)
        if getattr(splitter, "shuffle", True) and getattr(splitter, "random_state", 0) is None:
            splitter.random_state = seed  # None would use NumPy's global random state
        rows = np.arange(self.n_rows) if self.order is None else np.argsort(self.order)
        groups = () if self.groups is None else (self.groups[rows],)
        try:
            return [(rows[a], rows[b]) for a, b in splitter.split(rows[:, None], y[rows], *groups)]
        except ValueError as error:
            raise InputError(f"cv: {error}") from error

    @property
    def is_plain(self) -> bool:
        """Whether no groups, strata or order are set."""
        return self.groups is None and self.strata is None and self.order is None

    @property
    def copies(self) -> bool:
        """Whether `groups` identify duplicate rows."""
        return self.inferred and self.groups is not None

    @property
    def permutable(self) -> bool:
        """Whether a null column's distribution is invariant under `permutations`.

        Autocorrelation and subject-specific slopes both violate this.
        """
        return self.order is None and (not self.paired or self._subjects.sizes.max() <= 2)

    @property
    def log_permutations(self) -> float:
        """The log of the number of permutations that `permutations` draws from."""
        return float(special.gammaln(self._exchangeable_blocks.sizes + 1).sum())

    @cached_property
    def _subjects(self) -> BlockPartition:
        return BlockPartition.from_keys(
            np.arange(self.n_rows) if self.groups is None else self.groups
        )

    @cached_property
    def _exchangeable_blocks(self) -> BlockPartition:
        """The exchangeability blocks: of rows, or of subjects if these are permuted whole."""
        strata = np.zeros(self.n_rows, np.intp) if self.strata is None else self.strata
        order = self.order
        if self.groups is None:
            blocks = BlockPartition.from_keys(strata)
        elif self.paired:
            blocks = BlockPartition.from_keys(strata, self.groups)
        else:
            first_rows = self._subjects.first_members
            order = None if order is None else order[first_rows]
            blocks = BlockPartition.from_keys(strata[first_rows])
            if not self.copies:  # duplicates count once, so group sizes do not matter
                blocks = _split_blocks(blocks, self._subjects.sizes, MIN_SUBJECT_POOL_SIZE)
        return blocks if order is None else _split_blocks(blocks, order, TIME_BLOCK_SIZE)


def require_memory_for_permutations(count: int, n_rows: int, bytes_per_entry: int) -> None:
    operation = f"Storing {count} permutations of {n_rows} rows"
    require_memory(bytes_per_entry * count * n_rows, operation, "use shadows='permute_rows'")


def _split_blocks(blocks: BlockPartition, key: Index, min_size: int) -> BlockPartition:
    """Split each block, in order of `key`, into pools of `min_size` or more; ties stay together."""
    ties = BlockPartition.from_keys(blocks.block_index, key)
    remaining, tie_blocks = blocks.sizes, blocks.block_index[ties.first_members]
    pools, pool, pool_size = [], 0, 0
    for block, size in zip(tie_blocks.tolist(), ties.sizes.tolist(), strict=True):
        pools.append(pool)
        pool_size += size
        remaining[block] -= size
        if remaining[block] == 0 or min(pool_size, remaining[block]) >= min_size:
            pool, pool_size = pool + 1, 0
    return BlockPartition.from_keys(np.array(pools)[ties.block_index])


def _subset_splits(splits: Sequence[Split], rows: Index) -> list[Split] | None:
    """Restrict `splits` to `rows`, dropping those with an empty training or test set."""
    subsets = [[np.flatnonzero(np.isin(rows, side)) for side in split] for split in splits]
    return [(train, test) for train, test in subsets if len(train) and len(test)] or None


@kernel
def _shuffle_blocks(
    members: Array, bounds: Array, seed: int, tasks: Array, scratch: Array, out: Array
) -> None:
    for t in range(len(tasks)):
        state = stream(seed, tasks[t])
        for i in range(len(members)):
            scratch[i] = members[i]
        for block in range(len(bounds) - 1):
            start, stop = bounds[block], bounds[block + 1]
            state = shuffle(state, scratch[start:stop], stop - start - 1)
        for i in range(len(members)):
            out[t, members[i]] = scratch[i]


@kernel
def _count_draws(seed: int, tasks: Array, n_draws: int, counts: Array) -> None:
    for t in range(len(tasks)):
        state = stream(seed, tasks[t])
        for _ in range(n_draws):
            state, subject = below(state, counts.shape[1])
            counts[t, subject] += 1
