"""Running the command line, in this process or in a new one."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from jaxlsq.cli import main

ROOT = Path(__file__).parents[1]


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


def jaxlsq(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        # The command's cache is a global setting, which must not reach other tests.
        mock.patch("jaxlsq.cli.process.prepare"),
        pytest.raises(SystemExit) as stopped,
    ):
        main([str(argument) for argument in arguments])
    return Done(stopped.value.code or 0, out.getvalue(), err.getvalue())


def python(*arguments, cwd, stdin=None, **variables):
    """A new interpreter, whose cache folder is under `cwd`."""
    places = {"PYTHONPATH": ROOT, "XDG_CACHE_HOME": Path(cwd, "cache")}
    environment = os.environ | {name: str(value) for name, value in (places | variables).items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True
    )
    return Done(done.returncode, done.stdout, done.stderr)


def refusal(*arguments):
    done = jaxlsq(*arguments)
    assert (done.status, done.out) == (2, ""), done
    return done.err
