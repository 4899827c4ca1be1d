"""One cell of a sweep: its inputs from the config, its fits, and what is kept of them."""

import functools
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlsq.api.comparison import Comparison
from jaxlsq.api.results.result import Fit
from jaxlsq.api.storage.saved_values import is_formula
from jaxlsq.api.storage.saving import save
from jaxlsq.errors import FitWarning, InputError
from jaxlsq.experiments import figures, fitting, records
from jaxlsq.experiments.config import Cell
from jaxlsq.experiments.dataset import Dataset, Roles, named_parameters
from jaxlsq.experiments.folder import RunFolder
from jaxlsq.experiments.model_text import FAULTS, blaming, code_file, parse_model
from jaxlsq.experiments.optimizers import make_optimizer
from jaxlsq.experiments.schema import Config, Data
from jaxlsq.experiments.synthetic import synthetic_table
from jaxlsq.experiments.tables import Table, read_table
from jaxlsq.models import Model


class Inputs(NamedTuple):
    model: Model
    table: Table
    roles: Roles
    train: Dataset
    test: Dataset | None
    methods: list[str]
    optimizers: dict[str, Any]
    options: dict[str, Any]


class Runner:
    def __init__(self, base: Path) -> None:
        self.base = base
        self._tables: dict[str, Table] = {}
        self._model = functools.cache(lambda text, degree=None: parse_model(text, base, degree))

    def inputs(self, cell: Cell) -> Inputs:
        config, data = cell.config, cell.config.data
        options = config.fit.model_dump(exclude_none=True)
        options |= config.models[cell.name].model_dump(exclude_none=True)
        model = self._model(options.pop("model"), options.pop("degree", None))
        rate = options.pop("learning_rate", None)
        optimizers = _optimizers(config, rate)
        methods = options.pop("methods", ["auto", "gradient"] if optimizers else ["auto"])
        if optimizers and not any("gradient" in m for m in _all_methods(config, methods)):
            raise InputError('There are optimizers, but no "gradient" among the methods.')

        table, parameters = self._table(config), named_parameters(options)
        roles = _roles(data, model).settled(table.names, model, parameters)
        train, test = _split(roles.dataset(table, model, parameters), config)
        used = optimizers if "gradient" in methods else {}
        return Inputs(
            model, table, roles, train, test, methods, used, options | {"seed": config.seed}
        )

    def run(self, cell: Cell, folder: RunFolder, draws: bool) -> dict[str, Any]:
        """A failure is recorded, so that the sweep goes on."""
        outcome: dict[str, Any] = {"cell": cell.id, "name": cell.name, "settings": cell.point}
        code = code_file(cell.config.models[cell.name].model, self.base)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitWarning)
            try:
                with blaming(code):
                    outcome |= _fitted(cell, self.inputs(cell), folder, draws)
            except FAULTS as error:
                bad_input = isinstance(error, InputError)
                message = str(error) if bad_input else f"{type(error).__name__}: {error}"
                outcome |= {"outcome": "bad input" if bad_input else "error", "message": message}
                outcome |= {"fits": [], "figures": {}, "summary": message, "seconds": {}}
        notes = [str(found.message) for found in caught if found.category is FitWarning]
        return records.plain(outcome | {"warnings": list(dict.fromkeys(notes))})

    def _table(self, config: Config) -> Table:
        data = config.data
        if data.synthetic is not None:
            with blaming(code_file(data.synthetic.model, self.base)):
                return synthetic_table(
                    data.synthetic, self._model(data.synthetic.model), config.seed
                )
        key = data.model_dump_json(include={"file", "read"})
        if key not in self._tables:
            # Only the latest is kept, or a sweep over files would hold them all.
            self._tables = {key: read_table(self.base / str(data.file), **data.read.model_dump())}
        return self._tables[key]


def _all_methods(config: Config, own: list[str]) -> list[list[str]]:
    inherited = config.fit.methods or ["gradient"]
    return [own, *(model.methods or inherited for model in config.models.values())]


def _optimizers(config: Config, rate: float | None) -> dict[str, Any]:
    if rate is not None and not config.optimizers:
        raise InputError("learning_rate needs an optimizer: add a table such as [optimizers.adam].")
    return {
        label: make_optimizer(
            chosen.name or label,
            chosen.learning_rate or rate,
            chosen.options,
            chosen.schedule,
            chosen.schedule_options,
        )
        for label, chosen in config.optimizers.items()
    }


def _roles(data: Data, model: Model) -> Roles:
    x, y = data.x if isinstance(data.x, list) else [data.x], data.y
    if is_formula(model):
        x, y = [], None  # those are for the config's other models
    elif data.synthetic is not None:
        x, y = x or ["x"], y or "y"
    return Roles(x, y, data.sigma, data.weights, data.x_sigma, data.by)


def _split(data: Dataset, config: Config) -> tuple[Dataset, Dataset | None]:
    if not config.data.test_fraction:
        return data, None
    if data.by is not None:
        raise InputError("data.test_fraction does not combine with data.by.")
    count = round(config.data.test_fraction * data.n_rows)
    if not 0 < count < data.n_rows:
        raise InputError(f"data.test_fraction holds out {count} of {data.n_rows} rows. Change it.")
    # Its own stream, so that which rows are held out says nothing about their noise.
    order = np.random.default_rng([config.seed, 1]).permutation(data.n_rows)
    return data.take(np.sort(order[count:])), data.take(np.sort(order[:count]))


def _fitted(cell: Cell, inputs: Inputs, folder: RunFolder, draws: bool) -> dict[str, Any]:
    model, methods, optimizers, options = inputs.model, *inputs[-3:]
    comparison: Comparison | None = None
    if len(methods) > 1 or len(optimizers) > 1:
        options = options | ({"optimizer": optimizers} if optimizers else {})
        comparison = fitting.compare_dataset(model, inputs.train, methods=methods, **options)
        fits, best = comparison.fits, comparison.fits[comparison.reference]
        details = records.method_records(comparison)
        result: dict[str, Any] = {
            "outcome": "agree" if comparison.agree else "disagree",
            "message": comparison.message,
            "summary": f"{comparison.summary()}\n\n{best.summary()}",
            "seconds": {n: [c.compile_time, c.run_time] for n, c in comparison.checks.items()},
        }
    else:
        options = options | {
            "method": methods[0],
            "optimizer": next(iter(optimizers.values()), None),
        }
        best = fitting.fit_dataset(model, inputs.train, **options)
        fits, details = {next(iter(optimizers), best.method): best}, {}
        unfinished = "budget spent" if fitting.succeeded(best, options) else "not converged"
        result = {
            "outcome": "converged" if np.all(best.converged) else unfinished,
            "message": best.message,
            "summary": fitting.text(best),
            "seconds": {},
        }

    result["data"], result["fits"], result["figures"] = _described(cell, inputs), [], {}
    result["columns"], result["methods"] = inputs.roles.columns, list(fits)
    truth, synthetic = _truth(cell.config, best), cell.config.data.synthetic
    exact = synthetic is not None and synthetic.is_exact
    read_options = cell.config.data.read.model_dump(exclude_none=True)
    for at, (method, fit) in enumerate(fits.items(), 1):
        file = f"fits/{cell.id}-{at}-{fit.method}.json"
        save(fit, folder.place(file), metadata=inputs.roles.metadata(inputs.table, read_options))
        for group, member in fitting.members(fit):
            entry = details.get(method) or records.fit_record(member) | {"method": method}
            entry |= {"group": group, "file": file, **_scores(member, inputs, truth, exact)}
            result["fits"].append(entry)
    if draws:
        drawn = {"fit": figures.fit_figure(best, inputs.roles, inputs.table.units, inputs.test)}
        if comparison is not None and comparison.distances:
            drawn["convergence"] = figures.convergence_figure(comparison)
        for kind, figure in drawn.items():
            result["figures"][kind] = f"figures/{cell.id}-{kind}.png"
            folder.write(result["figures"][kind], figures.rendered(figure))
    return result


def _described(cell: Cell, inputs: Inputs) -> str:
    """With the file as the config names it, so that results do not depend on where it is run."""
    table, file = inputs.table, cell.config.data.file
    return (file or table.source) + table.description.removeprefix(table.source)


def _truth(config: Config, fit: Fit) -> np.ndarray | None:
    """The true values, if the fitted model is the one that made the data."""
    synthetic = config.data.synthetic
    if synthetic is None or set(synthetic.params) != set(fit.names):
        return None
    if code_file(synthetic.model) is None:
        if parse_model(synthetic.model) != fit.description.model:
            return None
    elif synthetic.model.rpartition(":")[2] != str(fit.description.model):
        return None
    return np.concatenate([np.ravel(synthetic.params[name]) for name in fit.names])


def _scores(fit: Fit, inputs: Inputs, truth: np.ndarray | None, exact: bool) -> dict[str, Any]:
    true = [None] * len(fit.labels) if truth is None else truth
    columns = zip(fit.labels, fit.values, fit.errors, true, strict=True)
    keys = ("parameter", "estimate", "stderr", "true")
    scores: dict[str, Any] = {"table": [dict(zip(keys, row, strict=True)) for row in columns]}
    with np.errstate(all="ignore"):
        if truth is not None:
            scale = np.where(truth != 0, np.abs(truth), np.abs(truth).max() or 1)
            worst = np.max(np.abs(fit.values - truth) / scale)
            if exact:  # only then is the error the method's own
                bounded = np.clip(np.nan_to_num(worst, nan=1), np.finfo(fit.values.dtype).eps, 1)
                scores["correct_digits"] = 0.0 - np.log10(bounded)
            else:
                scores["parameter_error"] = worst
        if (test := inputs.test) is not None:
            _, x, y = fit.description.model.adapted(test.x, test.y)
            # Rows with a gap are left out, as in the fit; any other NaN must spoil the score.
            gaps = [np.isnan(c).reshape(len(y), -1).any(axis=1) for c in jax.tree.leaves((x, y))]
            errors = (y - fit.predict_encoded(x))[~np.any(gaps, axis=0)]
            scores["test_rmse"] = np.sqrt(np.sum(errors**2) / len(errors))
    return scores
