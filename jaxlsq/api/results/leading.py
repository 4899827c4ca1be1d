"""Applying a function of one fit to a `Fit` whose fields may have leading axes."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.results.evaluation import on_rows
from jaxlsq.errors import InputError
from jaxlsq.execution.run import run
from jaxlsq.inference.propagation import basis_matrix
from jaxlsq.problem.jaxprs import in_callers_precision
from jaxlsq.problem.losses import Robust
from jaxlsq.problem.noise import Correlated
from jaxlsq.problem.problem import Problem

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit


def for_each_fit(function: Callable[..., Any], fit: "Fit", *args: Any) -> Any:
    """`function(problem, estimate, *args)`, compiled. `args` and the result have the fit's axes."""
    estimate = fit.estimate._replace(history=None, path=None)
    with fit.precision():
        inputs = jax.tree.map(in_callers_precision, (_for_evaluation(fit.problem), estimate, *args))
        return run(_Each(function, fit.shape), *inputs)


def for_each_row(function: Callable[..., Any], fit: "Fit", own: Any, *rows: Any) -> Any:
    """`function(problem, own, *rows)`, where `own` has the fit's axes and the rows begin with x.

    In each result, the fit's axes come after that of the rows.
    """
    if not math.prod(fit.shape):
        raise InputError("No fits were selected, so there is nothing to predict from.")
    problem = _for_evaluation(fit.problem)
    return on_rows(_OnRows(function, fit.shape), fit.description.reading, problem, own, *rows)


def member(fit: "Fit", index: Any) -> "Fit":
    """Some of many fits, chosen as from an array; a group may also be chosen by its name."""
    if not fit.shape:
        raise InputError(f"This is one fit, so it has no [{index!r}]. Its estimates are in params.")
    if isinstance(index, str):
        if index not in (fit.groups or ()):
            raise InputError(f"There is no group {index!r}. The estimates are in params.")
        index = fit.groups.index(index)
    chosen = np.arange(math.prod(fit.shape)).reshape(fit.shape)[index]
    places = np.unravel_index(chosen, fit.shape)

    def picked(axis: int | None, part: Any) -> Any:
        return part if axis is None else jax.tree.map(lambda leaf: _on_host(leaf)[places], part)

    problem = jax.tree.map(
        picked, _problem_axes(fit.problem), fit.problem, is_leaf=lambda a: a is None
    )
    groups = tuple(fit.groups[at] for at in chosen) if fit.groups and chosen.ndim == 1 else None
    dropped = picked(0 if np.ndim(fit.n_dropped) else None, fit.n_dropped)
    return type(fit)(fit.description, picked(0, fit.estimate), problem, dropped, groups=groups)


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

    def __call__(self, problem: Problem, own: Any, *rows: Any) -> Any:
        each = _Each(lambda problem, own: self.function(problem, own, *rows), self.shape)
        return jax.tree.map(lambda a: jnp.moveaxis(a, len(self.shape), 0), each(problem, own))


def rows_last(values: Any, shape: tuple[int, ...], convert: Callable[[Any], Any]) -> Any:
    """Convert each row that `for_each_row` gave, and move the fit's axes to the front."""
    if not shape:
        return convert(values)
    count, depth = len(values), len(shape)
    rows = convert(values.reshape(count * math.prod(shape), *values.shape[1 + depth :]))
    rows = rows.reshape(count, *shape, *rows.shape[1:])
    return rows.transpose(*range(1, depth + 1), 0, *range(depth + 1, rows.ndim))


def _for_evaluation(problem: Problem) -> Problem:
    return Problem(problem.form, problem.constants, problem.fixed, problem.domain)


def _problem_axes(problem: Problem) -> Problem:
    """`vmap` gives every array the leading axes; `fit_many` leaves the shared ones without."""

    def axis(leaf: Any, ndim: int) -> int | None:
        return 0 if any(np.ndim(a) > ndim for a in jax.tree.leaves(leaf)[:1]) else None

    inputs = problem.form.program.closed.in_avals
    constants = [axis(c, spec.ndim) for c, spec in zip(problem.constants, inputs, strict=False)]
    ranks = {"fixed": 1, "domain": inputs[-1].ndim, "ridge": 0, "bounds": 2}
    ranks["noise"] = 2 * isinstance(problem.noise, Correlated)
    axes: dict[str, Any] = {name: axis(getattr(problem, name), n) for name, n in ranks.items()}
    scale = axis(problem.setting, 0) if isinstance(problem.form.loss, Robust) else None
    return Problem(problem.form, constants, setting=scale, **axes)


def _on_host(leaf: Any) -> Any:
    return leaf if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf)
