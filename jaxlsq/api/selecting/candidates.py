"""Scoring the models of a selection: from triangles where they are linear, else by refitting."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlsq.api.fitting import result_of
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.results.evaluation import on_rows
from jaxlsq.api.results.result import Fit
from jaxlsq.api.selecting.folds import Folds
from jaxlsq.api.strategy import has_closed_form, solve
from jaxlsq.execution.plan import plan
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.run import run
from jaxlsq.execution.workers import in_parallel
from jaxlsq.inference.validation import left_out, validated
from jaxlsq.linalg.triangle import Factor, Route
from jaxlsq.models import Model
from jaxlsq.models.base import count_variables
from jaxlsq.models.polynomial_model import Polynomial
from jaxlsq.models.prepared import Prepared
from jaxlsq.problem.block import Block, any_in_row, as_real, per_row
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.rows import block_tally
from jaxlsq.solvers.solution import Status

_LARGEST_CALL = 1 << 15


class Candidate(NamedTuple):
    model: Model  # adapted to the data
    x: Any
    y: Any
    start: Any
    options: Options
    encoded: bool

    @property
    def degree(self) -> int:
        return self.model.degree if isinstance(self.model, Polynomial) else 0

    def job(self, dtype: np.dtype) -> Job:
        model = Prepared(self.model) if self.encoded else self.model
        return Job(model, self.x, self.y, self.start, self.options, dtype)

    def fit(self, dtype: np.dtype) -> Fit:
        job = self.job(dtype)
        return result_of(job, *solve(job))

    def without(self, rows: Any) -> "Candidate":
        """Rows are marked missing, not removed, so that models that couple them still see them."""
        y = np.array(self.y, np.result_type(self.y, float))
        y[rows] = np.nan
        return self._replace(y=y)


class Score(NamedTuple):
    rank: int
    train_rmse: float
    value: float  # the held-out RMSE, or the information criterion
    failure: str = ""


class Family:
    """One model, or polynomials that are the leading terms of the largest of them."""

    def __init__(self, members: dict[Hashable, Candidate], dtype: np.dtype) -> None:
        self.members, self.dtype = members, dtype
        self.largest = max(members.values(), key=lambda one: one.degree)
        self.job = self.largest.job(dtype)
        self.block = jax.tree.map(np.asarray, self.job.source.load())

    @property
    def usable(self) -> np.ndarray:
        weight = self.block.weight
        return np.ones(len(self.block.y), bool) if weight is None else any_in_row(weight != 0)

    def cross_validated(self, folds: Folds) -> dict[Hashable, Score]:
        squares = np.full((folds.tested, len(self.members)), np.nan)
        if self._reduces and not (folds.size == len(folds.order) and self.job.outputs > 1):
            whole, squares = self._from_triangles(folds)
            fits: Any = [None] * len(self.members)
            summaries = list(zip(whole.rank, whole.rss, strict=True))
        else:
            fits = [one.fit(self.dtype) for one in self.members.values()]
            summaries = [(fit.rank, fit.rss) for fit in fits]
        tested, scores = folds.order[: folds.ends[folds.tested]], {}
        weight = self._total_weight(tested)
        for at, (key, one) in enumerate(self.members.items()):
            failure = _failure(fits[at], one.options)
            if fits[at] is not None and not (self.job.problem.is_linear or one.options.descends):
                free = fits[at].layout.free_names
                one = one._replace(start={name: fits[at].params[name] for name in free})
            for fold in np.flatnonzero(np.isnan(squares[:, at])).tolist():
                if not failure:
                    squares[fold, at], failure = self._refitted(one, folds.rows(fold))
            error = self._rmse(squares[:, at].sum(), weight)
            scores[key] = self._score(*summaries[at], math.nan if failure else error, failure)
        return scores

    def informed(self, criterion: str) -> dict[Hashable, Score]:
        fit = self.largest.fit(self.dtype)
        failure, summaries = _failure(fit, self.largest.options), [(fit.rank, fit.rss)]
        if len(self.members) > 1:
            whole = self._validated([np.flatnonzero(self.usable)])[0]
            summaries = list(zip(whole.rank, whole.rss, strict=True))
        scores = {}
        for key, (rank, rss) in zip(self.members, summaries, strict=True):
            # The other degrees differ from the largest only in these two.
            changed = fit.estimate._replace(rank=rank, rss=np.maximum(rss, self._floor))
            value = getattr(dataclasses.replace(fit, estimate=changed), criterion)
            if not failure and rank >= changed.count and not self.job.conventions.known_noise:
                scores[key] = self._score(rank, rss, math.nan, "It has a parameter for every row.")
            else:
                scores[key] = self._score(rank, rss, math.nan if failure else value, failure)
        return scores

    @property
    def _reduces(self) -> bool:
        problem = self.job.problem
        return has_closed_form(problem) and problem.form.rowwise and not self.job.options.descends

    def _from_triangles(self, folds: Folds) -> tuple[Any, np.ndarray]:
        if folds.tested < len(folds.order):
            whole, squares = self._validated(list(map(folds.rows, range(folds.size))))
            return whole, np.array(squares[: folds.tested])
        job, rows = self.job, self._taken(folds.order)
        whole = self._validated([folds.order])[0]
        rows = rows._replace(weight=np.ones_like(rows.y) if rows.weight is None else rows.weight)
        return whole, on_rows(left_out, job.reading, job.problem, 0 * job.start, rows, whole)

    def _taken(self, rows: np.ndarray) -> Block:
        return jax.tree.map(lambda leaf: leaf.take(rows, axis=0), self.block)

    def _validated(self, parts: list[np.ndarray]) -> Any:
        job, sizes = self.job, [len(self.job.start)]
        if len(self.members) > 1:
            count = count_variables(self.block.x, self.largest.model)
            degrees = [one.degree for one in self.members.values()]
            sizes = [math.comb(count + degree, count) for degree in degrees]
        shape = plan(max(map(len, parts)), (len(job.start) + 1) * job.outputs)
        # One call a fold, unless folds are so large that a copy of one would cost memory.
        capacity = min(1 << (max(map(len, parts)) - 1).bit_length(), _LARGEST_CALL)
        capacity = max(capacity, shape.block)

        def factor(rows: np.ndarray) -> Factor:
            pieces = (self._taken(rows[at : at + capacity]) for at in range(0, len(rows), capacity))
            padded = (Resident.padded(piece, capacity, shape.block) for piece in pieces)
            return functools.reduce(Factor.merge, (run(_factor, p, job.problem) for p in padded))

        factors = in_parallel(factor, parts, self.dtype, job.problem)
        folds = np.stack([found.matrix for found in factors])
        return jax.tree.map(np.asarray, validated(job.problem, folds, np.array(sizes)))

    def _refitted(self, one: Candidate, rows: np.ndarray) -> tuple[float, str]:
        fit = one.without(rows).fit(self.dtype)
        if failure := _failure(fit, one.options):
            return math.nan, f"With a fold held out: {failure}"
        residuals = self.block.y[rows] - as_real(fit.predict(self.job.source.x))[rows]
        if self.block.weight is not None:
            residuals = residuals * per_row(self.block.weight[rows], residuals)
        squares = float(np.sum(residuals**2))
        return squares, "It is NaN or infinite on held-out rows." * (not math.isfinite(squares))

    def _score(self, rank: Any, rss: Any, value: Any, failure: str) -> Score:
        return Score(int(rank), self._rmse(rss, self._weight), float(value), failure)

    def _rmse(self, squares: float, weight: float) -> float:
        """Errors below rounding are all alike, so that exact data chooses the simplest model."""
        return math.sqrt(max(squares / weight, self._floor / self._weight))

    def _total_weight(self, rows: Any) -> float:
        weight = self.block.weight
        if weight is None:
            return self.block.y[rows].size
        return float(np.sum(weight[rows] ** 2)) * self.block.y.size / weight.size

    @functools.cached_property
    def _weight(self) -> float:
        return self._total_weight(slice(None))

    @functools.cached_property
    def _floor(self) -> float:
        y, weight = self.block.y, self.block.weight
        y = y if weight is None else y * per_row(weight, y)
        return float(np.sum(y**2) * (64 * np.finfo(self.dtype).eps) ** 2)


def nests(candidate: Candidate) -> bool:
    """Whether it is a polynomial in closed form, on rows that reduce to a triangle."""
    options = candidate.options
    plain = options.loss == "squared" and not (options.fixed or options.bounds or options.descends)
    independent = not options.is_correlated and options.x_sigma is None
    return type(candidate.model) is Polynomial and plain and independent


def _factor(rows: Resident, problem: Problem) -> Factor:
    zeros = np.zeros(len(problem.form.layout.free), rows.data.y.dtype)
    return rows.reduce(block_tally, problem, zeros, Route.QR).reduced


def _failure(fit: Fit | None, options: Options) -> str:
    if fit is None or fit.converged or (fit.status == Status.OUT_OF_STEPS and options.has_budget):
        return ""
    return fit.message
