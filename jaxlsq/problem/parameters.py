"""The map between named parameters, each any pytree, and the flat vector that solvers move."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    trees: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]  # of every leaf, in the order of `names`
    fixed: frozenset[str] = frozenset()

    @staticmethod
    def of(templates: Mapping[str, Any], fixed: frozenset[str] = frozenset()) -> "Layout":
        flat = [jax.tree.flatten(template) for template in templates.values()]
        shapes = tuple(np.shape(leaf) for leaves, _ in flat for leaf in leaves)
        return Layout(tuple(templates), tuple(tree for _, tree in flat), shapes, fixed)

    @functools.cached_property
    def owners(self) -> tuple[str, ...]:
        """The name that each leaf belongs to."""
        pairs = zip(self.names, self.trees, strict=True)
        return tuple(name for name, tree in pairs for _ in range(tree.num_leaves))

    @functools.cached_property
    def all_scalar(self) -> bool:
        return all(tree == jax.tree.structure(0) for tree in self.trees) and not any(self.shapes)

    @functools.cached_property
    def free_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.fixed)

    @functools.cached_property
    def free_leaves(self) -> tuple[int, ...]:
        return tuple(leaf for leaf, name in enumerate(self.owners) if name not in self.fixed)

    @functools.cached_property
    def leaf_of_entry(self) -> np.ndarray:
        """For each entry of the full vector (fixed parameters included), its leaf."""
        return np.repeat(np.arange(len(self.shapes)), [math.prod(shape) for shape in self.shapes])

    @functools.cached_property
    def free(self) -> np.ndarray:
        """Where the solver's entries sit in the full vector."""
        return np.flatnonzero(np.isin(self.leaf_of_entry, self.free_leaves))

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """A name for each entry of the full vector, such as `coef[2]`."""
        paths = [
            jax.tree_util.keystr(path)
            for tree in self.trees
            for path, _ in jax.tree.leaves_with_path(tree.unflatten(range(tree.num_leaves)))
        ]
        return tuple(
            name + path + (str(list(index)) if index else "")
            for name, path, shape in zip(self.owners, paths, self.shapes, strict=True)
            for index in np.ndindex(shape)
        )

    def mask(self, leaves: Sequence[int]) -> np.ndarray:
        """Which of the solver's entries belong to these leaves."""
        chosen = np.zeros(len(self.shapes), bool)
        chosen[list(leaves)] = True
        return chosen[self.leaf_of_entry[self.free]]

    def split(self, vector: Any, leaves: Sequence[int] | None = None) -> list[Any]:
        """Cut the last axis of a vector into these leaves (by default, all)."""
        parts, at = [], 0
        for leaf in range(len(self.shapes)) if leaves is None else leaves:
            shape = self.shapes[leaf]
            size = math.prod(shape)
            part = vector[..., at : at + size].reshape(vector.shape[:-1] + shape)
            parts.append(part[()] if isinstance(part, np.ndarray) else part)
            at += size
        return parts

    def named(self, leaves: Sequence[Any]) -> dict[str, Any]:
        remaining = iter(leaves)
        return {
            name: tree.unflatten([next(remaining) for _ in range(tree.num_leaves)])
            for name, tree in zip(self.names, self.trees, strict=True)
        }

    def names_of(self, chosen: np.ndarray) -> tuple[str, ...]:
        """The parameters that own any of the solver's entries marked here."""
        leaves = self.leaf_of_entry[self.free][chosen]
        return tuple(dict.fromkeys(self.owners[leaf] for leaf in leaves))
