import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxlsq
from jaxlsq.models import linear, polynomial
from tests.reference import digits

sm = pytest.importorskip("statsmodels.api")

DEGREES = {degree: polynomial(degree) for degree in range(1, 9)}
RANDOM = np.random.default_rng(0)
YEAR = np.arange(1961.0, 2021.0)
T = (YEAR - 1990) / 30
Y = 1 + T - 2 * T**3 + 0.15 * RANDOM.normal(size=60)
WEIGHTS = RANDOM.uniform(0.5, 2, 60)
LABELS = np.arange(60) % 10


def by_refitting(design, labels, weights=1.0, tested=None, y=Y, ridge=0.0):
    weights, squares, total = np.broadcast_to(weights, len(y)), 0, 0
    penalty = np.sqrt(ridge) * np.eye(design.shape[1])[1:]
    for fold in np.unique(labels) if tested is None else tested:
        held, root = labels == fold, np.sqrt(weights)
        matrix = np.vstack([(design * root[:, None])[~held], penalty])
        theta = np.linalg.lstsq(matrix, np.r_[(y * root)[~held], np.zeros(len(penalty))])[0]
        squares += weights[held] @ (y - design @ theta)[held] ** 2
        total += weights[held].sum()
    return np.sqrt(squares / total)


def powers(degree):
    return np.vander(T, degree + 1, increasing=True)


@pytest.mark.parametrize("how", [{}, {"folds": "loo"}, {"test": 0.3}, {"criterion": "bic"}])
def test_calendar_years_choose_as_centred_ones_do(how):
    raw, centred = (jaxlsq.select(DEGREES, x, Y, **how) for x in (YEAR, YEAR - 1990))
    assert raw.ranking == centred.ranking
    assert raw.best >= 3
    assert digits(list(raw.scores.values()), list(centred.scores.values())) > 10


def test_calendar_years_give_the_bands_of_centred_ones_at_degree_eight():
    raw, centred = (
        jaxlsq.select({8: DEGREES[8]}, x, Y).fit.interval(x, kind="prediction")
        for x in (YEAR, YEAR - 1990)
    )
    np.testing.assert_allclose(raw, centred, atol=1e-10)


@pytest.mark.parametrize(
    ("how", "labels", "tested"),
    [
        ({"folds": LABELS}, LABELS, None),
        ({"folds": "loo"}, np.arange(60), None),
        ({"test": LABELS < 3}, LABELS < 3, [True]),
    ],
)
def test_held_out_errors_are_those_of_refitting(how, labels, tested):
    selection = jaxlsq.select(DEGREES, YEAR, Y, weights=WEIGHTS, **how)
    right = {degree: by_refitting(powers(degree), labels, WEIGHTS, tested) for degree in DEGREES}
    assert digits(list(selection.test_rmse.values()), list(right.values())) > 10
    assert selection.ranking == tuple(sorted(right, key=right.get))
    rss = sm.WLS(Y, powers(2), WEIGHTS).fit().ssr
    assert digits(selection.train_rmse[2], np.sqrt(rss / WEIGHTS.sum())) > 10
    assert len(selection.fit.names) == selection.best + 1


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_information_criteria_are_those_of_statsmodels(criterion):
    selection = jaxlsq.select(DEGREES, YEAR, Y, criterion=criterion, weights=WEIGHTS)
    right = [getattr(sm.WLS(Y, powers(d), WEIGHTS).fit(), criterion) for d in DEGREES]
    assert digits(list(selection.scores.values()), right) > 9


def test_a_nonlinear_model_is_refitted_and_a_failure_ranks_last():
    start = {"start": {"a": 0.0, "b": 0.0}}
    models = {
        "stuck": ("a + exp(b)*x", start | {"max_steps": 1}),
        "line": ("a + exp(b)*x", start),
    }
    y = Y + 5 * T
    selection = jaxlsq.select(models, T, y, folds=LABELS)
    assert digits(selection.scores["line"], by_refitting(powers(1), LABELS, y=y)) > 8
    assert selection.ranking == ("line", "stuck")
    assert "stuck failed. Ran out of steps" in selection.summary()
    with pytest.raises(jaxlsq.FitError, match="No model could be scored"):
        jaxlsq.select({"stuck": models["stuck"]}, T, y)


def test_each_model_may_have_its_own_ridge():
    models = {ridge: (linear(), {"ridge": ridge}) for ridge in (0.01, 10.0)}
    selection = jaxlsq.select(models, powers(3)[:, 1:], Y, folds="loo")
    right = [by_refitting(powers(3), np.arange(60), ridge=ridge) for ridge in models]
    assert digits(list(selection.scores.values()), right) > 10


def test_formulas_are_scored_on_the_same_rows_and_a_lone_level_is_refitted():
    group = np.where(np.arange(60) == 7, "rare", "common")
    table = {"y": Y, "t": T, "u": np.where(np.arange(60) < 5, np.nan, T**3), "g": group}
    selection = jaxlsq.select({1: "y ~ t", 2: "y ~ t + u + g"}, table, folds="loo")
    design = np.column_stack([powers(1), T**3, group == "rare"])[5:]
    right = [by_refitting(design[:, :size], np.arange(55), y=Y[5:]) for size in (2, 4)]
    assert digits(list(selection.scores.values()), right) > 10
    assert selection.fit.n_dropped == 5
    assert selection.fit.predict({"t": 0.0, "u": 0.0, "g": "common"}) == pytest.approx(1, abs=0.1)


def test_exact_data_chooses_the_simplest_model():
    assert jaxlsq.select(DEGREES, YEAR, 1 + T - 2 * T**3).best == 3


def test_the_plot_shows_both_curves():
    selection = jaxlsq.select(DEGREES, YEAR, Y)
    held_out, training, _ = selection.plot(Figure().subplots()).lines
    np.testing.assert_array_equal(held_out.get_xydata(), list(selection.scores.items()))
    np.testing.assert_array_equal(training.get_xydata(), list(selection.train_rmse.items()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"folds": 61}, "from 2 to the 60"),
        ({"folds": 5, "test": 0.2}, "not both"),
        ({"test": 0.001}, "holds out 0"),
        ({"criterion": "r2"}, "criterion"),
        ({"criterion": "aic", "folds": 5}, "holds out no rows"),
        ({"ar1": 0.5}, "Correlated"),
        ({"models": [polynomial(1)]}, "must be a dict"),
        ({"models": {"odd": "a*foo(x)"}}, "Model 'odd'"),
        ({"models": {1: "y ~ t", 2: "exp(y) ~ t"}, "x": {"y": Y, "t": T}, "y": None}, "responses"),
    ],
)
def test_what_is_refused(options, cause):
    with pytest.raises(jaxlsq.InputError, match=cause):
        jaxlsq.select(**{"models": DEGREES, "x": YEAR, "y": Y} | options)
