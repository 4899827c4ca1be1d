"""Seeded data from a model whose parameters are known."""

import numpy as np

from jaxlsq.api.storage.saved_values import is_formula
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import working_precision
from jaxlsq.experiments.schema import Synthetic
from jaxlsq.experiments.tables.columns import Column
from jaxlsq.experiments.tables.table import Table
from jaxlsq.models.base import Context, Model


def synthetic_table(spec: Synthetic, model: Model, seed: int) -> Table:
    if is_formula(model):
        raise InputError("data.synthetic.model cannot be a formula. Write it as an expression.")
    x = np.linspace(spec.x_min, spec.x_min + spec.x_span, spec.rows)
    names = model.bind(Context(x, (), frozenset(spec.params), 0, conditioned=False)).shapes
    if set(names) != set(spec.params):
        raise InputError(f"data.synthetic.params must give exactly these: {', '.join(names)}.")
    with working_precision():
        truth = np.asarray(model(x, **{n: np.asarray(v) for n, v in spec.params.items()}))
    if truth.shape not in ((), x.shape) or np.iscomplexobj(truth) or not np.isfinite(truth).all():
        raise InputError("data.synthetic.model must give one finite real number for every x.")

    sigma = np.hypot(spec.noise, spec.relative_noise * truth) + 0 * x
    random = np.random.default_rng(seed)
    errors = random.standard_normal(spec.rows)
    spoiled = random.permutation(spec.rows)[: round(spec.outliers * spec.rows)]
    errors[spoiled] = random.uniform(10, 30, len(spoiled))
    columns = {"x": Column(x), "y": Column(truth + sigma * errors), "sigma": Column(sigma)}
    return Table(columns, list(columns), {}, spec.rows, "synthetic data", f"{model}, seed {seed}")
