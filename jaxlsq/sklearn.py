"""A scikit-learn estimator around `fit`. Install it with the `sklearn` extra."""

import tempfile
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlsq.api.fitting import fit_with
from jaxlsq.api.inputs.options import Options
from jaxlsq.api.storage import saving
from jaxlsq.errors import InputError
from jaxlsq.models import as_model, linear
from jaxlsq.models.expression import Expression
from jaxlsq.models.formula import Formula

_PER_ROW = ("sigma", "weights", "y_covariance", "x_sigma")
_DEFAULTS = {"start": None} | {
    name: default for name, default in Options._field_defaults.items() if name not in _PER_ROW
}
_ARGUMENTS = {"self": Parameter.empty, "model": None} | _DEFAULTS


class Regressor(RegressorMixin, BaseEstimator):
    """`Regressor(model, **options)`. Each option of `fit` is a parameter that a search can set.

    A model sees X as a matrix, or as a vector if it has one column. An expression sees a data
    frame's columns by name, and a formula such as `"~ area + city"` takes the frame as it is.

    Attributes:
        fit_: The `Fit`, with its standard errors and intervals.
        params_: Its parameters by name.
    """

    def __init__(self, model: Any = None, **options: Any) -> None:
        for name in options.keys() - _DEFAULTS.keys():
            Options.of(**{name: None})  # refuses a name that is no option at all
            raise InputError(f"{name} would not follow the rows into folds. Use sample_weight.")
        self.model = model
        for name, default in _DEFAULTS.items():
            setattr(self, name, options.get(name, default))

    # scikit-learn reads an estimator's parameters from this.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=value)
            for name, value in _ARGUMENTS.items()
        ]
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Regressor":
        if self._is_formula:
            validate_data(self, X, y, skip_check_array=True)
            x = X
        else:
            matrix, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
            x = self._as_x(matrix)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            if sample_weight.shape not in ((), (len(y),)):
                raise InputError(f"sample_weight has shape {sample_weight.shape}, not ({len(y)},).")
        settings = {name: getattr(self, name) for name in _DEFAULTS if name != "start"}
        options = Options.of(**settings, weights=sample_weight)
        model = linear() if self.model is None else self.model
        self.fit_ = fit_with(model, x, y, self.start, options)
        self.params_ = self.fit_.params
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self._is_formula:
            return self.fit_.predict(X)
        matrix = validate_data(self, X, reset=False, dtype=np.float64)
        return self.fit_.predict(self._as_x(matrix))

    def __getstate__(self) -> dict[str, Any]:
        """A `Fit` holds traced programs, which do not pickle; it travels in its saved form."""
        state = dict(super().__getstate__())
        if "fit_" in state:
            with tempfile.TemporaryDirectory() as folder:
                saving.save(self.fit_, path := Path(folder, "fit.json"))
                state["fit_"] = saving.read_document(path)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fit_" in state:
            self.fit_ = saving.restore(state["fit_"], "The pickled fit", self.model, self.params_)

    @property
    def _is_formula(self) -> bool:
        return self.model is not None and isinstance(as_model(self.model), Formula)

    def _as_x(self, matrix: np.ndarray) -> Any:
        by_name = self.model is not None and isinstance(as_model(self.model), Expression)
        if by_name and hasattr(self, "feature_names_in_"):
            return dict(zip(self.feature_names_in_, matrix.T, strict=True))
        if matrix.shape[1] == 1:
            return matrix[:, 0]
        return {f"x{at}": column for at, column in enumerate(matrix.T)} if by_name else matrix
