"""Sums over y alone: how many values count, how large they are and how they spread."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlsq.linalg.gram import totals
from jaxlsq.linalg.triangle import nonzero
from jaxlsq.problem.block import Block, per_row


class Moments(NamedTuple):
    """Each field has one entry for each output."""

    count: Array  # type: ignore[assignment]
    weight: Array
    mean: Array
    spread: Array  # the weighted sum of squares about the mean

    def merge(self, other: "Moments") -> "Moments":
        weight, shift = self.weight + other.weight, other.mean - self.mean
        share = other.weight / nonzero(weight)
        spread = self.spread + other.spread + shift**2 * self.weight * share
        return Moments(self.count + other.count, weight, self.mean + shift * share, spread)

    @property
    def squares_by_output(self) -> Array:
        """The weighted sum of squares about zero."""
        return self.spread + self.weight * self.mean**2

    @property
    def squares(self) -> Array:
        return jnp.sum(self.squares_by_output)


def moments(block: Block) -> Moments:
    weights = jnp.broadcast_to(per_row(block.weight, block.y) ** 2, block.y.shape)
    # About the first value, so that one pass loses nothing to a large offset.
    centred = block.y - block.y[0]
    terms = [jnp.sign(weights), weights, weights * centred, weights * centred**2]
    count, weight, first, second = totals(terms)
    shift = first / nonzero(weight)
    return Moments(count, weight, block.y[0] + shift, jnp.maximum(second - shift * first, 0))
