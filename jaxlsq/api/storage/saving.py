"""Fits as versioned JSON: the basis, coefficients and triangle, with no code.

Loading reads the model afresh for the saved shapes, so a file outlives the JAX that wrote it.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlsq import __version__
from jaxlsq.api.inputs.reading import Reading, read
from jaxlsq.api.inputs.values import Given
from jaxlsq.api.results.result import Description, Fit
from jaxlsq.api.storage import saved_values as values
from jaxlsq.api.storage.files import write_atomically
from jaxlsq.errors import InputError
from jaxlsq.execution.precision import working_precision
from jaxlsq.inference.estimate import Conventions, Estimate
from jaxlsq.models import Model, as_model
from jaxlsq.problem.losses import LOSSES, Custom
from jaxlsq.problem.noise import Autoregressive, Correlated
from jaxlsq.problem.problem import Problem

FORMAT = 1
_KIND = "jaxlsq fit"
# These names are the format. A field added later must be optional, or raise FORMAT.
ESTIMATE_FIELDS = (
    *("theta", "values", "stderr", "root", "unit_root", "user_root", "null", "norms", "held"),
    *("rank", "condition", "cost", "rss", "rmse", "r_squared", "variance", "floor", "count"),
    *("n_rows", "dof", "steps", "status", "history", "loss_scale"),
)
_PROBLEM_FIELDS = ("fixed", "domain", "ridge", "bounds")
_CONVENTIONS = ("known_noise", "weighted", "centred")
_DAMAGE = (AttributeError, LookupError, MemoryError, RecursionError, TypeError, ValueError)
_PROBE_ROWS = 4

PathLike = str | os.PathLike[str]


def save(fit: Fit, path: PathLike, *, metadata: dict[str, Any] | None = None) -> None:
    """Write `fit` to `path`, replacing any file there. `metadata` is stored as it is."""
    description, estimate, reading = fit.description, fit.estimate, fit.description.reading
    if reading.x_specs is None:
        raise InputError("A fit of a residual function has no model to restore. Keep its params.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(estimate)):
        raise InputError("A fit cannot be saved inside jit, vmap or grad. Return it first.")
    if estimate.history is not None:
        estimate = estimate._replace(history=estimate.history[..., : np.max(estimate.steps) + 1])
    layout, rowwise = fit.layout, reading.form.rowwise
    model = values.encode_model(description.model)
    templates = layout.named([np.zeros(shape) for shape in layout.shapes])
    count = 1 if rowwise else len(jax.tree.leaves(reading.x_specs)[0])

    def row(spec: Any) -> dict[str, Any]:
        return {"shape": spec.shape[not rowwise :], "complex": spec.dtype.kind == "c"}

    document = {
        "kind": _KIND,
        "format": FORMAT,
        "jaxlsq": __version__,
        "model": model,
        "method": description.method,
        "loss": fit.problem.form.loss.name,
        "notes": description.notes,
        "sandwich": description.sandwich,
        "uniform_noise": description.uniform_noise,
        "orthogonal": fit.problem.form.orthogonal,
        "correlated": fit.problem.noise is not None,
        "ar1": values.encode_array(getattr(fit.problem.noise, "rho", None)),
        "groups": values.encode_tree(fit.groups, values.encode_label),
        "conventions": {name: getattr(description.conventions, name) for name in _CONVENTIONS},
        "x": values.encode_tree(reading.x_specs, row),
        "y": {"shape": reading.outputs.shape, "complex": reading.outputs.is_complex},
        "traced_rows": count,
        "parameters": {n: values.encode_tree(tree, np.shape) for n, tree in templates.items()},
        "fixed": sorted(layout.fixed),
        "basis": reading.form.basis is not None,
        "problem": {n: values.encode_array(getattr(fit.problem, n)) for n in _PROBLEM_FIELDS},
        "estimate": {n: values.encode_array(getattr(estimate, n)) for n in ESTIMATE_FIELDS},
        "n_dropped": values.encode_array(fit.n_dropped),
        "probe": _probe(fit) if values.holds_code(model) else None,
        "metadata": metadata or {},
    }
    write_atomically(path, values.as_text(document) + "\n")


def load(path: PathLike, model: Any = None, start: dict[str, Any] | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run.

    Args:
        path: The file.
        model: The model again, if it is or includes a function. Others restore themselves.
        start: Any value of each parameter that holds a class, such as a network's weights.
    """
    return restore(read_document(path), path, model, start)


def read_document(path: PathLike) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is not a saved fit, or is cut short: it is not JSON.") from None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise InputError(f"{path} is not a saved fit. Write one with Fit.save or --save.")
    if document.get("format") != FORMAT:
        raise InputError(
            f"{path} is in format {document.get('format')!r}, and jaxlsq {__version__} reads "
            f"format {FORMAT}. Upgrade jaxlsq."
        )
    return document


def restore(
    document: dict[str, Any], path: PathLike, model: Any = None, start: dict[str, Any] | None = None
) -> Fit:
    try:
        fit = _rebuilt(document, _model(document["model"], model), start or {})
        _check_probe(fit, document["probe"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        cause = "is damaged" if model is None else "is damaged, or does not suit this model"
        raise InputError(f"{path} {cause}: {type(error).__name__}: {error}") from error
    return fit


def _model(saved: dict[str, Any], given: Any) -> Model:
    if given is not None and values.holds_code(saved):
        return as_model(given)
    model = values.decode_model(saved)
    if given is not None and str(as_model(given)) != str(model):
        raise InputError(f"This is a fit of {model}, which restores itself. Pass no model.")
    return model


def _rebuilt(document: dict[str, Any], model: Model, start: dict[str, Any]) -> Fit:
    arrays = {name: values.decode_array(document["estimate"][name]) for name in ESTIMATE_FIELDS}
    estimate = Estimate(**arrays, path=None)
    with working_precision(estimate.theta.dtype) as dtype:
        reading = _reading(document, model, start, dtype)
    layout = reading.form.layout
    if list(layout.names) != list(document["parameters"]):
        raise InputError(
            f"The fit has the parameters {', '.join(document['parameters'])}, but this model has "
            f"{', '.join(layout.names)}. Pass the model that was fitted."
        )
    if {array.shape[-1] for array in (estimate.theta, estimate.values, estimate.stderr)} != {
        len(layout.free)
    }:
        raise ValueError("the number of estimates does not match the model")
    settings = {name: values.decode_array(document["problem"][name]) for name in _PROBLEM_FIELDS}
    # A loss function is code too, but nothing that a finished fit computes needs it.
    loss = Custom(None) if document["loss"] == Custom.name else LOSSES[document["loss"]]  # type: ignore[arg-type]
    form = reading.form.but(loss=loss, orthogonal=document["orthogonal"])
    # Only the kind of correlation is kept: its factor belongs to the rows, and is as large.
    rho = values.decode_array(document["ar1"])
    noise: Any = Correlated(None) if rho is None else Autoregressive(rho)
    settings |= {"setting": estimate.loss_scale, "noise": noise if document["correlated"] else None}
    problem = Problem(form, reading.constants, **settings)
    conventions = Conventions(**{name: document["conventions"][name] for name in _CONVENTIONS})
    description = Description(
        model,
        reading._replace(constants=[]),
        document["method"],
        conventions,
        tuple(document["notes"]),
        sandwich=document["sandwich"],
        uniform_noise=document["uniform_noise"] and tuple(document["uniform_noise"]),
    )
    n_dropped = values.decode_array(document["n_dropped"])
    groups = values.decode_tree(document["groups"], lambda label: label)
    return Fit(description, estimate, problem, n_dropped, groups=groups)


def _reading(
    document: dict[str, Any], model: Model, start: dict[str, Any], dtype: np.dtype
) -> Reading:
    def blank(row: dict[str, Any]) -> np.ndarray:
        zero = 0j if row["complex"] else 0.0
        return np.broadcast_to(zero, (document["traced_rows"], *row["shape"]))

    templates = {
        name: start[name] if name in start else values.decode_tree(tree, np.zeros)
        for name, tree in document["parameters"].items()
    }
    given = Given(templates, {name: templates[name] for name in document["fixed"]})
    x, y = values.decode_tree(document["x"], blank), blank(document["y"])
    return read(model, x, y, given, document["basis"], dtype)


def _probe(fit: Fit) -> dict[str, Any] | None:
    """A few rows and their predictions, by which `load` can tell the function from another."""
    if fit.problem.form.rowwise and not fit.shape:
        with contextlib.suppress(InputError), fit.precision():  # the fit may hold no data
            x = fit.job().source.sample(_PROBE_ROWS).x
            if not any(map(np.iscomplexobj, jax.tree.leaves(x))):
                return {
                    "x": values.encode_tree(x, values.encode_array),
                    "prediction": values.encode_array(fit.predict(x).real),
                }
    return None


def _check_probe(fit: Fit, probe: dict[str, Any] | None) -> None:
    if probe is None:
        return
    found = fit.predict(values.decode_tree(probe["x"], values.decode_array)).real
    saved = values.decode_array(probe["prediction"])
    slack = np.finfo(saved.dtype).eps ** 0.4 * np.abs(np.nan_to_num(saved)).max()
    if not np.allclose(found, saved, rtol=0, atol=slack, equal_nan=True):
        raise InputError(
            f"The model {fit.description.model} does not give the predictions that were saved. "
            "Pass the function that was fitted, with the same constants."
        )
