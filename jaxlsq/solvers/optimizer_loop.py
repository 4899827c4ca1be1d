"""One compiled run of an optax optimiser, on the full cost or on minibatches of it."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlsq.linalg.dense import matmul, norm
from jaxlsq.problem.block import Block
from jaxlsq.problem.derivatives import value_and_jacobian
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.rows import RandomAccess, Rows, is_fed
from jaxlsq.solvers.shuffle import shuffled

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
    rows: int = 0  # that minibatches are drawn from

    def begin(self, theta: Array) -> Progress:
        history = jnp.zeros(self.max_steps + 1, theta.dtype)
        path = jnp.tile(theta, (self.max_steps + 1, 1)) if self.keeps_path else None
        return Progress(theta, jnp.int32(0), history, path, jnp.array(False))


class _Run(NamedTuple):
    progress: Progress
    position: Array
    memory: Any  # the optimiser's state
    best: Array  # the lowest cost and the lowest offset so far
    idle: Array
    running: Array


def cost_and_gradient(rows: Rows, problem: Problem, theta: Array) -> tuple[Array, Array]:
    return _penalized(problem, theta, *rows.reduce(_block_gradient, problem, theta))


def optimize(
    rows: Rows, problem: Problem, schedule: Schedule, frame: Frame, start: Progress, running: Array
) -> Progress:
    run, last_step = _begun(schedule, frame, start, running)
    if not is_fed(rows):
        return _descended(rows, problem, schedule, frame, run, last_step, start.steps).progress
    if schedule.batch_size is None:
        # A line search asks for a pass from within its own loop, which must then run in Python.
        with jax.disable_jit():
            return _descended(rows, problem, schedule, frame, run, last_step, start.steps).progress
    while run.running:
        for piece in rows.residents():
            run = _on_piece(piece, problem, schedule, frame, run, last_step)
            if not run.running:
                break
    return run.progress


@functools.partial(jax.jit, static_argnums=0)
def _begun(schedule: Schedule, frame: Frame, start: Progress, running: Array) -> tuple[_Run, Array]:
    position = jnp.zeros_like(start.theta)
    if frame.basis.ndim == 1:
        position = (start.theta - frame.anchor) / frame.basis
    position = position.astype(float)  # optax's line searches compute in JAX's default precision
    best = jnp.full(2, jnp.inf, position.dtype)
    run = _Run(start, position, schedule.optimizer.init(position), best, jnp.int32(0), running)
    steps = start.steps + (schedule.round_steps or schedule.max_steps)
    return run, jnp.minimum(steps, schedule.max_steps)


@functools.partial(jax.jit, static_argnums=2)
def _on_piece(
    piece: Any, problem: Problem, schedule: Schedule, frame: Frame, run: _Run, last_step: Array
) -> _Run:
    """One epoch over the minibatches of one piece of a stream."""
    assert schedule.batch_size is not None
    first, batches = run.progress.steps, -(-piece.count // schedule.batch_size)
    # A piece too short to fill its batches must not count as if it did.
    share = piece.count / (batches * schedule.batch_size)
    end = jnp.minimum(first + batches, last_step)
    run = _descended(piece, problem, schedule, frame, run, end, first, share)
    return run._replace(running=~run.progress.diverged & (run.progress.steps < last_step))


def _descended(
    rows: Any,
    problem: Problem,
    schedule: Schedule,
    frame: Frame,
    run: _Run,
    last_step: Array,
    first_step: Array,
    share: Any = 1.0,
) -> _Run:
    import optax  # slow to import, and only this path needs it

    optimizer = optax.with_extra_args_support(schedule.optimizer)
    anchor, diagonal = frame.anchor, frame.basis.ndim == 1
    searches_line = optax.tree_utils.tree_get(run.memory, "value") is not None
    reuses_gradient = (
        optax.tree_utils.tree_get(run.memory, "grad") is not None
        and schedule.batch_size is None
        and problem.bounds is None
    )

    def located(position: Array) -> Array:
        position = position.astype(anchor.dtype)
        return anchor + (frame.basis * position if diagonal else matmul(frame.basis, position))

    def step(run: _Run) -> _Run:
        progress = run.progress
        evaluate = _batch(rows, problem, schedule, progress.steps, first_step, share)
        differentiable = _with_gradient(evaluate)

        def objective(position: Array) -> Array:
            return (differentiable(problem.clip(located(position))) / frame.unit).astype(float)

        if reuses_gradient:
            value, gradient = optax.value_and_grad_from_state(objective)(
                run.position, state=run.memory
            )
        else:
            value, gradient = jax.value_and_grad(objective)(run.position)
        updates, memory = optimizer.update(
            gradient, run.memory, run.position, value=value, grad=gradient, value_fn=objective
        )
        failed = False
        if searches_line and schedule.batch_size is None:
            # A search that finds no lower cost, as at a kink, still returns its last trial. A
            # slight rise helps it off the kink, but a large one would throw the fit away.
            rise = optax.tree_utils.tree_get(memory, "value") - value
            failed = rise > 0.01 * jnp.abs(value)
        position = run.position + jnp.where(failed, 0, updates)
        theta = problem.clip(located(position))
        outside = theta != located(position)
        if diagonal:
            position = jnp.where(outside, (theta - anchor) / frame.basis, position)

        cost, offset = value * frame.unit, _offset(frame, gradient)
        arrived = (
            (offset <= frame.small) & (schedule.batch_size is None) & (progress.steps > first_step)
        )
        measures = jnp.stack([cost, offset])
        idle = jnp.where(jnp.any(measures < run.best), 0, run.idle + 1)
        # Read only after the write, or XLA copies the whole history at every step.
        history = progress.history.at[progress.steps].set(cost.astype(theta.dtype))
        rise = (cost - history[0]) / jnp.abs(history[0])
        steps = progress.steps + 1
        still_rising = (
            (rise > 10) & (cost > history[progress.steps - 1]) & (steps >= schedule.max_steps)
        )
        diverged = ~jnp.isfinite(cost + jnp.sum(theta)) | (rise > 1e12) | still_rising
        advanced = Progress(
            theta=jnp.where(arrived | diverged, progress.theta, theta),
            steps=jnp.where(arrived, progress.steps, steps),
            history=history,
            path=None if progress.path is None else progress.path.at[steps].set(theta),
            diverged=diverged,
        )
        stops = arrived | diverged | (steps >= last_step)
        if searches_line and schedule.batch_size is None:
            # A line search's memory is no use once a bound bends the path.
            stops |= failed | (idle >= 4) | jnp.any(outside)
        return _Run(advanced, position, memory, jnp.minimum(measures, run.best), idle, ~stops)

    return lax.while_loop(lambda run: run.running, step, run)


def _offset(frame: Frame, gradient: Array) -> Array:
    """The offset, from the gradient in the optimiser's coordinates."""
    if frame.basis.ndim == 2:
        return norm(gradient) * jnp.sqrt(frame.unit) / 2
    gradient = gradient * frame.unit / frame.basis
    return norm(gradient) if frame.gauge is None else norm(matmul(frame.gauge.T, gradient)) / 2


def _batch(
    rows: RandomAccess,
    problem: Problem,
    schedule: Schedule,
    step: Array,
    first_step: Array,
    share: Any,
) -> Evaluate:
    """The cost that this step descends, scaled to all the rows."""
    size = schedule.batch_size
    if size is None:
        return lambda theta: cost_and_gradient(rows, problem, theta)
    count = rows.length
    within = (step - first_step) % -(-count // size)
    # The last batch of an epoch wraps round, so that every batch weighs the same.
    places = (within * size + jnp.arange(size)) % count
    block = rows.take(shuffled(places, count, schedule.seed, epoch=step - within))

    def evaluate(theta: Array) -> tuple[Array, Array]:
        cost, gradient = _block_gradient(block, problem, theta)
        factor = jnp.asarray(share * (schedule.rows / size), theta.dtype)
        return _penalized(problem, theta, cost * factor, gradient * factor)

    return evaluate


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
