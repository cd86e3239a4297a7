"""Limit BLAS to one thread, to avoid oversubscription under fsframe's thread pool."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _tokens = threading.Lock(), ExitStack(), set[object]()
_get_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it is reference-counted."""
    with _lock:
        if not _tokens:
            _limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _tokens.add(token := object())
    try:
        yield
    finally:
        with _lock:
            _tokens.remove(token)
            if not _tokens:
                _limit.close()
