"""The arguments of `fit_many`, sorted into what all fits share and what each has of its own."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.arrays import as_array, as_predictors
from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.values import choices
from jaxlsq.api.many.one_fit import Common
from jaxlsq.errors import InputError
from jaxlsq.execution.batched import as_slice
from jaxlsq.execution.workers import in_parallel
from jaxlsq.problem.block import Block, namespace

_ARGUMENTS = ("x", "start", "sigma", "weights", "bounds", "fixed")
_VALUES_CHECKED_AT_ONCE = 1 << 19


class Stack:
    """`job` describes one fit; `own(indices)` gives what differs from it for those fits."""

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        start: Any,
        options: Options,
        dtype: np.dtype,
        batch_axes: int | None,
        per_fit: Collection[str] | None,
        conditioned: bool,
    ) -> None:
        y = as_array(y, "y")
        axes = y.ndim - 1 if batch_axes is None else batch_axes
        if not 0 < axes < y.ndim or not y.size:
            raise InputError(
                f"y must have shape (fits, ..., rows) and not be empty, but has {y.shape}."
            )
        self._per_fit = [per_fit] if isinstance(per_fit, str) else per_fit
        for name in self._per_fit or ():
            if name not in _ARGUMENTS:
                raise InputError(f"per_fit names {name!r}. {choices(name, _ARGUMENTS)}")
        self.shape, self.rows = y.shape[:axes], y.shape[axes]
        self.count = math.prod(self.shape)
        self._y = self._flat(y)

        x = as_predictors(x)[0]
        own_x = any(self._is_own("x", leaf, rows=True) for leaf in jax.tree.leaves(x))
        if own_x:
            x = jax.tree.map(lambda leaf: self._flat(leaf, self._is_own("x", leaf, rows=True)), x)
        self._noise_name = "weights" if options.sigma is None else "sigma"
        self._noise = self._stacked_noise(getattr(options, self._noise_name))

        self._own: dict[str, dict[Any, np.ndarray]] = {
            "start": {},
            "fixed": {},
            "lower": {},
            "upper": {},
        }
        if hasattr(start, "ndim"):
            start = list(np.moveaxis(np.asarray(start), -1, 0))
        first = options._replace(
            sigma=None if options.sigma is None else 1.0,
            weights=None if options.weights is None else 1.0,
            fixed=self._first(options.fixed, "fixed", "fixed"),
            bounds=self._first_bounds(options.bounds),
        )
        x_first = jax.tree.map(lambda leaf: leaf[0], x) if own_x else x
        start_first = self._first(start, "start", "start")
        self.job = Job(
            model,
            x_first,
            np.zeros(self._y.shape[1:], y.dtype),
            start_first,
            first,
            dtype,
            conditioned,
        )
        self._x = self.job.reading.select(x) if own_x else None
        weight = None
        if isinstance(self._noise, np.ndarray) and self._noise.strides[0] == 0:
            weight = self._block(np.arange(1), False)[0].weight[0]
            self._noise = None
        first_rows, first_clean = self.job.source.checked(slice(None))
        block = Block(None if own_x else first_rows.x, None, weight)
        self.common = Common(self.job.problem, block, first_clean and self._all_clean(weight))
        self._vectors = self._parameter_vectors()
        self.starts = self._vectors["theta"]

    def own(self, indices: np.ndarray) -> dict[str, Any]:
        chosen = as_slice(indices)
        own = self._block(indices, self.common.clean)[0]._asdict()
        own |= {name: vectors[chosen] for name, vectors in self._vectors.items()}
        return {name: value for name, value in own.items() if value is not None}

    def _all_clean(self, shared_weight: Any) -> bool:
        """Whether the programs can do without screening."""
        step = max(_VALUES_CHECKED_AT_ONCE // self._y[0].size, 1)

        def is_clean(start: int) -> bool:
            return self._block(np.arange(start, min(start + step, self.count)), False)[1]

        weighted = shared_weight is None or bool(np.all(shared_weight > 0))
        return weighted and all(in_parallel(is_clean, range(0, self.count, step), self.job.dtype))

    def _block(self, indices: np.ndarray, clean: bool) -> tuple[Block, bool]:
        """Like `Source.checked`, for these fits."""

        def rows(leaf: np.ndarray) -> np.ndarray:
            return leaf[as_slice(indices)].reshape(-1, *leaf.shape[2:])

        x, y, noise = jax.tree.map(rows, (self._x, self._y, self._noise))
        source = self.job.source.like(x, y, noise, lambda row: self._place(indices, row))
        block, clean = source.checked(slice(None), clean)
        shape = (len(indices), self.rows)
        return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), block), clean

    def _place(self, indices: np.ndarray, row: int) -> str:
        fit = np.unravel_index(indices[row // self.rows], self.shape)
        return f"row {row % self.rows} of fit {', '.join(map(str, fit))}"

    def _flat(self, value: np.ndarray, own: bool = True) -> np.ndarray:
        if own:
            return value.reshape(self.count, *value.shape[len(self.shape) :])
        return namespace(value).broadcast_to(value, (self.count, *value.shape))

    def _is_own(self, name: str, value: Any, rows: bool = False) -> bool:
        shape, axes = np.shape(value), len(self.shape)
        own = shape[:axes] == self.shape and (name != "x" or shape[axes : axes + 1] == (self.rows,))
        if not rows:
            return own and (self._per_fit is None or name in self._per_fit)
        shareable = (
            shape[:1] == (self.rows,) if name == "x" else shape in ((self.rows,), self._y.shape[1:])
        )
        if own and shareable and self._per_fit is None:
            raise InputError(
                f"{name} has shape {shape}, which could be shared by all fits or given for each. "
                f'Pass per_fit=("{name}",) for the second, or per_fit=() for the first.'
            )
        return own and (not shareable or name in (self._per_fit or ()))

    def _stacked_noise(self, value: Any) -> np.ndarray | None:
        if value is None:
            return None
        noise = as_array(value, self._noise_name)
        noise = self._flat(noise, self._is_own(self._noise_name, noise, rows=True))
        if noise.shape[1:] not in ((), (1,), (self.rows,), self._y.shape[1:]):
            raise InputError(
                f"{self._noise_name} has shape {np.shape(value)}, which matches neither y, nor its "
                "rows, nor its fits."
            )
        if noise.size == self.count:
            return namespace(noise).broadcast_to(noise.reshape(-1, 1), (self.count, self.rows))
        return noise

    def _first(self, values: Any, argument: str, role: str) -> Any:
        """The first fit's values; the others' are set aside."""
        if not isinstance(values, Mapping | list | tuple):
            return values
        first = dict(values.items() if isinstance(values, Mapping) else enumerate(values))
        for key, value in first.items():
            if isinstance(value, np.ndarray | jax.Array | list) and self._is_own(argument, value):
                self._own[role][key] = self._flat(np.asarray(value, float))
                first[key] = np.nan_to_num(self._own[role][key][0], posinf=np.inf, neginf=-np.inf)
        return first if isinstance(values, Mapping) else list(first.values())

    def _first_bounds(self, bounds: Any) -> Any:
        if not isinstance(bounds, Mapping) or any(
            np.isscalar(pair) or len(pair) != 2 for pair in bounds.values()
        ):
            return bounds
        lower, upper = (
            self._first({name: pair[side] for name, pair in bounds.items()}, "bounds", role)
            for side, role in enumerate(("lower", "upper"))
        )
        return {name: (lower[name], upper[name]) for name in bounds}

    def _parameter_vectors(self) -> dict[str, np.ndarray]:
        job, layout = self.job, self.job.problem.form.layout
        order = (
            layout.free_names if len(job.given.sequence) == len(layout.free_names) else layout.names
        )
        owners = np.array(layout.owners)[layout.leaf_of_entry]
        free = np.zeros(len(owners), bool)
        free[layout.free] = True

        def filled(first: np.ndarray, role: str, entries: np.ndarray) -> np.ndarray:
            if not self._own[role]:
                return self._flat(first, own=False)
            vectors = np.tile(first, (self.count, 1))
            for key, values in self._own[role].items():
                name = order[key] if isinstance(key, int) else key
                vectors[:, owners[entries] == name] = values.reshape(self.count, -1)
            return vectors

        vectors = {"theta": filled(job.start, "start", free)}
        if self._own["fixed"]:
            vectors["fixed"] = filled(job.problem.fixed, "fixed", ~free)
        if job.problem.bounds is None:
            return vectors
        lower, upper = map(filled, job.problem.bounds, ("lower", "upper"), (free, free))
        if self._own["lower"] or self._own["upper"]:
            vectors["bounds"] = np.stack([lower, upper], axis=1)
        outside = (vectors["theta"] < lower) | (vectors["theta"] > upper)
        outside[:, list(job.absent)] = False
        for fit, entry in np.argwhere(outside | ~(lower <= upper))[:1]:
            raise InputError(
                f"In fit {fit}, the bounds of {layout.labels[layout.free[entry]]} are crossed or "
                "do not hold its start."
            )
        return vectors


class Groups:
    """Rows of long data, stacked by their label and filled out with NaN."""

    def __init__(self, by: Any, count: int) -> None:
        labels = np.asarray(by)
        if labels.shape != (count,):
            raise InputError(
                f"by has shape {labels.shape} but y has {count} rows. Pass one label a row."
            )
        try:
            self.labels, self._member, sizes = np.unique(
                labels, return_inverse=True, return_counts=True
            )
        except TypeError:
            raise InputError(
                "by mixes text with numbers or missing values. Give every row a label."
            ) from None
        self._longest, self.padding = sizes.max(), sizes.max() - sizes
        order = np.argsort(self._member, kind="stable")
        self._position = np.empty(count, int)
        self._position[order] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)

    def stacked(self, values: Any) -> np.ndarray:
        values, count = np.asarray(values), len(self._member)
        if values.shape[:1] != (count,):
            raise InputError(
                f"With by=, every array needs {count} rows, but one has shape {values.shape}."
            )
        shape = (len(self.labels), self._longest, *values.shape[1:])
        table = np.full(shape, np.nan, np.result_type(values, float))
        table[self._member, self._position] = values
        return table

    def unstacked(self, table: np.ndarray) -> np.ndarray:
        return table[self._member, self._position]
