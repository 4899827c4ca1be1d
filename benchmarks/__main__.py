"""`python -m benchmarks [FILE ...] [--match TEXT]` prints a table of ratios in Markdown."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys

import jax

import benchmarks
from benchmarks.harness import Job, measure, shared_digits


def main() -> int:
    files = [m.name for m in pkgutil.iter_modules(benchmarks.__path__)]
    files = [name for name in files if name not in ("__main__", "harness", "memory", "accuracy")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("files", nargs="*", metavar="FILE", help=f"any of: {', '.join(files)}")
    parser.add_argument("--match", default="", help="run only the jobs whose name holds this")
    arguments = parser.parse_args()

    print(f"Python {platform.python_version()}, JAX {jax.__version__}, {os.cpu_count()} cores\n")
    print("| Job | First call | Later calls | Fastest peer | Its time | Ratio | Target | Digits |")
    print("| --- | --: | --: | --- | --: | --: | --: | --: |")
    agreed = True
    for name in arguments.files or files:
        for job in importlib.import_module(f"benchmarks.{name}").jobs():
            if arguments.match in job.name:
                agreed &= report(job)
    return 0 if agreed else 1


def report(job: Job) -> bool:
    ours = measure(job.ours, job.timed_by_job)
    peers = {name: measure(peer, job.timed_by_job) for name, peer in job.peers.items()}
    fastest = min(peers, key=lambda name: peers[name].later)
    ratio = peers[fastest].later / ours.later
    digits = min(shared_digits(ours.answer, peer.answer) for peer in peers.values())
    cells = [
        *(job.name, duration(ours.first), duration(ours.later)),
        *(fastest, duration(peers[fastest].later), f"{ratio:.1f}x"),
        f"{job.target:g}x" + " (missed)" * (ratio < job.target),
        f"{digits:.0f}" + " (answers differ)" * (digits < job.digits),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return digits >= job.digits


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


if __name__ == "__main__":
    sys.exit(main())
