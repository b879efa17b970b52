"""Held calls: the time from the last receipt to the send, receipts, and callers that wait."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median

from bench import servers
from bench.measure import Trial, connect, count_out, exchange, receive
from bench.rules import BASE, Rule
from bench.scenarios import CALL_ID, Call, Load, identified, tool_call
from bench.servers import BenchError, Server

ISSUERS = ("ci", "scanner")
SETTINGS = """\
wait: 5m
issuers:
  ci: { key: ../ci.pub, domain: build }
  scanner: { key: ../scanner.pub, domain: security }
"""
DEPLOYS = Rule("hold", {"path": "/v1/deploys"}, options={"evidence": {"subject": "args.order"}})
DEPLOY = replace(tool_call(Load("effect")), path="/api/v1/deploys")
RELEASES, RECEIPTS, WAITING = 200, 640, 2000


def release(trial: Trial) -> None:
    """From just before the second receipt is posted until the tool reads the call's first byte."""
    times = []
    with gate_and_tool(trial) as (gate, tool), connect(gate) as agent, connect(gate) as issuer:
        subjects = [f"{n:0{len(CALL_ID)}}" for n in range(RELEASES)]
        posts = [[receipt(trial, name, subject) for name in ISSUERS] for subject in subjects]
        kept = None
        for subject, (first, last) in zip(subjects, posts, strict=True):
            agent.sendall(DEPLOY.wire(gate.port).replace(CALL_ID.encode(), subject.encode()))
            statuses = [exchange(issuer, first)[0].status]
            time.sleep(0.01)
            began = time.perf_counter()
            issuer.sendall(last)
            kept = kept or tool.accept()[0]
            kept.settimeout(10)
            sent = kept.recv(1 << 16)
            times.append(time.perf_counter() - began)
            while not sent.endswith(b"}"):
                sent += kept.recv(1 << 16)
            kept.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            statuses += [receive(each)[0].status for each in (issuer, agent)]
            if statuses != [200] * 3 or subject.encode() not in sent:
                raise BenchError(f"two receipts and their call were answered {statuses}")
    trial.note("release", median_us=median(times) * 1e6)


def receipts(trial: Trial) -> None:
    """Ed25519, one in each post, each on disk before its answer."""
    with gate_and_tool(trial) as (gate, _):
        for connections in (1, 64):
            posts = [receipt(trial, "ci", f"{connections}-{n}") for n in range(RECEIPTS)]
            trial.note(f"receipts-{connections}", **count_out(gate, posts, connections))


def waiting(trial: Trial) -> None:
    """Each caller has a connection and a case of its own."""
    with gate_and_tool(trial) as (gate, _), ExitStack() as callers:
        memory = []
        # The first few also bring in the code that holds a call.
        for total, more in ((100, 100), (100 + WAITING, WAITING)):
            for _ in range(more):
                callers.enter_context(connect(gate)).sendall(identified(DEPLOY.wire(gate.port)))
            log = trial.folder / gate.name / f"{gate.name}.log"
            while log.read_text().count("opened a case") < total:
                time.sleep(0.1)
            memory.append(gate.memory_mb())
        trial.note("waiting", each_kb=(memory[1] - memory[0]) * 1000 / WAITING)


@contextmanager
def gate_and_tool(trial: Trial) -> Iterator[tuple[Server, socket.socket]]:
    for name in ISSUERS:
        servers.run(trial.folder, servers.binary(), "keygen", name)
    with socket.create_server(("127.0.0.1", 0)) as tool:
        tool.settimeout(10)
        upstream = Server("tool", 0, tool.getsockname()[1])
        with servers.holdpoint(
            trial.folder, upstream, rules=[*BASE, DEPLOYS], more=SETTINGS
        ) as gate:
            yield gate, tool


def receipt(trial: Trial, issuer: str, subject: str) -> bytes:
    claim = f"--subject {subject} --kind tests --verdict pass --source {issuer}-{subject}".split()
    signed = servers.run(trial.folder, servers.binary(), "attest", "--key", f"{issuer}.key", *claim)
    return Call("/.holdpoint/receipts", {}, json.dumps(json.loads(signed)), "").wire(0)
