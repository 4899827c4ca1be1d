"""The options that several commands share, each group a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxlsq.errors import InputError


def _flags(panel: str) -> Callable[..., Any]:
    def flag(text: str, *names: str, metavar: str | None = None) -> Any:
        return typer.Option(
            *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
        )

    return flag


_data, _model, _solve, _read, _write = map(
    _flags, ("Columns", "Model", "Solver", "Reading the file", "Output")
)


@dataclasses.dataclass
class Columns:
    x: Annotated[
        list[str] | None,
        _data("A name, or a position from 1. Repeat for several.", "--x", metavar="COLUMN"),
    ] = None
    y: Annotated[str | None, _data("The column to fit.", "--y", metavar="COLUMN")] = None
    sigma: Annotated[
        str | None, _data("Standard deviations of y, or one such as 0.5.", metavar="COLUMN")
    ] = None
    weights: Annotated[str | None, _data("Relative weights.", metavar="COLUMN")] = None
    x_sigma: Annotated[
        str | None, _data("Standard deviations of x, or one such as 0.5.", metavar="COLUMN")
    ] = None


@dataclasses.dataclass
class Modelling:
    model: Annotated[
        str | None,
        _model(
            "Stock models, an expression, a formula, or FILE.py:NAME, which runs that file. "
            "The default is a line."
        ),
    ] = None
    start: Annotated[list[str] | None, _model("Found if left out.", metavar="NAME=VALUE")] = None
    fixed: Annotated[list[str] | None, _model("Hold a parameter.", metavar="NAME=VALUE")] = None
    bounds: Annotated[
        list[str] | None, _model("Either side may be empty.", metavar="NAME=LOW:HIGH")
    ] = None
    loss: Annotated[
        str | None,
        _model("squared, huber, soft_l1, cauchy, arctan, tukey, mm, poisson or logistic."),
    ] = None
    loss_scale: Annotated[float | None, _model("The noise's size, for a robust loss.")] = None
    noise_scale: Annotated[str | None, _model("known (the default with --sigma) or estimated.")] = (
        None
    )
    ar1: Annotated[
        str | None, _model("The correlation of neighbouring rows' noise, or estimate.")
    ] = None
    ridge: Annotated[float | None, _model("The penalty on the squared parameters.")] = None


@dataclasses.dataclass
class Solving:
    optimizer: Annotated[
        list[str] | None, _solve("An optax optimiser. compare takes several.", metavar="NAME")
    ] = None
    learning_rate: Annotated[float | None, _solve("For --optimizer.")] = None
    precondition: Annotated[str | None, _solve("whiten, scale, or off for textbook descent.")] = (
        None
    )
    batch_size: Annotated[int | None, _solve("Descend on minibatches.")] = None
    epochs: Annotated[int | None, _solve("Passes of descent over the data.")] = None
    seed: Annotated[int | None, _solve("For the minibatches.")] = None
    max_steps: Annotated[int | None, _solve("The most steps to take.")] = None
    tolerance: Annotated[float | None, _solve("Stop sooner.")] = None
    dtype: Annotated[str | None, _solve("float64 (the default) or float32.")] = None
    device: Annotated[str | None, _solve("Such as cpu or gpu.")] = None


@dataclasses.dataclass
class Reading:
    delimiter: Annotated[str | None, _read("One character, or tab or whitespace.")] = None
    decimal: Annotated[str | None, _read("The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, _read("The mark between thousands: , or .")] = None
    header: Annotated[int | None, _read("The line of names, or 0 for none.")] = None
    skip_lines: Annotated[str | None, _read("Such as 1-3,17,40-")] = None
    missing: Annotated[list[str] | None, _read("A marker of missing values, such as -999.")] = None
    text: Annotated[list[str] | None, _read("Read as labels.", metavar="COLUMN")] = None
    totals: Annotated[str | None, _read("drop or keep rows labelled Total.")] = None
    date_order: Annotated[str | None, _read("dmy, mdy or ymd.")] = None
    date_unit: Annotated[str | None, _read("seconds, minutes, hours, days or years.")] = None
    date_origin: Annotated[str | None, _read("The date that is zero; 1970-01-01 by default.")] = (
        None
    )
    sheet: Annotated[str | None, _read("A name, or a position from 1.")] = None
    encoding: Annotated[str | None, _read("Such as cp1251.")] = None


@dataclasses.dataclass
class Writing:
    json: Annotated[bool, _write("Print one JSON object.", "--json")] = False
    plot: Annotated[Path | None, _write("Write a figure: .png, .pdf or .svg.")] = None
    save: Annotated[Path | None, _write("Write the fit, for jaxlsq predict.")] = None
    overwrite: Annotated[bool, _write("Replace those files if they exist.", "--overwrite")] = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass argument as its fields."""
    groups = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = inspect.signature(parameter.annotation)  # type: ignore[arg-type]
        flat += groups[name].parameters.values() if name in groups else [parameter]

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, signature in groups.items():
            fields = {field: given.pop(field) for field in signature.parameters}
            given[name] = command.__annotations__[name](**fields)
        command(**given)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathered


def given(*groups: Any) -> dict[str, Any]:
    """The options that were set, so that the rest keep the library's defaults."""
    return {k: v for group in groups for k, v in vars(group).items() if v not in (None, [])}


def by_name(flag: str, entries: list[str]) -> dict[str, Any]:
    """From `a=1,b=2`, given once or several times."""
    values: dict[str, Any] = {}
    for entry in ",".join(entries).split(","):
        name, _, text = map(str.strip, entry.partition("="))
        try:
            if flag == "bounds":
                low, high = text.split(":")
                value: Any = tuple(float(end) if end.strip() else None for end in (low, high))
            else:
                value = float(text)
        except ValueError:
            example = "k=0:10 or k=0:" if flag == "bounds" else "k=0.5"
            raise InputError(f"--{flag} takes values such as {example}, not {entry!r}.") from None
        if name in values:
            raise InputError(f"--{flag} gives {name} twice.")
        values[name] = value
    return values
