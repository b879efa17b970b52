"""A ledger with a million calls: the cost of one more, memory, restarts, backups and expiry."""

import os
import shutil
import signal
import time

from bench import servers
from bench.measure import Trial, check_rules, connect, exchange, wrk
from bench.scenarios import Load, identified, tool_call
from bench.servers import BenchError, Server

CALLS = 1_000_000


def calls(trial: Trial) -> None:
    folder, effect = trial.folder, tool_call(Load("effect"))
    # The ledger's oldest call. A gate is ready once it can replay that.
    first = identified(effect.wire(0))
    with servers.upstream(folder) as tool:
        with servers.holdpoint(folder, tool, "full") as full:
            check_rules(full, Load("effect"))
            if replays(full, first):
                raise BenchError("an empty ledger replayed a call")
            filled = 0.0
            while filled < CALLS:
                filled += 2 * wrk(full, effect, 64, seconds=2)["rate"]
            for _ in range(trial.rounds):
                with servers.holdpoint(folder, tool, "empty") as empty:
                    trial.compare([Load("effect")], [empty, full], 1)
                shutil.rmtree(folder / "empty")
            trial.note("filled", peak_mb=wrk(full, effect, 64)["peak_mb"])
            os.kill(full.pid, signal.SIGKILL)
        for name in ("killed", "indexless"):
            if name == "indexless":
                shutil.rmtree(folder / "full/data/index")
            began = time.perf_counter()
            with servers.holdpoint(folder, tool, "full") as full:
                if not replays(full, first):
                    raise BenchError(f"the {name} gate forgot its first call")
                took = time.perf_counter() - began
                trial.note(name, ready_s=took, peak_mb=full.memory_mb("VmHWM"))
                if name == "indexless":
                    back_up(trial, full)
                    expire(trial, full)
                os.kill(full.pid, signal.SIGKILL)


def replays(gate: Server, wire: bytes) -> bool:
    with connect(gate) as connection:
        answer, body = exchange(connection, wire)
    if answer.status != 200:
        raise BenchError(f"{gate.name} answered {answer.status}: {body[:500]}")
    return "Idempotent-Replayed" in answer.headers


def back_up(trial: Trial, gate: Server) -> None:
    """From the running gate, and then into an empty ledger."""
    home, other, copy = (trial.folder / name for name in (gate.name, "restored", "backup"))
    shutil.copytree(home, other, ignore=shutil.ignore_patterns("data"))
    for verb, folder in (("backup", home), ("restore", other)):
        began = time.perf_counter()
        servers.run(folder, servers.binary(), "ledger", verb, copy)
        trial.note(verb, took_s=time.perf_counter() - began)
    shutil.rmtree(copy)
    shutil.rmtree(other)


def expire(trial: Trial, gate: Server) -> None:
    home = trial.folder / gate.name
    with (home / "holdpoint.yaml").open("a") as config:
        config.write("retention: 1s\n")
    os.kill(gate.pid, signal.SIGHUP)
    began, peak = time.perf_counter(), 0.0
    while len(list((home / "data/journal").glob("*.jsonl"))) > 2:
        peak = max(peak, gate.memory_mb())
        time.sleep(0.05)
    trial.note("expiring", peak_mb=peak, took_s=time.perf_counter() - began)
