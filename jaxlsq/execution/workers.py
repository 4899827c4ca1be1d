"""Keeping every core busy with compiled calls, in bounded memory."""

import collections
import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlsq.execution.precision import scope


def in_parallel(work: Callable[[Any], Any], items: Iterable[Any], dtype: np.dtype) -> Iterator[Any]:
    """`map(work, items)`, in order. The items are drawn here while earlier ones are worked on."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def scoped(item: Any) -> Any:
        with scope(dtype, device):  # a new thread inherits neither
            return work(item)

    if isinstance(items, list | range) and len(items) == 1:
        yield work(items[0])
        return
    pending: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
    for item in items:
        pending.append(_pool(os.getpid()).submit(scoped, item))
        if len(pending) > 2 * cores():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@functools.cache
def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, 8)


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return concurrent.futures.ThreadPoolExecutor(cores(), thread_name_prefix="jaxlsq")
