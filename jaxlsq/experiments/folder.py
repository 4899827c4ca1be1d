"""A run's folder: which one to use, whether it may be written, and what is already done."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxlsq.api.storage.files import DRAFT, write_atomically
from jaxlsq.errors import InputError

_MANIFEST = "run.json"
_LAST = "report.html"  # written last, so it marks a finished run
_NUMBERED = "[0-9]" * 5 + "-*"
# Everything that a run writes besides its manifest. Any other file is the user's.
_WRITTEN = (
    *(_LAST, "results.json", "results.csv", "timings.csv", "figures/sweep-*.png"),
    *(f"cells/{_NUMBERED}.json", f"fits/{_NUMBERED}.json", f"figures/{_NUMBERED}.png"),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def default(name: str, manifest: dict[str, Any], overwrite: bool) -> "RunFolder":
        """The next numbered folder; or the latest, if this run stopped there or may replace it."""
        numbers = [path.name.removeprefix(f"{name}-") for path in Path("runs").glob("*")]
        last = max((int(number) for number in numbers if number.isdecimal()), default=0)
        latest, fresh = (RunFolder(Path("runs", f"{name}-{n:03}")) for n in (last, last + 1))
        resumable = latest.read(_MANIFEST) == manifest and not latest.finished
        return latest if last and (overwrite or resumable) else fresh

    @property
    def finished(self) -> bool:
        return (self.path / _LAST).exists()

    @contextlib.contextmanager
    def claimed(self, manifest: dict[str, Any], overwrite: bool) -> Iterator[None]:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another run is writing to {self.path}. Choose --out.") from None
        try:
            self._begin(manifest, overwrite)
            yield
        finally:
            lock.release()

    def read(self, name: str) -> Any:
        """None for what is not there, or not whole."""
        try:
            return json.loads((self.path / name).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def place(self, name: str) -> Path:
        (self.path / name).parent.mkdir(exist_ok=True)
        return self.path / name

    def write(self, name: str, content: str | bytes) -> None:
        write_atomically(self.place(name), content)

    def _begin(self, manifest: dict[str, Any], overwrite: bool) -> None:
        for folder in ("", "cells/", "fits/", "figures/"):
            for draft in self.path.glob(folder + DRAFT.format("?" * 32)):  # left by a killed run
                draft.unlink()
        earlier = self.read(_MANIFEST)
        if earlier == manifest and not overwrite:
            return
        written = [path for pattern in (*_WRITTEN, _MANIFEST) for path in self.path.glob(pattern)]
        if written and not (isinstance(earlier, dict) and earlier.get("kind") == manifest["kind"]):
            raise InputError(f"{written[0]} exists, and no run wrote it. Choose another --out.")
        if written and not overwrite:
            changed = ", ".join(key for key in manifest if earlier.get(key) != manifest[key])
            raise InputError(
                f"{self.path} holds an earlier run, which differs in its {changed}. Choose another "
                "--out, or pass --overwrite to replace it."
            )
        for path in written:
            path.unlink()
        self.write(_MANIFEST, json.dumps(manifest, indent=2) + "\n")
