import pickle

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn")

from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxlsq
from jaxlsq.models import linear
from jaxlsq.sklearn import Regressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(30, 3))
Y = X @ [1.0, 0.0, -2.0] + RANDOM.normal(size=30)


# Several of the checks fit collinear columns, or fewer rows than parameters.
@pytest.mark.filterwarnings(
    "ignore::jaxlsq.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)
def test_check_estimator():
    check_estimator(Regressor(linear()))


def test_a_grid_search_over_a_pipeline_agrees_with_scikit_learn():
    def scores(estimator, name):
        search = GridSearchCV(make_pipeline(StandardScaler(), estimator), {name: [0.1, 10.0]}, cv=3)
        return search.fit(X, Y).cv_results_["mean_test_score"]

    np.testing.assert_allclose(
        scores(Regressor(), "regressor__ridge"), scores(Ridge(), "ridge__alpha")
    )


def test_text_models_see_columns_by_name_and_survive_pickling():
    table = pd.DataFrame({"u": X[:, 0], "v": X[:, 2], "g": np.tile(["p", "q"], 15)})
    design = np.column_stack([X[:, 0], X[:, 2]])
    right = design @ np.linalg.lstsq(design, Y)[0]
    for model, x in (("a*u + b*v", table[["u", "v"]]), ("a*x0 + b*x2", X), ("~ 0 + u + v", table)):
        restored = pickle.loads(pickle.dumps(Regressor(model).fit(x, Y)))
        np.testing.assert_allclose(restored.predict(x), right)


def test_options_are_checked():
    with pytest.raises(jaxlsq.InputError, match="Did you mean 'ridge'"):
        Regressor(rigde=1.0)
    with pytest.raises(jaxlsq.InputError, match="sample_weight"):
        Regressor(sigma=1.0)
