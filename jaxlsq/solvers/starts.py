"""Finding a start: a seeded search over the nonlinear parameters that were given none.

Each round redraws a few parameters of the best point so far, many times over, scores every draw
with the linear parameters projected out, and refines the best of each group by trust region.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.linalg.dense import epsilon, in_lockstep
from jaxlsq.linalg.fences import is_one_fit_on_cpu
from jaxlsq.problem.block import Block, any_in_row
from jaxlsq.problem.magnitudes import Roles, read_roles
from jaxlsq.problem.problem import Problem
from jaxlsq.solvers.draws import aliased, draw
from jaxlsq.solvers.projection import project
from jaxlsq.solvers.rows import Rows, block_cost, y_moments
from jaxlsq.solvers.trust_region import TrustRegion

_DRAWS_IN_GROUP = 48
_MOST_ROUNDS = 24


class _State(NamedTuple):
    theta: Array
    cost: Array
    rounds: Array
    idle: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Search:
    wanted: tuple[int, ...]  # entries of theta that have no start
    most_cycles: int  # that the full data could resolve

    def __call__(self, rows: Rows, block: Block, problem: Problem, theta: Array) -> Array:
        """`block` holds the same rows as `rows`, all at once."""
        form = problem.form
        searched = np.array([entry for entry in self.wanted if not form.linear[entry]], int)
        if not len(searched):
            return _scored(rows, problem, theta)[0]
        roles = self._roles(block, problem, theta)
        masks = _groups(problem, searched)
        shape = (masks.shape[1], _DRAWS_IN_GROUP, len(searched))
        refiner = TrustRegion(
            max_steps=40, tolerance=1e-5, projected=bool(form.linear_leaves), keeps_history=False
        )
        exact = (1e2 * epsilon(theta)) ** 2 * y_moments(rows).squares

        def handicapped(points: Array, costs: Array) -> Array:
            """Of frequencies that fit equally well, the lowest must win."""
            for column in roles.frequencies:
                high = aliased(roles, column, points[..., self.wanted[column]], self.most_cycles)
                costs = jnp.where(high, 1.05 * costs + 2 * exact, costs)
            return costs

        def one_round(state: _State) -> _State:
            misfit = _misfit(block, problem, state)
            columns = [self.wanted.index(entry) for entry in searched]
            bounds = None if problem.bounds is None else problem.bounds[:, searched]
            drawn = draw(
                _uniform(state.rounds, shape, theta),
                roles,
                columns,
                misfit,
                bounds,
                self.most_cycles,
            )
            redrawn = jnp.asarray(masks)[state.rounds % len(masks)] | ~jnp.isfinite(state.cost)
            values = jnp.where(redrawn[:, None], drawn, state.theta[searched])
            # Parameters that were given a start go back to it, so that terms keep their labels.
            candidates = (
                jnp.broadcast_to(theta, (*shape[:2], len(theta))).at[..., searched].set(values)
            )

            def best_of(group: Array) -> tuple[Array, Array]:
                points, costs = _each_scored(rows, block, problem, group)
                return refiner.improve(
                    rows, problem, points[jnp.argmin(handicapped(points, costs))]
                )

            points, costs = lax.map(best_of, candidates)
            costs = handicapped(points, costs)
            # The first of equals, since later ones differ only by rounding.
            best = jnp.argmax(costs <= jnp.min(costs) * (1 + 1e-7))
            better = costs[best] < state.cost * (1 - 1e-7)
            return _State(
                theta=jnp.where(better, points[best], state.theta),
                cost=jnp.where(better, costs[best], state.cost),
                rounds=state.rounds + 1,
                idle=jnp.where(costs[best] < state.cost * (1 - 1e-3), 0, state.idle + 1),
            )

        def running(state: _State) -> Array:
            patience = min(len(searched), 4)
            return (state.idle < patience) & (state.rounds < _MOST_ROUNDS) & (state.cost > exact)

        start = _State(theta, jnp.full((), jnp.inf, theta.dtype), jnp.int32(0), jnp.int32(0))
        found = lax.while_loop(running, one_round, start)
        phases = [self.wanted[column] for column in sorted(roles.phases)]
        return _conventional(rows, problem, found, searched, phases, exact)

    def _roles(self, block: Block, problem: Problem, theta: Array) -> Roles:
        layout = problem.form.layout
        leaf_of = layout.leaf_of_entry[layout.free]

        def model(*scalars: Array) -> Array:
            leaves = problem.leaves(theta)
            for entry, scalar in zip(self.wanted, scalars, strict=True):
                leaves[leaf_of[entry]] = jnp.broadcast_to(scalar, layout.shapes[leaf_of[entry]])
            return problem.predict_from(leaves, block.x)

        return read_roles(model, len(self.wanted), block.y)


def _uniform(rounds: Array, shape: tuple[int, ...], like: Array) -> Array:
    """Uniform numbers for a round, by shifting fixed ones: `jax.random` is slow to compile."""
    base, shift = np.random.default_rng(0).random((2, 5, *shape)).astype(like.dtype)
    return (base + rounds.astype(like.dtype) * shift) % 1


def _scored(rows: Rows, problem: Problem, theta: Array) -> tuple[Array, Array]:
    if problem.form.linear_leaves:
        theta, cost = project(rows, problem, theta)
    else:
        cost = rows.reduce(block_cost, problem, theta) + problem.penalty(theta)
    return theta, jnp.where(jnp.isnan(cost), jnp.inf, cost)


def _each_scored(rows: Rows, block: Block, problem: Problem, points: Array) -> tuple[Array, Array]:
    scored = functools.partial(_scored, rows, problem)
    if block.y.size > 512 or problem.form.linear.sum() > 3 or not is_one_fit_on_cpu():
        return lax.map(scored, points)
    # One such point takes less time than starting its kernels does.
    with in_lockstep(True):
        return jax.vmap(scored)(points)


def _misfit(block: Block, problem: Problem, state: _State) -> Array:
    """What each row leaves unexplained; before any fit, its distance from the mean."""
    used = any_in_row(block.weight != 0)
    y = block.y.reshape(len(used), -1)[:, 0]
    centred = y - jnp.sum(y * used) / jnp.sum(used)
    residuals = problem.residuals(block, state.theta).reshape(len(used), -1)[:, 0]
    return jnp.where(used, jnp.where(jnp.isfinite(state.cost), residuals, centred), 0)


def _groups(problem: Problem, searched: np.ndarray) -> np.ndarray:
    """Which parameters each group redraws: (rounds, groups, parameters).

    A group takes one or two whole terms of the model, or one parameter, or everything.
    """
    count = len(searched)
    terms = problem.form.coupled[np.ix_(searched, searched)] | np.eye(count, dtype=bool)
    random = np.random.default_rng(0)
    shape = (_MOST_ROUNDS, min(4 * count, 16))
    kind = (np.arange(shape[1]) % 8)[:, None]
    first, second = random.integers(count, size=(2, *shape))
    masks = np.where(kind == 3, np.eye(count, dtype=bool)[first], terms[first])
    return masks | (terms[second] & (kind >= 5)) | (kind == 1)


def _conventional(
    rows: Rows,
    problem: Problem,
    found: _State,
    searched: np.ndarray,
    phases: list[int],
    exact: Array,
) -> Array:
    """Among equivalent points prefer positive widths and amplitudes, and phases near zero."""
    units = np.eye(len(found.theta), dtype=bool)
    phases = [entry for entry in phases if entry in searched]
    # Each variant is (entries, kind): 0 drops a sign, 1 wraps a phase, 2 turns it half a cycle.
    entries = np.concatenate(
        [units[[e for e in searched if e not in phases]], units[phases], units[phases]]
    )
    kinds = np.repeat([0, 1, 2], [len(searched) - len(phases), len(phases), len(phases)])
    signed = ~units[phases].any(axis=0)

    def tried(theta: Array, variant: tuple[Any, Any]) -> tuple[Array, None]:
        chosen, kind = variant
        wrapped = (theta + jnp.pi * kind) % (2 * jnp.pi) - jnp.pi
        changed = problem.clip(
            jnp.where(chosen, jnp.where(kind == 0, jnp.abs(theta), wrapped), theta)
        )
        changed, cost = _scored(rows, problem, changed)
        no_worse = jnp.sum(signed & (changed < 0)) <= jnp.sum(signed & (theta < 0))
        keep = (cost <= found.cost * (1 + 1e-7) + exact) & (no_worse | (kind == 0))
        return jnp.where(keep, changed, theta), None

    return lax.scan(tried, found.theta, (entries, kinds))[0]
