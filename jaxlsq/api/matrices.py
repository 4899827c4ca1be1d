"""`lstsq`: least squares on a plain matrix."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.api.inputs.arrays import as_array, floating
from jaxlsq.api.inputs.job import rows_of
from jaxlsq.api.inputs.options import CLOSED_FORMS
from jaxlsq.api.inputs.source import Source
from jaxlsq.api.inputs.values import choices
from jaxlsq.api.strategy import closed_form
from jaxlsq.errors import FitError, InputError
from jaxlsq.execution.plan import plan
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.execution.run import run
from jaxlsq.linalg.dense import epsilon, matmul
from jaxlsq.problem.block import as_real, namespace
from jaxlsq.problem.matrix import MatrixProblem
from jaxlsq.report.messages import ILL_CONDITIONED
from jaxlsq.solvers.implicit import Differentiable
from jaxlsq.solvers.rows import Rows
from jaxlsq.solvers.solution import Solution, Status


class LstsqResult(NamedTuple):
    solution: Any
    rss: Any
    rank: Any
    singular_values: Any


class _Outcome(NamedTuple):
    theta: Array
    cost: Array
    rank: Array
    singular_values: Array
    condition: Array
    status: Array
    n_rows: Array


def lstsq(a: Any, b: Any, *, method: str = "auto", dtype: Any = None) -> LstsqResult:
    """The x that minimises `|a @ x - b|`; the shortest one, where there are several.

    `b` is a vector, or has a column for each right-hand side. Unlike NumPy's, the rank does not
    depend on the units of a's columns, and `rss` is always given. Rows with NaN are left out.
    """
    if method not in ("auto", *CLOSED_FORMS):
        raise InputError(f"Unknown method {method!r}. {choices(method, ('auto', *CLOSED_FORMS))}")
    a, b = as_array(a, "a"), as_array(b, "b")
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise InputError(
            f"a must be 2-D and b 1-D or 2-D, but their shapes are {a.shape} and {b.shape}."
        )
    if len(a) != len(b):
        raise InputError(f"b has {len(b)} rows but a has {len(a)}. Pass one b for each row of a.")
    if not a.size or not b.size:
        raise InputError("a or b is empty: there is nothing to solve.")
    with working_precision(dtype) as working:
        if "c" not in (a.dtype.kind, b.dtype.kind):
            return _real(a, b, method, working)
        # A complex system is a real one of twice the size, with every singular value twice.
        xp, a, b = namespace(a, b), floating(a, working).conj(), floating(b, working)
        with np.errstate(invalid="ignore"):  # an infinity is refused below
            embedded = as_real(xp.concatenate([a, 1j * a]))
        x, rss, rank, singular = _real(embedded, xp.concatenate([b.real, b.imag]), method, working)
        return LstsqResult(x[::2] + 1j * x[1::2], rss, rank // 2, singular[::2])


def _real(a: Any, b: Any, method: str, dtype: np.dtype) -> LstsqResult:
    source = Source(a, b, None, None, dtype, names=("a", "b"))
    (count, size), sides = a.shape, b.size // len(b)
    if size > max(2 * count, 256) and method != "normal":
        outcome = run(_very_wide, source.load())
    else:
        source.keep_x = is_traced()  # patching a matrix that may be sound would copy it
        rows = rows_of(source, plan(count, size + sides), is_traced())

        def attempt(solver: Any, theta: Any, rows: Any) -> _Outcome:
            solver = Differentiable(solver) if is_traced() else solver
            return run(_Solving(solver, MatrixProblem(source.keep_x)), rows, theta)

        outcome, _ = closed_form(
            attempt, rows, source, np.zeros((size, sides), dtype), method, True
        )
    if not is_traced():
        if outcome.n_rows == 0:
            raise InputError("No rows are left to solve: every one has a NaN.")
        if int(outcome.status) != Status.CONVERGED:
            overflow = "The squares of a or b overflow. Rescale them."
            raise FitError(
                ILL_CONDITIONED if outcome.status == Status.ILL_CONDITIONED else overflow
            )
    x, rss = outcome.theta.reshape(size, *b.shape[1:]), outcome.cost.reshape(b.shape[1:])[()]
    return LstsqResult(x, rss, outcome.rank, outcome.singular_values[: min(count, size)])


@dataclasses.dataclass(frozen=True)
class _Solving:
    solver: Any
    problem: MatrixProblem

    def __call__(self, rows: Rows, theta: Array) -> _Outcome:
        return _outcome(self.solver(rows, self.problem, theta))


@jax.jit
def _outcome(solution: Solution) -> _Outcome:
    inverse = solution.inverse
    assert inverse is not None
    factor = jax.lax.stop_gradient(jnp.nan_to_num(inverse.factor))
    singular = jnp.linalg.svd(factor, compute_uv=False)
    count = jnp.max(solution.moments.count)
    return _Outcome(
        solution.theta,
        solution.cost,
        inverse.rank,
        singular,
        inverse.condition,
        solution.status,
        count,
    )


def _very_wide(block: Any) -> _Outcome:
    """The triangle would be far larger than the matrix, so this factors the matrix itself."""
    weight = jnp.ones((len(block.x), 1)) if block.weight is None else block.weight[:, None]
    a, b = block.x * weight, block.y.reshape(len(weight), -1) * weight
    singular = jnp.linalg.svd(jax.lax.stop_gradient(a), compute_uv=False)
    tolerance = epsilon(a) * (32 + a.shape[1] ** 0.5)
    x = matmul(jnp.linalg.pinv(a, rtol=tolerance), b)
    rss, rank = (
        jnp.sum((b - matmul(a, x)) ** 2, axis=0),
        jnp.sum(singular > tolerance * singular[0]),
    )
    return _Outcome(x, rss, rank, singular, singular[0], jnp.int32(Status.CONVERGED), weight.sum())
