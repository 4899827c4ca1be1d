"""Closed forms through `fit`."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import FitError, FitWarning, Status, models
from tests.reference import digits

LINE, LINEAR = models.polynomial(1), models.linear()
CLOSED_FORMS = ["normal", "qr", "svd"]


def regression(seed, rows=30, columns=3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    return x, 1 + x @ random.normal(size=columns) + random.normal(size=rows)


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


@pytest.mark.parametrize("method", ["auto", *CLOSED_FORMS, "gradient", "trust_region"])
def test_textbook_lines(method):
    fit = jaxlsq.fit(LINE, [1, -2, 3], [1, -1, 2], method=method)
    np.testing.assert_allclose(fit.values, [5 / 19, 23 / 38], rtol=1e-13)
    fit = jaxlsq.fit(LINE, [1, 2, 3], [1, 2, 2], method=method)
    np.testing.assert_allclose(fit.values, [2 / 3, 1 / 2], rtol=1e-13)


def test_a_parabola_through_three_points_has_no_errors_to_give():
    fit = jaxlsq.fit(models.polynomial(2), [1, 2, 3], [1, 2, 2])
    np.testing.assert_allclose(fit.values, [-1, 2.5, -0.5], rtol=1e-15)
    assert fit.dof == 0
    assert np.isnan(fit.errors).all()


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_mpmath_however_badly_scaled_and_correlated(seed):
    mp = pytest.importorskip("mpmath")
    x, y = regression(seed)
    random = np.random.default_rng(seed)
    x[:, 2] = x[:, 1] + 10 ** random.uniform(-7, 0) * x[:, 2]
    x = (x + 10 ** random.uniform(0, 3)) * 10 ** random.uniform(-20, 20, 3)
    fit = jaxlsq.fit(LINEAR, x, y)
    with mp.workdps(150):
        a, b = mp.matrix(with_ones(x).tolist()), mp.matrix(y.tolist())
        inverse = (a.T * a) ** -1
        exact = inverse * (a.T * b)
        variance = mp.norm(b - a * exact) ** 2 / 26
        errors = [mp.sqrt(variance * inverse[at, at]) for at in range(4)]
    assert digits(fit.values, list(exact)) >= 13
    assert digits(fit.errors, errors) >= 7


@pytest.mark.parametrize("seed", range(8))
def test_units_and_row_order_do_not_matter(seed):
    (x, y), random = regression(seed), np.random.default_rng(seed)
    units, unit = 10 ** random.uniform(-30, 30, 3), 10 ** random.uniform(-30, 30)
    order = random.permutation(30)
    plain, changed = (
        jaxlsq.fit(LINEAR, x, y),
        jaxlsq.fit(LINEAR, (x * units)[order], unit * y[order]),
    )
    factors = unit / np.append(1, units)
    assert digits(changed.values, plain.values * factors) >= 12
    assert digits(changed.errors, plain.errors * factors) >= 12


def test_weights_sigma_and_the_statistics():
    x, y = regression(0)
    sigma = np.linspace(0.5, 2, 30)
    a = with_ones(x) / sigma[:, None]
    solution, (rss,), *_ = np.linalg.lstsq(a, y / sigma)
    known, relative = (
        jaxlsq.fit(LINEAR, x, y, sigma=sigma),
        jaxlsq.fit(LINEAR, x, y, weights=sigma**-2),
    )
    np.testing.assert_allclose([known.values, relative.values], [solution] * 2, rtol=1e-12)
    np.testing.assert_allclose(known.covariance, np.linalg.inv(a.T @ a), rtol=1e-11)
    np.testing.assert_allclose(relative.covariance, known.covariance * rss / 26, rtol=1e-11)
    residuals = y - with_ones(x) @ solution
    np.testing.assert_allclose(known.residuals, residuals, rtol=1e-10)
    assert known.rss == pytest.approx(rss)
    assert known.rmse == pytest.approx(np.sqrt(np.mean(residuals**2)))
    spread = np.sum(((y - np.average(y, weights=sigma**-2)) / sigma) ** 2)
    assert known.r_squared == pytest.approx(1 - rss / spread)


def test_missing_rows_and_zero_weights_are_left_out():
    x, y = regression(1)
    expected = jaxlsq.fit(LINEAR, x[4:], y[4:])
    weights = np.ones(30)
    x[0, 1], y[1], weights[2], weights[3] = np.nan, np.nan, np.nan, 0
    fit = jaxlsq.fit(LINEAR, x, y, weights=weights)
    np.testing.assert_allclose([fit.values, fit.errors], [expected.values, expected.errors])
    assert (fit.n_rows, fit.n_dropped, fit.dof) == (26, 3, 22)


def test_ridge_is_on_plain_powers_and_spares_the_intercept():
    x = np.linspace(2, 5, 20)
    y, a = np.sin(x), np.vander(x, 3, increasing=True)
    fit = jaxlsq.fit(models.polynomial(2), x, y, ridge=0.7)
    expected = np.linalg.solve(a.T @ a + np.diag([0, 0.7, 0.7]), a.T @ y)
    np.testing.assert_allclose(fit.values, expected, rtol=1e-11)
    assert fit.rss == pytest.approx(np.sum((y - a @ expected) ** 2))


def test_a_fixed_parameter_keeps_its_value_and_has_no_error():
    x = np.arange(1.0, 6)
    fit = jaxlsq.fit(LINE, x, x**2, fixed={"c0": 1.5})
    assert fit.params == pytest.approx({"c0": 1.5, "c1": x @ (x**2 - 1.5) / (x @ x)})
    assert (fit.stderr["c0"], fit.dof) == (0, 4)


def test_a_surface_has_cross_terms():
    x = np.random.default_rng(0).uniform(100, 101, (30, 2))
    fit = jaxlsq.fit(models.polynomial(2), x, 1 + 2 * x[:, 0] * x[:, 1] - x[:, 1] ** 2)
    expected = {"c0_0": 1, "c1_0": 0, "c0_1": 0, "c2_0": 0, "c1_1": 2, "c0_2": -1}
    assert fit.params == pytest.approx(expected, abs=1e-6)


def test_a_function_with_pytree_parameters_is_found_linear():
    def model(x, layer, gain=2.0):
        return gain * (x @ layer["w"] + layer["b"])

    x, y = regression(2)
    fit = jaxlsq.fit(model, x, y, {"layer": {"w": jnp.zeros(3), "b": 0.0}})
    expected = np.linalg.lstsq(with_ones(x), y / 2)[0]
    assert fit.method == "qr"
    np.testing.assert_allclose([fit.params["layer"]["b"], *fit.params["layer"]["w"]], expected)


def test_dependent_columns_get_the_shortest_solution_and_the_rest_their_errors():
    x, y = regression(3)
    x[:, 2] = 2 * x[:, 1]
    with pytest.warns(FitWarning, match=r"coef\[1\], coef\[2\]"):
        fit = jaxlsq.fit(LINEAR, x, y)
    np.testing.assert_allclose(fit.values, np.linalg.pinv(with_ones(x)) @ y)
    np.testing.assert_allclose(fit.errors[:2], jaxlsq.fit(LINEAR, x[:, :2], y).errors[:2])
    assert (fit.rank, *fit.errors[2:]) == (3, np.inf, np.inf)


def test_the_normal_equations_refuse_what_they_cannot_solve():
    x, y = regression(4)
    x[:, 2] = x[:, 1] + 1e-9 * x[:, 2]
    with pytest.raises(FitError, match='method="qr"') as raised:
        jaxlsq.fit(LINEAR, x, y, method="normal")
    assert raised.value.fit.status == Status.ILL_CONDITIONED


def test_unrefined_normal_equations_report_the_residuals_that_they_leave():
    x, _ = regression(5)
    y = 1e6 * x.sum(axis=1) + 1e-4 * np.sin(np.arange(30))
    fit = jaxlsq.fit(LINEAR, x, y, method="normal", refine=False)
    assert fit.rss == pytest.approx(np.sum(fit.residuals**2), rel=1e-3)


@pytest.mark.parametrize("spread", [1, 1e-7], ids=["well-conditioned", "ill-conditioned"])
def test_large_data_in_any_memory_layout(spread):
    x, y = regression(6, rows=300_007)
    x[:, 2] = x[:, 1] + spread * x[:, 2]
    y[-1] = np.nan
    expected, (rss,), *_ = np.linalg.lstsq(with_ones(x[:-1]), y[:-1], rcond=0)
    first = jaxlsq.fit(LINEAR, x, y)
    assert digits(first.values, expected) >= (12 if spread == 1 else 5)
    assert (first.rss, first.n_dropped) == (pytest.approx(rss, rel=1e-9), 1)
    for layout in (
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        dict(zip("abc", x.T, strict=True)),
    ):
        assert digits(jaxlsq.fit(LINEAR, layout, y).values, first.values) >= 11


def test_lstsq_on_the_textbook_system():
    solution, rss, rank, _ = jaxlsq.lstsq([[2, -1], [1, 2], [1, 1]], [2, 1, 4])
    np.testing.assert_allclose([*solution, rss, rank], [10 / 7, 3 / 7, 45 / 7, 2], rtol=1e-15)


@pytest.mark.parametrize(
    ("rows", "columns", "rank", "kind", "method"),
    [
        (20, 4, 4, float, "normal"),
        (20, 4, 4, float, "svd"),
        (4, 4, 4, float, "qr"),
        (20, 4, 2, float, "auto"),
        (3, 4, 3, float, "auto"),
        (5, 300, 4, float, "auto"),
        (10, 2, 2, complex, "auto"),
        (100_003, 4, 4, float, "auto"),
        (900, 120, 120, float, "auto"),
    ],
)
def test_lstsq_matches_numpy(rows, columns, rank, kind, method):
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.normal(size=shape) + (
            1j * random.normal(size=shape) if kind is complex else 0
        )

    a, b = draw(rows, rank) @ draw(rank, columns), draw(rows, 2)
    found = jaxlsq.lstsq(a, b, method=method)
    expected, _, _, singular = np.linalg.lstsq(a, b, rcond=1e-12)
    np.testing.assert_allclose(found.solution, expected, rtol=1e-8, atol=1e-11)
    np.testing.assert_allclose(found.rss, np.sum(np.abs(b - a @ expected) ** 2, axis=0), atol=1e-20)
    np.testing.assert_allclose(found.singular_values, singular, atol=1e-11)
    assert found.rank == rank


def test_a_noisy_right_hand_side_does_not_hide_a_precise_one():
    random = np.random.default_rng(0)
    a = random.normal(size=(1500, 10))
    b = a @ random.normal(size=(10, 2)) + random.normal(size=(1500, 2)) * [1, 1e-8]
    np.testing.assert_allclose(jaxlsq.lstsq(a, b).rss, np.linalg.lstsq(a, b)[1], rtol=1e-6)
