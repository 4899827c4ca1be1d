"""Faults of the input that only running the fit can reveal."""

from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import leaf_names
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.results.evaluation import predict
from jaxlsq.api.strategy import too_few_rows
from jaxlsq.errors import InputError
from jaxlsq.inference.estimate import Estimate
from jaxlsq.problem.parameters import Layout
from jaxlsq.solvers.solution import Status


def refuse_hopeless(job: Job, estimate: Estimate, method: str) -> None:
    status = int(estimate.status)  # NumPy is slow to compare its numbers with an enum's
    if status == Status.TOO_FEW_ROWS:
        raise InputError("No rows are left to fit: every one has a NaN or a weight of zero.")
    problem, size = job.problem, len(estimate.theta)
    if (
        estimate.count < size
        and method == "trust_region"
        and problem.ridge is None
        and not problem.is_linear
    ):
        raise InputError(too_few_rows(int(estimate.count), size))
    if status != Status.NOT_FINITE:
        return
    theta = (
        np.nan_to_num(estimate.theta) if method in ("gradient", "trust_region") else job.start * 0
    )
    block = job.source.load()
    prediction = np.asarray(predict(job.reading, problem, theta, block.x)).reshape(
        job.source.count, -1
    )
    used = (
        True if block.weight is None else np.asarray(block.weight).reshape(len(prediction), -1) != 0
    )
    bad = (~np.isfinite(prediction) & used).any(axis=1)
    where = "" if problem.is_linear else f" at the start ({_listed(problem.form.layout, theta)})"
    if bad.any():
        row = int(bad.argmax())
        gap = " Its rows depend on each other, so NaN in x spreads: remove those rows." * bool(
            job.source.n_dropped and not problem.form.rowwise
        )
        raise InputError(
            f"The model is NaN or infinite{where} in {bad.sum()} row(s), first in row {row} "
            f"(counting from 0). Look for a log, root or division that is undefined there, and "
            f"change the start or set bounds.{gap}"
        )
    cause = (
        "mean is not positive"
        if problem.form.loss.name == "poisson"
        else "cost or derivative is not finite"
    )
    raise InputError(f"The model's {cause}{where}. Change the start, or rescale the data.")


def _listed(layout: Layout, theta: np.ndarray) -> str:
    pairs = zip(layout.free[:8], theta, strict=False)
    return ", ".join(f"{layout.labels[entry]}={value:.6g}" for entry, value in pairs)


def precision_notes(job: Job, estimate: Estimate) -> tuple[str, ...]:
    """Say so where numbers that arrived in float32 leave errors comparable to the residuals."""
    source = job.source
    leaves = jax.tree.leaves((source.x, source.y))
    if job.dtype.itemsize < 8 or not (job.reading.rounded or any(map(_is_narrow, leaves))):
        return ()
    names = [*leaf_names(source.x), "y"]
    narrow = [name for name, leaf in zip(names, leaves, strict=True) if _is_narrow(leaf)]
    eps = float(np.finfo(np.float32).eps)
    error = estimate.floor * eps / np.finfo(job.dtype).eps
    explained = np.sqrt(estimate.rss / max(1 - np.nan_to_num(estimate.r_squared), eps**2))
    for leaf in filter(_is_narrow, jax.tree.leaves(source.x)):
        # Rounding an x that is far from zero moves the prediction by its share of x's range.
        values = np.asarray(leaf[:: max(len(leaf) // 1024, 1)], float)
        size, span = (
            np.nanmax(np.abs(values), axis=0),
            np.nanmax(values, axis=0) - np.nanmin(values, axis=0),
        )
        error += eps * explained * np.max(size / np.where(span > 0, span, np.inf))
    if error < 0.1 * np.sqrt(estimate.rss):
        return ()
    culprits = ", ".join(narrow + ["a constant in the model"] * job.reading.rounded)
    return (
        f"{culprits} arrived in float32, and that rounding limits this fit. Build the data with "
        'NumPy in float64, or call jax.config.update("jax_enable_x64", True) before making it.',
    )


def _is_narrow(array: Any) -> bool:
    return array.dtype.kind in "fc" and array.dtype.itemsize < (
        8 if array.dtype.kind == "f" else 16
    )
