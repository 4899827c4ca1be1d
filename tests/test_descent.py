"""The gradient path, and `compare`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import jaxlsq
from jaxlsq import FitError, FitWarning, Status, models
from jaxlsq.solvers.shuffle import shuffled
from tests.reference import LINEAR, digits, linear_problem, problem

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 2))
Y = 1 + X @ [2, -3] + 0.3 * RANDOM.normal(size=200)
DESIGN = np.column_stack([np.ones(200), X])
EXACT = np.linalg.lstsq(DESIGN, Y)[0]
MODEL = models.linear()


def test_plain_descent_is_the_textbook_loop():
    theta, costs = np.zeros(3), []
    for _ in range(26):
        costs.append(np.sum((DESIGN @ theta - Y) ** 2))
        reached, theta = theta, theta - 0.05 * 2 * DESIGN.T @ (DESIGN @ theta - Y) / len(Y)
    fit = jaxlsq.fit(MODEL, X, Y, optimizer=optax.sgd(0.05), epochs=25, precondition=False)
    np.testing.assert_allclose(fit.values, reached, rtol=1e-12)
    np.testing.assert_allclose(fit.history, costs, rtol=1e-12)
    assert not fit.converged


def test_divergence_raises_with_the_remedy_even_on_a_budget():
    with pytest.raises(FitError, match=r"Diverged.*Lower the learning rate"):
        jaxlsq.fit(MODEL, X, Y, optimizer=optax.sgd(5.0), max_steps=25, precondition=False)


@pytest.mark.parametrize(
    "optimizer",
    [
        None,
        optax.adam(0.05),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)),
    ],
    ids=["default", "adam", "backtracking"],
)
def test_descent_needs_no_tuning_for_the_units(optimizer):
    units = np.array([1e-9, 1e9])
    fit = jaxlsq.fit(MODEL, X * units, 1e5 * Y, method="gradient", optimizer=optimizer)
    assert digits(fit.values, 1e5 * EXACT / [1, *units]) >= 7


def test_minibatches_follow_their_seed():
    first, again, other = (jaxlsq.fit(MODEL, X, Y, batch_size=32, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.history, again.history)
    assert first.history[5] != other.history[5]
    assert np.all(np.abs(first.values - EXACT) < 0.1 * first.errors)


def test_a_loss_function_finds_a_quantile():
    def pinball(prediction, y):
        return jnp.maximum(0.8 * (y - prediction), -0.2 * (y - prediction))

    fit = jaxlsq.fit(MODEL, X, Y, loss=pinball)
    assert np.mean(fit.residuals < 0) == pytest.approx(0.8, abs=0.016)


def test_a_failed_line_search_does_not_lose_a_quantile():
    def pinball(prediction, y):
        return jnp.maximum(0.9 * (y - prediction), -0.1 * (y - prediction))

    for seed in range(30):
        y = X.sum(axis=1) + 0.3 * np.random.default_rng(seed).normal(size=len(X))
        dual = scipy.optimize.linprog(-y, A_eq=DESIGN.T, b_eq=np.zeros(3), bounds=(-0.1, 0.9))
        assert jaxlsq.fit(MODEL, X, y, loss=pinball).cost == pytest.approx(-dual.fun, rel=1e-3)


def test_descent_keeps_to_bounds():
    bounds = {"coef": (-2, None)}
    fit = jaxlsq.fit(MODEL, X, Y, method="gradient", bounds=bounds)
    expected = np.linalg.lstsq(DESIGN[:, :2], Y + 2 * X[:, 1])[0]
    np.testing.assert_allclose(fit.values, [*expected, -2], rtol=1e-8)


@pytest.mark.parametrize("name", LINEAR)
def test_the_paths_agree_on_nist_and_are_right(name):
    model, x, case = linear_problem(name)
    check = jaxlsq.compare(model, x, case["y"], methods=["qr", "svd", "gradient"])
    assert check.agree, check
    assert (
        digits(check.fits["gradient"].values, case["params"]) >= min(check.digits_required, 7) - 0.1
    )


def test_all_four_agree_on_a_well_conditioned_problem():
    check = jaxlsq.compare(MODEL, X, Y)
    assert check.agree
    assert list(check.fits) == ["normal", "qr", "svd", "gradient"]
    assert digits(check.fits["gradient"].values, EXACT) >= 10
    assert check.distances["gradient"][0] == pytest.approx(1)
    for heading in (
        "agree",
        "cost",
        "gradient norm",
        "digits",
        "steps",
        "compile time",
        "run time",
    ):
        assert heading in str(check)


def test_a_descent_that_stops_early_is_blamed():
    check = jaxlsq.compare(MODEL, X, Y, optimizer=optax.sgd(1e-12), max_steps=3)
    assert not check.agree
    assert [name for name, result in check.checks.items() if result.fault] == ["gradient"]
    assert "stopped early" in check.message
    assert check.fits["gradient"].status == Status.OUT_OF_STEPS


def test_a_descent_that_claims_success_too_soon_is_blamed():
    options = {"optimizer": optax.adam(0.05), "tolerance": 1e-3}
    check = jaxlsq.compare(MODEL, X, Y, methods=["qr", "gradient"], **options)
    assert check.fits["gradient"].converged
    assert not check.agree


def test_normal_equations_that_lose_digits_are_blamed():
    check = jaxlsq.compare(MODEL, np.column_stack([X[:, 0], X[:, 0] + 1e-8 * X[:, 1]]), Y)
    assert not check.agree
    assert "normal equations lost digits" in check.checks["normal"].fault
    assert check.checks["qr"].fault is None


@pytest.mark.filterwarnings("ignore", category=FitWarning)
def test_a_solution_that_is_not_unique_is_said_to_be():
    assert "not unique" in jaxlsq.compare(MODEL, X[:, [0, 0]], Y).message


@pytest.mark.parametrize("name", ["Misra1a", "Gauss1", "Rat43"])
def test_descent_is_checked_against_the_trust_region(name):
    case = problem("nist", name)
    start = dict(zip(case["parameters"], case["start2"], strict=True))
    check = jaxlsq.compare(case["model"], case["x"], case["y"], start)
    assert check.agree, check
    assert digits([check.fits["gradient"].params[n] for n in start], case["params"]) >= 7


@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000, 4097])
def test_an_epoch_visits_every_row_once_in_a_new_order(count):
    order = jax.jit(lambda epoch: shuffled(jnp.arange(count), jnp.int32(count), 0, epoch))
    first, second = np.asarray(order(0)), np.asarray(order(1))
    assert sorted(first) == sorted(second) == list(range(count))
    if count >= 1000:
        for a, b in ((first, np.arange(count)), (first, second), (first[1:], first[:-1])):
            assert abs(np.corrcoef(a, b)[0, 1]) < 4 / count**0.5
