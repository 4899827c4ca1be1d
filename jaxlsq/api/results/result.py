"""`Fit`: what every way of fitting returns."""

import dataclasses
import functools
import numbers
from typing import Any

import jax
import numpy as np

from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.inputs.reading import Reading
from jaxlsq.api.inputs.values import choices
from jaxlsq.api.results import (
    derived,
    frames,
    influence,
    intervals,
    leading,
    prediction,
    sandwich,
    statistics,
)
from jaxlsq.api.results.kept import Kept
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import working_precision
from jaxlsq.inference.estimate import Conventions, Estimate
from jaxlsq.linalg.dense import matmul
from jaxlsq.models.base import Model
from jaxlsq.problem.block import namespace
from jaxlsq.problem.losses import Custom, Robust
from jaxlsq.problem.parameters import Layout
from jaxlsq.problem.problem import Problem
from jaxlsq.report import messages, notebook, summary
from jaxlsq.solvers.solution import Status


@dataclasses.dataclass(frozen=True)
class Description:
    """The static part of a fit. Fits that run the same program compare equal here."""

    model: Model = dataclasses.field(compare=False)
    reading: Reading = dataclasses.field(compare=False)
    method: str
    conventions: Conventions
    notes: tuple[str, ...] = ()
    bare: bool = False  # `params` is the one pytree that the caller gave, not a dict of them
    sandwich: str | None = None  # the kind of sandwich errors that replace the ordinary ones
    uniform_noise: tuple[str, float] | None = dataclasses.field(default=None, compare=False)

    @staticmethod
    def of(job: Job, options: Options, method: str, notes: tuple[str, ...] = ()) -> "Description":
        name = "weights" if options.sigma is None else "sigma"
        noise = getattr(options, name)
        uniform = (name, float(noise)) if isinstance(noise, numbers.Real) else None
        reading = job.reading._replace(constants=[])
        return Description(
            job.model, reading, method, job.conventions, notes, uniform_noise=uniform
        )


def _scalar(name: str, doc: str) -> Any:
    return property(lambda fit: getattr(fit.estimate, name), doc=doc)


def _of_rows(name: str, doc: str) -> Any:
    return property(lambda fit: getattr(fit.influence, name), doc=doc)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """An immutable pytree. Its fields are NumPy values, or JAX arrays inside a transformation."""

    description: Description
    estimate: Estimate
    problem: Problem
    n_dropped: Any
    kept: Kept | None = None  # the data, which does not pass through a JAX transformation
    groups: Any = None  # of fits made group by group, a tuple with the key of each
    find_residuals: Any = None  # of many fits, which keep their data in another way

    rss = _scalar("rss", "The weighted sum of squared residuals, without any penalty.")
    cost = _scalar("cost", "What was minimised: the loss summed over the rows, plus any penalty.")
    rmse = _scalar("rmse", "The root mean square of the residuals.")
    r_squared = _scalar("r_squared", "The share of y's weighted variance that the fit explains.")
    n_rows = _scalar("n_rows", "The rows that were fitted: not missing, and of non-zero weight.")
    dof = _scalar("dof", "The values fitted, less the rank.")
    rank = _scalar("rank", "How many independent parameters the data determine.")
    steps = _scalar("steps", "Iterations; for a closed form, the solve and its refinements.")
    loss_scale = _scalar("loss_scale", "The scale that a robust loss ended with; otherwise None.")

    tests = property(statistics.tests)
    is_regression = property(statistics.is_regression)
    correlation = property(statistics.correlation)
    adjusted_r_squared = property(statistics.adjusted_r_squared)
    pearson_r = property(statistics.pearson_r)
    reduced_chi_square = property(statistics.reduced_chi_square)
    f_statistic = property(statistics.f_statistic)
    f_p_value = property(statistics.f_p_value)
    log_likelihood = functools.cached_property(statistics.log_likelihood)
    aic = property(statistics.aic)
    bic = property(statistics.bic)
    condition_number = property(statistics.condition_number)

    variance_inflation = property(influence.variance_inflation)
    influence = functools.cached_property(influence.influence)
    leverage = _of_rows("leverage", "How far each y pulls its own fitted value, from 0 to 1.")
    standardized_residuals = _of_rows("standardized", "Each residual over its standard error.")
    studentized_residuals = _of_rows("studentized", "The same, with the other rows' scatter.")
    cooks_distance = _of_rows("cooks_distance", "How far leaving each row out would move the fit.")
    durbin_watson = _of_rows("durbin_watson", "Near 2 if neighbouring residuals are independent.")
    outliers = _of_rows("outliers", "The rows that fail Bonferroni's test at 5%.")
    influential = _of_rows("influential", "The rows with Cook's distance above 1, or leverage 1.")

    @property
    def layout(self) -> Layout:
        return self.problem.form.layout

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each entry of `values` and each row of `covariance`, such as `coef[2]`."""
        return self.layout.labels

    @property
    def method(self) -> str:
        return self.description.method

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of many fits; empty for one."""
        return self.estimate.theta.shape[:-1]

    @property
    def error_dof(self) -> Any:
        """The degrees of freedom behind the standard errors; None if the noise is known."""
        estimated = isinstance(self.problem.form.loss, Robust | Custom)
        return None if self.description.conventions.known_noise and not estimated else self.dof

    @property
    def values(self) -> Any:
        """Every parameter, end to end."""
        return self.with_fixed(self.estimate.values, self.problem.fixed)

    @property
    def errors(self) -> Any:
        """The standard error of each entry of `values`."""
        return self.with_fixed(self.estimate.stderr, 0)

    @property
    def params(self) -> Any:
        return self.by_name(self.values)

    @property
    def stderr(self) -> Any:
        return self.by_name(self.errors)

    @property
    def t_values(self) -> Any:
        """Each parameter over its standard error."""
        return self.by_name(self.tests[0])

    @property
    def p_values(self) -> Any:
        """Two-sided, of the hypothesis that each parameter is zero."""
        return self.by_name(self.tests[1])

    @property
    def rho(self) -> Any:
        """The coefficient of AR(1) noise, given or estimated; otherwise None."""
        return getattr(self.problem.noise, "rho", None)

    @property
    def covariance(self) -> Any:
        """In the order of `labels`. A parameter without a finite error has NaN off the diagonal."""
        estimate, errors = self.estimate, self.errors
        xp = namespace(errors)
        root = estimate.root if estimate.user_root is None else estimate.user_root
        if root is None:
            return xp.full(errors.shape + errors.shape[-1:], np.nan)
        root = self.with_fixed(root.mT, 0)
        product, known = (np.matmul if xp is np else matmul)(root.mT, root), xp.isfinite(errors)
        if xp is np and known.all():
            return product
        unknown = xp.where(np.eye(errors.shape[-1], dtype=bool), errors[..., None], np.nan)
        return xp.where(known[..., None] & known[..., None, :], product, unknown)

    @property
    def status(self) -> Any:
        """A `Status`; an array of their numbers for many fits, or inside a transformation."""
        status = self.estimate.status
        return Status(status) if isinstance(status, np.generic) else status

    @property
    def converged(self) -> Any:
        converged = self.estimate.status == Status.CONVERGED.value
        return bool(converged) if isinstance(converged, bool | np.bool_) else converged

    @property
    def message(self) -> str:
        return messages.status_message(self)

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The parameters that the data cannot fix."""
        return self._names_where(np.isinf(np.asarray(self.estimate.stderr)))

    @property
    def at_bounds(self) -> tuple[str, ...]:
        """The parameters that are held at a bound."""
        return self._names_where(np.asarray(self.estimate.held))

    @property
    def history(self) -> Any:
        """The cost at the start and after each step."""
        history, steps = self.estimate.history, self.estimate.steps
        if history is None:
            return self.cost[..., None]
        if isinstance(steps, np.generic):
            return history[: steps + 1]
        return namespace(history).where(
            np.arange(history.shape[-1]) <= steps[..., None], history, np.nan
        )

    @functools.cached_property
    def residuals(self) -> Any:
        """y minus the prediction, for every row; NaN where a row is missing."""
        with self.precision():
            if self.find_residuals is not None:
                return self.find_residuals(self)
            source = self.job().source
            return source.y - self.predict_encoded(source.x)

    def predict(self, x: Any) -> Any:
        """The fitted model at x, on the scale of y."""
        return self.predict_encoded(self.description.model.encoded(x))

    def predict_encoded(self, x: Any) -> Any:
        """`predict`, for x as the model sees it: a formula's columns after their encoding."""
        return prediction.predict(self, x)

    def band_encoded(self, x: Any, level: Any) -> tuple[Any, Any]:
        """The confidence band, for such an x."""
        return prediction.interval(self, x, "confidence", level)

    def interval(
        self,
        x: Any,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        sigma: Any = None,
        weights: Any = None,
    ) -> tuple[Any, Any]:
        """`(low, high)` at each x: for the curve itself, or with "prediction" for a new y.

        After a weighted fit, `sigma` or `weights` says how noisy the new rows are.
        """
        x = self.description.model.encoded(x)
        return prediction.interval(self, x, kind, level, sigma, weights)

    def confint(
        self,
        level: float = 0.95,
        method: str = "wald",
        *,
        resamples: int = 2000,
        seed: int = 0,
        resample: str | None = None,
    ) -> Any:
        """`(low, high)` for each parameter, by "wald", "profile" or "bootstrap".

        The bootstrap draws `resamples` sets of "residuals" or of "rows", as `resample` says.
        """
        return intervals.confint(self, level, method, resamples, seed, resample)

    def derive(self, function: Any) -> derived.Derived:
        """`(value, stderr)` of `lambda p: 1 / p["rate"]`, `lambda rate: 1 / rate` or "1 / rate"."""
        return derived.derive(self, function)

    def sandwich(self, kind: str = "HC3") -> "Fit":
        """This fit with sandwich errors, "HC0" to "HC3", which its intervals and tests then use."""
        return sandwich.sandwich(self, kind)

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas table: a row for each parameter, or for each fit where there are many."""
        return frames.to_frame(self, level)

    def save(self, path: Any) -> None:
        """Write the fit, without its data, to a file that `jaxlsq.load` reads."""
        from jaxlsq.api.storage import saving

        saving.save(self, path)

    def summary(self) -> str:
        """The estimates, the quality of the fit, and any rows that stand out."""
        return summary.fit_summary(self)

    def plot(self, ax: Any = None, kind: str | None = None, **options: Any) -> Any:
        """Draw the "fit" and its residuals, "components", "diagnostics", a "surface" or "maps"."""
        from jaxlsq.report import plots

        if isinstance(ax, str):
            ax, kind = None, ax
        kind = kind or ("maps" if self.shape else "fit")
        if kind not in plots.KINDS:
            raise InputError(f"Unknown kind {kind!r}. {choices(kind, tuple(plots.KINDS))}")
        return plots.KINDS[kind](self, ax, **options)

    def job(self) -> Job:
        """What was fitted: the data, the options and the rows."""
        if self.kept is None:
            raise InputError(
                "This fit holds no data of its own: it was loaded, streamed, made as one of many, "
                "or passed through a JAX transformation. Compute y - fit.predict(x) yourself."
            )
        with self.precision():
            return self.kept.job

    def precision(self) -> Any:
        """A context in which JAX computes in this fit's precision."""
        return working_precision(self.estimate.theta.dtype)

    def __getitem__(self, index: Any) -> "Fit":
        """Of many fits, one or some: by position, or by a group's name."""
        return leading.member(self, index)

    __iter__ = None  # indexing must not make every fit look like a sequence

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return notebook.fit_html(self)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Description, Any]]:
        return (self.estimate, self.problem, self.n_dropped), (self.description, self.groups)

    @classmethod
    def tree_unflatten(cls, static: tuple[Description, Any], children: tuple[Any, ...]) -> "Fit":
        estimate, problem, n_dropped = children
        return cls(static[0], estimate, problem, n_dropped, groups=static[1])

    def with_fixed(self, free: Any, fixed: Any) -> Any:
        """Numbers for the free entries, with `fixed` in the places of the others."""
        layout = self.layout
        if not layout.fixed:
            return free.copy()
        xp, count = namespace(free, fixed), len(layout.leaf_of_entry) - len(layout.free)
        fixed = xp.broadcast_to(xp.asarray(fixed, free.dtype), (*free.shape[:-1], count))
        held = np.setdiff1d(np.arange(len(layout.leaf_of_entry)), layout.free)
        return xp.concatenate([free, fixed], axis=-1)[..., np.argsort([*layout.free, *held])]

    def by_name(self, vector: Any) -> Any:
        """One number for each entry of `values`, in the form of `params`."""
        layout = self.layout
        if layout.all_scalar and vector.ndim == 1:
            named = dict(zip(layout.names, vector, strict=True))
        else:
            named = layout.named(layout.split(vector))
        return named[layout.names[0]] if self.description.bare else named

    def _names_where(self, flags: Any) -> tuple[str, ...]:
        return self.layout.names_of(flags.reshape(-1, flags.shape[-1]).any(axis=0))
