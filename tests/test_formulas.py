import json
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlsq
from jaxlsq.models import as_model
from jaxlsq.models.formula import Formula
from tests.reference import digits, load_csv, load_json

pl = pytest.importorskip("polars")
smf = pytest.importorskip("statsmodels.formula.api")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.uniform(1, 5, 60),
            "b": rng.integers(0, 3, 60),
            "city": rng.choice(["Oslo", "Bern", "Riga"], 60),
            "flag": rng.random(60) < 0.5,
        },
        index=rng.permutation(60),
    )
    return frame.assign(y=9 + frame.a + 2 * (frame.city == "Oslo") + rng.normal(size=60))


def design(formula, table):
    """The columns that the parameters multiply."""
    model, _, y = as_model(formula).adapted(table, None)
    names = list(model.columns)
    with jax.enable_x64():
        units = dict(zip(names, np.eye(len(names)), strict=True))
        return names, np.asarray(jax.jit(jax.vmap(lambda unit: model(table, **unit)))(units)).T, y


@pytest.mark.parametrize("case", ["additive", "interaction", "dose_as_category"])
def test_tooth_growth(case):
    right = load_json("classic/expected.json")["tooth_growth"]["results"][case]
    fit = jaxlsq.fit(right["formula"], load_csv("classic/tooth_growth.csv"))
    assert list(fit.names) == list(right["params"])
    assert digits(fit.values, list(right["params"].values())) > 9
    assert digits(fit.errors, list(right["std_errors"].values())) > 9
    assert digits([fit.rss, fit.r_squared], [right["rss"], right["r_squared"]]) > 9
    assert fit.dof == right["degrees_of_freedom"]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + city",
        "y ~ a:city + b + flag",
        "y ~ 0 + a + city * flag",
        "np.log(y) ~ np.sqrt(a) + I(a**2) + C(b)",
        "y ~ (a + b + city)**2 - a:b",
        "y ~ city / a",
        "y ~ C(city, Treatment('Riga')) + center(a) + standardize(b)",
        "y ~ C(city, Sum) + I(a > 3) + I(city == 'Oslo'):b",
        "y ~ C(city, levels=['Riga', 'Oslo', 'Bern']) + a:flag",
    ],
)
def test_names_and_columns_are_those_of_statsmodels(formula, table):
    names, columns, y = design(formula, table)
    peer = smf.ols(formula, table)
    assert names == peer.exog_names
    np.testing.assert_allclose(columns, peer.exog, atol=1e-12)
    np.testing.assert_allclose(y, peer.endog)


def test_every_kind_of_table_gives_the_same_fit(table):
    columns = {name: table[name].tolist() for name in table}
    polars = pl.DataFrame(columns)
    right = smf.ols("y ~ a + city", table).fit()
    kinds = [table, columns, polars, polars.to_arrow(), table.convert_dtypes()]
    for kind in [*kinds, polars.cast({"city": pl.Categorical}), table.to_records()]:
        fit = jaxlsq.fit("y ~ a + city", kind)
        assert list(fit.names) == list(right.params.index)
        assert digits(fit.values, right.params) > 11
        assert digits(fit.predict(kind), right.fittedvalues) > 11


def test_incomplete_rows_are_dropped_and_counted(table):
    table = table.reset_index(drop=True).assign(unused=np.nan)
    table.loc[0, "a"] = table.loc[1, "city"] = None
    table.loc[2, ["y", "city"]] = np.nan, "Aarhus"
    fit = jaxlsq.fit("y ~ a + city", table)
    assert (fit.n_rows, fit.n_dropped) == (57, 3)
    assert digits(fit.values, smf.ols("y ~ a + city", table[3:]).fit().params) > 11
    assert np.isnan(fit.predict(table[:2])).all()
    for transformed in ("center(a)", "I(a > 3)", "where(a > 3, 1, 0)", "bs(a, df=4)"):
        _, columns, _ = design(f"y ~ {transformed}", table)
        assert np.isnan(columns).any(axis=1).tolist() == [True] + [False] * 59


def test_prediction_reuses_the_encoding_and_names_an_unseen_level(table):
    fit = jaxlsq.fit("y ~ center(a) + city", table)
    fitted, oslo = fit.predict(table), (table.city == "Oslo").to_numpy()
    np.testing.assert_allclose(fit.predict(table[oslo].drop(columns="y")), fitted[oslo])
    np.testing.assert_allclose(fit.predict({"a": table.a[oslo], "city": "Oslo"}), fitted[oslo])
    assert fit.predict(table.iloc[0].to_dict()) == pytest.approx(fitted[0])
    with pytest.raises(jaxlsq.InputError, match="city has the level 'Lima'"):
        fit.predict({"a": [1.0], "city": ["Lima"]})


def test_the_encoding_survives_json(table):
    text = "y ~ poly(a, 2) + bs(a, df=4):flag + cr(a, df=3, constraints='center') + scale(b):city"
    model, x, _ = as_model(text).adapted(table, None)
    loaded = Formula.from_json(json.loads(json.dumps(model.to_json(), sort_keys=True)))
    assert list(loaded.columns.items()) == list(model.columns.items())
    for code, values in loaded.encoded(table[:3]).items():
        np.testing.assert_allclose(values, x[code][:3], atol=1e-14)


def test_dots_odd_names_and_one_sided_formulas(table):
    table = table[["y", "a", "b"]].rename(columns={"a": "area (m2)"})
    assert design("log(y) ~ .", table)[0] == ["Intercept", "Q('area (m2)')", "b"]
    _, columns, y = design("~ 0 + I(2 * `area (m2)`^2)", table)
    np.testing.assert_allclose(columns[:, 0], 2 * table["area (m2)"] ** 2)
    assert y is None
    assert jaxlsq.fit("y ~ 1", table).params["Intercept"] == pytest.approx(table.y.mean())


def test_r_squared_knows_whether_there_is_a_constant(table):
    for formula in ("y ~ 0 + city", "y ~ 0 + a"):
        assert (
            digits(jaxlsq.fit(formula, table).r_squared, smf.ols(formula, table).fit().rsquared) > 9
        )


def test_splines_and_many_levels_run_in_blocks():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"a": rng.random(900), "g": rng.integers(0, 50, 900), "y": rng.random(900)}
    )
    fit, right = (
        jaxlsq.fit("y ~ bs(a, df=5) + C(g)", table),
        smf.ols("y ~ bs(a, df=5) + C(g)", table).fit(),
    )
    assert fit.problem.form.rowwise
    assert digits(fit.values, right.params) > 9


def test_collinear_columns_are_named(table):
    with pytest.warns(jaxlsq.FitWarning, match="a, twice"):
        fit = jaxlsq.fit("y ~ a + b + twice", table.assign(twice=2 * table.a))
    assert fit.undetermined == ("a", "twice")


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ __import__('os')", "not allowed"),
        ("y ~ I(__import__('os').getcwd())", "not allowed"),
        ("open('made', 'w') ~ a", "not allowed"),
        ("y ~ I(a.__class__)", "not allowed"),
        ("y ~ a.__class__", "no column"),
        ("y ~ np.load('a')", "not allowed"),
        ("y ~ {[a for a in b]}", "not allowed"),
        ("y ~ center(a, _state=1)", "not allowed"),
        ("y ~ I(9**9**9)", "uses no column"),
        ("y ~ I(a + 9**9**9)", "infinite"),
        ("y ~ 9**9**9", "order from 1"),
        ("y ~ (a + b)**999", "order from 1"),
        ("y ~ " + "*".join(f"I(a + {k})" for k in range(40)), "too many terms"),
        ("y ~ poly(a, 999999999)", "at most 200"),
        ("y ~ cty", "Did you mean 'city'"),
        ("y ~ a +", "cannot be read"),
        ("y ~ log(a", "cannot be read"),
        ("y + a ~ b", "one response"),
        ("y ~ 0", "no terms"),
        ("city ~ a", "city must hold numbers"),
        ("y ~ log(city)", "cannot be computed"),
        ("y ~ log(a - 2)", "undefined in"),
        ("y ~ I(a > 0)", "1 level"),
        ("y ~ C(city, Treatment('Lima'))", "Lima"),
        ("y ~ C(city, levels=['Oslo', 'Bern'])", "'Riga'"),
    ],
)
def test_what_is_refused(formula, cause, table):
    began = time.process_time()
    with pytest.raises(jaxlsq.InputError, match=cause):
        jaxlsq.fit(formula, table)
    assert time.process_time() - began < 2


def test_a_formula_wants_a_table_and_no_y(table):
    with pytest.raises(jaxlsq.InputError, match="Leave y out"):
        jaxlsq.fit("y ~ a", table, table.y)
    with pytest.raises(jaxlsq.InputError, match="to be a table"):
        jaxlsq.fit("y ~ a", np.ones(3))


def test_other_models_do_not_import_formulaic():
    script = (
        "import sys, jaxlsq; jaxlsq.fit, jaxlsq.models.as_model('a*x');"
        "assert not {'pandas', 'formulaic', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
