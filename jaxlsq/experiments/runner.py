"""Running an experiment into its folder. Each cell is kept as it ends, so a run can resume."""

import hashlib
import json
import platform
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxlsq import __version__
from jaxlsq.errors import InputError
from jaxlsq.experiments import figures, results
from jaxlsq.experiments.cell import Runner
from jaxlsq.experiments.config import Experiment
from jaxlsq.experiments.folder import RunFolder
from jaxlsq.experiments.model_text import code_file
from jaxlsq.experiments.records import as_json
from jaxlsq.report import html, summary

_PACKAGES = ("jax", "jaxlib", "optax", "numpy", "scipy")
_MOST_SUMMARIES = 3


class Run(NamedTuple):
    folder: Path
    text: str
    status: int


def run_experiment(
    experiment: Experiment, out: Path | None, overwrite: bool, tell: Callable[[str], None]
) -> Run:
    """`tell` takes each line of progress."""
    config, cells = experiment.config, experiment.cells
    runner, manifest = Runner(experiment.path.parent), _manifest(experiment)
    _refuse_hopeless(runner, experiment)
    folder = RunFolder(out) if out else RunFolder.default(experiment.path.stem, manifest, overwrite)
    with folder.claimed(manifest, overwrite):
        outcomes = [folder.read(f"cells/{cell.id}.json") for cell in cells]
        if folder.finished and all(outcomes):
            tell(f"{folder.path} holds this run, finished. Pass --overwrite to run it again.")
            return _run(folder, outcomes, config.check)
        if done := sum(map(bool, outcomes)):
            tell(f"Resuming {folder.path}: {done} of {len(cells)} cells are done.")
        for at, cell in enumerate(cells):
            if outcomes[at] is None:
                record = as_json(runner.run(cell, folder, draws=at < config.report.figures))
                folder.write(f"cells/{cell.id}.json", record)
                outcomes[at] = json.loads(record)  # exactly what a resumed run would read
                _announce(outcomes, at, tell)
        _publish(experiment, manifest, outcomes, folder)
    return _run(folder, outcomes, config.check)


def _refuse_hopeless(runner: Runner, experiment: Experiment) -> None:
    """A config in which no cell can even start is bad input, and gets no folder."""
    errors = []
    for cell in experiment.cells:
        try:
            runner.inputs(cell)
        except InputError as error:
            errors.append(str(error))
        else:
            return
    raise InputError(f"{experiment.path}: {errors[0]}")


def _manifest(experiment: Experiment) -> dict[str, Any]:
    """All that the results depend on. A run resumes only where this is unchanged."""
    base, configs = experiment.path.parent, [cell.config for cell in experiment.cells]
    texts = {model.model for config in configs for model in config.models.values()}
    texts |= {config.data.synthetic.model for config in configs if config.data.synthetic}
    code = {str(path) for path in map(code_file, texts) if path}
    data = {config.data.file for config in configs if config.data.file}
    versions = {name: metadata.version(name) for name in _PACKAGES}
    return {
        "kind": "jaxlsq run",
        "config": json.loads(experiment.config.model_dump_json(exclude_none=True)),
        "seed": experiment.config.seed,
        "data": {name: _sha256(base / name) for name in sorted(data)},
        "code": {name: _sha256(base / name) for name in sorted(code)},
        "versions": {"jaxlsq": __version__, "python": platform.python_version(), **versions},
        "device": jax.devices()[0].device_kind,
    }


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Paths are relative to the config."
        ) from None


def _announce(outcomes: list[Any], at: int, tell: Callable[[str], None]) -> None:
    outcome = outcomes[at]
    if "data" in outcome and (at == 0 or outcome["data"] != outcomes[at - 1].get("data")):
        tell(outcome["data"])
    cause = f": {outcome['message']}" * (outcome["outcome"] in results.CRASHED)
    tell(f"[{at + 1}/{len(outcomes)}] {results.heading(outcome)}: {outcome['outcome']}{cause}")
    for warning in outcome["warnings"]:
        tell(f"Warning: {warning}")


def _publish(
    experiment: Experiment, manifest: dict[str, Any], outcomes: list[Any], folder: RunFolder
) -> None:
    config, verdict = experiment.config, results.verdict(outcomes)
    title = config.title or experiment.path.stem
    sound = all(outcome["outcome"] in results.SOUND for outcome in outcomes)
    sweeps = {}
    for metric, figure in figures.sweep_figures(outcomes, config.report.metrics):
        sweeps[metric] = figures.rendered(figure)
        folder.write(f"figures/sweep-{metric}.png", sweeps[metric])
    document = {"title": title, "verdict": verdict, "sound": sound, "run": manifest}
    folder.write(
        "results.json", as_json(document | {"cells": [*map(results.repeatable, outcomes)]})
    )
    folder.write("results.csv", results.tidy_csv(outcomes))
    if any(outcome["seconds"] for outcome in outcomes):
        folder.write("timings.csv", results.timings_csv(outcomes))
    featured = results.best_held_out(outcomes) or outcomes[0]
    cells = [
        outcome
        | {
            "open": _are_few(outcomes) or outcome is featured or not outcome["fits"],
            "heading": results.heading(outcome),
            "sound": outcome["outcome"] in results.SOUND,
            "figures": {k: (folder.path / n).read_bytes() for k, n in outcome["figures"].items()},
        }
        for outcome in outcomes
    ]
    overview = results.overview(outcomes)
    page = html.report(**document, config=config, overview=overview, cells=cells, sweeps=sweeps)
    folder.write("report.html", page)


def _are_few(outcomes: list[Any]) -> bool:
    """Whether to show every cell in full."""
    return len(outcomes) <= _MOST_SUMMARIES and not outcomes[0]["settings"]


def _run(folder: RunFolder, outcomes: list[Any], check: bool) -> Run:
    if len(outcomes) == 1:
        parts = [outcomes[0]["summary"]]
    elif _are_few(outcomes):
        parts = [f"== {results.heading(o)} ==\n{o['summary']}" for o in outcomes]
    else:
        parts = [summary.table(results.overview(outcomes))]
    parts += [results.verdict(outcomes)] * (len(outcomes) > 1)
    return Run(folder.path, "\n\n".join(parts), results.exit_status(outcomes, check))
