"""One compiled run of an optax optimiser, on the full cost or on minibatches of it."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import matmul, norm
from jaxlsq.problem.block import Block
from jaxlsq.problem.derivatives import value_and_jacobian
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.rows import RandomAccess

Evaluate = Callable[[Array], tuple[Array, Array]]


class Frame(NamedTuple):
    anchor: Array  # theta where the optimiser's coordinates are zero
    basis: Array  # from the optimiser's coordinates to theta: a matrix, or its diagonal
    unit: Array  # the optimiser sees the cost divided by this
    gauge: Array | None  # turns a gradient into an offset
    small: Array  # the offset at which to stop


class Progress(NamedTuple):
    theta: Array
    steps: Array
    history: Array
    path: Array | None
    diverged: Array


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Optimisers are compared by `identity`, so an equal one needs no new compilation."""

    optimizer: Any = dataclasses.field(compare=False)
    identity: Hashable
    max_steps: int
    round_steps: int | None = None  # hand back for a new frame after this many
    batch_size: int | None = None
    seed: int = 0
    keeps_path: bool = False

    def begin(self, theta: Array) -> Progress:
        history = jnp.zeros(self.max_steps + 1, theta.dtype)
        path = jnp.tile(theta, (self.max_steps + 1, 1)) if self.keeps_path else None
        return Progress(theta, jnp.int32(0), history, path, jnp.array(False))


class _Run(NamedTuple):
    progress: Progress
    position: Array
    memory: Any  # the optimiser's state
    order: Any  # of the rows in this epoch
    best: Array  # the lowest cost and the lowest offset so far
    idle: Array
    running: Array


def cost_and_gradient(rows: RandomAccess, problem: Problem, theta: Array) -> tuple[Array, Array]:
    return _penalized(problem, theta, *rows.reduce(_block_gradient, problem, theta))


def optimize(
    rows: RandomAccess,
    problem: Problem,
    schedule: Schedule,
    frame: Frame,
    start: Progress,
    running: Array,
) -> Progress:
    import optax  # slow to import, and only this path needs it

    optimizer = optax.with_extra_args_support(schedule.optimizer)
    diagonal, origin = frame.basis.ndim == 1, jnp.zeros_like(start.theta)
    memory = optimizer.init(origin)
    searches_line = optax.tree_utils.tree_get(memory, "value") is not None
    reuses_gradient = (
        optax.tree_utils.tree_get(memory, "grad") is not None
        and schedule.batch_size is None
        and problem.bounds is None
    )
    anchor = frame.anchor
    last_step = jnp.minimum(
        start.steps + (schedule.round_steps or schedule.max_steps), schedule.max_steps
    )

    def located(position: Array) -> Array:
        return anchor + (frame.basis * position if diagonal else matmul(frame.basis, position))

    def step(run: _Run) -> _Run:
        progress = run.progress
        evaluate, order = _batch(
            rows, problem, schedule, progress.steps, run.order, progress.steps == start.steps
        )
        differentiable = _with_gradient(evaluate)

        def objective(position: Array) -> Array:
            return differentiable(problem.clip(located(position))) / frame.unit

        if reuses_gradient:
            value, gradient = optax.value_and_grad_from_state(objective)(
                run.position, state=run.memory
            )
        else:
            value, gradient = jax.value_and_grad(objective)(run.position)
        updates, memory = optimizer.update(
            gradient, run.memory, run.position, value=value, grad=gradient, value_fn=objective
        )
        position = run.position + updates
        theta = problem.clip(located(position))
        outside = theta != located(position)
        if diagonal:
            position = jnp.where(outside, (theta - anchor) / frame.basis, position)

        cost, offset = value * frame.unit, _offset(frame, gradient)
        arrived = (
            (offset <= frame.small) & (schedule.batch_size is None) & (progress.steps > start.steps)
        )
        measures = jnp.stack([cost, offset])
        idle = jnp.where(jnp.any(measures < run.best), 0, run.idle + 1)
        first = progress.history[0]
        rise = (cost - first) / jnp.abs(first)
        steps = progress.steps + 1
        still_rising = (
            (rise > 10)
            & (cost > progress.history[progress.steps - 1])
            & (steps >= schedule.max_steps)
        )
        diverged = ~jnp.isfinite(cost + jnp.sum(theta)) | (rise > 1e12) | still_rising
        advanced = Progress(
            theta=jnp.where(arrived | diverged, progress.theta, theta),
            steps=jnp.where(arrived, progress.steps, steps),
            history=progress.history.at[progress.steps].set(cost),
            path=None if progress.path is None else progress.path.at[steps].set(theta),
            diverged=diverged,
        )
        stops = arrived | diverged | (steps >= last_step)
        if searches_line and schedule.batch_size is None:
            # A line search's memory is no use once a bound bends the path.
            stops |= (idle >= 4) | jnp.any(outside)
        return _Run(
            advanced, position, memory, order, jnp.minimum(measures, run.best), idle, ~stops
        )

    position = (start.theta - anchor) / frame.basis if diagonal else origin
    order = None if schedule.batch_size is None else rows.shuffled(jax.random.key(0))
    best = jnp.full(2, jnp.inf, origin.dtype)
    run = _Run(start, position, optimizer.init(position), order, best, jnp.int32(0), running)
    return lax.while_loop(lambda run: run.running, step, run).progress


def _offset(frame: Frame, gradient: Array) -> Array:
    """The offset, from the gradient in the optimiser's coordinates."""
    if frame.basis.ndim == 2:
        return norm(gradient) * jnp.sqrt(frame.unit) / 2
    gradient = gradient * frame.unit / frame.basis
    return norm(gradient) if frame.gauge is None else norm(matmul(frame.gauge.T, gradient)) / 2


def _batch(
    rows: RandomAccess, problem: Problem, schedule: Schedule, step: Array, order: Any, fresh: Array
) -> tuple[Evaluate, Any]:
    """The cost that this step descends, scaled to all the rows, and the epoch's order."""
    size = schedule.batch_size
    if size is None:
        return lambda theta: cost_and_gradient(rows, problem, theta), None
    count = order[1]
    epoch, within = jnp.divmod(step, -(-count // size))
    key = jax.random.fold_in(jax.random.key(schedule.seed), epoch)
    order = lax.cond(fresh | (within == 0), lambda: rows.shuffled(key), lambda: order)
    # The last batch of an epoch wraps round, so that every batch weighs the same.
    block = rows.take(order[0][(within * size + jnp.arange(size)) % count])

    def evaluate(theta: Array) -> tuple[Array, Array]:
        cost, gradient = _block_gradient(block, problem, theta)
        share = (count / size).astype(theta.dtype)
        return _penalized(problem, theta, cost * share, gradient * share)

    return evaluate, order


def _block_gradient(block: Block, problem: Problem, theta: Array) -> tuple[Array, Array]:
    form = problem.form
    if form.smooth:
        return jax.value_and_grad(lambda at: problem.cost(block, at))(theta)
    reverse = form.program.prefers_reverse(True)
    return value_and_jacobian(lambda at: problem.cost(block, at), theta, reverse=reverse)


def _penalized(problem: Problem, theta: Array, cost: Array, gradient: Array) -> tuple[Array, Array]:
    penalty, pull = jax.value_and_grad(problem.penalty)(theta)
    return cost + penalty, gradient + pull


def _with_gradient(evaluate: Evaluate) -> Callable[[Array], Array]:
    """The cost alone, differentiated block by block so that no pass is kept in memory."""

    @jax.custom_jvp
    def cost(theta: Array) -> Array:
        return evaluate(theta)[0]

    @cost.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = evaluate(*primals)
        return value, jnp.sum(gradient * tangents[0])

    return cost
