"""Assembling a model, data and options into something that solvers can run."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.inputs.correlation import (
    autoregressive,
    correlated,
    log_determinant,
    split_covariance,
)
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.reading import read
from jaxlsq.api.inputs.source import Source, sampled_rows
from jaxlsq.api.inputs.values import Given, bounds_matrix, fixed_vector, start_vector
from jaxlsq.errors import InputError
from jaxlsq.execution.borrowed import borrow, padded
from jaxlsq.execution.chunked import Chunked
from jaxlsq.execution.plan import Plan, plan
from jaxlsq.execution.precision import chosen_devices, is_traced
from jaxlsq.execution.resident import Resident
from jaxlsq.execution.sharded import Sharded
from jaxlsq.inference.estimate import Conventions
from jaxlsq.models import as_model
from jaxlsq.models.expression import Expression, parse
from jaxlsq.problem.block import namespace
from jaxlsq.problem.losses import LOSSES, Custom
from jaxlsq.problem.problem import Form, Problem
from jaxlsq.problem.trace import trace

_DOMAIN_SAMPLE = 1024
_OUTCOMES = {"poisson": (0.0, math.inf), "logistic": (0.0, 1.0)}


class Job:
    keeps_path = False  # whether descent records every point that it visits

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        start: Any,
        options: Options,
        dtype: np.dtype,
        conditioned: bool = True,
    ):
        self.model, x, y = as_model(model).adapted(x, y)
        self.options, self.dtype = options, dtype
        self.traced = is_traced()
        sigma, correlation = options.sigma, None
        if options.y_covariance is not None:
            sigma, correlation = split_covariance(options.y_covariance, dtype, np.shape(y))
        self.source = source = Source(x, y, sigma, options.weights, dtype)
        self._refuse_skipped_columns()
        self.given = given = Given(start, options.fixed, options.bounds)
        # Bounds and fixed values are on the user's parameters, and textbook descent moves those.
        conditioned &= not (given.fixed or given.bounds or options.precondition is False)
        if not isinstance(source.x, dict):
            source.check_lengths()
        self.reading = reading = read(self.model, source.x, source.y, given, conditioned, dtype)
        form = reading.form
        source.restrict(reading.select(source.x), reading.unread, form.rowwise)
        source.outcomes = None if callable(options.loss) else _OUTCOMES.get(options.loss)

        self.start, self.absent = start_vector(given, form.layout, dtype)
        self.outputs = source.y.size // source.count * (1 + reading.outputs.is_complex)
        self.plan = plan(source.count, (len(self.start) + 1) * self.outputs)
        if options.x_sigma is not None or options.is_correlated:
            form = self._with_noise(form)
        self.rows = self._rows()
        self.problem = self._with_loss(
            Problem(
                form,
                reading.constants,
                fixed=fixed_vector(given, form.layout, dtype),
                domain=self.domain(form),
                ridge=None if _is_zero(options.ridge) else self._scalar(options.ridge),
                bounds=bounds_matrix(given, form.layout, self.start, self.absent),
            )
        )
        if options.is_correlated:
            self._correlate(correlation)
        known = sigma is not None or self.problem.form.loss.fixes_noise
        known = known if options.noise_scale is None else options.noise_scale == "known"
        self.conventions = Conventions(known, source.noise is not None, reading.binding.centred)

    @property
    def log_determinant(self) -> Any:
        """Of the correlation between the rows' errors."""
        return log_determinant(self.problem.noise, self.source.count)

    def domain(self, form: Form) -> Any:
        """The numbers that place the form's basis on these rows."""
        return None if form.basis is None else form.basis.domain(self._domain_sample())

    def but(self, problem: Problem) -> "Job":
        other = copy.copy(self)
        other.problem = problem
        return other

    def resident(self) -> Any:
        """All the rows, within reach of one compiled program, unless they are a stream."""
        if not isinstance(self.rows, Chunked) or not isinstance(self.source, Source):
            return self.rows
        block, size = self.source.load(), self.plan.block
        data = jax.tree.map(lambda leaf: borrow(leaf, len(leaf), 1), block)
        return Resident(data, None, size)

    def sample(self, size: int) -> Resident:
        """At most about `size` rows, as one block. Rows that are coupled cannot be thinned."""
        if not self.problem.form.rowwise:
            return self.resident()
        block = self.source.sample(size)
        if namespace(block) is not np:
            return Resident.whole(block)
        capacity = plan(len(block.y), 1).capacity if len(block.y) < size else size
        return Resident.padded(block, min(capacity, size), min(capacity, size))

    def _with_noise(self, form: Form) -> Form:
        if self.outputs > 1:
            raise InputError("x_sigma, y_covariance and ar1 need one real y for each row.")
        if self.options.x_sigma is None:
            return form
        if not form.rowwise:
            raise InputError(
                "x_sigma needs a model whose rows are independent; this one's are not."
            )
        spread = self.options.x_sigma
        self.model.check_noisy(spread if isinstance(spread, Mapping) else None)
        self.source.set_spread(spread)
        return form.but(orthogonal=True)

    def _correlate(self, correlation: Any) -> None:
        block, rho = self.resident().data, self.options.ar1
        if rho is True and self.traced:
            raise InputError("ar1=True cannot run under jit, vmap or grad. Pass its value.")
        noise: Any
        if correlation is None:
            noise = autoregressive(self._scalar(0.0 if rho is True else rho), block)
        else:
            noise = correlated(correlation, block)
        self.problem = self.problem._replace(noise=noise)

    def _rows(self) -> Resident | Chunked | Sharded:
        source, sizes = self.source, self.plan
        if not self.reading.form.rowwise or self.options.is_correlated:
            if not self.traced and len(source.devices or chosen_devices()) > 1:
                raise InputError("Rows that depend on each other cannot be split over devices.")
            block, source.is_whole = source.load(), True
            if namespace(block) is np:
                block = jax.tree.map(lambda leaf: padded(leaf, len(leaf), 1), block)
            return Resident.whole(block)
        return rows_of(source, sizes, self.traced)

    def _domain_sample(self) -> Any:
        rows, count = self.rows, self.source.count
        if isinstance(rows, Resident) and isinstance(rows.data.y, np.ndarray):
            if count <= _DOMAIN_SAMPLE:
                return jax.tree.map(lambda leaf: leaf[:count], rows.data.x)
            chosen = sampled_rows(count, _DOMAIN_SAMPLE)
            return jax.tree.map(lambda leaf: leaf.take(chosen, axis=0), rows.data.x)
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


def rows_of(source: Source, sizes: Plan, traced: bool) -> Resident | Chunked | Sharded:
    """The way to run rows that are independent, given where they are and how many."""
    devices = () if traced else source.devices or chosen_devices()
    if len(devices) > 1:
        return Sharded.of(source.load(), devices, sizes.block)
    if traced or not source.on_host:
        return Resident(source.load(), None, min(sizes.block, source.count))
    if sizes.chunked:
        return Chunked.over(source.load, source.count, sizes, source.dtype)
    return Resident.padded(source.load(), sizes.capacity, sizes.block)


def _is_zero(value: Any) -> bool:
    return value is None or (not isinstance(value, jax.core.Tracer) and bool(value == 0))
