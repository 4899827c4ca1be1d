"""`jaxlsq fit` and `jaxlsq compare`."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxlsq
from jaxlsq.api.comparison import Comparison
from jaxlsq.api.inputs.options import DESCENT_ONLY
from jaxlsq.api.results.result import Fit
from jaxlsq.api.storage.files import write_atomically
from jaxlsq.api.storage.saved_values import is_formula
from jaxlsq.api.storage.saving import save
from jaxlsq.cli import flags
from jaxlsq.cli.output import check_target, show, tell
from jaxlsq.errors import InputError
from jaxlsq.experiments import figures, fitting, records
from jaxlsq.experiments.dataset import Dataset, Roles, named_parameters
from jaxlsq.experiments.model_text import blaming, code_file, parse_model
from jaxlsq.experiments.optimizers import make_optimizer
from jaxlsq.experiments.tables import ReadOptions, Table, read_chunks, read_table

SELECTED_ABOVE = 4 << 20  # bytes of a file that is worth opening twice, to skip unused columns
STREAMED_ABOVE = 512 << 20
_FIGURES = (".png", ".pdf", ".svg")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")


class Request:
    def __init__(
        self,
        file: str,
        columns: flags.Columns,
        modelling: flags.Modelling,
        solving: flags.Solving,
        reading: flags.Reading,
        writing: flags.Writing,
        by: str | None = None,
    ) -> None:
        check_target(writing.save, writing.overwrite, file)
        check_target(writing.plot, writing.overwrite, file, writing.save or file)
        if writing.plot and writing.plot.suffix.lower() not in _FIGURES:
            raise InputError(f"--plot must end in one of {', '.join(_FIGURES)}.")
        self.file, self.writing, self.reading = file, writing, flags.given(reading)
        self.options = _options(flags.given(modelling, solving))
        text = self.options.pop(
            "model", "linear()" if len(columns.x or ()) > 1 else "polynomial(1)"
        )
        self.model, self.code = parse_model(text), code_file(text)
        self.parameters = named_parameters(self.options)

        self.size = Path(file).stat().st_size if file != "-" and Path(file).is_file() else 0
        with naming_flags():
            whole = self.size <= SELECTED_ABOVE
            self.head = (
                read_table(file, **self.reading)
                if whole
                else next(read_chunks(file, **self.reading))
            )
        sigma, x_sigma = (noise_key(key, self.head) for key in (columns.sigma, columns.x_sigma))
        roles = Roles(columns.x or (), columns.y, sigma, columns.weights, x_sigma, by)
        self.roles = roles.settled(self.head.names, self.model, self.parameters)

    def fit(self, method: str, stream: bool | None) -> int:
        options: dict[str, Any] = self.options | {"method": method}
        if "optimizer" in options:
            if len(options["optimizer"]) > 1:
                raise InputError("fit takes one --optimizer. To try several, use jaxlsq compare.")
            (options["optimizer"],) = options["optimizer"].values()
        obstacle = self._obstacle_to_streaming(options)
        if stream and obstacle:
            raise InputError(f"--stream does not work with {obstacle}.")
        if stream is None:
            stream = self.size > STREAMED_ABOVE and not obstacle
        with blaming(self.code):
            if stream:
                fit = self._streamed(options)
            else:
                fit = fitting.fit_dataset(self.model, self._whole(), **options)
        show(records.as_json(fitting.record(fit)) if self.writing.json else fitting.text(fit))
        self._write(fit)
        if fitting.succeeded(fit, options):
            return 0
        units = [unit for name, unit in self.head.units.items() if name in self.roles.x]
        if any(unit.endswith(ReadOptions.date_origin) for unit in units):
            tell("Dates count from 1970, far from the data. Try --date-origin with the first date.")
        return 1

    def compare(self, methods: list[str] | None) -> int:
        chosen = [name.strip() for name in ",".join(methods).split(",")] if methods else None
        with blaming(self.code):
            found = fitting.compare_dataset(
                self.model, self._whole(), methods=chosen, **self.options
            )
        best = found.fits[found.reference]
        verdict = {"agree": found.agree, "message": found.message, "reference": found.reference}
        record = records.fit_record(best) | verdict | {"fits": records.method_records(found)}
        show(records.as_json(record) if self.writing.json else found.summary())
        self._write(best, found if found.distances else None)
        return int(not found.agree)

    def _whole(self) -> Dataset:
        with naming_flags():
            table = self.head
            if self.size > SELECTED_ABOVE:
                table = read_table(self.file, self.roles.columns, **self.reading)
            tell(table.description)
            return self.roles.dataset(table, self.model, self.parameters)

    def _obstacle_to_streaming(self, options: dict[str, Any]) -> str | None:
        obstacles = {
            "standard input or a pipe": not self.size,
            "a formula": is_formula(self.model),
            "--by": self.roles.by,
            "--plot": self.writing.plot,
            "--x-sigma": self.roles.x_sigma,
            "--ar1": "ar1" in options,
            "descent": options["method"] == "gradient" or options.keys() & DESCENT_ONLY,
        }
        return next((name for name, present in obstacles.items() if present), None)

    def _streamed(self, options: dict[str, Any]) -> Fit:
        def chunks() -> Iterator[tuple[Any, ...]]:
            with naming_flags():
                for table in read_chunks(self.file, self.roles.columns, **self.reading):
                    data = self.roles.dataset(table, self.model, self.parameters)
                    yield (data.x, data.y, data.noise) if data.noise else (data.x, data.y)

        tell(re.sub(r": \d+ rows,", ": streamed,", self.head.description, count=1))
        return jaxlsq.fit_stream(self.model, chunks, check=False, **options)

    def _write(self, fit: Fit, descents: Comparison | None = None) -> None:
        if path := self.writing.save:
            save(fit, path, metadata=self.roles.metadata(self.head, self.reading))
        if path := self.writing.plot:
            if descents is None:
                figure = figures.fit_figure(fit, self.roles, self.head.units)
            else:
                figure = figures.convergence_figure(descents)
            write_atomically(path, figures.rendered(figure, path.suffix[1:].lower()))


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """The reader names its options as Python spells them."""
    try:
        yield
    except InputError as error:
        named = [
            n for n in vars(flags.Reading()) if re.search(rf"\b([Ss]et|to|in|or) {n}\b", str(error))
        ]
        hint = ", ".join("--" + name.replace("_", "-") for name in named)
        raise InputError(f"{error} (See {hint}.)" if hint else str(error)) from None


def noise_key(key: str | None, table: Table) -> str | float | None:
    """A whole number is a column's position, so a constant needs a point or an exponent."""
    return float(key) if key and key not in table.names and _DECIMAL.fullmatch(key) else key


def _options(options: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() & {"start", "fixed", "bounds"}:
        options[name] = flags.by_name(name, options[name])
    if options.get("precondition") == "off":
        options["precondition"] = False
    if "ar1" in options:
        try:
            options["ar1"] = options["ar1"] == "estimate" or float(options["ar1"])
        except ValueError:
            raise InputError("--ar1 takes a correlation, or the word estimate.") from None
    rate = options.pop("learning_rate", None)
    if rate is not None and not ("optimizer" in options and 0 < rate < float("inf")):
        raise InputError("--learning-rate must be positive, and needs --optimizer, such as adam.")
    if "optimizer" in options:
        options["optimizer"] = {name: make_optimizer(name, rate) for name in options["optimizer"]}
    return options
