"""The `jaxlsq` command. JAX is imported only once a command runs, so that --help is quick."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxlsq.cli.commands import app
from jaxlsq.cli.output import tell
from jaxlsq.errors import FitError, FitWarning, InputError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 1 if a fit failed or the methods disagree, and 2 on bad input."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", FitWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="jaxlsq")
        except (InputError, FitError, OSError) as error:
            tell(f"Error: {error}")
            sys.exit(1 if isinstance(error, FitError) else 2)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")
