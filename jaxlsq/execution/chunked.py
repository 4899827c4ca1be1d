"""Rows on the host, fed to compiled code a chunk at a time from every core."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlsq.execution.borrowed import borrow
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.plan import Plan
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.workers import in_parallel
from jaxlsq.linalg.triangle import merge
from jaxlsq.problem.block import Block

_merge = jax.jit(merge)


@dataclasses.dataclass(frozen=True)
class Chunked:
    pieces: Callable[[], Iterable[Any]]  # one pass over the data, in the calling thread
    load: Callable[[Any], Block]  # a piece as at most `plan.capacity` rows, in a worker
    plan: Plan
    dtype: np.dtype

    @staticmethod
    def over(load: Callable[[slice], Block], count: int, plan: Plan, dtype: np.dtype) -> "Chunked":
        spans = [slice(at, at + plan.capacity) for at in range(0, count, plan.capacity)]
        return Chunked(lambda: spans, load, plan, dtype)

    @staticmethod
    def of(block: Block, plan: Plan) -> "Chunked":
        def load(rows: slice) -> Block:
            return jax.tree.map(lambda leaf: leaf[rows], block)

        return Chunked.over(load, len(block.y), plan, block.y.dtype)

    def reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        # In the order of the rows, so that a result repeats to the last bit on any number of cores.
        return functools.reduce(_merge, (part for part, _ in self._visit(_reduce, function, args)))

    def median(self, function: Callable[..., Any], *args: Any) -> Any:
        values = np.concatenate([part[~np.isnan(part)] for part in self.map(function, *args)])
        return np.median(values, overwrite_input=True)

    def map(self, function: Callable[..., Any], *args: Any) -> Iterator[np.ndarray]:
        """The function's values for each row, a chunk at a time and in order."""
        return (np.asarray(part)[:count] for part, count in self._visit(_map, function, args))

    def loop(self, running: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        while running(state):
            state = step(state)
        return state

    def residents(self) -> Iterator[Resident]:
        return map(self._resident, self.pieces())

    def _resident(self, piece: Any) -> Resident:
        block, (size, capacity, _) = self.load(piece), self.plan
        data = jax.tree.map(lambda leaf: borrow(leaf, capacity, size), block)
        return Resident(data, np.int32(len(block.y)), size)

    def _visit(self, program: Any, function: Callable[..., Any], args: Any) -> Iterator[Any]:
        program = compiled(program, one_core=True)

        def work(piece: Any) -> Any:
            rows = self._resident(piece)
            return jax.block_until_ready(program(function, rows, args)), rows.count

        return in_parallel(work, self.pieces(), self.dtype, args)


def _reduce(function: Callable[..., Any], rows: Resident, args: tuple[Any, ...]) -> Any:
    return rows.reduce(function, *args)


def _map(function: Callable[..., Any], rows: Resident, args: tuple[Any, ...]) -> Any:
    return rows.map(function, *args)
