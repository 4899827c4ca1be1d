"""Plots draw the right numbers, on the axes given, with text as it was written."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxlsq
from jaxlsq import InputError, models

RNG = np.random.default_rng(0)
X = np.linspace(0, 5, 40)
Y = 1 + 2 * X + 0.3 * RNG.normal(size=len(X))


def axes(*grid, **options):
    return Figure(layout="constrained").subplots(*grid, **options)


def render(ax):
    np.ravel(ax)[0].figure.savefig(io.BytesIO(), format="png", dpi=30)


def labelled(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def line():
    return jaxlsq.fit(models.polynomial(1), X, Y, sigma=0.3)


def test_the_fit_and_its_band_lie_above_the_residuals(line):
    ax = axes()
    assert line.plot(ax, level=0.9) is ax
    data, curve = ax.lines
    assert_allclose(data.get_xydata().T, [X, Y])
    assert_allclose(curve.get_ydata(), line.predict(curve.get_xdata()))
    bars, band = ax.collections
    assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 0.6)
    assert_allclose(band.get_paths()[0].vertices[:, 1].max(), line.interval(5, level=0.9)[1])
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), line.residuals)
    assert labelled(ax) == ["data", "fit", "90% confidence"]


def test_text_is_never_read_as_mathematics():
    name = r"_$\nonsense{$"
    fit = jaxlsq.fit(f"a + b * `{name}`", {name: X}, Y)
    top, bottom = axes(2)
    fit.plot((top, bottom))
    render(top)
    assert bottom.get_xlabel() == name
    many = jaxlsq.fit_many(models.polynomial(1), X, Y, by=np.tile([name, "b"], 20))
    panels = many.plot(axes(2))
    render(panels)
    assert name in [text.get_text() for text in panels[0].get_xticklabels()]


def test_large_data_is_thinned_but_keeps_its_outliers():
    x = np.linspace(0, 1, 70_001)
    y = x + RNG.normal(size=len(x))
    y[12_345], y[7] = 50, np.nan
    drawn = jaxlsq.fit(models.polynomial(1), x, y).plot(axes()).lines[0].get_ydata()
    assert 1000 < len(drawn) < 8000
    assert drawn.max() == 50


def test_components_add_up_to_the_fit(line):
    model = models.gaussian(prefix="_peak_") + models.polynomial(1)
    fit = jaxlsq.fit(model, X, Y + 5 * np.exp(-2 * (X - 2) ** 2), [4, 2, 0.5, 1, 1])
    _, total, *terms = (drawn.get_ydata() for drawn in fit.plot(axes(), "components").lines)
    assert len(terms) == 2
    assert_allclose(sum(terms), total)
    with pytest.raises(InputError, match="not a sum"):
        line.plot(kind="components")


def test_diagnostics_number_the_flagged_rows():
    fit = jaxlsq.fit(models.polynomial(1), X, Y + 5 * (np.arange(len(X)) == 11), sigma=0.3)
    panels = fit.plot(axes(2, 2), "diagnostics")
    render(panels)
    assert [[text.get_text() for text in panel.texts] for panel in panels.flat] == [["11"]] * 4
    assert_allclose(
        panels[1, 1].lines[0].get_xydata().T, [fit.leverage, fit.standardized_residuals]
    )


def test_two_predictors_give_a_surface(line):
    table = {"east": X, "north": RNG.normal(size=len(X))}
    fit = jaxlsq.fit(models.linear(), table, Y)
    ax = fit.plot(axes(), "surface")
    corners = {"east": np.repeat([0, 5], 2), "north": np.tile(np.sort(table["north"])[[0, -1]], 2)}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    assert_allclose(ax.collections[0].zmax, fit.predict(corners).max())
    render(fit.plot(axes(subplot_kw={"projection": "3d"}), "surface"))
    assert_allclose(fit.plot(axes()).lines[0].get_xdata(), fit.predict(table))
    with pytest.raises(InputError, match="two predictors"):
        line.plot(kind="surface")


def test_a_formula_is_drawn_against_its_column_but_never_against_codes_of_levels():
    table = {"price": Y, "floor area": X, "city": np.tile(["Bern", "Oslo"], 20)}
    curved = jaxlsq.fit("price ~ `floor area` + I(`floor area`**2)", table)
    top, bottom = axes(2)
    along, curve = curved.plot((top, bottom)).lines[1].get_data()
    assert_allclose(curve, np.polyval(np.polyfit(X, Y, 2), along))
    assert (bottom.get_xlabel(), top.get_ylabel()) == ("floor area", "price")
    grouped = jaxlsq.fit("price ~ city", table)
    assert_allclose(grouped.plot(axes()).lines[0].get_xdata(), grouped.predict(table))


def test_maps_leave_failed_fits_blank():
    y = np.arange(1.0, 7).reshape(2, 3, 1) * Y
    y[1, 0] = np.nan
    many = jaxlsq.fit_many(models.polynomial(1), X, y)
    image = many.plot(axes(), names=["c1"]).images[0].get_array()
    assert np.argwhere(image.mask).tolist() == [[1, 0]]
    assert_allclose(image[0], many.params["c1"][0])


def test_convergence_draws_each_descent():
    comparison = jaxlsq.compare(models.polynomial(1), X, Y, methods=["qr", "gradient"])
    ax = comparison.plot(axes())
    assert labelled(ax) == ["gradient"]
    assert_allclose(ax.lines[0].get_ydata(), comparison.distances["gradient"], atol=1e-15)
