"""Timing one job. Every file of jobs has a generator `jobs()` that yields `Job`s."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# A small job may trail its peer by this many seconds, where a larger one has a ratio to meet.
SMALL_ALLOWANCE = 2e-4


@dataclass(frozen=True)
class Job:
    """`ours` and each peer take no arguments and return the answer as an array of numbers."""

    name: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    target: float | None = 2.0  # how many times faster than the fastest peer; None if small
    digits: float = 6.0  # that every peer's answer must share with ours
    timed_by_job: bool = False  # the callables return (answer, seconds) themselves
    floor: Callable[[], Any] | None = None  # the least that any solver has to do
    memory: Callable[[], float] | None = None  # of a job that runs in another process


@dataclass(frozen=True)
class Timing:
    answer: np.ndarray
    first: float
    later: float
    memory: float  # the growth in bytes, at its peak, during the later calls


def measure(function: Callable[[], Any], timed_by_job: bool = False, budget: float = 0.7) -> Timing:
    """The first call, and the median of later ones: at least three, unless they are slow."""

    def once() -> tuple[Any, float]:
        began = time.perf_counter()
        answer = function()
        return answer if timed_by_job else (np.asarray(answer), time.perf_counter() - began)

    answer, first = once()
    growth = watch_memory()
    deadline, later = time.perf_counter() + budget, [once()[1]]
    while (len(later) < 3 and later[0] < 1) or time.perf_counter() < deadline:
        later.append(once()[1])
    return Timing(np.asarray(answer), first, float(np.median(later)), growth())


def watch_memory() -> Callable[[], float]:
    """A function that gives the peak growth of resident memory from now on. NaN outside Linux."""
    process = Path("/proc/self")
    if not process.exists():
        return lambda: np.nan

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0])

    (process / "clear_refs").write_text("5")  # resets the peak to what is resident now
    before = peak()
    return lambda: peak() - before


def shared_digits(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of the largest difference, relative to the largest entry."""
    error = np.max(np.abs(ours.ravel() - theirs.ravel())) / np.max(np.abs(theirs))
    return float(-np.log10(max(error, 1e-16))) if np.isfinite(error) else 0.0


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def row(*cells: Any) -> str:
    return f"| {' | '.join(map(str, cells))} |"
