"""Evaluating a function of a fitted model on every row of some x."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_predictors, floating, leaf_names
from jaxlsq.api.inputs.reading import Reading, retraced
from jaxlsq.errors import InputError
from jaxlsq.execution.borrowed import borrow, is_borrowed, padded
from jaxlsq.execution.compiling import compiled
from jaxlsq.execution.plan import rows_evaluated
from jaxlsq.execution.precision import is_traced
from jaxlsq.execution.workers import in_parallel
from jaxlsq.problem.block import namespace
from jaxlsq.problem.jaxprs import in_callers_precision
from jaxlsq.problem.problem import Problem


def predict(reading: Reading, problem: Problem, theta: Any, x: Any) -> Any:
    """The model's own output as real rows, before any link to the scale of y."""
    return on_rows(Problem.predict, reading, problem, theta, x)


def on_rows(
    function: Callable[..., Any], reading: Reading, problem: Problem, point: Any, *rows: Any
) -> Any:
    """`function(problem, point, *rows)`, whose results have a row each. The first rows are x."""
    x, dtype = rows[0], jax.dtypes.canonicalize_dtype(jax.tree.leaves(point)[0].dtype)
    leaves = jax.tree.leaves(x)
    count = len(leaves[0]) if leaves else None
    if not problem.form.rowwise and leaves and count != len(jax.tree.leaves(reading.x_specs)[0]):
        reading = retraced(reading, x, len(leaves[0]), dtype)
        problem = problem._replace(
            form=problem.form.but(program=reading.form.program), constants=reading.constants
        )
    if is_traced():
        return function(*jax.tree.map(in_callers_precision, (problem, point, *rows)))
    if not problem.form.rowwise or not count or namespace(rows) is not np:
        rows = jax.tree.map(lambda a: a.view() if isinstance(a, np.ndarray) else a, rows)
        return jax.tree.map(np.array, compiled(_evaluated)(function, problem, point, rows))
    size = rows_evaluated(count, len(problem.form.layout.free))
    program = compiled(_evaluated, one_core=True)

    def part(start: int, hand_over: Callable[..., Any]) -> Any:
        chunk = jax.tree.map(lambda leaf: hand_over(leaf[start : start + size], size, size), rows)
        values = program(function, problem, point, chunk)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: count - start], values)

    if count <= size:
        return jax.tree.map(np.array, part(0, padded))
    shapes = program.eval_shape(function, problem, point, jax.tree.map(lambda a: a[:size], rows))
    results = jax.tree.map(lambda a: np.empty((count, *a.shape[1:]), a.dtype), shapes)

    def fill(start: int) -> None:
        for whole, values in zip(
            *map(jax.tree.leaves, (results, part(start, borrow))), strict=True
        ):
            whole[start : start + size] = values

    list(in_parallel(fill, range(0, count, size), dtype, problem))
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


def _evaluated(function: Callable[..., Any], problem: Problem, point: Any, rows: Any) -> Any:
    rows = jax.tree.map(
        lambda a: a.rows(0, len(a)) if is_borrowed(a) else a, rows, is_leaf=is_borrowed
    )
    return function(problem, point, *rows)
