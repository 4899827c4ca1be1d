"""`select`: rank models by how well they predict rows that they were not fitted to."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxlsq.api.fitting import announce
from jaxlsq.api.inputs.arrays import as_array
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.results.result import Fit
from jaxlsq.api.selecting.candidates import Candidate, Family, Score, nests
from jaxlsq.api.selecting.folds import divided
from jaxlsq.errors import FitError, InputError
from jaxlsq.execution.precision import is_traced, working_precision
from jaxlsq.models import as_model
from jaxlsq.report.selection import plot_selection, selection_summary

_CRITERIA = ("rmse", "aic", "bic")
_SHARED = ("sigma", "weights", "y_covariance", "x_sigma", "noise_scale", "dtype", "device")
_TIE = 1e-9


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The dicts are by the keys of `models`, in their order."""

    ranking: tuple[Any, ...]  # the keys, best first
    fit: Fit  # of the best model, to every row
    criterion: str
    scores: dict[Any, float]  # lower is better; NaN for a model that failed
    train_rmse: dict[Any, float]  # of the fit to every row
    n_parameters: dict[Any, int]  # that the data determine
    failures: dict[Any, str]
    held_out: str  # how, in words

    @property
    def best(self) -> Any:
        return self.ranking[0]

    @property
    def test_rmse(self) -> dict[Any, float] | None:
        """Over all the held-out rows; None where an information criterion chose."""
        return self.scores if self.criterion == "rmse" else None

    def summary(self) -> str:
        return selection_summary(self)

    def plot(self, ax: Any = None) -> Any:
        """Training against held-out RMSE, or the information criterion, model by model."""
        return plot_selection(self, ax)

    __repr__ = summary


def select(
    models: Mapping[Any, Any],
    x: Any,
    y: Any = None,
    *,
    folds: Any = None,
    test: Any = None,
    criterion: str = "rmse",
    seed: int = 0,
    **options: Any,
) -> Selection:
    """Rank models, all on the same rows. Among equals, the one with fewer parameters wins.

    Args:
        models: A dict of anything that `fit` takes. A value may be a pair `(model, options)`,
            to give one model its own `start`, `bounds`, `ridge` and so on.
        x: As for `fit`.
        y: As for `fit`.
        folds: A number of random folds (10 by default), "loo" to leave out one row at a time, or
            a label for each row, so that rows that belong together are held out together.
        test: Instead, hold out once: this share of the rows, or those marked True.
        criterion: "rmse" on held-out rows; or "aic" or "bic", which hold out none.
        seed: For dealing out the rows.
        **options: For every fit.

    Raises:
        FitError: No model could be fitted.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("models must be a dict, as in {d: polynomial(d) for d in range(1, 9)}.")
    if criterion not in _CRITERIA:
        raise InputError(f"criterion must be one of {', '.join(_CRITERIA)}, not {criterion!r}.")
    if criterion != "rmse" and not (folds is None and test is None):
        raise InputError(f"criterion={criterion!r} holds out no rows. Drop folds and test.")
    if is_traced():
        raise InputError("select cannot run inside jit, vmap or grad.")
    shared = options | {"seed": seed}
    with working_precision(options.get("dtype"), options.get("device")) as dtype:
        candidates, groups = {}, dict[Hashable, list[Hashable]]()
        for key, entry in models.items():
            with _naming(key):
                candidates[key] = one = _candidate(entry, x, y, shared, criterion)
            alone = isinstance(entry, tuple) or not nests(one)
            groups.setdefault((key,) if alone else None, []).append(key)
        families = _on_common_rows(candidates, list(groups.values()), dtype)
        parts = divided(families[0].usable, folds, test, seed) if criterion == "rmse" else None
        found: dict[Hashable, Score] = {}
        for family in families:
            candidates |= family.members
            with _naming(*family.members):
                found |= family.cross_validated(parts) if parts else family.informed(criterion)
        found = {key: found[key] for key in models}
        ranking = sorted(found, key=functools.cmp_to_key(lambda a, b: _order(found[a], found[b])))
        best = candidates[ranking[0]]
        fit = best.fit(dtype)
    fit = dataclasses.replace(
        fit, description=dataclasses.replace(fit.description, model=best.model)
    )
    if failure := found[ranking[0]].failure:
        raise FitError(f"No model could be scored. For {ranking[0]!r}: {failure}", fit)
    announce(fit, best.options)
    return Selection(
        tuple(ranking),
        fit,
        criterion,
        scores={key: score.value for key, score in found.items()},
        train_rmse={key: score.train_rmse for key, score in found.items()},
        n_parameters={key: score.rank for key, score in found.items()},
        failures={key: score.failure for key, score in found.items() if score.failure},
        held_out=parts.description if parts else "",
    )


def _candidate(entry: Any, x: Any, y: Any, shared: dict[str, Any], criterion: str) -> Candidate:
    model, own = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, {})
    if not isinstance(own, Mapping):
        raise InputError('A pair must be a model and a dict, as in (model, {"ridge": 0.1}).')
    for name in own.keys() & _SHARED:
        raise InputError(f"{name} must be the same for every model. Pass it to select.")
    settings = shared | dict(own)
    start = settings.pop("start", None)
    options = Options.of(**settings)
    if criterion == "rmse" and options.x_sigma is not None:
        raise InputError("With x_sigma, the error in y alone cannot rank models. Compare fit.rss.")
    if criterion == "rmse" and options.is_correlated:
        raise InputError(
            "Correlated errors leak from the fitted rows into the held-out ones. Use "
            'criterion="aic" or "bic".'
        )
    model, encoded, y = as_model(model).adapted(x, y)
    y = None if y is None else as_array(y, "y")
    return Candidate(model, encoded, y, start, options, encoded is not x)


def _on_common_rows(
    candidates: dict[Hashable, Candidate], groups: list[list[Hashable]], dtype: np.dtype
) -> list[Family]:
    """A row that one model must leave out is left out of all."""
    families = []
    for keys in groups:
        with _naming(*keys):
            families.append(Family({key: candidates[key] for key in keys}, dtype))
    first = families[0].largest.y
    if not all(np.array_equal(f.largest.y, first, equal_nan=True) for f in families[1:]):
        raise InputError("The models have different responses, so their errors cannot be compared.")
    common = np.all([family.usable for family in families], axis=0)
    return [
        family
        if np.array_equal(family.usable, common)
        else Family({key: one.without(~common) for key, one in family.members.items()}, dtype)
        for family in families
    ]


def _order(a: Score, b: Score) -> int:
    first, second = (math.inf if math.isnan(score.value) else score.value for score in (a, b))
    if math.isclose(first, second, rel_tol=_TIE):
        return a.rank - b.rank
    return -1 if first < second else 1


@contextlib.contextmanager
def _naming(*keys: Hashable) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Model {', '.join(map(repr, keys))}: {error}") from None
