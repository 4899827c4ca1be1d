"""What a config may say. The descriptions reach editors through the JSON schema."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from jaxlsq.api.inputs.options import METHODS
from jaxlsq.api.inputs.values import choices
from jaxlsq.experiments.records import METRICS
from jaxlsq.experiments.tables import ReadOptions
from jaxlsq.problem.losses import LOSSES

MOST_ROWS = 100_000_000
_LOSSES, _METRICS = tuple(LOSSES), tuple(METRICS)

Column = str | int
Values = dict[str, float | list[float]]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Method = Literal[METHODS]  # type: ignore[valid-type]
Loss = Literal[_LOSSES]  # type: ignore[valid-type]
Metric = Literal[_METRICS]  # type: ignore[valid-type]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, use_attribute_docstrings=True, ser_json_inf_nan="strings"
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {choices(key, cls.model_fields)}")
        return given


# TOML gives a date for date_origin and numbers among the markers, which the reader accepts.
_LOOSE = {"date_origin": Any, "missing": list[str | int | float], "text": list[Column]}
_READ_FIELDS: dict[str, Any] = {
    field.name: (_LOOSE.get(field.name, field.type), None)
    for field in dataclasses.fields(ReadOptions)
}
Read: Any = create_model("Read", __base__=Section, **_READ_FIELDS)


class Synthetic(Section):
    """Seeded data from a model with known parameters, in the columns x, y and sigma."""

    model: str
    params: Values
    """The true value of every parameter."""
    rows: Annotated[int, Field(ge=1, le=MOST_ROWS)] = 100
    x_min: float = 0.0
    x_span: Positive = 1.0
    """x is evenly spaced from x_min to x_min + x_span."""
    noise: Annotated[float, Field(ge=0)] = 0.0
    """The standard deviation of the normal noise in y."""
    relative_noise: Annotated[float, Field(ge=0)] = 0.0
    """Further noise, as a share of the true y."""
    outliers: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of rows that are pushed up by 10 to 30 standard deviations."""

    @property
    def is_exact(self) -> bool:
        return not (self.noise or self.relative_noise)


class Data(Section):
    file: str | None = None
    """A table, relative to the config."""
    synthetic: Synthetic | None = None
    credit: str | None = None
    """Where the data came from, for the report."""
    x: Column | list[Column] = []
    """Names, or positions counted from 1."""
    y: Column | None = None
    sigma: Column | float | None = None
    """The standard deviation of y: a column, or a number with a decimal point."""
    weights: Column | None = None
    x_sigma: Column | float | None = None
    by: Column | None = None
    """Fit the rows of each value of this column apart."""
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of rows, drawn by the seed, that is held out to score the fit."""
    read: Read = Read()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.synthetic is None):
            raise ValueError("give either file or a [data.synthetic] table.")
        return self


class Settings(Section):
    """The options of jaxlsq.fit."""

    methods: Annotated[list[Method], Field(min_length=1)] | None = None
    """Two or more are compared. The default is auto, with gradient if there are optimizers."""
    start: Values | None = None
    fixed: Values | None = None
    bounds: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] | None = None
    """[lower, upper] by parameter; write inf for an open side."""
    loss: Loss | None = None
    loss_scale: Positive | None = None
    noise_scale: Literal["known", "estimated"] | None = None
    ar1: bool | float | None = None
    ridge: Annotated[float, Field(ge=0)] | None = None
    learning_rate: Positive | None = None
    """For each optimizer that has none of its own."""
    precondition: bool | Literal["scale", "whiten"] | None = None
    batch_size: Count | None = None
    epochs: Count | None = None
    max_steps: Count | None = None
    tolerance: Positive | None = None
    refine: bool | None = None
    dtype: Literal["float32", "float64"] | None = None
    device: str | None = None


class ModelSettings(Settings):
    """A model, and the settings in which it differs from [fit]."""

    model: str
    """Stock models, an expression, a formula, or file.py:function, which runs that file."""
    degree: Annotated[int, Field(ge=0)] | None = None
    """For model = "polynomial"."""


class Optimizer(Section):
    name: str | None = None
    """An optax optimiser. The default is this table's own name."""
    learning_rate: Positive | None = None
    options: dict[str, bool | int | float | str] = {}
    """Its other arguments, such as momentum."""
    schedule: str | None = None
    """An optax schedule, which starts or peaks at the learning rate."""
    schedule_options: dict[str, bool | int | float | str] = {}


class Report(Section):
    metrics: list[Metric] | None = None
    """What to plot against the sweep's first setting."""
    figures: Annotated[int, Field(ge=0)] = 24
    """How many cells, from the first, get figures of their own."""


class Config(Section):
    """A jaxlsq experiment."""

    title: str | None = None
    description: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """For synthetic noise, the test rows and minibatches."""
    check: bool = True
    """If false, a fit that does not converge or agree is a finding, and the run still succeeds."""
    data: Data
    fit: Settings = Settings()
    models: Annotated[dict[str, ModelSettings], Field(min_length=1)]
    optimizers: dict[str, Optimizer] = {}
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Values to try for each dotted key, in every combination."""
    report: Report = Report()
