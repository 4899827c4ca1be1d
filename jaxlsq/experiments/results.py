"""The outcomes of a run's cells as a verdict, tables and tidy CSV."""

import collections
from collections.abc import Sequence
from typing import Any

from jaxlsq.experiments.records import METRICS, as_csv

Outcomes = Sequence[dict[str, Any]]

SOUND = ("agree", "converged", "budget spent")
CRASHED = ("bad input", "error")
_PHRASES = {
    "agree": "the methods agree in {}",
    "disagree": "the methods disagree in {}",
    "converged": "the fit converged in {}",
    "not converged": "the fit did not converge in {}",
    "budget spent": "the steps allowed were used up in {}",
    "bad input": "the input was bad in {}",
    "error": "there was an error in {}",
}
_PARAMETER = ("parameter", "estimate", "stderr", "true")
_MEASURES = ("converged", "n_rows", "dof", "rss", *METRICS, "gradient_norm")


def verdict(outcomes: Outcomes) -> str:
    if len(outcomes) == 1:
        return outcomes[0]["message"]
    counts = collections.Counter(outcome["outcome"] for outcome in outcomes)
    total = len(outcomes)
    text = "; ".join(
        phrase.format(f"{counts[kind]} of {total} cases" if len(counts) > 1 else "every case")
        for kind, phrase in _PHRASES.items()
        if counts[kind]
    )
    text = f"{text[0].upper()}{text[1:]}."
    if (best := best_held_out(outcomes)) is not None:
        text += f" The held-out error is lowest for {heading(best)}."
    return text


def best_held_out(outcomes: Outcomes) -> dict[str, Any] | None:
    """The sound cell that predicts best, if all were scored on the same rows."""
    if any(key == "seed" or key.split(".")[0] == "data" for key in outcomes[0]["settings"]):
        return None
    scored = [
        (fit["test_rmse"], at)
        for at, outcome in enumerate(outcomes)
        for fit in outcome["fits"]
        if outcome["outcome"] in SOUND and fit.get("test_rmse") is not None
    ]
    return outcomes[min(scored)[1]] if scored else None


def exit_status(outcomes: Outcomes, check: bool) -> int:
    kinds = {outcome["outcome"] for outcome in outcomes}
    if kinds == {"bad input"}:
        return 2
    return int(bool(kinds - set(SOUND) if check else kinds & set(CRASHED)))


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """The last part of each dotted key, where that tells them apart."""
    ends = [key.rpartition(".")[2] for key in keys]
    return {key: end if ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)}


def heading(outcome: dict[str, Any]) -> str:
    settings, short = outcome["settings"], short_keys(list(outcome["settings"]))
    return ", ".join([outcome["name"], *(f"{short[key]} = {settings[key]}" for key in settings)])


def present_metrics(outcomes: Outcomes) -> list[str]:
    fits = [fit for outcome in outcomes for fit in outcome["fits"]]
    return [name for name in METRICS if any(fit.get(name) is not None for fit in fits)]


def overview(outcomes: Outcomes) -> list[list[str]]:
    """A header, then a row for each fit."""
    keys = list(outcomes[0]["settings"])
    metrics = [name for name in present_metrics(outcomes) if name != "cost"]
    grouped = any(fit["group"] is not None for outcome in outcomes for fit in outcome["fits"])
    labels = ["method", *["group"] * grouped]
    rows = [
        ["model", *short_keys(keys).values(), *labels, *(METRICS[m][0] for m in metrics), "outcome"]
    ]
    for outcome in outcomes:
        settings = [str(outcome["settings"][key]) for key in keys]
        for fit in outcome["fits"] or [{}]:
            names = [fit.get(label) or "" for label in labels]
            numbers = [_shown(name, fit.get(name)) for name in metrics]
            rows.append([outcome["name"], *settings, *names, *numbers, _state(outcome, fit)])
    return rows


def _shown(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    return format(value, ".1f" if "digits" in metric else ".3g" if "error" in metric else ".6g")


def _state(outcome: dict[str, Any], fit: dict[str, Any]) -> str:
    if "fault" in fit:
        return "at fault" if fit["fault"] else "reference" if fit["digits"] is None else "agrees"
    return "converged" if fit.get("converged") else outcome["outcome"]


def tidy_csv(outcomes: Outcomes) -> str:
    """A row for each parameter of each fit; one for a cell that has none."""
    keys = list(outcomes[0]["settings"])
    rows = [
        [
            *(outcome["cell"], outcome["name"], *(outcome["settings"][key] for key in keys)),
            *(outcome["outcome"], fit.get("method"), fit.get("group")),
            *map(entry.get, _PARAMETER),
            *map(fit.get, _MEASURES),
            fit.get("message", outcome["message"]),
        ]
        for outcome in outcomes
        for fit in outcome["fits"] or [{}]
        for entry in fit.get("table", [{}])
    ]
    header = ["cell", "model", *keys, "outcome", "method", "group", *_PARAMETER, *_MEASURES]
    return as_csv([*header, "message"], rows)


def timings_csv(outcomes: Outcomes) -> str:
    rows = [[o["cell"], name, *times] for o in outcomes for name, times in o["seconds"].items()]
    return as_csv(["cell", "method", "compile_seconds", "run_seconds"], rows)


def repeatable(outcome: dict[str, Any]) -> dict[str, Any]:
    """Without the timings, so that two runs write the same bytes."""
    kept = {key: value for key, value in outcome.items() if key not in ("summary", "seconds")}
    return kept | {"fits": [{k: v for k, v in f.items() if k != "table"} for f in kept["fits"]]}
