"""Results go to standard output; progress and warnings to standard error."""

import re
import sys
from pathlib import Path

from jaxlsq.errors import InputError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(text: str) -> None:
    print(_printable(text).removesuffix("\n"))


def tell(text: str) -> None:
    print(_printable(text), file=sys.stderr)


def _printable(text: str) -> str:
    """A column's name must not be able to drive the terminal, or be beyond its encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    return _CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding)


def check_target(path: Path | None, overwrite: bool, *inputs: str | Path) -> None:
    """Before the work starts, so that none is wasted."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: the folder {path.parent} does not exist.")
    if path.resolve() in [Path(name).resolve() for name in inputs]:
        raise InputError(f"{path} is also read or written by this command. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
