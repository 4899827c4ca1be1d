"""A fit's data, arranged for drawing."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlsq.errors import InputError
from jaxlsq.problem.block import as_real

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit


class Drawn(NamedTuple):
    """Values are (rows, real outputs), and NaN on the rows that the fit left out."""

    x: Any  # what the predictors are columns of
    encode: Callable[[Any], Any]  # from such an x to the one that the model takes
    names: list[str]  # of the predictors
    predictors: list[np.ndarray]
    y: np.ndarray
    residuals: np.ndarray
    sigma: np.ndarray | None
    x_sigma: np.ndarray | None  # where there is one predictor
    outputs: list[str]
    response: str

    @staticmethod
    def of(fit: "Fit") -> "Drawn":
        if fit.shape:
            raise InputError('This result holds many fits. Draw them with plot(kind="maps").')
        job = fit.job()
        source, reading = job.source, fit.description.reading
        y, residuals = as_columns(source.y), as_columns(fit.residuals)
        left_out, sigma = np.isnan(residuals), None
        if source.noise is not None:
            noise = as_columns(source.noise)
            noise = noise.repeat(y.shape[1] // noise.shape[1], axis=1)
            left_out |= ~(noise > 0)
            sigma = noise if source.noise_name == "sigma" else None
        y, residuals = (np.where(left_out, np.nan, values) for values in (y, residuals))
        x, encode, response = _as_given(fit.description.model, source.x)
        names, predictors = _predictors(x)
        x_sigma = jax.tree.leaves(source.spread)
        bars = np.ravel(x_sigma) if len(predictors) == len(x_sigma) == 1 else None
        shape, is_complex = reading.outputs
        outputs = [
            f"{part}{response}{list(index) if np.prod(shape) > 1 else ''}"
            for index in np.ndindex(shape)
            for part in (("Re ", "Im ") if is_complex else ("",))
        ]
        return Drawn(x, encode, names, predictors, y, residuals, sigma, bars, outputs, response)

    def span(self, predictor: int, count: int) -> np.ndarray:
        """Even steps over the range that was fitted."""
        values = self.predictors[predictor][np.isfinite(self.y).any(axis=1)]
        return np.linspace(values.min(), values.max(), count)

    def x_at(self, *predictors: np.ndarray) -> Any:
        """These values of the predictors, as the model takes them."""
        leaves, tree = jax.tree.leaves(self.x), jax.tree.structure(self.x)
        parts = np.split(np.stack(predictors, 1), np.cumsum([a[0].size for a in leaves])[:-1], 1)
        pairs = zip(parts, leaves, strict=True)
        shaped = [part.reshape(-1, *leaf.shape[1:]) for part, leaf in pairs]
        return self.encode(jax.tree.unflatten(tree, shaped))


def as_columns(values: Any) -> np.ndarray:
    return as_real(np.asarray(values)).reshape(len(values), -1)


def _as_given(model: Any, x: Any) -> tuple[Any, Callable[[Any], Any], str]:
    """A formula's x is encoded: its columns may be functions of each other, or codes of levels."""
    if not hasattr(model, "plain_columns"):  # importing Formula to ask would load formulaic
        return x, _unchanged, "y"
    response = model.response or "y"
    if table := model.plain_columns(x):
        return table, model.encoded, response
    is_one_number = len(x) == 1 and not model.has_categories and np.ndim(*x.values()) == 1
    return x if is_one_number else {}, _unchanged, response


def _unchanged(x: Any) -> Any:
    return x


def _predictors(x: Any) -> tuple[list[str], list[np.ndarray]]:
    leaves = jax.tree.leaves(x)
    if any(leaf.dtype.kind == "c" for leaf in leaves):
        return [], []
    numbered = [f"x[{at}]" for at in range(len(leaves))] if isinstance(x, tuple) else ["x"]
    names, vectors = [], []
    for name, leaf in zip(x if isinstance(x, Mapping) else numbered, leaves, strict=False):
        columns = as_columns(leaf).T
        vectors += list(columns)
        names += [f"{name}[:, {at}]" if len(columns) > 1 else name for at in range(len(columns))]
    return names, [np.asarray(vector, float) for vector in vectors]
