"""Inputs on which fitting code tends to return a wrong answer in silence."""

import contextlib
import json
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import FitError, FitWarning, InputError, Status, models
from tests.compiling import compilations
from tests.reference import digits

PITFALLS = json.loads((Path(__file__).parent / "data" / "pitfalls.json").read_text())
X = np.linspace(1, 3, 30)


@pytest.mark.parametrize("case", PITFALLS, ids=lambda case: case["id"])
def test_pitfalls(case):
    kind, _, degree = case["model"].partition(":")
    model = models.polynomial(int(degree)) if degree else kind
    x, y = np.array(case["x"], case.get("x_dtype", float)), np.array(case["y"], float)
    y = y[:, None] if "y_shape" in case else y
    loose = case.get("undetermined", [])
    with pytest.warns(FitWarning, match="a, c") if loose else contextlib.nullcontext():
        fit = jaxlsq.fit(model, x, y, case["start"], bounds=case["bounds"], sigma=case["sigma"])
    assert list(fit.undetermined) == loose
    for name in set(fit.names) - set(loose):
        assert digits(fit.params[name], case["params"][name]) >= 9
        assert digits(fit.stderr[name], case["stderr"][name]) >= 9
    assert all(fit.stderr[name] == np.inf for name in loose)
    assert digits(fit.rss, case["rss"]) >= 9
    assert fit.n_dropped == np.isnan(y).sum()


@pytest.mark.parametrize(
    "column",
    [
        lambda x, xp: xp.cumsum(x),
        lambda x, xp: x - x.mean(),
        lambda x, xp: (x - x[0]) ** 2,
        lambda x, xp: xp.convolve(x, xp.ones(5), "same"),
        lambda x, xp: x[::-1] * x,
        lambda x, xp: x * len(x),
        lambda x, xp: np.sqrt(np.arange(100_001.0)),
    ],
    ids=["cumsum", "mean", "first", "convolution", "reversal", "length", "closure"],
)
def test_rows_that_depend_on_each_other_are_not_cut_into_blocks(column):
    x = np.random.default_rng(0).uniform(1, 2, 100_001)
    y = 3 * column(x, np) + 2
    y[[7, 90_000]] = np.nan
    fit = jaxlsq.fit(lambda x, a, b: a * column(x, jnp) + b, x, y)
    np.testing.assert_allclose(fit.values, [3, 2], rtol=1e-7)
    assert fit.n_dropped == 2


GAIN = 1.0


def scan_body(carry, x):
    return carry, GAIN * x


def reads_a_global(x, a):
    return a * GAIN * x


def reads_it_in_a_scan(x, a):
    return a * jax.lax.scan(scan_body, 0.0, x)[1]


@pytest.mark.parametrize("model", [reads_a_global, reads_it_in_a_scan])
def test_a_changed_global_is_seen(model, monkeypatch):
    for gain in (1.0, 4.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert jaxlsq.fit(model, X, 8 * X).params["a"] == pytest.approx(8 / gain)


def test_changed_closures_arrays_and_attributes_are_seen():
    class Instrument:
        gain, table = 1.0, np.ones(2)

        def model(self, x, a):
            return a * self.gain * self.table[1] * settings["gain"] * x

    instrument, settings, found = Instrument(), {"gain": 1.0}, []
    for change in (
        lambda: None,
        lambda: settings.update(gain=2.0),
        lambda: instrument.table.fill(2.0),
        lambda: setattr(instrument, "gain", 2.0),
    ):
        change()
        found.append(jaxlsq.fit(instrument.model, X, 8 * X).params["a"])
    np.testing.assert_allclose(found, [8, 4, 2, 1])


def test_a_new_lambda_with_the_same_body_does_not_compile():
    def fitted(shift):
        return jaxlsq.fit(lambda x, a: a * (x + shift), X, 2 * (X + shift)).params["a"]

    fitted(1.5)
    with compilations() as seen:
        assert fitted(2.5) == pytest.approx(2)
    assert not seen


def test_two_hundred_lengths_compile_at_most_five_times():
    with compilations() as seen:
        for rows in np.linspace(50, 500, 200).astype(int):
            x = np.linspace(0, 1, rows)
            fit = jaxlsq.fit("a / (1 + k*x*x)", x, 2 / (1 + 3 * x * x), {"a": 1, "k": 1})
            np.testing.assert_allclose(fit.values, [2, 3])
    assert 1 <= len(seen) <= 5


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, edge: jnp.where(x > edge, a, 0.0),
        lambda x, a, edge: a * jnp.floor(x / edge),
        lambda x, a, edge: a + jax.lax.stop_gradient(edge) * x,
    ],
    ids=["where", "floor", "stop_gradient"],
)
def test_a_zero_derivative_is_neither_linear_nor_converged(model):
    y, start = 2.0 * (X > 2) + 0.01 * np.sin(40 * X), {"a": 1.0, "edge": 1.5}
    with pytest.raises(InputError, match=r"not linear in .*edge"):
        jaxlsq.fit(model, X, y, start, method="qr")
    with pytest.raises(FitError, match="no gradient in edge") as raised:
        jaxlsq.fit(model, X, y, start, max_steps=50)
    assert raised.value.fit.status == Status.PLATEAU
    assert raised.value.fit.undetermined == ("edge",)


@pytest.mark.parametrize("method", ["auto", "gradient"])
def test_zero_times_infinity_and_missing_rows_leak_no_nan(method):
    x = np.array([0, 0, 1, 2, np.nan, -1, 3, 4.0])
    y = np.where(x < 0, np.nan, np.abs(x / 2) ** 0.5)
    fit = jaxlsq.fit("(x/t)**b", x, y, {"t": 1.0, "b": 0.7}, method=method)
    np.testing.assert_allclose(fit.values, [2, 0.5])
    assert (fit.n_rows, fit.n_dropped) == (6, 2)


def test_a_column_of_predictions_is_not_broadcast_against_y():
    fit = jaxlsq.fit(lambda x, a: a * x, X[:, None], 2 * X + np.sin(X))
    assert fit.params["a"] == pytest.approx(2 + X @ np.sin(X) / (X @ X))
    with pytest.raises(InputError, match="shape"):
        jaxlsq.fit(lambda x, a: a * x[:, None] * x, X, X)


def test_rank_is_decided_after_scaling():
    time = 1.7e9 + 600.0 * np.arange(30)
    solution, _, rank, _ = jaxlsq.lstsq(np.stack([time**0, time], 1), 5 + 2e-4 * (time - 1.7e9))
    assert rank == 2
    assert solution[1] == pytest.approx(2e-4, rel=1e-12)


def test_a_float32_jit_over_the_same_arrays_neither_rounds_them_nor_breaks():
    x, table = 1e3 + np.linspace(0, 1, 32) / 3, np.array([1 / 3, 1 / 7])
    y = 3 * table[0] * x + 1

    def model(x, a, b):
        return a * jnp.asarray(table)[0] * x + b

    def theirs():
        return jax.jit(lambda a: jnp.sum(model(x, a, 0.0) - y))(1.0)

    before = theirs()
    fit = jaxlsq.fit(model, x, y)
    np.testing.assert_allclose(fit.values, [3, 1], rtol=1e-9)
    np.testing.assert_allclose(fit.predict(x), y, rtol=1e-13)
    assert theirs() == before
    assert before.dtype == np.float32


def test_another_thread_computes_in_float64():
    found = []
    thread = threading.Thread(target=lambda: found.append(jaxlsq.fit("a*x", X, X / 3).values))
    thread.start()
    thread.join()
    assert digits(found[0], [1 / 3]) >= 15


def test_float32_input_that_limits_the_answer_is_named():
    x = (2000 + X).astype(np.float32)
    with pytest.warns(FitWarning, match="x arrived in float32"):
        jaxlsq.fit(models.polynomial(1), x, 5 * X)


def test_importing_and_fitting_set_nothing_global_and_load_no_outer_layer():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlsq
print(jaxlsq.fit("a*x", [1, 2, 3], [2, 4, 7]))
assert dict(jax.config.values) == before
assert not {"pandas", "matplotlib", "pydantic", "formulaic", "optax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


def test_results_do_not_follow_later_changes_to_the_data():
    y = 2 * X + np.sin(X)
    fit = jaxlsq.fit("a*x", X, y)
    expected = y - fit.predict(X)
    y[:] = 0
    np.testing.assert_array_equal(fit.residuals, expected)

    x = np.linspace(0, 1, 1_000_000)
    y = np.sin(x)
    fit = jaxlsq.fit("a*x", x, y)
    y[123_457] += 1
    with pytest.raises(InputError, match="changed since the fit"):
        _ = fit.residuals
