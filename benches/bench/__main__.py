"""Measures Holdpoint beside nginx (inspecting nothing), OPA (the decision alone) and pgbench.

It needs two cores, nginx, wrk, socat and openssl; micromamba for OPA; and PostgreSQL's server.
Each trial has servers of its own, and one that fails costs no other its figures. The exit status
is 1 if any failed. `benches/run page` makes the published tables and chart.
"""

import argparse
import resource
import signal
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import holding, hook, matrix, million, postgres, servers, stdio
from bench.measure import Trial
from bench.report import report
from bench.results import Results
from bench.scenarios import WAYS

TRIALS: dict[str, Callable[[Trial], None]] = {
    "idle": matrix.idle,
    **{way: partial(matrix.small_calls, way) for way in WAYS},
    "100kB": partial(matrix.large_calls, 100_000),
    "10MB": partial(matrix.large_calls, 10_000_000),
    "variations": matrix.variations,
    "opa": matrix.opa,
    "stdio": stdio.calls,
    "hook": hook.calls,
    "release": holding.release,
    "receipts": holding.receipts,
    "waiting": holding.waiting,
    "postgres": postgres.effects,
    "million": million.calls,
}
TRIAL_SECONDS = 420


def main() -> int:
    options = parse_options()
    options.dir.mkdir(parents=True, exist_ok=True)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(signal.SIGALRM, give_up)
    results = Results.continuing(options.out, servers.binary())
    for name in options.trials:
        began, failure = time.monotonic(), None
        with TemporaryDirectory(dir=options.dir) as folder:
            profiles = options.dir if options.perf else None
            trial = Trial(Path(folder).resolve(), options.rounds, options.only, profiles)
            signal.alarm(TRIAL_SECONDS * max(1, options.rounds // 5))
            try:
                TRIALS[name](trial)
            except Exception as error:
                failure = f"{type(error).__name__}: {error}"
            signal.alarm(0)
        results.put(name, trial.figures, failure)
        results.save(options.out)
        print(f"{name}: {failure or 'done'} ({time.monotonic() - began:.0f} s)", file=sys.stderr)
    print(report(results))
    return int(any(name in results.failures for name in options.trials))


def give_up(_signal: int, _frame: object) -> None:
    raise servers.BenchError("the trial took too long")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add, scratch = parser.add_argument, servers.SCRATCH
    add("globs", nargs="*", metavar="TRIAL", help=f"globs over: {', '.join(TRIALS)}; default: all")
    add("--only", default="*", metavar="GLOB", help="of a trial's loads, such as 'read-*-64'")
    add("--rounds", type=int, default=5, help="of one second each; default: %(default)s")
    add("--perf", action="store_true", help="profile Holdpoint into DIR/LOAD.perf")
    add(
        "--dir",
        type=Path,
        default=scratch,
        help="for journals, on a real disk; default: target/bench",
    )
    add(
        "--out",
        type=Path,
        default=scratch / "results.json",
        help="keeps other trials' figures of the same binary; default: target/bench/results.json",
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if servers.LOAD_CORE == servers.PROXY_CORE:
        parser.error("the benchmark needs two cores")
    if not Path(servers.binary()).is_file():
        parser.error(f"there is no {servers.binary()}")
    globs = options.globs or ["*"]
    for glob in globs:
        if not any(fnmatch(name, glob) for name in TRIALS):
            parser.error(f"no trial matches {glob!r}; there are {', '.join(TRIALS)}")
    options.trials = [name for name in TRIALS if any(fnmatch(name, glob) for glob in globs)]
    return options


if __name__ == "__main__":
    sys.exit(main())
