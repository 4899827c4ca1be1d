"""A fitting problem, and what one block of rows contributes to it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlsq.linalg import twofold
from jaxlsq.linalg.dense import in_lockstep, matvec
from jaxlsq.linalg.fences import stored
from jaxlsq.linalg.gram import is_fused
from jaxlsq.linalg.triangle import Factor, Gram, Route, nonzero, reduce_columns
from jaxlsq.linalg.twofold import Twofold
from jaxlsq.problem.block import Block, per_row
from jaxlsq.problem.derivatives import value_and_jacobian
from jaxlsq.problem.linearity import Terms, linear_subset
from jaxlsq.problem.losses import SQUARED, Loss
from jaxlsq.problem.noise import Autoregressive, Correlated, in_overlapping_pieces, is_long_series
from jaxlsq.problem.orthogonal import orthogonal_cost, straightened
from jaxlsq.problem.parameters import Layout
from jaxlsq.problem.trace import Program

_FEW = 512  # up to so many values in a block, it is compile time that counts


class Basis(Protocol):
    """Coordinates that a linear model is better conditioned in than in its own parameters."""

    def domain(self, x: Any) -> Any:
        """The numbers, read from a sample of x, that place the basis."""

    def matrix(self, domain: Array) -> Twofold:
        """The upper triangular map from those coordinates to the parameters."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    """All that is fixed when a program compiles. Build with `make_form`, to share equal ones."""

    program: Program  # (x, leaves, domain) -> prediction, of one row if `rowwise`
    rowwise: bool
    layout: Layout
    terms: Terms
    loss: Loss = SQUARED
    basis: Basis | None = None
    spared: tuple[str, ...] = ()  # from the ridge penalty
    smooth: bool = False  # known to have finite derivatives everywhere
    orthogonal: bool = False  # x has errors too, given as each block's `spread`

    @functools.cached_property
    def linear_leaves(self) -> tuple[int, ...]:
        if self.orthogonal:
            return ()
        return linear_subset(self.terms, self.layout.free_leaves)

    @functools.cached_property
    def linear(self) -> np.ndarray:
        return self.layout.mask(self.linear_leaves)

    @functools.cached_property
    def coupled(self) -> np.ndarray:
        """Which pairs of theta's entries act in one term of the model."""
        leaves = range(len(self.layout.shapes))
        pairs = np.array([[(a, b) in self.terms for b in leaves] for a in leaves])
        owner = self.layout.leaf_of_entry[self.layout.free]
        return pairs[np.ix_(owner, owner)]

    @property
    def is_linear(self) -> bool:
        return self.linear_leaves == self.layout.free_leaves

    def but(self, **changes: Any) -> "Form":
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return make_form(*(values | changes).values())


make_form = functools.lru_cache(maxsize=512)(Form)


class Tally(NamedTuple):
    reduced: Factor | Gram
    cost: Any


class Problem(NamedTuple):
    """`theta` is always the vector of free parameters, in the basis if there is one."""

    form: Form
    constants: list[Any]
    fixed: Any = None  # the fixed leaves, end to end
    domain: Any = None
    ridge: Any = None
    bounds: Any = None  # (2, free parameters)
    setting: Any = None  # of the loss
    noise: Correlated | Autoregressive | None = None  # needs all the rows in one block

    @property
    def is_linear(self) -> bool:
        return self.form.is_linear

    def with_loss(self, loss: Loss, setting: Any = None) -> "Problem":
        return self._replace(form=self.form.but(loss=loss), setting=setting)

    def clip(self, theta: Array) -> Array:
        if self.bounds is None:
            return theta
        lower, upper = self.bounds
        # Unlike jnp.clip, this leaves the whole gradient to a point that lies on a bound.
        return jnp.where(theta < lower, lower, jnp.where(theta > upper, upper, theta))

    def pressed(self, theta: Array, downhill: Array) -> Array:
        """The parameters on a bound that the cost pushes them against."""
        if self.bounds is None:
            return jnp.zeros(theta.shape, bool)
        lower, upper = self.bounds
        return ((theta <= lower) & (downhill <= 0)) | ((theta >= upper) & (downhill >= 0))

    def to_user(self) -> Twofold | None:
        return None if self.form.basis is None else self.form.basis.matrix(self.domain)

    def leaves(self, theta: Array) -> list[Array]:
        layout = self.form.layout
        free = layout.free_leaves
        held = [leaf for leaf in range(len(layout.shapes)) if leaf not in free]
        parts = dict(zip(free, layout.split(theta, free), strict=True))
        parts.update(zip(held, layout.split(self.fixed, held), strict=True))
        return [parts[leaf] for leaf in sorted(parts)]

    def predict(self, theta: Array, x: Any) -> Array:
        return self.predict_from(self.leaves(theta), x)

    def predict_from(self, leaves: list[Array], x: Any) -> Array:
        evaluate = functools.partial(self._evaluate, leaves, often=_are_many(x))
        return jax.vmap(evaluate)(x) if self.form.rowwise else evaluate(x)

    def linearize(
        self, theta: Array, x: Any, moved: Sequence[int] | None = None
    ) -> tuple[Array, list[Array]]:
        """The prediction, and the transposed Jacobian of each leaf in `moved` (by default, all)."""
        form, leaves = self.form, self.leaves(theta)
        chosen = {leaf: leaves[leaf] for leaf in moved or form.layout.free_leaves}
        outputs = form.program.closed.out_avals[0].size
        reverse = form.program.prefers_reverse(outputs <= sum(a.size for a in chosen.values()))
        often = _are_many(x)

        def at(x: Any) -> tuple[Array, Any]:
            def evaluate(changed: dict[int, Array]) -> Array:
                return self._evaluate([changed.get(*pair) for pair in enumerate(leaves)], x, often)

            return value_and_jacobian(evaluate, chosen, reverse=reverse, guarded=not form.smooth)

        prediction, columns = jax.vmap(at, out_axes=(0, 1))(x) if form.rowwise else at(x)
        return prediction, [columns[leaf] for leaf in chosen]

    def residuals(self, block: Block, theta: Array) -> Array:
        """Whitened, and zero on the rows left out."""
        block = self.ordinary(block, theta)
        return self.whiten(weigh(block, block.y - self.predict(theta, block.x)))

    def whiten(self, values: Array) -> Array:
        """Weighted values, with rows on the last axis, freed of their correlation."""
        return values if self.noise is None else self.noise.whiten(values)

    def cost(self, block: Block, theta: Array) -> Array:
        if self.form.orthogonal:
            return orthogonal_cost(self._row_model(theta, block), block, self._reverse_in_x)
        if self.noise is not None:
            return jnp.sum(self.residuals(block, theta) ** 2)
        return self._cost(block, self.predict(theta, block.x))

    def tally(
        self, block: Block, theta: Array, route: Route, moved: Sequence[int] | None = None
    ) -> Tally:
        def of_piece(rows: Block, fresh: Array) -> Tally:
            matrix = self.local_rows(rows, theta, moved)[0] * fresh
            return Tally(reduce_columns(matrix, route), jnp.sum(matrix[-1] ** 2))

        if self.form.rowwise and is_long_series(self.noise, block):
            return in_overlapping_pieces(of_piece, block)
        matrix, cost = self.local_rows(block, theta, moved, route is Route.NORMAL)
        reduced = reduce_columns(matrix, route)
        if route is Route.NORMAL and self.form.loss is SQUARED:
            cost = reduced.matrix[-1, -1]  # a sum of its own would evaluate the model again
        return Tally(reduced, cost)

    def products(self, block: Block, theta: Array) -> tuple[Array, Array]:
        """`J.T @ r` and `r @ r`."""
        matrix = jax.lax.optimization_barrier(self.local_rows(block, theta)[0])
        both = matvec(matrix, matrix[-1])
        return both[:-1], both[-1]

    def local_rows(
        self, block: Block, theta: Array, moved: Sequence[int] | None = None, for_gram: bool = False
    ) -> tuple[Array, Array]:
        """The transpose of the block's whitened `[J | r]`, and its cost."""
        block = self.ordinary(block, theta)
        prediction, columns = self.linearize(theta, block.x, moved)
        loss, weight = self.form.loss, per_row(block.weight, block.y)
        if loss is SQUARED:
            factor, target = weight, (block.y - prediction) * weight
        else:
            factor = jnp.sqrt(loss.curvature(prediction, block.y, weight, self.setting))
            target = loss.slope(prediction, block.y, weight, self.setting) / nonzero(factor)
        rows = [part * factor for part in columns] + [target[None]]
        if not self.form.rowwise:
            # Only here can an unused row hold NaN: screening patches the others.
            rows = [jnp.where(weight != 0, part, 0) for part in rows]
        fused = for_gram and self.form.rowwise and block.y.ndim == 1 and is_fused(len(rows))
        if not fused and block.y.size > _FEW and sum(map(len, rows)) == len(rows) <= 16:
            rows = stored(rows)  # or the model is evaluated while they are joined, one by one
        matrix = self.whiten(jnp.concatenate([part.reshape(len(part), -1) for part in rows]))
        cost = jnp.sum(matrix[-1] ** 2) if loss is SQUARED else self._cost(block, prediction)
        return matrix, cost

    def penalty_rows(self) -> Array:
        """The matrix whose product with `theta`, squared, is the ridge penalty."""
        layout = self.form.layout
        spared = layout.mask(
            [i for i, name in enumerate(layout.owners) if name in self.form.spared]
        )
        rows = jnp.diag(jnp.where(spared, 0, jnp.ones_like(self.ridge)))
        to_user = self.to_user()
        return rows if to_user is None else ~spared[:, None] * twofold.rounded(to_user)

    def penalty(self, theta: Array) -> Any:
        if self.ridge is None:
            return 0.0
        return self.ridge * jnp.sum(matvec(self.penalty_rows(), theta) ** 2)

    def penalized(self, tally: Tally, theta: Array, columns: Any = slice(None)) -> Tally:
        """The tally with the ridge penalty's rows added."""
        if self.ridge is None:
            return tally
        rows = jnp.sqrt(self.ridge) * self.penalty_rows()
        matrix = jnp.concatenate([rows.T[columns], -matvec(rows, theta)[None]])
        route = Route.NORMAL if isinstance(tally.reduced, Gram) else Route.QR
        reduced = tally.reduced.merge(reduce_columns(matrix, route))  # type: ignore[arg-type]
        return Tally(reduced, tally.cost + self.penalty(theta))

    def ordinary(self, block: Block, theta: Array) -> Block:
        """Rows with errors in y alone, which stand for these at `theta`."""
        if not self.form.orthogonal:
            return block
        return straightened(self._row_model(theta, block), block, self._reverse_in_x)

    def _row_model(self, theta: Array, block: Block) -> Any:
        evaluate = functools.partial(Problem._evaluate, often=_are_many(block.x))
        return jax.tree_util.Partial(evaluate, self, self.leaves(theta))

    @property
    def _reverse_in_x(self) -> bool:
        return self.form.program.prefers_reverse(True)

    def _evaluate(self, leaves: list[Array], x: Any, often: bool = False) -> Array:
        return self.form.program(self.constants, x, leaves, self.domain, often=often)

    def _cost(self, block: Block, prediction: Array) -> Array:
        weight = per_row(block.weight, block.y)
        if not self.form.rowwise:
            prediction = jnp.where(weight != 0, prediction, block.y)
        costs = self.form.loss.cost(prediction, block.y, weight, self.setting)
        # A sum with a logarithm inside it is not vectorised.
        return jnp.sum(costs if self.form.loss is SQUARED or costs.size <= _FEW else stored(costs))


def _are_many(x: Any) -> bool:
    return in_lockstep.value or any(leaf.size > _FEW for leaf in jax.tree.leaves(x))


def weigh(block: Block, values: Array) -> Array:
    weight = per_row(block.weight, values)
    return jnp.where(weight != 0, values * weight, 0)
