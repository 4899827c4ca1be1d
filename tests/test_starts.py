"""Fits with no start, or only part of one."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxlsq
from jaxlsq import models
from tests.reference import NONLINEAR, problem


@pytest.mark.parametrize("name", NONLINEAR)
def test_nist_without_a_start(name):
    case = problem("nist", name)
    assert jaxlsq.fit(case["model"], case["x"], case["y"]).rss <= case["rss"] * (1 + 1e-6) + 1e-24


def peaks(count):
    def draw(random, origin, span):
        centres = (np.arange(count) + random.uniform(0.35, 0.65, count)) / count
        truth = {"offset": random.uniform(-1, 3)}
        for at, centre in enumerate(centres):
            truth[f"p{at}_amplitude"] = random.uniform(0.5, 2)
            truth[f"p{at}_center"] = origin + span * centre
            truth[f"p{at}_sigma"] = span * random.uniform(0.04, 0.15) / count
        return truth

    return sum((models.gaussian(f"p{at}_") for at in range(count)), models.constant()), draw


def decays(count):
    def draw(random, origin, span):
        truth = {"offset": random.uniform(-1, 1)}
        for at in range(count):
            truth[f"d{at}_amplitude"] = random.uniform(1, 2)
            truth[f"d{at}_rate"] = random.uniform(2, 5) * 7**at / span
        return truth

    return sum((models.exponential(f"d{at}_") for at in range(count)), models.constant()), draw


def wave(random, origin, span):
    cycles, phase = random.uniform(1, 40), random.uniform(-3, 3)
    return {"amplitude": 1.0, "frequency": cycles / span, "phase": phase, "offset": random.normal()}


FAMILIES = {
    **{f"{count} peaks": peaks(count) for count in (1, 2, 3)},
    **{f"{count} decays": decays(count) for count in (1, 2)},
    "sinusoid": (models.sinusoid() + models.constant(), wave),
}


def share_solved(family, count):
    """Of random problems, those on which no start does as well as starting from the truth."""
    (model, draw), random, solved = FAMILIES[family], np.random.default_rng(0), []
    for _ in range(count):
        span, height = 10 ** random.uniform(-9, 9, 2)
        origin = span * random.choice([0, 0, -0.5, 10]) * ("peaks" in family)
        x = origin + span * np.linspace(0, 1, 200)
        truth = {
            name: value * (height if name.endswith(("amplitude", "offset")) else 1)
            for name, value in draw(random, origin, span).items()
        }
        y = np.asarray(model(x, **truth), float) + 0.02 * height * random.normal(size=len(x))
        found = jaxlsq.fit(model, x, y, check=False)
        solved.append(
            found.converged and found.rss <= jaxlsq.fit(model, x, y, truth).rss * 1.000001
        )
    return np.mean(solved)


@pytest.mark.parametrize("family", FAMILIES)
def test_random_problems_over_many_decades(family):
    assert share_solved(family, 20) >= 0.95


def test_a_partial_start_keeps_the_labels_and_the_search_keeps_the_bounds():
    def two(x, a1, c1, a2, c2, width):
        return a1 * jnp.exp(-(((x - c1) / width) ** 2)) + a2 * jnp.exp(-(((x - c2) / width) ** 2))

    x = np.linspace(0, 10, 100)
    y = 2 * np.exp(-((x - 3) ** 2)) + 5 * np.exp(-((x - 7) ** 2))
    for first, expected in ((2.6, [2, 3, 5, 7, -1]), (7.4, [5, 7, 2, 3, -1])):
        fit = jaxlsq.fit(two, x, y, {"c1": first}, bounds={"width": (None, -0.01)})
        np.testing.assert_allclose(fit.values, expected, rtol=1e-9)


def test_the_search_finds_a_fast_wave_in_large_data_and_repeats_itself():
    x = np.linspace(0, 1, 20_000)
    y = np.sin(2 * np.pi * 311.3 * x + 1) + 0.1 * np.random.default_rng(0).normal(size=len(x))
    first, second = (jaxlsq.fit(models.sinusoid(), x, y).values for _ in range(2))
    np.testing.assert_allclose(first, [1, 311.3, 1], atol=0.02)
    np.testing.assert_array_equal(first, second)


GRID = np.stack(np.meshgrid(np.arange(12.0), np.arange(11.0)), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (models.power_law(), [3, 1.5]),
        (models.lorentzian(), [3, 4, 0.5]),
        (models.pseudo_voigt(), [3, 4, 1, 0.25]),
        (models.logistic(), [3, 4, 2]),
        (models.damped_sinusoid(), [3, 0.75, 0.5, 0.25]),
        (models.gaussian2d(), [3, 4, 6, 1.5, 2]),
    ],
    ids=str,
)
def test_stock_curves(model, truth):
    x = GRID if "2d" in str(model) else np.linspace(0, 10, 150)
    u, v = x.T if x.ndim == 2 else (x, x)
    y = {
        "power_law()": 3 * u**1.5,
        "lorentzian()": 0.75 / ((u - 4) ** 2 + 0.25),
        "pseudo_voigt()": 0.75 / (1 + 4 * (u - 4) ** 2) + 2.25 * 16.0 ** -((u - 4) ** 2),
        "logistic()": 3 / (1 + np.exp(8 - 2 * u)),
        "damped_sinusoid()": 3 * np.sin(1.5 * np.pi * u + 0.5) * np.exp(-u / 4),
        "gaussian2d()": 3 * np.exp(-((u - 4) ** 2) / 4.5 - (v - 6) ** 2 / 8),
    }[str(model)]
    np.testing.assert_allclose(jaxlsq.fit(model, x, y).values, truth, rtol=1e-8)
