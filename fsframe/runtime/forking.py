"""Keep forked children from waiting on pools whose workers belong to the parent."""

import multiprocessing
import os
import threading

from threadpoolctl import ThreadpoolController

_OMP_PAUSE_SOFT = 1
_was_forked = threading.Event()  # no PID: numeric globals are part of the kernels' cache keys


def is_child_process() -> bool:
    """Return whether this process was forked, or started by `multiprocessing`."""
    return _was_forked.is_set() or multiprocessing.parent_process() is not None


def _release_openmp_threads() -> None:
    """Join the calling thread's libgomp pool, which each process then starts again on demand.

    A child would wait forever for the inherited pool. Other runtimes handle `fork` themselves.
    """
    for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause_resources := getattr(runtime.dynlib, "omp_pause_resource_all", None):
            pause_resources(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads, after_in_child=_was_forked.set)
