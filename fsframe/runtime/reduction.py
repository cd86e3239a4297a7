"""Reduce task results in a deterministic order, on threads or with Dask."""

import copy
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from fsframe.runtime.threads import is_worker_thread

_Sum = TypeVar("_Sum")
_MAX_PREFETCH = 8


def reduce_pairwise(sums: Iterable[_Sum], add: Callable[[_Sum, _Sum], _Sum]) -> _Sum:
    """Reduce `sums` by pairwise (tree) summation, holding O(log n) of them at a time."""
    stack: list[_Sum] = []
    for count, total in enumerate(sums, 1):
        while count % 2 == 0:
            total, count = add(stack.pop(), total), count // 2
        stack.append(total)
    total = stack.pop()
    while stack:
        total = add(stack.pop(), total)
    return total


def map_with_prefetch(
    function: Callable[[Any], _Sum], tasks: Iterable[Any], n_threads: int
) -> Iterator[_Sum]:
    """Yield `function(task)` in order, consuming `tasks` on this thread with bounded prefetch."""
    if n_threads == 1 or is_worker_thread():
        yield from map(function, tasks)
        return
    with ThreadPoolExecutor(n_threads := min(n_threads, _MAX_PREFETCH), "fsframe") as pool:
        pending = deque[Future[_Sum]]()
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def reduce_with_dask(
    function: Callable[[Any], _Sum],
    tasks: Sequence[Any],
    add: Callable[[_Sum, _Sum], _Sum],
    n_threads: int,
    client: Any,
) -> _Sum:
    """Map-reduce `tasks`, which may hold delayed values. If `client` is None, Dask schedules."""
    from dask.delayed import delayed

    delayed_function = delayed(function, traverse=False)
    sums = (delayed(operator.call)(delayed_function, task) for task in tasks)
    graph = reduce_pairwise(sums, delayed(partial(_add_to_copy, add)))
    total: _Sum = graph.compute(scheduler=client, num_workers=n_threads)
    return total


def _add_to_copy(add: Callable[[_Sum, _Sum], _Sum], first: _Sum, second: _Sum) -> _Sum:
    """Add without mutating `first`, because Dask may retry the task."""
    return add(copy.deepcopy(first), second)
