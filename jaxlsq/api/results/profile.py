"""Profile-likelihood intervals.

An end is where the cost, minimised over the other parameters, has risen by the noise's variance
times the critical value squared (Bates and Watts, 1988, chapter 6). The root of that rise is close
to linear in the parameter, so secant steps find all the ends together in a few batches of refits.
"""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlsq.api.inputs.job import Job
from jaxlsq.api.inputs.reading import read
from jaxlsq.api.inputs.values import Given
from jaxlsq.api.many.batches import refit
from jaxlsq.errors import FitWarning
from jaxlsq.solvers.solution import Status

if TYPE_CHECKING:
    from jaxlsq.api.results.result import Fit

_MOST_ROUNDS = 80
_FASTEST_GROWTH = 4.0
_UNBOUNDED = 1e6  # times the Wald interval's reach


def profile_ends(fit: "Fit", job: Job, critical: float) -> np.ndarray:
    """The low and high ends for each free parameter."""
    estimate: Any = fit.estimate
    job, best, size = _in_user_terms(job), estimate.values, len(estimate.values)
    entry, sign, rows = np.tile(np.arange(size), 2), np.repeat([-1, 1], size), np.arange(2 * size)
    box = job.problem.bounds
    box = np.outer([-np.inf, np.inf], np.ones(size)) if box is None else np.asarray(box)
    # A parameter on a bound has no standard error, so its column's length gives the first step.
    alone = estimate.variance**0.5 / np.where(estimate.norms > 0, estimate.norms, 1)
    first = critical * np.where(np.isfinite(estimate.stderr), estimate.stderr, alone)[entry]
    search = _Search(first, np.abs(box.ravel() - best[entry]), critical, np.finfo(job.dtype).eps)
    starts, lowest = np.tile(best, (2 * size, 1)), estimate.cost
    root = estimate.root if estimate.user_root is None else estimate.user_root
    with np.errstate(all="ignore"):
        trend = np.nan_to_num((root @ root.T) / np.sum(root**2, axis=1)[:, None])[entry]

    for _ in range(_MOST_ROUNDS):
        held = np.clip(best[entry] + sign * search.distance, *box[:, entry])
        bounds = np.tile(box, (2 * size, 1, 1))
        bounds[rows, :, entry] = held[:, None]
        moved = (
            starts
            + trend * np.minimum(search.distance - search.inside, first)[:, None] * sign[:, None]
        )
        theta = np.clip(moved, bounds[:, 0], bounds[:, 1]).astype(job.dtype)
        found: Any = refit(job, theta, bounds=bounds.astype(job.dtype))
        rise = np.where(np.isfinite(found.cost), found.cost - estimate.cost, np.inf)
        lowest = min(lowest, estimate.cost + rise.min())
        height = np.sqrt(np.maximum(rise, 0) / estimate.variance)
        starts = np.where((height < critical)[:, None], found.theta, starts)
        settled = np.isin(found.status, (Status.CONVERGED, Status.PLATEAU)) | np.isinf(rise)
        if search.advance(height, settled):
            break

    distance = search.result()
    if lowest < estimate.cost - 1e-3 * estimate.variance:
        message = (
            f"The profile found a lower cost ({lowest:.6g}) than the fit's ({estimate.cost:.6g}), "
            "which is therefore only a local minimum. Fit again from another start."
        )
        warnings.warn(message, FitWarning, stacklevel=5)
    if lost := fit.layout.names_of(np.isnan(distance).reshape(2, size).any(axis=0)):
        message = (
            f"The refits along the profile of {', '.join(lost)} did not converge, so an end of the "
            'interval is NaN. Set bounds, or use method="bootstrap".'
        )
        warnings.warn(message, FitWarning, stacklevel=5)
    return np.clip((best[entry] + sign * distance).reshape(2, size), *box)


class _Search:
    """For each end, the distance from the estimate at which the profile reaches `target`."""

    def __init__(self, first: np.ndarray, room: np.ndarray, target: float, eps: Any) -> None:
        self.room, self.target, self.tolerance = (
            np.minimum(room, _UNBOUNDED * first),
            target,
            eps**0.4,
        )
        self.distance = np.minimum(first, self.room)
        self.inside, self.outside = np.zeros_like(first), np.full_like(first, np.inf)
        self.previous = np.zeros((2, len(first)))
        self.done, self.trusted = np.zeros(len(first), bool), np.ones(len(first), bool)

    def advance(self, height: np.ndarray, settled: np.ndarray) -> bool:
        """Take in the profile's height at `distance`, and say whether every end is found."""
        at, below, live = self.distance, height < self.target, ~self.done
        self.inside = np.where(live & below, at, self.inside)
        self.outside = np.where(live & ~below, at, self.outside)
        # A refit that stopped short overstates the height, which misleads only above the target.
        hit = np.abs(height - self.target) <= self.tolerance * self.target
        self.trusted = np.where(live & (hit | ~below), settled, self.trusted)
        narrow = self.outside - self.inside <= self.tolerance * at
        self.done |= hit | narrow | (self.inside >= self.room)
        with np.errstate(all="ignore"):
            secant = at + (self.target - height) * (at - self.previous[0]) / (
                height - self.previous[1]
            )
        farthest = np.where(np.isinf(self.outside), _FASTEST_GROWTH * at, self.outside)
        fallback = np.where(np.isinf(self.outside), farthest, (self.inside + self.outside) / 2)
        step = np.where((self.inside < secant) & (secant < farthest), secant, fallback)
        self.previous = np.stack([at, height])
        self.distance = np.where(self.done, at, np.minimum(step, self.room))
        return bool(self.done.all())

    def result(self) -> np.ndarray:
        distance = np.where(self.done & self.trusted, self.distance, np.nan)
        return np.where(self.inside >= self.room, np.inf, distance)


def _in_user_terms(job: Job) -> Job:
    """Holding one of the user's parameters takes a model without a basis."""
    problem = job.problem
    if problem.form.basis is None:
        return job
    plain = read(job.model, job.source.x, job.source.y, Given(None), False, job.dtype)
    form = problem.form.but(program=plain.form.program, basis=None)
    return job.but(problem._replace(form=form, constants=plain.constants, domain=None))
