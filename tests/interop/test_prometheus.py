"""The shipped dashboard and alerts, with a real Prometheus scraping a gate under mixed traffic."""

import json
import math
import re
import socket
import time

import requests

from harness.gate import holdpoint
from harness.process import SUITE, eventually, output, running
from peers.receiver import serve_receiver

CONFIG = SUITE.parent.parent / "config"
VARIABLES = {
    "$job": ".*",
    "$upstream": ".*",
    "$__range": "1m",
    "$__interval": "1m",
    "$__rate_interval": "1m",
}
SETTINGS = """
wait: 0s
upstreams: { api: { url: "URL" }, ops: { url: "URL/mcp", protocol: mcp } }
issuers: { ci: { key: ci.pub, domain: build } }
notify: { chat: { type: slack, url_file: chat.url } }
rules:
  - { name: free, match: { path: /free/** }, then: allow }
  - { name: trial, match: { path: /free/risky }, then: deny, mode: shadow }
  - { name: drops, match: { path: /drop }, then: deny }
  - { name: refunds, match: { path: /refunds/* }, then: hold }
  - { name: deploys, match: { path: /deploy/* }, then: hold,
      evidence: { subject: path, min_roots: 1 } }
  - name: flags
    match: { path: /flag }
    then: allow
    readback: { upstream: api, path: /flag, expect: response.status == 404, tries: 1 }
"""


def test_the_alert_rules_pass_their_unit_tests():
    output("promtool", "test", "rules", CONFIG / "prometheus-alerts.test.yml")
    alerts = re.findall(r"alert: (\w+)", (CONFIG / "prometheus-alerts.yml").read_text())
    tested = (CONFIG / "prometheus-alerts.test.yml").read_text()
    assert [alert for alert in alerts if f"- alertname: {alert}\n" not in tested] == []


def test_every_dashboard_query_returns_data(start_gate, stack, tmp_path):
    tool = stack.enter_context(serve_receiver())
    (tmp_path / "chat.url").write_text(tool.url)
    holdpoint("keygen", tmp_path / "ci")
    gate = start_gate(SETTINGS.replace("URL", tool.url))
    admin = json.loads((tmp_path / "data" / "gate.json").read_text())["admin"]
    api = start_prometheus(stack, tmp_path, admin)

    def query(text):
        for name, value in VARIABLES.items():
            text = text.replace(name, value)
        answer = api("query", query=text)["result"]
        return [row for row in answer if not math.isnan(float(row["value"][1]))]

    eventually(lambda: query("holdpoint_ledger_up"), "the first scrape")
    mixed_traffic(gate, tmp_path)
    eventually(lambda: query('holdpoint_notices_total{result="delivered"} > 0'), "a notice")
    time.sleep(0.5)

    dashboard = json.loads((CONFIG / "grafana-dashboard.json").read_text())
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    for panel in panels:
        assert panel["targets"], panel["title"]
        for target in panel["targets"]:
            rows = query(target["expr"])
            moved = any(float(row["value"][1]) > 0 for row in rows)
            assert moved or (rows and panel["title"] == "Notices owed"), target["expr"]
            for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
                assert all(label in row["metric"] for row in rows), target["expr"]

    # Each of these blocked once.
    blocked = {row["metric"]["rule"] for row in query(panels[0]["targets"][0]["expr"])}
    assert blocked == {"drops", "(no rule)"}

    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert query(series)[0]["metric"][label]
    for name in set(re.findall(r"holdpoint_\w+", (CONFIG / "prometheus-alerts.yml").read_text())):
        assert query(name), name

    def raised():
        return {alert["labels"]["alertname"] for alert in api("alerts")["alerts"]}

    expected = {"HoldpointOutcomeUnknown", "HoldpointReadbackMismatch"}
    eventually(lambda: raised() >= expected, "the alerts")


def mixed_traffic(gate, folder):
    def call(path, status, method="POST", **headers):
        answer = requests.request(method, gate.upstreams["api"] + path, headers=headers, timeout=10)
        assert answer.status_code == status, answer.text
        return answer

    call("/free/read", 200, "GET")
    call("/free/risky", 200)
    call("/drop", 403)
    call("/unmatched", 403)
    call("/flag", 200)
    for _ in range(2):
        call("/free/pay", 200, **{"Idempotency-Key": "a"})
        call("/free/lost", 502, **{"Idempotency-Key": "b"})
    gate.approve(call("/refunds/1", 428).json()["case"])
    call("/refunds/1", 200)
    call("/refunds/2", 428)
    call("/deploy/1", 428)
    call("/deploy/2", 428)
    words = ["--subject", "/deploy/1", "--kind", "tests", "--verdict", "pass", "--source", "run-1"]
    receipt = holdpoint("attest", "--key", folder / "ci.key", *words)
    requests.post(f"{gate.listen}/.holdpoint/receipts", data=receipt, timeout=10).raise_for_status()
    call("/deploy/1", 200)


def start_prometheus(stack, folder, admin):
    """Returns a function that asks its API."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    target = {"targets": [admin.removeprefix("http://")]}
    settings = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "500ms"},
        "rule_files": [str(CONFIG / "prometheus-alerts.yml")],
        "scrape_configs": [{"job_name": "holdpoint", "static_configs": [target]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"]
    stack.enter_context(running("prometheus", *options, f"--web.listen-address={address}"))

    def is_ready():
        try:
            return requests.get(f"http://{address}/-/ready", timeout=10).ok
        except requests.ConnectionError:
            return False

    def api(path, **params):
        answer = requests.get(f"http://{address}/api/v1/{path}", params=params, timeout=10)
        assert answer.ok, answer.text
        return answer.json()["data"]

    eventually(is_ready, "Prometheus to start")
    return api
