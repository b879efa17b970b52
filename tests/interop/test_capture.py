"""Unmodified clients in a pod whose traffic `holdpoint capture` redirects."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from harness.pod import GATE_UID, POD, Pod
from harness.process import eventually, output, running
from peers.world import HOSTS, RESOLVER

pytestmark = pytest.mark.skipif("HOLDPOINT_TEST_ROOT" not in os.environ, reason="takes root")

API, PASS, OTHER, LITERAL = HOSTS.values()
SETTINGS = f"""\
admin: "[::]:8471"
data_dir: gate/data
wait: 0s
capture: {{ ca_bundle: gate/bundle.pem }}
passthrough: [pass.test, "pass.test:25"]
upstreams:
  https: {{ url: "https://api.test" }}
  http: {{ url: "http://api.test" }}
  four: {{ url: "https://{LITERAL[0]}" }}
  six: {{ url: "https://[{LITERAL[1]}]" }}
  neighbour: {{ url: "http://127.0.0.1:9002" }}
rules:
  - {{ name: reads, match: {{ method: GET }}, then: allow }}
"""
# Python has no flag for the family, so it is shown the addresses of one only.
REQUESTS = """\
import requests, socket, sys, urllib3
family, method, url = sys.argv[1:]
only = socket.AF_INET6 if family == "-6" else socket.AF_INET
urllib3.util.connection.allowed_gai_family = lambda: only
print(requests.request(method, url).text, end="")
"""
CLIENTS = {
    "curl": lambda family, method, url: ("curl", "-sS", family, "-X", method, url),
    "requests": lambda family, method, url: ("python", "-c", REQUESTS, family, method, url),
}
# Prints the ways out by which a packet left.
WAYS_OUT = """\
import sys
from socket import *
for address in sys.argv[1:]:
    six = ":" in address
    ping = (SOCK_DGRAM, IPPROTO_ICMPV6 if six else IPPROTO_ICMP, 0)
    ways = {"quic": (SOCK_DGRAM, 0, 443), "dns": (SOCK_DGRAM, 0, 53), "ping": ping}
    for name, (kind, protocol, port) in ways.items():
        try:
            way = socket(AF_INET6 if six else AF_INET, kind, protocol)
            way.sendto(bytes([128 if six else 8]) + bytes(15), (address, port))
            # Linux does not tell the sender of a dropped IPv6 ping, so a ping counts by its answer.
            if name == "ping":
                way.settimeout(1)
                way.recv(99)
            print(name, end=" ")
        except (PermissionError, TimeoutError):
            pass
"""
GREETING = """\
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as stream:
    stream.sendall(sys.argv[3].encode())
    print(stream.recv(99).decode().strip(), end="")
"""


def capture(pod, *flags):
    return subprocess.run(
        [*pod.init(), pod.binary, "capture", *flags], text=True, capture_output=True
    )


def serve(pod, settings=SETTINGS, uid=GATE_UID):
    (pod.folder / "holdpoint.yaml").write_text(settings)
    return (*pod.sidecar(uid), pod.binary, "serve", "--config", pod.folder / "holdpoint.yaml")


def curl(pod, *words):
    return pod.agent("curl", "-sS", "--max-time", "10", *words)


def journal(pod):
    return "".join(path.read_text() for path in (pod.home / "data/journal").glob("*.jsonl"))


def bracketed(address):
    return f"[{address}]" if ":" in address else address


@pytest.fixture(scope="module")
def shared():
    with ExitStack() as stack:
        pod = Pod(stack)
        capture(pod, "--local-port", "9002").check_returncode()
        stack.enter_context(pod.serving(*serve(pod)))
        yield pod


@pytest.fixture
def pod(shared):
    shared.seen()
    return shared


@pytest.fixture
def bare(stack):
    """A pod with neither rules nor a gate."""
    return Pod(stack)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("family", ["-4", "-6"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_with_only_the_ca_is_judged_passed_on_or_blocked(pod, client, family, scheme):
    def call(method, host):
        ran = pod.agent(*CLIENTS[client](family, method, f"{scheme}://{host}/x"))
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    assert call("GET", "api.test") == "ok"
    assert "No rule allows" in call("DELETE", "api.test")
    assert call("DELETE", "pass.test") == "ok"
    assert 'passthrough: ["other.test"]' in json.loads(call("GET", "other.test"))["message"]
    reached = [line for line in pod.seen() if " tcp " not in line or line.startswith(OTHER)]
    assert reached[0] in [f"{address} GET /x" for address in API]
    assert reached[1:] == [f"{PASS[family == '-6']} DELETE /x"]
    eventually(lambda: "other.test" in journal(pod), "the block to be journaled")


@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
@pytest.mark.parametrize("address", [*API, *OTHER])
def test_a_passthrough_name_sent_to_another_address_does_not_reach_it(pod, address, scheme, port):
    steered = ("--resolve", f"pass.test:{port}:{bracketed(address)}")
    assert curl(pod, *steered, "-X", "DELETE", f"{scheme}://pass.test/x").stdout == "ok"
    assert {line.split()[0] for line in pod.seen()} <= set(PASS)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_upstream_s_bare_address_is_blocked(pod, scheme):
    for address in (*API, f"::ffff:{API[0]}"):
        assert (
            "is neither an upstream" in curl(pod, "-k", f"{scheme}://{bracketed(address)}/x").stdout
        )
    assert pod.seen() == []


def test_an_upstream_that_is_an_address_is_opened_without_a_server_name(pod):
    for address in LITERAL:
        url = f"https://{bracketed(address)}/x"
        assert curl(pod, url).stdout == "ok"
        assert "No rule allows" in curl(pod, "-X", "DELETE", url).stdout
        assert pod.seen() == [f"{address} tcp 443", f"{address} GET /x"]


def test_a_server_that_speaks_first_is_reached_if_its_name_is_listed_with_the_port(pod):
    for listed, other in zip(PASS, OTHER, strict=True):
        assert pod.agent("python", "-c", GREETING, listed, "25", "").stdout == "220 ready"
        assert pod.agent("python", "-c", GREETING, other, "25", "EHLO\n").stdout == ""
        assert pod.seen() == [f"{listed} tcp 25"]


def test_dns_goes_to_the_pod_s_resolver_only(pod):
    assert pod.agent("python", "-c", GREETING, RESOLVER, "53", "").stdout == "220 ready"
    for address, port in ((OTHER[0], "53"), (OTHER[1], "53"), (RESOLVER, "25")):
        assert pod.agent("python", "-c", GREETING, address, port, "\n\n\1").stdout == ""
    assert pod.seen() == [f"{RESOLVER} tcp 53"]


def test_udp_and_icmp_leave_only_until_the_rules_are_in(bare):
    output(*bare.inside, "sh", "-c", "echo 0 0 >/proc/sys/net/ipv4/ping_group_range")
    assert (
        bare.agent("python", "-c", WAYS_OUT, *OTHER).stdout.split() == ["quic", "dns", "ping"] * 2
    )
    capture(bare).check_returncode()
    ran = bare.agent("python", "-c", WAYS_OUT, *OTHER)
    assert (ran.returncode, ran.stdout) == (0, "")


def test_a_socket_bound_to_the_interface_does_not_get_out(pod):
    for address in OTHER:
        url = f"http://{bracketed(address)}/x"
        assert curl(pod, "--interface", "eth0", "--max-time", "0.5", url).stdout != "ok"
    assert pod.seen() == []


def test_loopback_is_left_alone_but_for_the_ports_named_and_the_capture_port(pod, stack):
    for port in ("9001", "9002"):
        stack.enter_context(
            running(*pod.inside, "python", "-m", "http.server", "--bind", "::", port)
        )
        eventually(
            lambda port=port: "conftest" in curl(pod, f"http://127.0.0.1:{port}").stdout, "a server"
        )
    for host in ("127.0.0.1", "[::1]", *map(bracketed, POD)):
        assert "Unsupported method" in curl(pod, "-X", "DELETE", f"http://{host}:9001").stdout
        assert '"blocked"' in curl(pod, "-X", "DELETE", f"http://{host}:9002").stdout
    assert curl(pod, "http://localhost:8470/https/x").stdout == "ok"
    assert "admin.token" in curl(pod, "http://localhost:8471/v1/cases").stdout
    assert curl(pod, "http://localhost:8472").returncode == 7


def test_probes_come_in_and_the_capture_port_is_closed_to_the_world(pod):
    for host in map(bracketed, POD):
        assert output(*pod.outside, "curl", "-sS", f"http://{host}:8471/readyz") == "ready\n"
        assert subprocess.run([*pod.outside, "curl", "-s", f"http://{host}:8472"]).returncode == 7


def test_nothing_gets_out_while_the_gate_is_down_and_a_rerun_changes_nothing(bare):
    assert curl(bare, "http://other.test/x").stdout == "ok"
    bare.seen()
    tables = []
    for flags in ((), ("--resolver", "192.0.2.0/24", "--uid", "7"), ()):
        capture(bare, *flags).check_returncode()
        tables.append(output(*bare.inside, "nft", "list", "ruleset"))
    assert tables[0] == tables[2] != tables[1]
    for family in ("-4", "-6"):
        assert curl(bare, family, "http://pass.test/x").returncode == 7
    assert bare.seen() == []


def test_a_gate_under_another_uid_refuses_to_start(bare):
    capture(bare, "--uid", "7").check_returncode()
    ran = subprocess.run(serve(bare), text=True, capture_output=True)
    assert ran.returncode == 2
    assert f"runs as uid {GATE_UID}" in ran.stderr


def test_capture_fails_and_changes_nothing_without_net_admin_or_in_a_machine_s_own_network(bare):
    ran = bare.agent(bare.binary, "capture")
    assert ran.returncode == 2
    assert "needs NET_ADMIN" in ran.stderr
    # The pod is made to look like the machine.
    settings = "/proc/sys/net/core"
    output(
        *bare.inside,
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && touch "$0/netdev_max_backlog"',
        settings,
    )
    assert "machine's own network" in capture(bare).stderr
    assert output(*bare.inside, "nft", "list", "ruleset") == ""


def test_shadow_mode_passes_on_what_it_would_block_in_a_pod_without_ipv6(bare, stack):
    output(*bare.inside, "sh", "-c", "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
    capture(bare).check_returncode()
    stack.enter_context(bare.serving(*serve(bare, f"mode: shadow\n{SETTINGS}")))
    for url in ("https://api.test/x", "https://other.test/x", "http://other.test/x"):
        assert curl(bare, "-X", "DELETE", url).stdout == "ok"
    assert bare.agent("python", "-c", GREETING, OTHER[0], "25", "").stdout == "220 ready"
    eventually(lambda: f"{OTHER[0]}:25 is neither" in journal(bare), "the block to be journaled")
