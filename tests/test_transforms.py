"""Fits under `jit`, `vmap`, `grad` and `jvp`, against finite differences of ordinary fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import Status, models
from tests.reference import digits

RANDOM = np.random.default_rng(0)
X = np.linspace(0, 4, 24)
# Far from the model, so that the Hessian differs much from J.T @ J.
Y = 3 * np.exp(-X) + 0.8 * np.sin(3 * X) + 0.3 * RANDOM.normal(size=24)
INPUTS = {"x": X, "y": Y, "weights": RANDOM.uniform(0.5, 2, 24), "ridge": 0.1, "shift": 0.2}
START = {"a": 2.0, "k": 0.6}


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def decay_fit(inputs, **options):
    def model(x, a, k):
        return a * jnp.exp(-k * x) + inputs["shift"]

    data = {name: inputs[name] for name in ("x", "y", "weights", "ridge")}
    return jaxlsq.fit(model, start=START, **data, **options)


def assert_derivatives_match(function, inputs):
    """Along one random direction in each input, in reverse mode."""
    jacobians = jax.jit(jax.jacrev(function))(inputs)
    for name, value in inputs.items():
        direction = RANDOM.normal(size=np.shape(value))
        ahead, behind = (function(inputs | {name: value + h * direction}) for h in (1e-5, -1e-5))
        expected = (ahead - behind) / 2e-5
        found = np.tensordot(jacobians[name], direction, direction.ndim)
        assert np.max(np.abs(found - expected)) <= 1e-6 * np.max(np.abs(expected)), name


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": {"k": (0, 0.7)}}, {"loss": "soft_l1"}],
    ids=["large residuals", "active bound", "robust"],
)
def test_nonlinear_derivatives(options):
    assert decay_fit(INPUTS, **options).at_bounds == (("k",) if "bounds" in options else ())
    assert_derivatives_match(lambda inputs: decay_fit(inputs, **options).values, INPUTS)


@pytest.mark.usefixtures("float64")
def test_derivatives_of_a_polynomial_with_its_errors_and_predictions():
    def outputs(inputs):
        fit = jaxlsq.fit(models.polynomial(2), **inputs)
        return jnp.concatenate([fit.values, fit.errors, fit.predict(X[:2]), jnp.ravel(fit.rss)])

    assert_derivatives_match(outputs, {n: INPUTS[n] for n in ("x", "y", "weights", "ridge")})


@pytest.mark.usefixtures("float64")
def test_derivatives_of_lstsq_at_an_exact_fit():
    a = RANDOM.normal(size=(6, 3))
    assert_derivatives_match(lambda i: jaxlsq.lstsq(**i).solution, {"a": a, "b": a @ np.ones(3)})


@pytest.mark.usefixtures("float64")
def test_least_squares_in_forward_mode():
    def root(square):
        return jaxlsq.least_squares(lambda p, square: p**2 - square, 1.0, args=(square,)).params

    np.testing.assert_allclose(jax.jvp(root, (9.0,), (1.0,)), [3, 1 / 6], rtol=1e-12)


def test_vmap_follows_the_callers_float32_and_reports_failure_in_the_status():
    batch = np.stack([Y, 2 * Y, np.full(24, np.nan)])
    fits = jax.jit(jax.vmap(lambda y: decay_fit(INPUTS | {"y": y})))(batch)
    assert isinstance(fits.params["k"], jax.Array)
    assert fits.params["k"].dtype == np.float32
    assert digits(fits.values[1], decay_fit(INPUTS | {"y": 2 * Y}).values) >= 4
    assert fits.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.TOO_FEW_ROWS]


def test_concrete_arguments_inside_a_jit():
    scaled = jax.jit(lambda gain: gain * jaxlsq.fit("a*x", X, 2 * X).params["a"])
    assert scaled(3.0) == pytest.approx(6)


@pytest.mark.parametrize(
    "model",
    [
        models.polynomial(2),
        lambda x, a, b: jnp.where(x > 1, a, b * jax.nn.softplus(x)),
        lambda x, a, b: jax.lax.scan(lambda s, v: (0.5 * s + a * v + b, s), 0.0, x)[1],
    ],
    ids=["polynomial", "where", "scan"],
)
def test_a_float64_fit_serves_a_float32_jit_and_is_unharmed(model):
    fit = jaxlsq.fit(model, X, Y)

    def asked(x):
        error = fit.derive(lambda p: 2 * p[fit.names[0]]).stderr
        return fit.predict(x), *fit.interval(x, "prediction"), error + 0 * x

    before = np.array(asked(X))
    np.testing.assert_allclose(jax.jit(asked)(X.copy()), before, atol=1e-5)
    np.testing.assert_array_equal(asked(X), before)


def test_an_orthogonal_fits_errors_can_be_differentiated(float64):
    def error(y):
        return jaxlsq.fit("a*exp(-k*x)", X, y, START, sigma=0.5, x_sigma=0.05).stderr["k"]

    nudge = 1e-4 * (np.arange(len(X)) == 3)
    right = (error(Y + nudge) - error(Y - nudge)) / 2e-4
    assert digits(jax.jit(jax.grad(error))(Y)[3], right) > 4
