"""Single measurements, and the rounds in which servers take turns."""

import mmap
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from http.client import HTTPResponse
from pathlib import Path
from statistics import median

from bench.results import Figures
from bench.scenarios import Call, Load, identified, opa_query, tool_call
from bench.servers import LOAD_CORE, PROXY_CORE, BenchError, Server, pinned

SCRIPT = Path(__file__).with_name("load.lua")
# Calls this large are counted out: too many of a timed run's would be cut off by its end.
HUGE = 1_000_000

Sample = dict[str, float]


@dataclass
class Trial:
    folder: Path
    rounds: int
    only: str
    profiles: Path | None
    figures: Figures = field(default_factory=dict)

    def note(self, subject: str, **values: float) -> None:
        for quantity, value in values.items():
            self.figures.setdefault(f"{subject} {quantity}", []).append(float(f"{value:.5g}"))

    def compare(self, loads: Sequence[Load], rivals: Sequence[Server], rounds: int) -> None:
        for number in range(rounds):
            for load in (load for load in loads if fnmatch(load.name, self.only)):
                # Alternate the order, so that no server always runs after the same one.
                for server in rivals[:: -1 if number % 2 else 1]:
                    if load.kind == "effect" and load.connections == 1 and server.name != "nginx":
                        self.note(f"{load.name} disk", sync_us=fdatasync_us(self.folder))
                    self.note(f"{load.name} {server.name}", **self.sample(server, load))

    def sample(self, server: Server, load: Load) -> Sample:
        call = call_for(server, load)
        if load.size >= HUGE:
            wires = [identified(call.wire(server.port)) for _ in range(max(16, load.connections))]
            return count_out(server, wires, load.connections, call.expected)
        warm_free_memory()
        profiled = self.profiles if server.name == "holdpoint" else None
        return wrk(
            server, call, load.connections, profile=profiled and profiled / f"{load.name}.perf"
        )


def call_for(server: Server, load: Load, currency: str = "usd") -> Call:
    call = (opa_query if server.name == "opa" else tool_call)(load, currency)
    return replace(call, headers=call.headers | server.headers)


def check_rules(server: Server, load: Load) -> None:
    """One of the rules forbids this currency."""
    call = call_for(server, load, "xxx")
    with connect(server) as connection:
        if exchange(connection, identified(call.wire(server.port)))[1] == call.expected:
            raise BenchError(f"{server.name} passed a call that the rules forbid")


def wrk(
    server: Server,
    call: Call,
    connections: int,
    seconds: int = 1,
    core: int | None = LOAD_CORE,
    profile: Path | None = None,
) -> Sample:
    """Fails unless every answer was the expected one."""
    with tempfile.NamedTemporaryFile() as request:
        request.write(call.wire(server.far_port or server.port))
        request.flush()
        perf = ("perf", "record", "-qg", f"-p{server.pid}", f"-o{profile}", "--")
        command = [
            *pinned(core),
            *(perf if profile else ()),
            *("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{SCRIPT}"),
            server.url,
            *("--", request.name, call.expected, secrets.token_hex(4)),
        ]
        before = server.cpu_seconds()
        printed = subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout
    figures, _, example = printed.partition("RESULT")[2].partition("\n")
    calls, duration_us, median_us, failed = map(float, figures.split())
    if failed or not calls:
        raise BenchError(f"{server.name} failed {failed:.0f} of {calls:.0f} calls. {example[:500]}")
    return sample_of(server, before, calls, duration_us / 1e6, median_us)


def count_out(server: Server, wires: list[bytes], connections: int, expected: str = "") -> Sample:
    """Sends each request once. Fails unless every answer is a 200 that starts as expected."""

    def send(share: list[bytes]) -> list[float]:
        times = []
        with connect(server) as connection:
            for wire in share:
                began = time.perf_counter()
                answer, body = exchange(connection, wire)
                times.append(time.perf_counter() - began)
                if answer.status != 200 or not body.startswith(expected):
                    raise BenchError(f"{server.name} answered {answer.status}: {body[:500]}")
        return times

    before, began = server.cpu_seconds(), time.perf_counter()
    with threads_on(LOAD_CORE, connections) as pool:
        shares = pool.map(send, (wires[n::connections] for n in range(connections)))
        times = [each for share in shares for each in share]
    return sample_of(server, before, len(times), time.perf_counter() - began, median(times) * 1e6)


def sample_of(server: Server, before: float, calls: float, took: float, median_us: float) -> Sample:
    # Work put off until after the answer, such as journaling a read, counts too.
    time.sleep(0.1)
    cpu_us = (server.cpu_seconds() - before) * 1e6 / calls
    peak = server.memory_mb("VmHWM")
    return {"cpu_us": cpu_us, "median_us": median_us, "rate": calls / took, "peak_mb": peak}


def connect(server: Server) -> socket.socket:
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def exchange(connection: socket.socket, wire: bytes) -> tuple[HTTPResponse, str]:
    connection.sendall(wire)
    return receive(connection)


def receive(connection: socket.socket) -> tuple[HTTPResponse, str]:
    with HTTPResponse(connection) as answer:
        answer.begin()
        return answer, answer.read().decode()


def fdatasync_us(folder: Path) -> float:
    """The median time to sync a file that has just grown by a record, on the gate's core."""

    def sync() -> float:
        file.write(b"r" * 1024)
        start = time.perf_counter()
        os.fdatasync(file)
        return time.perf_counter() - start

    with tempfile.TemporaryFile(dir=folder, buffering=0) as file, threads_on(PROXY_CORE, 1) as pool:
        return pool.submit(lambda: median(sync() for _ in range(500))).result() * 1e6


def warm_free_memory() -> None:
    """Frees pages for a round's journal. A virtual machine gives older ones back to its host."""

    def touch() -> None:
        mmap.mmap(-1, 192 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()

    with threads_on(PROXY_CORE, 1) as pool:
        pool.submit(touch).result()


def threads_on(core: int, count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=os.sched_setaffinity, initargs=(0, [core]))
