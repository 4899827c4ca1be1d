"""Each command's arguments and help. The work is imported when it is needed."""

import json
from pathlib import Path
from typing import Annotated

import typer

from jaxlsq import __version__
from jaxlsq.cli import process
from jaxlsq.cli.flags import Columns, Modelling, Reading, Solving, Writing, grouped
from jaxlsq.cli.output import show, tell

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[
    str, typer.Argument(help="Delimited text, Excel, Parquet or .npy; - for standard input.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"jaxlsq {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Least-squares fits, checked in closed form and by gradient descent.

    jaxlsq fit data.csv --x time --y signal --model "a*exp(-k*x) + c"

    Exit status: 0 done; 1 a fit failed or the methods disagree; 2 bad input.
    """


@app.command()
@grouped
def fit(
    file: File,
    columns: Columns,
    modelling: Modelling,
    solving: Solving,
    writing: Writing,
    reading: Reading,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Fit each group apart.", rich_help_panel="Columns"),
    ] = None,
    method: Annotated[
        str,
        typer.Option(help="normal, qr, svd, gradient or trust_region.", rich_help_panel="Solver"),
    ] = "auto",
    stream: Annotated[
        bool | None,
        typer.Option(
            help="Read the file in pieces at each pass. The default above 512 MB.",
            rich_help_panel="Reading the file",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Fit a model to a table.

    \b
    jaxlsq fit data.csv --x load --y stretch --plot fit.png
    jaxlsq fit data.csv --x t --y v --model "a*exp(-k*t) + c" --sigma error
    jaxlsq fit scan.txt --x 1 --y 2 --model "gaussian() + polynomial(1)"
    jaxlsq fit homes.xlsx --model "price ~ area + C(city)" --save fit.json
    """
    process.prepare()
    from jaxlsq.cli.fitting import Request

    request = Request(file, columns, modelling, solving, reading, writing, by)
    raise typer.Exit(request.fit(method, stream))


@app.command()
@grouped
def compare(
    file: File,
    columns: Columns,
    modelling: Modelling,
    solving: Solving,
    writing: Writing,
    reading: Reading,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--methods",
            "--method",
            help="Such as qr,gradient. The default is all that apply.",
            rich_help_panel="Solver",
        ),
    ] = None,
) -> None:
    """Fit by several methods, and check that they agree.

    \b
    jaxlsq compare data.csv --x year --y level --model "polynomial(3)"
    jaxlsq compare data.csv --x 1 --y 2 --optimizer adam --learning-rate 0.1
    """
    process.prepare()
    from jaxlsq.cli.fitting import Request

    request = Request(file, columns, modelling, solving, reading, writing)
    raise typer.Exit(request.compare(methods))


@app.command()
@grouped
def predict(
    saved_fit: Annotated[Path, typer.Argument(help="From --save, a run or Fit.save.")],
    file: File,
    reading: Reading,
    x: Annotated[
        list[str] | None,
        typer.Option("--x", metavar="COLUMN", help="If not the columns that were fitted."),
    ] = None,
    interval: Annotated[str | None, typer.Option(help="confidence or prediction.")] = None,
    sigma: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Of the new rows, if not as fitted; or a number."),
    ] = None,
    level: Annotated[float, typer.Option(help="Of the interval.")] = 0.95,
    model: Annotated[
        str | None, typer.Option(help="FILE.py:NAME, if a function was fitted.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of CSV.")] = False,
) -> None:
    """Evaluate a saved fit on the rows of a table, as CSV.

    \b
    jaxlsq predict fit.json new.csv --interval prediction > predicted.csv
    """
    process.prepare()
    from jaxlsq.cli.predicting import predictions

    show(predictions(saved_fit, file, reading, x, model, interval, sigma, level, as_json))


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="A TOML file.")],
    out: Annotated[
        Path | None, typer.Option(help="The run's folder. The default is a new one under runs/.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the folder's earlier run.")
    ] = False,
) -> None:
    """Run an experiment, and write its results and report. An interrupted run resumes.

    A config whose model is FILE.py:NAME runs that file.

    \b
    jaxlsq run configs/quickstart.toml
    jaxlsq run configs/degree_sweep.toml --set seed=1 --out runs/second
    """
    process.prepare()
    from jaxlsq.experiments.config import read_config
    from jaxlsq.experiments.runner import run_experiment

    experiment = read_config(config, overrides or ())
    done = run_experiment(experiment, out, overwrite, tell)
    show(f"{done.text}\n\nReport: {done.folder / 'report.html'}")
    raise typer.Exit(done.status)


@app.command()
def schema() -> None:
    """Print the JSON schema of configs, for an editor."""
    from jaxlsq.experiments.schema import Config

    show(json.dumps(Config.model_json_schema(), indent=2))
