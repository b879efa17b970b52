"""Measures what `holdpoint mcp` adds to a call on stdio, with one call at a time.

The same client calls the same server directly and through the gate, taking turns. The server
answers at once, so the difference is the gate's: a bridge process, the rules and the journal.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from bench.measure import Trial
from bench.rules import BASE, as_yaml
from bench.scenarios import KINDS, UPSTREAM_ANSWER, Load, identified, tool_call
from bench.servers import BenchError, binary, run

SERVER = [
    sys.executable,
    "-uc",
    f"import sys\nfor _ in sys.stdin.buffer: sys.stdout.write({UPSTREAM_ANSWER!r} + '\\n')",
]
SETTINGS = f"""\
listen: 127.0.0.1:0
admin: 127.0.0.1:0
upstreams:
  api: {{ url: "http://127.0.0.1:9" }}
  ops: {{ protocol: mcp, command: {json.dumps(SERVER)} }}
approvers:
  oncall: {{ key: oncall.pub }}
"""


def calls(trial: Trial) -> None:
    config = trial.folder / "holdpoint.yaml"
    config.write_text(SETTINGS + as_yaml(BASE))
    run(trial.folder, binary(), "keygen", "oncall")
    with ExitStack() as stack:
        stack.callback(run, trial.folder, binary(), "stop")
        direct = stack.enter_context(client(SERVER))
        gated = stack.enter_context(client([binary(), "mcp", "ops", "-c", str(config)]))
        if b"blocked" not in gated(message("read", "xxx")):
            raise BenchError("holdpoint passed a call that the rules forbid")
        for kind in KINDS * trial.rounds:
            bare, through = (median_us(each, message(kind)) for each in (direct, gated))
            trial.note(kind, direct_us=bare, added_us=through - bare)


@contextmanager
def client(command: list[str]) -> Iterator[Callable[[bytes], bytes]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def ask(line: bytes) -> bytes:
            assert child.stdin
            assert child.stdout
            child.stdin.write(line)
            child.stdin.flush()
            return child.stdout.readline()

        yield ask


def message(kind: str, currency: str = "usd") -> bytes:
    return f"{tool_call(Load(kind, 'mcp'), currency).body}\n".encode()


def median_us(ask: Callable[[bytes], bytes], template: bytes) -> float:
    expected, times = f"{UPSTREAM_ANSWER}\n".encode(), []
    for line in [identified(template) for _ in range(1000)]:
        start = time.perf_counter()
        answer = ask(line)
        times.append(time.perf_counter() - start)
        if answer != expected:
            raise BenchError(f"a call was answered with {answer!r}")
    return median(times) * 1e6
