"""A seeded permutation that is computed entry by entry, since sorting is slow under XLA.

Each round is a bijection on the integers below a power of two. A result that is out of range is
mixed again until it is not (cycle walking), which leaves a bijection on the range itself.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROUNDS = 6


def shuffled(places: Array, count: Array, seed: int, epoch: Array) -> Array:
    """The entries at these places of a permutation of `range(count)`, a new one for each epoch."""
    count = count.astype(jnp.uint32)
    bits = jnp.maximum(32 - lax.clz(count - 1), 2)
    mask, half = (1 << bits) - 1, bits // 2
    salts = np.random.default_rng(seed).integers(1 << 32, size=_ROUNDS, dtype=np.uint32)
    keys = salts + epoch.astype(jnp.uint32)
    for _ in range(2):
        keys = (keys ^ (keys >> 16)) * np.uint32(0x9E3779B1)

    def mixed(values: Array) -> Array:
        for key in keys:
            values = (values * (key >> 7 | 1) + (key ^ key >> 16)) & mask
            values ^= values >> half
        return values

    def walked(values: Array) -> Array:
        return jnp.where(values >= count, mixed(values), values)

    first = mixed(places.astype(jnp.uint32))
    return lax.while_loop(lambda values: jnp.any(values >= count), walked, first).astype(jnp.int32)
