"""The caller's data, checked and served as blocks. Large arrays are never copied whole."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlsq.api.inputs.arrays import as_array, as_predictors, floating, leaf_names
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import is_traced
from jaxlsq.execution.sharded import devices_of, on_every_host
from jaxlsq.problem.block import (
    Block,
    any_in_row,
    as_real,
    missing_rows,
    namespace,
    per_row,
    screened,
)

_EVERYTHING = slice(None)


@functools.lru_cache(maxsize=16)
def sampled_rows(count: int, size: int) -> np.ndarray:
    """About evenly spaced, and jittered so that no period in the data is missed."""
    jitter = np.random.default_rng(0).random(size)
    return np.minimum(((np.arange(size) + jitter) * (count / size)).astype(np.intp), count - 1)


class Source:
    is_weighted_stream = False

    def __init__(
        self,
        x: Any,
        y: Any,
        sigma: Any,
        weights: Any,
        dtype: np.dtype,
        names: tuple[str, str] | None = None,
    ) -> None:
        if y is None:
            raise InputError("y is missing. Pass the values to fit as the third argument.")
        if sigma is not None and weights is not None:
            raise InputError("Pass sigma or weights, not both: weights are 1 / sigma**2.")
        self.dtype, self._names = dtype, names
        self.x, self.skipped = as_predictors(x)
        self.y = as_array(y, "y")
        if self.y.ndim == 0:
            raise InputError("y is a single number. Pass one y for each row of x.")
        if self.y.size == 0:
            raise InputError("y is empty: there are no rows to fit.")
        self.count = len(self.y)
        self.noise_name = "weights" if sigma is None else "sigma"
        self.noise = self._shaped_noise(weights if sigma is None else sigma)
        self.spread: Any = None
        self.keep_x = False
        self.is_whole = False  # its rows depend on each other, and cannot be sampled
        self.outcomes: tuple[float, float] | None = None  # the range that the loss allows y
        self._unread: dict[int, np.ndarray] = {}
        self._place: Callable[[int], str] = "row {}".format
        self._dropped: dict[int, int] = {}
        self._clean: set[tuple[int, int]] = set()

    def own_arrays(self, copies: Block | None) -> None:
        """Stop sharing memory with the caller. `copies` may hold these rows already, padded."""

        def own(leaf: Any, copy: Any = None) -> Any:
            if not isinstance(leaf, np.ndarray):
                return leaf
            alike = copy is not None and (copy.dtype, copy.shape[1:]) == (
                leaf.dtype,
                leaf.shape[1:],
            )
            return copy[: self.count] if alike else leaf.copy()

        if copies is not None and (0, self.count) in self._clean:
            self.x, self.y = jax.tree.map(own, (self.x, self.y), (copies.x, copies.y))
        else:
            self.x, self.y = jax.tree.map(own, (self.x, self.y))
        self.noise, self.spread = own(self.noise), jax.tree.map(own, self.spread)

    def restrict(self, x: Any, unread: dict[int, np.ndarray], rowwise: bool) -> None:
        """Keep only the x that the model uses; `unread` marks a matrix's unused columns."""
        self.x, self._unread, self.keep_x = x, unread, not rowwise
        if isinstance(x, dict):
            self.check_lengths()

    def like(self, x: Any, y: Any, noise: Any, place: Callable[[int], str]) -> "Source":
        """Other rows under the same rules. `place` says where a row is, for a message."""
        other = copy.copy(self)
        other.x, other.y, other.count, other._place = x, y, len(y), place
        other.noise, other._dropped, other._clean = other._shaped_noise(noise), {}, set()
        other._unread = {} if x is None else self._unread
        return other

    def check_lengths(self) -> None:
        for name, leaf in zip(leaf_names(self.x), jax.tree.leaves(self.x), strict=True):
            if leaf.ndim == 0 or len(leaf) != self.count:
                rows = f"has {len(leaf)}" if leaf.ndim else "is a single number"
                hint = " Its rows belong on its first axis." * (self.count in leaf.shape)
                raise InputError(
                    f"y has {self.count} rows but {name} {rows}. "
                    f"Pass one y for each row of x.{hint}"
                )

    def set_spread(self, x_sigma: Any) -> None:
        """A table's columns that `x_sigma` does not name are exact."""

        def like(value: Any, leaf: Any, name: str) -> Any:
            spread = as_array(value, "x_sigma")
            if spread.shape == leaf.shape[:1] != leaf.shape[1:]:
                spread = per_row(spread, leaf)
            elif spread.shape not in ((), leaf.shape, leaf.shape[1:]):
                raise InputError(f"x_sigma has shape {spread.shape} but {name} has {leaf.shape}.")
            return namespace(spread).broadcast_to(spread, leaf.shape)

        leaves, tree = jax.tree.flatten(self.x)
        values = [x_sigma] * len(leaves)
        if isinstance(x_sigma, Mapping):
            if unknown := [n for n in x_sigma if not isinstance(self.x, dict) or n not in self.x]:
                raise InputError(
                    f"x_sigma names {unknown[0]!r}, which is not a column of the model."
                )
            values = [x_sigma.get(name, 0.0) for name in self.x]
        elif isinstance(x_sigma, tuple) and len(x_sigma) == len(leaves) > 1:
            values = list(x_sigma)
        self.spread = tree.unflatten(map(like, values, leaves, leaf_names(self.x)))

    @property
    def arrays(self) -> tuple[Any, Any, Any, Any]:
        return self.x, self.y, self.noise, self.spread

    @property
    def devices(self) -> tuple[Any, ...]:
        return devices_of(self.arrays)

    @property
    def on_host(self) -> bool:
        return namespace(self.arrays) is np

    @property
    def n_dropped(self) -> Any:
        """Known once every row has been loaded."""
        counts = self._dropped.values()
        return sum(n if isinstance(n, jax.core.Tracer) else int(n) for n in counts)

    def load(self, rows: slice | np.ndarray = _EVERYTHING) -> Block:
        """These rows in the working precision, with missing ones given no weight."""
        span = rows.indices(self.count)[:2] if isinstance(rows, slice) else None
        block, clean = self.checked(rows, span in self._clean)
        missing = None if clean else missing_rows(block)
        if span is not None:
            self._dropped = {} if span == (0, self.count) else self._dropped
            self._dropped[span[0]] = (
                0 if missing is None else namespace(missing).count_nonzero(missing)
            )
            if clean:
                self._clean.add(span)
        return block if clean else screened(block, missing, self.keep_x)

    def checked(self, rows: slice | np.ndarray, clean: bool = False) -> tuple[Block, bool]:
        """These rows with any NaN still in them, and whether they need no screening."""
        whole = rows is _EVERYTHING
        raw = jax.tree.map(
            lambda a: floating(a if whole else _taken(a, rows), self.dtype), self.arrays
        )
        if traced := is_traced():
            raw = jax.tree.map(jnp.asarray, raw)
        x, y, noise, spread = raw
        clean = clean or (not traced and self._is_clean(raw))
        if not clean:
            x = self._without_unread(x)
            if not traced:
                self._check(x, y, noise, spread, rows)
        return Block(x, as_real(y), self._weight(noise, y, clean), spread), clean

    def sample(self, size: int) -> Block:
        if self.count <= size:
            return self._local(self.load())
        return self._local(self.load(sampled_rows(self.count, size)))

    def _local(self, block: Block) -> Block:
        devices = () if is_traced() else self.devices
        return on_every_host(block, devices) if devices else block

    def _is_clean(self, raw: Any) -> bool:
        _, y, noise, spread = raw
        finite = all(namespace(leaf).isfinite(leaf).all() for leaf in jax.tree.leaves(raw))
        in_range = (
            self.outcomes is None or self.outcomes[0] <= y.min() <= y.max() <= self.outcomes[1]
        )
        in_range &= spread is None or all(leaf.min() >= 0 for leaf in jax.tree.leaves(spread))
        return finite and in_range and (noise is None or bool(noise.min() > 0))

    def _check(self, x: Any, y: Any, noise: Any, spread: Any, rows: slice | np.ndarray) -> None:
        def refuse(bad: Any, message: str) -> None:
            if bad.any():
                at = int(any_in_row(bad).argmax())
                row = (rows.start or 0) + at if isinstance(rows, slice) else rows[at]
                raise InputError(message.format(where=f"in {self._place(row)} (counting from 0)"))

        xp = namespace(x, y, noise)
        names = [*(self._names or [*leaf_names(x), "y"]), self.noise_name]
        for name, leaf in zip(names, jax.tree.leaves((x, y, noise)), strict=False):
            name = name.replace("{", "{{").replace("}", "}}")
            refuse(xp.isinf(leaf), name + " is infinite {where}. Use NaN to leave a row out.")
        if noise is not None and self.noise_name == "sigma":
            observed = ~any_in_row(xp.isnan(y))
            refuse(
                any_in_row(noise <= 0) & observed,
                "sigma is zero or negative {where}. Standard deviations must be positive.",
            )
        elif noise is not None:
            refuse(noise < 0, "weights is negative {where}. Use 0 to leave a row out.")
        for leaf in jax.tree.leaves(spread):
            refuse((leaf < 0) | xp.isinf(leaf), "x_sigma is negative or infinite {where}.")
        if self.outcomes is not None:
            low, high = self.outcomes
            refuse(
                (y < low) | (y > high),
                f"y is outside [{low:g}, {high:g}] {{where}}, which this loss does not allow.",
            )

    def _without_unread(self, x: Any) -> Any:
        leaves, tree = jax.tree.flatten(x)
        for at, unread in self._unread.items():
            xp = namespace(leaves[at])
            leaves[at] = xp.where(unread & ~xp.isfinite(leaves[at]), 0, leaves[at])
        return tree.unflatten(leaves)

    def _weight(self, noise: Any, y: Any, clean: bool) -> Any:
        if noise is None:
            return None
        xp = namespace(noise)
        if noise.ndim > 1 and y.dtype.kind == "c":
            noise = xp.stack([noise, noise], axis=-1)
        as_weight = xp.reciprocal if self.noise_name == "sigma" else xp.sqrt
        if clean:
            return as_real(as_weight(noise))
        # NaN stays NaN, to mark a missing row; a zero must not reach the derivative of the root.
        weight = as_weight(xp.where(noise > 0, noise, 1))
        return as_real(xp.where(noise > 0, weight, xp.where(noise == 0, 0, np.nan)))

    def _shaped_noise(self, value: Any) -> Any:
        if value is None:
            return None
        noise, shape = as_array(value, self.noise_name), self.y.shape
        if noise.ndim == 0:
            return namespace(noise).broadcast_to(noise, shape[:1])
        if noise.dtype.kind != "c" and noise.shape in (shape, shape[:1], (self.count, 1)):
            return noise.reshape(-1) if noise.size == self.count else noise
        raise InputError(
            f"{self.noise_name} has shape {noise.shape} but y has shape {shape}. Pass one real "
            "number for each row, or for each value, or one for all."
        )


def _taken(array: Any, rows: slice | np.ndarray) -> Any:
    """`take` is several times faster than indexing, but first copies an array that has gaps."""
    packed = isinstance(array, np.ndarray) and array.flags.c_contiguous
    return array.take(rows, axis=0) if packed and not isinstance(rows, slice) else array[rows]
