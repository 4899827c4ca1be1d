"""`jaxlsq fit` beside a pandas and lmfit script, each as a whole process with its caches warm."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from benchmarks.harness import Job

_MODEL = "a*exp(-k*x) + c"
_START = {"a": 2.0, "k": 1.0, "c": 0.0}
_SCRIPT = f"""
import json, sys
import lmfit, numpy as np, pandas as pd
table = pd.read_csv(sys.argv[1])
model = lmfit.Model(lambda x, a, k, c: a * np.exp(-k * x) + c)
result = model.fit(table["signal"].to_numpy(), x=table["time"].to_numpy(), **{_START})
print(json.dumps({{"params": result.best_values}}))
"""
_PLOT = """
import matplotlib
matplotlib.use("agg")
result.plot().savefig(sys.argv[1] + ".png")
"""
_CONFIG = f"""
data = {{ file = "100.csv", x = "time", y = "signal" }}
fit = {{ methods = ["auto"] }}
models.decay = {{ model = "{_MODEL}", start = {{ a = 2.0, k = 1.0, c = 0.0 }} }}
"""


def jobs():
    start = ",".join(f"{name}={value}" for name, value in _START.items())
    with tempfile.TemporaryDirectory() as folder:
        for rows, target in ((100, 1), (5_000_000, 2)):
            file = Path(folder, f"{rows}.csv")
            # In a process of its own: a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, "-m", __name__, file, str(rows)], check=True)
            ours = ["-m", "jaxlsq", "fit", file, "--x", "time", "--y", "signal", "--json"]
            ours += ["--model", _MODEL, "--start", start]
            peaks = []
            yield Job(
                f"jaxlsq fit, {rows:,} rows, whole process",
                lambda ours=ours, peaks=peaks: _params(ours, peaks),
                {"pandas and lmfit": lambda file=file: _params(["-c", _SCRIPT, file], [])},
                target,
                digits=5,
                memory=lambda peaks=peaks: max(peaks),
            )
        config, peaks = Path(folder, "run.toml"), []
        config.write_text(_CONFIG)
        yield Job(
            "jaxlsq run, 100 rows, with figures and a report, whole process",
            lambda: _run(config, peaks),
            {
                "pandas, lmfit and one plot": lambda: _params(
                    ["-c", _SCRIPT + _PLOT, Path(folder, "100.csv")], []
                )
            },
            1,
            digits=5,
            memory=lambda: max(peaks),
        )


def _run(config, peaks):
    out = config.with_suffix("")
    _output(["-m", "jaxlsq", "run", config, "--out", out, "--overwrite"], peaks)
    (fit,) = json.loads((out / "results.json").read_text())["cells"][0]["fits"]
    return [fit["params"][name] for name in _START]


def _params(arguments, peaks):
    params = json.loads(_output(arguments, peaks))["params"]
    return [params[name] for name in _START]


def _output(arguments, peaks):
    command = [sys.executable, *arguments]
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **streams) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return output


def _write(file, rows):
    time = np.linspace(0, 5, rows)
    signal = 3 * np.exp(-0.7 * time) + 0.5 + np.random.default_rng(0).normal(0, 0.05, rows)
    pyarrow.csv.write_csv(pyarrow.table({"time": time, "signal": signal}), file)


if __name__ == "__main__":
    _write(sys.argv[1], int(sys.argv[2]))
