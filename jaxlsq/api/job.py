"""Assembling a model, data and options into something that solvers can run."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.options import Options
from jaxlsq.api.reading import read
from jaxlsq.api.source import Source
from jaxlsq.api.values import Given, bounds_matrix, fixed_vector, start_vector
from jaxlsq.errors import InputError
from jaxlsq.execution.borrowed import borrow
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.plan import Plan, plan
from jaxlsq.execution.precision import is_traced
from jaxlsq.execution.resident import Resident
from jaxlsq.inference.estimate import Conventions
from jaxlsq.models import as_model
from jaxlsq.models.expression import Expression, parse
from jaxlsq.problem.block import namespace
from jaxlsq.problem.losses import LOSSES, Custom
from jaxlsq.problem.problem import Problem
from jaxlsq.problem.trace import trace

_DOMAIN_SAMPLE = 2048
_OUTCOMES = {"poisson": (0.0, math.inf), "logistic": (0.0, 1.0)}


class Job:
    keeps_path = False  # whether descent records every point that it visits

    def __init__(self, model: Any, x: Any, y: Any, start: Any, options: Options, dtype: np.dtype):
        self.model, x, y = as_model(model).adapted(x, y)
        self.options, self.dtype = options, dtype
        self.traced = is_traced()
        self.source = source = Source(x, y, options.sigma, options.weights, dtype)
        self._refuse_skipped_columns()
        given = Given(start, options.fixed, options.bounds)
        # Bounds and fixed values are on the user's parameters, and textbook descent moves those.
        conditioned = not (given.fixed or given.bounds or options.precondition is False)
        if not isinstance(source.x, dict):
            source.check_lengths()
        self.reading = reading = read(self.model, source.x, source.y, given, conditioned, dtype)
        form = reading.form
        source.restrict(reading.select(source.x), reading.unread, form.rowwise)
        source.outcomes = None if callable(options.loss) else _OUTCOMES.get(options.loss)

        self.start, self.absent = start_vector(given, form.layout, dtype)
        self.outputs = source.y.size // source.count * (1 + reading.outputs.is_complex)
        self.plan = plan(source.count, (len(self.start) + 1) * self.outputs)
        self.rows = self._rows()
        self.problem = self._with_loss(
            Problem(
                form,
                reading.constants,
                fixed=fixed_vector(given, form.layout, dtype),
                domain=None if form.basis is None else form.basis.domain(self._domain_sample()),
                ridge=None if _is_zero(options.ridge) else self._scalar(options.ridge),
                bounds=bounds_matrix(given, form.layout, self.start, self.absent),
            )
        )
        known = options.sigma is not None or self.problem.form.loss.fixes_noise
        known = known if options.noise_scale is None else options.noise_scale == "known"
        self.conventions = Conventions(known, source.noise is not None, reading.binding.centred)

    def resident(self) -> Resident:
        """All the rows, within reach of one compiled program."""
        if isinstance(self.rows, Resident):
            return self.rows
        block, size = self.source.load(), self.plan.block
        data = jax.tree.map(lambda leaf: borrow(leaf, len(leaf), 1), block)
        return Resident(data, None, size)

    def sample(self, size: int) -> Resident:
        """At most about `size` rows, as one block. Rows that are coupled cannot be thinned."""
        if not self.problem.form.rowwise:
            return self.resident()
        block = self.source.sample(size)
        if self.traced or not self.source.on_host:
            return Resident.whole(block)
        capacity = plan(len(block.y), 1).capacity if len(block.y) < size else size
        return Resident.padded(block, min(capacity, size), min(capacity, size))

    def _rows(self) -> Resident | Chunked:
        source, sizes = self.source, self.plan
        if not self.reading.form.rowwise:
            block = source.load()
            return Resident.whole(
                jax.tree.map(np.array, block) if namespace(block) is np else block
            )
        return rows_of(source, sizes, self.traced)

    def _domain_sample(self) -> Any:
        small = self.source.count <= _DOMAIN_SAMPLE and isinstance(self.rows, Resident)
        if small and self.source.on_host and not self.traced:
            return jax.tree.map(lambda leaf: leaf[: self.source.count], self.rows.data.x)  # type: ignore[union-attr]
        x = self.source.sample(_DOMAIN_SAMPLE).x
        return jax.lax.stop_gradient(x) if namespace(x) is jnp else x

    def _with_loss(self, problem: Problem) -> Problem:
        loss, scale = self.options.loss, self.options.loss_scale
        if loss == "squared":
            return problem
        if not callable(loss):
            return problem.with_loss(LOSSES[loss], None if scale is None else self._scalar(scale))

        def one_row(prediction: Any, y: Any) -> Any:
            return jnp.sum(loss(prediction[None], y[None])).astype(self.dtype)

        row = jax.ShapeDtypeStruct((self.outputs,) * (self.outputs > 1), self.dtype)
        program, constants, _, _ = trace(one_row, row, row, role="loss")
        return problem.with_loss(Custom(program), constants)

    def _scalar(self, value: Any) -> Any:
        return (jnp if isinstance(value, jax.core.Tracer) else np).asarray(value, self.dtype)

    def _refuse_skipped_columns(self) -> None:
        """A column that is not numeric must be one that the model does not want."""
        skipped = self.source.skipped
        if not skipped or hasattr(self.model, "function"):
            return
        wanted = parse(self.model.text)[0] if isinstance(self.model, Expression) else skipped
        for name in wanted:
            if name in skipped:
                raise InputError(skipped[name])


def rows_of(source: Source, sizes: Plan, traced: bool) -> Resident | Chunked:
    """The way to run rows that are independent, given where they are and how many."""
    if traced or not source.on_host:
        return Resident(source.load(), None, min(sizes.block, source.count))
    if sizes.chunked:
        return Chunked(source.load, source.count, sizes, source.dtype)
    return Resident.padded(source.load(), sizes.capacity, sizes.block)


def _is_zero(value: Any) -> bool:
    return value is None or (not isinstance(value, jax.core.Tracer) and bool(value == 0))
