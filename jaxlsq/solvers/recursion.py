"""Recursive least squares in square-root form: discount the triangle, then merge in new rows.

A basis is placed on the weighted mean and spread of x. When those drift, the triangle is carried
to a new basis by a triangular matrix, so it stays as well conditioned as a batch fit's.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import epsilon, matmul, matvec
from jaxlsq.linalg.triangle import Factor, Route, column_norms, nonzero
from jaxlsq.models.base import as_matrix
from jaxlsq.models.polynomial_model import Chebyshev
from jaxlsq.problem.block import Block, per_row
from jaxlsq.problem.moments import Moments, moments
from jaxlsq.problem.problem import Problem, Tally
from jaxlsq.solvers.rows import Rows

# Each change of basis rounds, so x may drift by this share of its spread before the next.
_DRIFT = 0.1
_LANES = 64
_LARGEST_FUSED = 8


class Memory(NamedTuple):
    weighted: Factor
    unweighted: Factor  # for the RMSE
    y: Moments
    x: Moments | None
    place: Any  # of the basis: each variable's centre, above its half-width

    @staticmethod
    def blank(problem: Problem, y: Any) -> "Memory":
        """`y` is one row of real values."""
        size = len(problem.form.layout.free) + 1
        # NumPy's, so that a blank memory made inside a transformation holds no tracer.
        zeros: Any = functools.partial(np.zeros, dtype=y.dtype)
        empty = Factor(zeros((size, size)))
        memory = Memory(empty, empty, Moments(*[zeros(y.shape)] * 4), None, None)
        if problem.domain is None:
            return memory
        count = problem.domain.shape[-1]
        return memory._replace(x=Moments(*zeros((4, count))), place=zeros((2, count)))


def placed(problem: Problem, place: Any) -> Problem:
    """The problem with its basis there."""
    if place is None:
        return problem
    if not isinstance(problem.form.basis, Chebyshev):
        return problem._replace(domain=place[0])
    return problem._replace(domain=jnp.stack([place[0], 1 / nonzero(place[1])]))


def absorbed(rows: Rows, problem: Problem, memory: Memory, discount: Array) -> Memory:
    """The memory with its weights multiplied by `discount`, and these rows added."""
    x = None if memory.x is None else rows.reduce(_x_moments)
    memory = _aged(problem, memory, discount, x)
    return _merged(memory, *rows.reduce(_factors, problem, memory.place))


def estimates(block: Block, problem: Problem, memory: Memory, forgetting: Array) -> Array:
    """The parameters after each row; NaN until the rows determine them all.

    The rows are cut into lanes. One pass in blocks finds the memory at the start of each, and
    then all advance together, which spreads the cost of a step over many rows.
    """
    size, count = len(memory.weighted.matrix) - 1, len(block.y)
    lanes = math.gcd(count, _LANES)
    length, seen = count // lanes, jnp.sum(memory.y.count) + count
    block = jax.tree.map(lambda leaf: leaf.reshape(lanes, length, *leaf.shape[1:]), block)

    def aged(memory: Memory, rows: Block, discount: Array) -> Memory:
        return _aged(problem, memory, discount, None if memory.x is None else _x_moments(rows))

    def skip(memory: Memory, lane: Block) -> tuple[Memory, Memory]:
        fading = jnp.sqrt(forgetting) ** jnp.arange(length, dtype=lane.y.dtype)[::-1]
        lane = lane._replace(weight=lane.weight * per_row(fading, lane.weight))
        later = aged(memory, lane, forgetting**length)
        return _merged(later, *_factors(lane, problem, later.place)), memory

    def step(memory: Memory, row: Block) -> tuple[Memory, Array]:
        row = jax.tree.map(lambda leaf: leaf[None], row)
        memory = aged(memory, row, forgetting)
        here, matrix = placed(problem, memory.place), memory.weighted.matrix
        added, _ = here.local_rows(row, jnp.zeros(size, matrix.dtype))
        matrix, _ = lax.scan(lambda *pair: (_rotated_in(*pair), None), matrix, added.T)
        theta, to_user = _back_substituted(matrix), here.to_user()
        values = theta if to_user is None else matvec(twofold.rounded(to_user), theta)
        undetermined = jnp.any(_lost(matrix, seen)[:size])
        return memory._replace(weighted=Factor(matrix)), jnp.where(undetermined, jnp.nan, values)

    _, starts = lax.scan(skip, memory, block)
    return jax.vmap(functools.partial(lax.scan, step))(starts, block)[1].reshape(count, size)


# These two do for one row what `Factor.merge` and `solve_upper` do. Those call LAPACK once for each
# lane, where these are plain arithmetic across the lanes.
def _rotated_in(matrix: Array, row: Array) -> Array:
    def rotate(row: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        upper, at = pair
        length = jnp.sqrt(upper[at] ** 2 + row[at] ** 2)
        cosine, sine = (
            jnp.where(length > 0, upper[at] / nonzero(length), 1),
            row[at] / nonzero(length),
        )
        rest = jnp.where(jnp.arange(len(row)) > at, cosine * row - sine * upper, 0)
        return rest, cosine * upper + sine * row

    return lax.scan(rotate, row, (matrix, jnp.arange(len(row))))[1]


def _back_substituted(matrix: Array) -> Array:
    def solve(theta: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        row, at = pair
        value = (row[-1] - matvec(row[:-1], theta)) / row[at]
        return jnp.where(places == at, value, theta), None

    places = jnp.arange(len(matrix) - 1)
    return lax.scan(solve, jnp.zeros_like(matrix[0, 1:]), (matrix[:-1], places), reverse=True)[0]


@dataclasses.dataclass(frozen=True)
class Remembered:
    """Rows that are already reduced, for the closed form's one pass."""

    memory: Memory

    def reduce(self, function: Callable[..., Any], *args: Any) -> tuple[Tally, Moments, None]:
        matrix, y = self.memory.weighted.matrix, self.memory.y
        lost = jnp.diag(_lost(matrix, jnp.sum(y.count)).at[-1].set(False))
        return Tally(Factor(jnp.where(lost, 0, matrix)), jnp.sum(matrix[:, -1] ** 2)), y, None


def _lost(factor: Array, count: Array) -> Array:
    """The pivots that are no more than the rounding of so many merges."""
    noise = epsilon(factor) * (32 + jnp.sqrt(count))
    return jnp.abs(jnp.diagonal(factor)) <= noise * column_norms(factor)


def _x_moments(block: Block) -> Moments:
    return moments(Block(None, as_matrix(block.x), block.weight))


def _factors(block: Block, problem: Problem, place: Any) -> tuple[Any, Any, Moments]:
    problem, zeros = placed(problem, place), jnp.zeros(len(problem.form.layout.free), block.y.dtype)
    blocks = (block, block._replace(weight=jnp.sign(block.weight)))
    weighted, unweighted = (problem.tally(part, zeros, Route.QR).reduced for part in blocks)
    return weighted, unweighted, moments(block)


@jax.jit
def _merged(memory: Memory, weighted: Factor, unweighted: Factor, y: Moments) -> Memory:
    return memory._replace(
        weighted=memory.weighted.merge(weighted),
        unweighted=memory.unweighted.merge(unweighted),
        y=memory.y.merge(y),
    )


@jax.jit
def _aged(problem: Problem, memory: Memory, discount: Array, x: Moments | None) -> Memory:
    """Discounted, and in a basis that suits its own x together with the new."""

    def faded(sums: Moments) -> Moments:
        return sums._replace(weight=sums.weight * discount, spread=sums.spread * discount)

    weighted = Factor(memory.weighted.matrix * jnp.sqrt(discount))
    memory = memory._replace(weighted=weighted, y=faded(memory.y))
    if memory.x is None or x is None:
        return memory
    x = faded(memory.x).merge(x)
    # Evenly spread values end this many standard deviations from their mean.
    width = math.sqrt(3) * jnp.sqrt(lax.stop_gradient(x.spread / nonzero(x.weight)))
    place = jnp.stack([lax.stop_gradient(x.mean), width])

    def moved(*factors: Factor) -> tuple[Any, ...]:
        change = _change_of_basis(problem.form.basis, memory.place, place)
        change = jax.scipy.linalg.block_diag(change, jnp.ones((1, 1), change.dtype))
        return place, *(Factor(_product(factor.matrix, change)) for factor in factors)

    drifted = jnp.any(jnp.abs(place - memory.place) > _DRIFT * width)
    place, weighted, unweighted = lax.cond(
        drifted, moved, lambda *factors: (memory.place, *factors), weighted, memory.unweighted
    )
    return Memory(weighted, unweighted, memory.y, x, place)


def _product(a: Array, b: Array) -> Array:
    """Tracking multiplies at every row of every lane, where a small `matmul` would not fuse."""
    if len(b) > _LARGEST_FUSED:
        return matmul(a, b)
    return functools.reduce(jnp.add, (a[:, k, None] * b[k] for k in range(len(b))))


def _change_of_basis(basis: Any, old: Array, new: Array) -> Array:
    """Each column holds a function of the new basis as a sum of the old ones."""
    if not isinstance(basis, Chebyshev):
        return twofold.rounded(basis.matrix(new[0] - old[0]))
    exponents = np.array(basis.exponents)
    # An old half-width of zero is right too: all the old rows then lie at the centre.
    slopes, shifts = jnp.stack([old[1], old[0] - new[0]]) / nonzero(new[1])
    tables = [
        _substituted(slope, shift, int(powers.max()))[powers][:, powers].T
        for slope, shift, powers in zip(slopes, shifts, exponents.T, strict=True)
    ]
    return jnp.prod(jnp.stack(tables), axis=0)


def _substituted(slope: Array, shift: Array, degree: int) -> Array:
    """Row k holds the Chebyshev coefficients of `T_k(slope * t + shift)`."""
    eye = np.eye(degree + 1, dtype=slope.dtype)
    times_t = (np.eye(degree + 1, k=1) + np.eye(degree + 1, k=-1)) / 2
    times_t[1:2, 0] = 1
    argument = slope * times_t.astype(slope.dtype) + shift * eye

    def following(pair: tuple[Array, Array], _: None) -> tuple[Any, Array]:
        return (pair[1], 2 * matvec(argument, pair[1]) - pair[0]), pair[0]

    return lax.scan(following, (jnp.asarray(eye[0]), argument[:, 0]), length=degree + 1)[1]
