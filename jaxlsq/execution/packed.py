"""A pytree of results as one array: fetching each of many buffers costs as much as a small fit."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Part = tuple[int, int, tuple[int, ...], np.dtype | None]  # start, end, shape, any other type


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    values: Any  # any leading axes, then every leaf's entries end to end
    tree: Any = dataclasses.field(metadata={"static": True})
    parts: tuple[Part, ...] = dataclasses.field(metadata={"static": True})

    @staticmethod
    def of(results: Any) -> "Packed":
        leaves, tree = jax.tree.flatten(results)
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        ends = np.cumsum([leaf.size for leaf in leaves]).tolist()
        values = jnp.concatenate([leaf.astype(float).ravel() for leaf in leaves])
        parts = tuple(
            (end - leaf.size, end, leaf.shape, None if leaf.dtype == values.dtype else leaf.dtype)
            for leaf, end in zip(leaves, ends, strict=True)
        )
        return Packed(values, tree, parts)

    def holding(self, values: Any) -> "Packed":
        return Packed(values, self.tree, self.parts)

    def fetched(self) -> "Packed":
        return self.holding(np.asarray(self.values))

    def unpacked(self) -> Any:
        """NumPy's floating-point leaves are views, and those without axes are scalars."""
        values, leading, leaves = self.values, self.values.shape[:-1], []
        for at, end, shape, dtype in self.parts:
            if shape or leading or not isinstance(values, np.ndarray):
                leaf = values[..., at:end].reshape(leading + shape)
                leaves.append(leaf if dtype is None else leaf.astype(dtype))
            else:
                leaves.append(values[at] if dtype is None else dtype.type(values[at]))
        return self.tree.unflatten(leaves)
