"""Allowed calls beside nginx: by each way in, at each size, and under other rules."""

import secrets
import time
from contextlib import ExitStack
from dataclasses import replace

from bench import servers
from bench.measure import HUGE, Trial, check_rules
from bench.rules import BASE, make_rules, with_budgets
from bench.scenarios import KINDS, WAYS, Load

MANY_RULES = 1000
CALLERS = "callers:\n  bench: { token_file: ../token, type: agent, tenant: acme }\n"


def idle(trial: Trial) -> None:
    with servers.upstream(trial.folder) as tool:
        for name, rules in (("holdpoint", BASE), ("rules", make_rules(MANY_RULES))):
            with servers.holdpoint(trial.folder, tool, name, rules) as gate:
                time.sleep(2)
                trial.note(name, rss_mb=gate.memory_mb(), own_mb=gate.memory_mb("RssAnon"))


def small_calls(way: str, trial: Trial) -> None:
    with ExitStack() as stack:
        tool = stack.enter_context(servers.upstream(trial.folder, WAYS[way]))
        nginx = stack.enter_context(servers.nginx(trial.folder, tool))
        gate = stack.enter_context(servers.holdpoint(trial.folder, tool))
        check_rules(gate, Load("read", "http" if WAYS[way].tunnel else way))
        if WAYS[way].tunnel:
            tunnel = stack.enter_context(servers.tunnel(trial.folder, gate, tool))
            gate = replace(gate, port=tunnel.port, tls=True, far_port=tool.port)
        trial.compare([Load(kind, way, 1) for kind in KINDS], [nginx, gate], min(trial.rounds, 3))
        trial.compare([Load(kind, way) for kind in KINDS], [nginx, gate], trial.rounds)


def large_calls(size: int, trial: Trial) -> None:
    with (
        servers.upstream(trial.folder, reads_body=True) as tool,
        servers.nginx(trial.folder, tool) as nginx,
        servers.holdpoint(trial.folder, tool) as gate,
    ):
        check_rules(gate, Load("read", size=size))
        for connections in (1, 64):
            loads = [
                Load(kind, way, connections, size) for kind in KINDS for way in ("http", "mcp")
            ]
            trial.compare(loads, [nginx, gate], 1 if size >= HUGE else min(trial.rounds, 3))


def variations(trial: Trial) -> None:
    """Beside a gate with the ten rules and no callers."""
    folder, token = trial.folder, secrets.token_hex(32)
    (folder / "token").write_text(token)
    with (
        servers.upstream(folder) as tool,
        servers.holdpoint(folder, tool) as gate,
        servers.holdpoint(folder, tool, "rules", make_rules(MANY_RULES)) as many,
        servers.holdpoint(folder, tool, "budget", with_budgets(BASE), CALLERS) as budget,
    ):
        budget = replace(budget, headers={"Holdpoint-Token": token})
        for server in (gate, many, budget):
            check_rules(server, Load("read"))
        trial.compare([Load("read"), Load("read", "mcp")], [gate, many], trial.rounds)
        trial.compare([Load("effect")], [many, gate, budget], trial.rounds)


def opa(trial: Trial) -> None:
    with servers.opa(trial.folder) as server:
        check_rules(server, Load("read"))
        trial.compare([Load("read")], [server], trial.rounds)
