"""Evaluating a function of a fitted model on every row of some x."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlsq.api.inputs.arrays import as_predictors, floating, leaf_names
from jaxlsq.api.inputs.reading import Reading, retraced
from jaxlsq.errors import InputError
from jaxlsq.execution.borrowed import borrow, is_borrowed
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.plan import rows_evaluated
from jaxlsq.execution.precision import is_traced
from jaxlsq.execution.workers import in_parallel
from jaxlsq.problem.block import namespace
from jaxlsq.problem.problem import Problem


def predict(reading: Reading, problem: Problem, theta: Any, x: Any) -> Any:
    """The model's own output as real rows, before any link to the scale of y."""
    return on_rows(Problem.predict, reading, problem, theta, x)


def on_rows(
    function: Callable[..., Array],
    reading: Reading,
    problem: Problem,
    theta: Any,
    x: Any,
    *args: Any,
) -> Any:
    """`function(problem, theta, x, *args)`, which gives a result for each row. `x` is prepared."""
    leaves = jax.tree.leaves(x)
    count = len(leaves[0]) if leaves else None
    if not problem.form.rowwise and leaves and count != len(jax.tree.leaves(reading.x_specs)[0]):
        reading = retraced(reading, x, len(leaves[0]), theta.dtype)
        problem = problem._replace(
            form=problem.form.but(program=reading.form.program), constants=reading.constants
        )
    if is_traced():
        return function(problem, theta, x, *args)
    if not problem.form.rowwise or not count or namespace(x) is not np:
        x = jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, x)
        return np.array(compiled(_evaluated)(function, problem, theta, x, *args))
    size, program = rows_evaluated(count, len(theta)), compiled(_evaluated, one_core=True)

    def part(start: int) -> np.ndarray:
        chunk = jax.tree.map(lambda leaf: borrow(leaf[start : start + size], size, size), x)
        return np.asarray(program(function, problem, theta, chunk, *args))[: count - start]

    starts, results = range(0, count, size), None
    for start, values in zip(starts, in_parallel(part, starts, theta.dtype, problem), strict=True):
        if results is None:
            results = np.empty((count, *values.shape[1:]), values.dtype)
        results[start : start + size] = values
    return results


def prepared(reading: Reading, x: Any, dtype: np.dtype) -> tuple[Any, bool]:
    """New x in the form that the model was fitted on, and whether it was one bare row."""
    x = reading.select(as_predictors(x)[0])
    leaves, tree = jax.tree.flatten(x)
    specs, fitted_tree = jax.tree.flatten(reading.x_specs)
    if tree != fitted_tree:
        raise InputError(
            "x must have the same form as the x that was fitted: array, tuple or table."
        )
    shapes = [spec.shape if reading.form.rowwise else spec.shape[1:] for spec in specs]
    single = bool(leaves) and all(a.shape == s for a, s in zip(leaves, shapes, strict=True))
    for at, (name, shape) in enumerate(zip(leaf_names(x), shapes, strict=True)):
        leaf = leaves[at][None] if single else leaves[at]
        if leaf.ndim == 0 or (leaf.shape[1:] != shape and {leaf.shape[1:], shape} != {(), (1,)}):
            raise InputError(f"Each row of {name} must have shape {shape}, not {leaf.shape[1:]}.")
        leaves[at] = floating(leaf, dtype).reshape(len(leaf), *shape)
    if len({len(leaf) for leaf in leaves}) > 1:
        raise InputError("The columns of x have different lengths.")
    return tree.unflatten(leaves), single


def _evaluated(
    function: Callable[..., Array], problem: Problem, theta: Array, x: Any, *args: Any
) -> Array:
    x = jax.tree.map(lambda a: a.rows(0, len(a)) if is_borrowed(a) else a, x, is_leaf=is_borrowed)
    return function(problem, theta, x, *args)
