"""Stopping rules on the joint information of the selection: IWFS, ABB and IFN."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from fsframe import Component, Index, LimitError, Round, Task, Verdict, component, parameter
from fsframe.kernels import Array
from fsframe_plugins.measures.information import DiscreteData, encode_pairs


@component
class EnoughInformation(Component):
    """Select the shortest prefix of a ranking that retains most joint information, as IWFS does.

    Parameters
    ----------
    share
        The fraction of all columns' joint mutual information with the target to retain.

    References
    ----------
    Zeng, Zhang, Zhang et al. (2015), "A novel feature selection method considering feature
    interaction", Pattern Recognition 48(8).
    """

    share: float = parameter(0.99, above=0, most=1)

    defaults: ClassVar[Mapping[str, Any]] = {"importance": {"use": "greedy", "criterion": "iwfs"}}
    takes_weights = True

    def decide(self, round: Round) -> Verdict:
        ranking, info = round.ranking(), DiscreteData.from_data(round.data)

        def compute_prefix_mi(size: int) -> float:
            forced = np.flatnonzero(round.data.forced)
            return info.compute_target_mi(info.encode_columns(np.r_[forced, ranking[:size]]))

        threshold, upper = self.share * compute_prefix_mi(len(ranking)) - 1e-12, 1
        while upper < len(ranking) and compute_prefix_mi(upper) < threshold:
            upper *= 4
        sizes = range(min(upper, len(ranking)))
        size = bisect_left(sizes, threshold, upper // 4, key=compute_prefix_mi)
        reason = "Needed to reach the information threshold"
        return Verdict.final(
            round, ranking[:size], reason, "Higher-ranked columns reach the threshold"
        )


@component
class Abb(Component):
    """ABB: a smallest subset whose inconsistency rate does not exceed that of all columns.

    Automatic branch and bound removes columns breadth first, and may evaluate every subset.

    Parameters
    ----------
    max_subsets
        A table is refused if it has more subsets, counted once for each thousand rows.
    """

    max_subsets: int = parameter(2**17, least=2)

    tasks = (Task.CLASSIFICATION,)
    takes_weights = True

    def decide(self, round: Round) -> Verdict:
        columns, n_rows = round.survivors, round.data.table.n_rows
        if 2 ** min(len(columns), 99) * max(1, n_rows / 1000) > self.max_subsets:
            raise LimitError(
                f"stop: Abb may try 2^{len(columns)} subsets of {n_rows} rows; narrow the columns "
                "with a redundancy filter, raise max_subsets, or use the recipe 'cfs'"
            )
        info, forced = DiscreteData.from_data(round.data), np.flatnonzero(round.data.forced)

        def compute_inconsistency(subset: frozenset[int]) -> float:
            codes = info.encode_columns(np.array([*subset, *forced], np.intp))
            k = round.data.n_classes
            counts = np.bincount(codes * k + info.target, info.weights, (codes.max() + 1) * k)
            return float(1 - counts.reshape(-1, k).max(axis=1).sum())

        level = {frozenset(columns.tolist())}
        bound = compute_inconsistency(*level) + 1e-12
        while True:
            children = {parent - {j} for parent in level for j in parent}
            # Inconsistency is monotone, so prune a child unless all of its parents passed.
            viable = (
                c for c in children if all(c | {j} in level for j in columns.tolist() if j not in c)
            )
            if not (passed := {child for child in viable if compute_inconsistency(child) <= bound}):
                break
            level = passed
        best = max(sorted(map(sorted, level)), key=lambda subset: info.relevance[subset].sum())
        return Verdict.final(
            round,
            np.array(best, np.intp),
            "In a smallest consistent set",
            "Not needed for consistency",
            scores=info.relevance[columns],
        )


@component
class Ifn(Component):
    """The information-fuzzy network: add one column per layer, while a G-test is significant.

    A column's score is its conditional mutual information in the nodes where it is significant.
    Only those nodes are split, and continue to the next layer.

    Parameters
    ----------
    alpha
        The level of the G-test in each node. It is not an error rate for the selection.

    References
    ----------
    Last, Kandel and Maimon (2001), "Information-theoretic algorithm for feature selection", Pattern
    Recognition Letters 22.
    """

    alpha: float = parameter(0.001, above=0, most=1)

    def decide(self, round: Round) -> Verdict:
        info, columns = DiscreteData.from_data(round.data, None, round.context), round.survivors
        state = round.memory or {
            "node": info.encode_columns(np.flatnonzero(round.data.forced)),
            "chosen": columns[:0],
        }
        node = state["node"]  # -1 for rows in terminal nodes
        node_ids, sizes = np.unique(node[node >= 0], return_counts=True)
        order = np.argsort(node, kind="stable")[np.count_nonzero(node < 0) :]
        by_node = np.split(order, np.cumsum(sizes)[:-1])
        gains = np.array(
            [self._compute_gains(info, r, columns) * len(r) / len(node) for r in by_node]
        )

        best, chosen = int(gains.sum(axis=0).argmax()), state["chosen"]
        if has_split := bool(gains[:, best].any()):
            is_split = np.isin(node, node_ids[gains[:, best] > 0])
            node = np.where(is_split, encode_pairs(node + 1, info.codes[columns[best]]), -1)
            chosen = np.append(chosen, columns[best])
        reasons = dict.fromkeys(columns.tolist(), "Significant in no node of the last layer")
        return Verdict(
            survivors=np.delete(columns, best),
            selected=chosen,
            done=not has_split,
            scores=gains.sum(axis=0),
            reasons={int(columns[best]): f"Splits layer {len(chosen)}"} if has_split else reasons,
            memory={"node": node, "chosen": chosen},
        )

    def _compute_gains(self, all_rows: DiscreteData, rows: Index, columns: Index) -> Array:
        """Compute each column's mutual information within one node; 0 if it is not significant."""
        if (n_classes := len(np.unique(all_rows.target[rows]))) < 2:
            return np.zeros(len(columns))
        info = all_rows.take_rows(rows)
        df = np.maximum((info.count_levels()[columns] - 1) * (n_classes - 1), 1)
        mi = info.relevance[columns]
        return np.where(special.chdtrc(df, 2 * len(info.target) * mi) < self.alpha, mi, 0)
