"""Applying a function of one fit to a `Fit` whose fields may have leading axes."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.evaluation import on_rows
from jaxlsq.execution.run import run
from jaxlsq.inference.propagation import Point, basis_matrix
from jaxlsq.problem.problem import Problem

if TYPE_CHECKING:
    from jaxlsq.api.result import Fit


def for_each_fit(function: Callable[..., Any], fit: "Fit", *args: Any) -> Any:
    """`function(problem, estimate, *args)`, compiled. `args` and the result have the fit's axes."""
    estimate = fit.estimate._replace(history=None, path=None)
    with fit.precision():
        return run(_Each(function, fit.shape), _for_evaluation(fit.problem), estimate, *args)


def for_each_row(function: Callable[..., Any], fit: "Fit", point: Point, x: Any) -> Any:
    """`function(problem, point, x)` on a prepared x. The fit's axes come after that of the rows."""
    first = point.theta[(0,) * len(fit.shape)]
    problem = _for_evaluation(fit.problem)
    return on_rows(_OnRows(function, fit.shape), fit.description.reading, problem, first, x, point)


def to_user_matrix(fit: "Fit") -> np.ndarray:
    """The map from one fit's `theta` to its free parameters."""
    if fit.problem.form.basis is None:
        return np.eye(len(fit.estimate.theta), dtype=fit.estimate.theta.dtype)
    with fit.precision():
        return run(basis_matrix, _for_evaluation(fit.problem), fit.estimate.theta)


@dataclasses.dataclass(frozen=True)
class _Each:
    function: Callable[..., Any]
    shape: tuple[int, ...]

    def __call__(self, problem: Problem, *args: Any) -> Any:
        function, axes = self.function, _problem_axes(problem)
        for _ in self.shape:
            function = jax.vmap(function, (axes, *[0] * len(args)))
        return function(problem, *args)


@dataclasses.dataclass(frozen=True)
class _OnRows:
    function: Callable[..., Any]
    shape: tuple[int, ...]

    def __call__(self, problem: Problem, _: Any, x: Any, point: Point) -> Any:
        each = _Each(lambda problem, point: self.function(problem, point, x), self.shape)
        return jnp.moveaxis(each(problem, point), len(self.shape), 0)


def rows_last(values: Any, shape: tuple[int, ...], convert: Callable[[Any], Any]) -> Any:
    """Convert each row that `for_each_row` gave, and move the fit's axes to the front."""
    count, depth = len(values), len(shape)
    rows = convert(values.reshape(count * math.prod(shape), *values.shape[1 + depth :]))
    rows = rows.reshape(count, *shape, *rows.shape[1:])
    return rows.transpose(*range(1, depth + 1), 0, *range(depth + 1, rows.ndim))


def _for_evaluation(problem: Problem) -> Problem:
    return Problem(problem.form, problem.constants, problem.fixed, problem.domain)


def _problem_axes(problem: Problem) -> Problem:
    """`vmap` gives every array the leading axes; `fit_many` leaves the shared ones without."""

    def axis(leaf: Any, ndim: int) -> int | None:
        return 0 if leaf is not None and np.ndim(leaf) > ndim else None

    inputs = problem.form.program.closed.in_avals
    constants = [axis(c, spec.ndim) for c, spec in zip(problem.constants, inputs, strict=False)]
    fixed, domain = axis(problem.fixed, 1), axis(problem.domain, inputs[-1].ndim)
    return Problem(problem.form, constants, fixed, domain)
