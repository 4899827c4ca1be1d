"""Errors that are correlated between rows. Each kind whitens rows; solvers never see it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlsq.linalg.fences import is_one_fit_on_cpu
from jaxlsq.linalg.triangle import merged
from jaxlsq.problem.block import Block, namespace

_PIECE = 1024


class Correlated(NamedTuple):
    """Any correlation between rows, as its lower Cholesky factor."""

    factor: Any

    def whiten(self, values: Array) -> Array:
        """Rows are on the last axis."""
        return jax.scipy.linalg.solve_triangular(self.factor.T, values.T, trans=1).T


class Autoregressive(NamedTuple):
    """Rows k apart have the correlation `rho**k`, whether or not those between are missing."""

    rho: Any
    # For each row, how far back the last one is that is used: zero for the first, and for rows that
    # are not used themselves. None if every row is.
    gap: Any = None

    def carried(self, count: int) -> Any:
        """Each row's correlation with its previous one."""
        if self.gap is None:
            return self.rho * (namespace(self.rho).arange(count) > 0)
        return (self.gap > 0) * self.rho ** (self.gap + (self.gap == 0))

    def previous(self, count: int) -> Any:
        rows = namespace(self.gap).arange(count, dtype=np.int32)
        return rows - (rows > 0 if self.gap is None else self.gap.astype(np.int32))

    def whiten(self, values: Array) -> Array:
        if self.gap is None:
            later = (values[..., 1:] - self.rho * values[..., :-1]) / jnp.sqrt(1 - self.rho**2)
            return jnp.concatenate([values[..., :1], later], axis=-1)
        carried, previous = self.carried(len(self.gap)), self.previous(len(self.gap))
        return (values - carried * values[..., previous]) / jnp.sqrt(1 - carried**2)


def is_long_series(noise: Any, block: Block) -> bool:
    """Whether to take these rows `in_overlapping_pieces`, which stay in the cache."""
    unbroken = isinstance(noise, Autoregressive) and noise.gap is None
    return unbroken and len(block.y) > 4 * _PIECE and is_one_fit_on_cpu()


def in_overlapping_pieces(function: Callable[[Block, Array], Any], block: Block) -> Any:
    """`function(rows, fresh)`, merged. Each piece starts with rows that are not fresh to it."""

    def piece(index: Array) -> Any:
        start = jnp.minimum(index * (_PIECE - 1), len(block.y) - _PIECE)
        rows = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, _PIECE), block)
        return function(rows, (start + jnp.arange(_PIECE) > index * (_PIECE - 1)) | (index == 0))

    return merged(piece, -(-(len(block.y) - 1) // (_PIECE - 1)))
