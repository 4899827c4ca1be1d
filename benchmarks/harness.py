"""Timing one job. Every file of jobs has a generator `jobs()` that yields `Job`s."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Job:
    """`ours` and each peer take no arguments and return the answer as an array of numbers."""

    name: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    target: float = 2.0  # how many times faster than the fastest peer
    digits: float = 6.0  # that every peer's answer must share with ours
    timed_by_job: bool = False  # the callables return (answer, seconds) themselves


@dataclass(frozen=True)
class Timing:
    answer: np.ndarray
    first: float
    later: float


def measure(function: Callable[[], Any], timed_by_job: bool, budget: float = 1.5) -> Timing:
    """The first call, and the median of at least three later ones."""

    def once() -> tuple[Any, float]:
        began = time.perf_counter()
        answer = function()
        return answer if timed_by_job else (np.asarray(answer), time.perf_counter() - began)

    answer, first = once()
    deadline, later = time.perf_counter() + budget, []
    fewest = 1 if first > 5 else 3
    while len(later) < fewest or time.perf_counter() < deadline:
        later.append(once()[1])
    return Timing(np.asarray(answer, float), first, float(np.median(later)))


def shared_digits(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of the largest difference, relative to the largest entry."""
    error = np.max(np.abs(ours.ravel() - theirs.ravel())) / np.max(np.abs(theirs))
    return float(-np.log10(max(error, 1e-16))) if np.isfinite(error) else 0.0
