"""`python -m benchmarks [SUITE ...]` prints tables in Markdown, and can put them in the docs."""

import argparse
import importlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from benchmarks.harness import SMALL_ALLOWANCE, Job, duration, measure, row, shared_digits

SUITES = (
    *("accuracy", "linear", "nonlinear", "scale", "family", "command_line"),
    *("everyday_linear", "everyday_nonlinear", "everyday_inference", "growth"),
)
_ON_GPU = ("scale", "gpu")
_DOCS = Path(__file__).parents[1] / "docs"
_DIFFER = "answers differ"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join([*SUITES, "gpu"]))
    parser.add_argument("--match", default="", help="run only the jobs whose name holds this")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--write", action="store_true", help="replace the tables in docs/")
    arguments = parser.parse_args()
    if arguments.write and (arguments.match or arguments.device != "cpu"):
        parser.error("--write takes whole suites, on the CPU")
    suites = arguments.suites or (_ON_GPU if arguments.device == "gpu" else SUITES)
    if len(suites) > 1:
        # A process each, so that no suite finds its programs compiled by another.
        options = ["--match", arguments.match, "--device", arguments.device]
        command = [sys.executable, "-m", "benchmarks", *options, *["--write"] * arguments.write]
        return max(subprocess.call([*command, suite]) for suite in suites)

    jax.config.update("jax_platforms", "cpu" if arguments.device == "cpu" else "cuda,cpu")
    lines = []
    for line in _lines(suites[0], arguments.match):
        print(line, flush=True)
        lines.append(line)
    if arguments.write:
        _write(suites[0], "\n".join(lines))
    return any(_DIFFER in line for line in lines)


def _lines(suite: str, match: str) -> Iterator[str]:
    module, device = importlib.import_module(f"benchmarks.{suite}"), jax.devices()[0]
    where = (
        f"{os.cpu_count()} {platform.machine()} cores"
        if device.platform == "cpu"
        else device.device_kind
    )
    yield f"Python {platform.python_version()}, JAX {jax.__version__}, {where}.\n"
    if hasattr(module, "table"):
        yield from module.table()
        return
    yield row(
        "Job", "First call", "Later calls", "Memory", "Fastest peer", "Ratio", "Target", "Digits"
    )
    yield row("---", "--:", "--:", "--:", "---", "--:", "--:", "--:")
    yield from (_measured(job) for job in module.jobs() if match in job.name)


def _measured(job: Job) -> str:
    ours = measure(job.ours, job.timed_by_job)
    peers = {name: measure(peer, job.timed_by_job) for name, peer in job.peers.items()}
    fastest = min(peers, key=lambda name: peers[name].later)
    theirs = peers[fastest].later
    digits = min(shared_digits(ours.answer, peer.answer) for peer in peers.values())
    if job.target is None:
        target, met = f"+{duration(SMALL_ALLOWANCE)}", ours.later <= theirs + SMALL_ALLOWANCE
    else:
        target, met = f"{job.target:.3g}x", theirs >= job.target * ours.later
    floor = f" (floor {duration(measure(job.floor).later)})" if job.floor else ""
    return row(
        *(job.name, duration(ours.first), duration(ours.later) + floor),
        f"{(job.memory() if job.memory else ours.memory) / 1e6:.0f} MB",
        f"{fastest}, {duration(theirs)}",
        f"{theirs / ours.later:.2f}x" if theirs < 3 * ours.later else f"{theirs / ours.later:.1f}x",
        target + " **missed**" * (not met),
        f"{digits:.0f}" + f" **{_DIFFER}**" * (digits < job.digits),
    )


def _write(suite: str, table: str) -> None:
    between = re.compile(f"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    for page in _DOCS.glob("*.md"):
        text, found = between.subn(lambda _: table + "\n", page.read_text(), count=1)
        if found:
            page.write_text(text)


if __name__ == "__main__":
    sys.exit(main())
