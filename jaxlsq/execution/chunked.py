"""Rows on the host, fed to compiled code a chunk at a time from every core."""

import concurrent.futures
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlsq.execution.borrowed import borrow
from jaxlsq.execution.plan import Plan
from jaxlsq.execution.precision import scope
from jaxlsq.execution.resident import Resident
from jaxlsq.linalg.triangle import merge
from jaxlsq.problem.block import Block

_merge = jax.jit(merge)


@dataclasses.dataclass(frozen=True)
class Chunked:
    load: Callable[[slice], Block]
    count: int
    plan: Plan
    dtype: np.dtype

    @staticmethod
    def of(block: Block, plan: Plan) -> "Chunked":
        def load(rows: slice) -> Block:
            return jax.tree.map(lambda leaf: leaf[rows], block)

        return Chunked(load, len(block.y), plan, block.y.dtype)

    def reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        def lane(starts: range) -> Any:
            # Waiting for each chunk bounds the memory that copies of them hold.
            parts = (
                jax.block_until_ready(_reduce(function, self._chunk(at), args)) for at in starts
            )
            return functools.reduce(_merge, parts)

        return functools.reduce(_merge, self._in_lanes(lane))

    def median(self, function: Callable[..., Any], *args: Any) -> Any:
        def lane(starts: range) -> list[np.ndarray]:
            parts = (np.asarray(_map(function, self._chunk(at), args)) for at in starts)
            return [part[~np.isnan(part)] for part in parts]

        values = np.concatenate([part for parts in self._in_lanes(lane) for part in parts])
        return np.median(values, overwrite_input=True)

    def loop(self, running: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        while running(jax.tree.map(_on_host, state)):
            state = step(state)
        return state

    def _chunk(self, start: int) -> Resident:
        block = self.load(slice(start, start + self.plan.capacity))
        data = jax.tree.map(lambda leaf: borrow(leaf, self.plan.capacity, self.plan.block), block)
        return Resident(data, np.int32(len(block.y)), self.plan.block)

    def _in_lanes(self, work: Callable[[range], Any]) -> list[Any]:
        """Chunks go to lanes in a fixed pattern, so that results repeat to the last bit."""
        starts = range(0, self.count, self.plan.capacity)
        lanes = min(len(starts), _cores())
        if lanes == 1:
            return [work(starts)]

        def scoped(lane: int) -> Any:
            with scope(self.dtype):  # a new thread does not inherit it
                return work(starts[lane::lanes])

        return list(_pool().map(scoped, range(lanes)))


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if np.ndim(leaf) == 0 else leaf


@functools.partial(jax.jit, static_argnums=0)
def _reduce(function: Callable[..., Any], rows: Resident, args: tuple[Any, ...]) -> Any:
    return rows.reduce(function, *args)


@functools.partial(jax.jit, static_argnums=0)
def _map(function: Callable[..., Any], rows: Resident, args: tuple[Any, ...]) -> Any:
    return rows.map(function, *args)


def _cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(available or 1, 8)


@functools.cache
def _pool() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(_cores(), thread_name_prefix="jaxlsq")
