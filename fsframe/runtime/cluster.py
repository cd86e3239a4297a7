"""Run tasks on the Dask cluster selected by `joblib.parallel_config(backend="dask")`.

joblib's Dask backend releases scattered data after each call. Here a large array or frame is
broadcast once, and stays on the workers until it is garbage-collected in this process.
"""

import io
import pickle
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import pandas as pd
from joblib.parallel import get_active_backend

from fsframe.runtime.events import log

_MIN_BROADCAST_BYTES = 2**16
_MAX_ATTEMPTS = 3

_scattered: dict[tuple[str, int], Any] = {}
_function_cache: dict[int, Callable[[Any], Any]] = {}


def get_active_client() -> Any:
    """Return the Dask client of the enclosing `parallel_config`, or None."""
    return getattr(get_active_backend()[0], "client", None)


def map_on_cluster(
    client: Any, function: Callable[[Any], Any], tasks: Sequence[Any]
) -> Iterator[Any]:
    """Yield `function(task)` in order. Retry if all workers that held the data die."""
    pickled, large_arrays = _serialize_function(function)
    n_done = 0
    for retries in reversed(range(_MAX_ATTEMPTS)):
        _keep_alive = _wait_for_worker(client)
        arrays = [_broadcast_array(client, array) for array in large_arrays]
        remote = _broadcast_array(client, code := np.frombuffer(pickled, np.uint8))
        futures = client.map(_run_task, [*tasks[n_done:]], code=remote, arrays=arrays, pure=False)
        try:
            for future in futures:
                yield future.result()
                n_done += 1
            return
        except CancelledError:
            if not retries:
                raise
            for array in [*large_arrays, code]:
                _scattered.pop((client.id, id(array)), None)
        finally:
            client.cancel([future for future in futures if not future.done()])


def _wait_for_worker(client: Any) -> Any:
    """Make an adaptive cluster start a worker, which stays while the returned future is alive."""
    if client.nthreads():
        return None
    log.info("waiting", scheduler=client.scheduler.address)
    (task := client.submit(int, pure=False)).result()
    return task


def _broadcast_array(client: Any, array: Any) -> Any:
    key = (client.id, id(array))
    if key not in _scattered or _scattered[key].status != "finished":
        name = f"fsframe-{uuid.uuid4().hex}"
        _scattered[key] = client.scatter({name: array}, broadcast=True)[name]
        weakref.finalize(array, _scattered.pop, key, None)
    return _scattered[key]


def _serialize_function(function: Callable[[Any], Any]) -> tuple[bytes, list[Any]]:
    """Pickle `function`; return the payload and the large arrays, which are passed out of band."""
    import cloudpickle  # a dependency of Dask

    large_arrays: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not _is_large(value):
                return None
            large_arrays.append(value)
            return len(large_arrays) - 1

    Pickler(buffer := io.BytesIO()).dump(function)
    arrays, large_arrays = large_arrays, []  # else Pickler's closure would keep them alive
    return buffer.getvalue(), arrays


def _is_large(value: object) -> bool:
    if type(value) is np.ndarray:
        return value.nbytes >= _MIN_BROADCAST_BYTES and not value.dtype.hasobject
    return type(value) is pd.DataFrame and 8 * value.size >= _MIN_BROADCAST_BYTES


def _run_task(task: Any, code: Any, arrays: list[Any]) -> Any:
    """Run `task` on a worker, which caches the unpickled function while it holds `code`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            value = arrays[index]
            return np.require(value, requirements="W") if type(value) is np.ndarray else value

    if id(code) not in _function_cache:
        _function_cache[id(code)] = Unpickler(io.BytesIO(code)).load()
        weakref.finalize(code, _function_cache.pop, id(code), None)
    return _function_cache[id(code)](task)
