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
from jaxlsq.problem.problem import Form


def in_parallel(
    work: Callable[[Any], Any], items: Iterable[Any], dtype: np.dtype, problem: Any = None
) -> Iterator[Any]:
    """`map(work, items)`, in order. The items are drawn here while earlier ones are worked on.

    `problem` is any pytree that holds what is being fitted.
    """
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def scoped(item: Any) -> Any:
        with scope(dtype, device):  # a new thread inherits neither
            return work(item)

    if (isinstance(items, list | range) and len(items) == 1) or _may_deadlock(problem):
        yield from map(work, items)
        return
    pending: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
    for item in items:
        pending.append(_pool(os.getpid()).submit(scoped, item))
        if len(pending) > 2 * cores():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _may_deadlock(problem: Any) -> bool:
    """Several programs that each wait on XLA's thread pool can leave it no thread to work with."""
    nodes = jax.tree.leaves(problem, is_leaf=lambda node: isinstance(node, Form))
    return any(isinstance(node, Form) and node.program.factorizes for node in nodes)


@functools.cache
def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, 8)


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    # Until glibc has seen one large block freed, it hands each chunk's buffers back to the system,
    # and the page faults take as long as a simple fit.
    np.empty(30 << 20, np.uint8)
    return concurrent.futures.ThreadPoolExecutor(cores(), thread_name_prefix="jaxlsq")
