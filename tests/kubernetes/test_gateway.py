"""The gateway: installed, upgraded, and run with the real binary."""

import json
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from cluster import CHART, RELEASE, ROOT, Namespace, render, run
from conftest import holdpoint, refusal, secret
from harness.process import eventually
from node import Node, call

GATE = "http://127.0.0.1:8470"
POSTGRES = {"kind": "postgres", "postgres": {"secretName": "ledger"}}


def objects(values, kind):
    return [it for it in yaml.safe_load_all(render(values)) if it and it["kind"] == kind]


def pods(namespace):
    return eventually(lambda: namespace.get("pods")["items"], "the gateway's pod")


def test_a_bare_install_is_restricted_blocks_everything_and_keeps_its_ledger(tmp_path):
    namespace = Namespace.create("restricted")
    assert "every call is blocked" in namespace.helm("install", RELEASE, CHART)
    (pod,) = pods(namespace)
    node = Node(namespace, pod["spec"], tmp_path)
    with node.started():
        assert node.passes("livenessProbe")
        assert node.passes("readinessProbe")
        assert call(f"{GATE}/anything")[0] == 404
        assert node.exec("ca").startswith("-----BEGIN CERTIFICATE")
    assert list((tmp_path / "holdpoint-ledger/journal").iterdir())

    to_gateway, from_agents = namespace.get("networkpolicies")["items"]
    assert from_agents["spec"]["podSelector"] == {"matchLabels": {"holdpoint/gateway": RELEASE}}
    assert from_agents["spec"]["policyTypes"] == ["Egress"]
    calls, dns = from_agents["spec"]["egress"]
    assert [it["port"] for it in calls["ports"] + dns["ports"]] == [8470, 53, 53]
    service = namespace.get("service", RELEASE)["spec"]["selector"]
    assert calls["to"][0]["podSelector"] == to_gateway["spec"]["podSelector"]
    assert service == to_gateway["spec"]["podSelector"]["matchLabels"]
    assert service.items() <= pod["metadata"]["labels"].items()

    namespace.helm("uninstall", RELEASE)
    assert (
        namespace.get("persistentvolumeclaims")["items"][0]["metadata"]
        .keys()
        .isdisjoint({"deletionTimestamp"})
    )


def test_an_upgrade_reloads_rules_keys_and_secrets_without_a_restart(tool, tmp_path):
    def values(then, key):
        holdpoint("keygen", tmp_path / key)
        return {
            "secrets": ["tool"],
            "keys": {"oncall": (tmp_path / f"{key}.pub").read_text()},
            "files": {"more.yaml": f"rules: [{{name: a, match: {{path: /a}}, then: {then}}}]"},
            "config": {
                "wait": "0s",
                "include": ["more.yaml"],
                "limits": {"body": 20000000},
                "upstreams": {
                    "tool": {"url": tool.url, "auth": {"token_file": "secrets/tool/token"}}
                },
                "approvers": {"oncall": {"key": "keys/oncall.pub"}},
                "rules": [
                    {"name": "b", "match": {"path": "/b"}, "then": then},
                    {"name": "held", "match": {"path": "/held"}, "then": "hold"},
                ],
            },
        }

    def approve(key):
        (tmp_path / "token").write_text(node.exec("admin-token"))
        remote = ["--admin", "http://127.0.0.1:8471", "--token-file", tmp_path / "token"]
        return refusal(holdpoint, "approve", case, "--key", tmp_path / key, "--yes", *remote)

    namespace = Namespace.create("restricted")
    namespace.apply(secret("tool", token="first-token"), "--server-side")
    namespace.install(values("deny", "old"))
    node = Node(namespace, pods(namespace)[0]["spec"], tmp_path)
    with node.started():
        assert [call(f"{GATE}/tool/{path}")[0] for path in "ab"] == [403, 403]
        case = json.loads(call(f"{GATE}/tool/held", b"")[1])["case"]

        namespace.install(values("allow", "new"), "upgrade")
        assert namespace.get("deployment", RELEASE)["metadata"]["generation"] == 1
        node.sync()
        eventually(lambda: call(f"{GATE}/tool/a")[0] == 200, "the reload")
        assert call(f"{GATE}/tool/b") == (200, "Bearer first-token"[::-1])
        eventually(lambda: approve("new.key") is None, "the new key")
        assert "declined" in approve("old.key")

        namespace.apply(secret("tool", token="second-token"), "--server-side")
        node.sync()
        assert call(f"{GATE}/tool/held", b"") == (200, "Bearer second-token"[::-1])
    assert tool.calls.count("/held") == 1


def test_a_stopping_pod_finishes_its_sends_and_the_next_one_replays_them(tool, tmp_path):
    namespace = Namespace.create("restricted")
    text = f"\ufeff---\r\nupstreams:\r\n  no: {{url: '{tool.url}'}}\r\n"
    namespace.install({"config": text + "rules: [{name: all, then: allow}]"})
    node = Node(namespace, pods(namespace)[0]["spec"], tmp_path)

    def pay():
        return call(f"{GATE}/no/slow", b"", **{"Idempotency-Key": "a"})[0]

    with node.started() as sandbox, ThreadPoolExecutor() as pool:
        answer = pool.submit(pay)
        eventually(lambda: tool.calls, "the send")
        node.terminate()
        eventually(lambda: not node.passes("readinessProbe"), "the drain")
        assert node.passes("livenessProbe")
        tool.may_answer.set()
        assert (answer.result(), sandbox.wait()) == (200, 0)
    with node.started():
        assert pay() == 200
    assert tool.calls == ["/slow"]


def test_replicas_on_postgres_roll_and_keep_no_volume():
    namespace = Namespace.create("restricted")
    namespace.install({})
    assert "would start empty" in refusal(namespace.install, {"ledger": POSTGRES}, "upgrade")
    namespace.install(
        {"ledger": POSTGRES | {"change": "startEmpty"}, "gateway": {"replicas": 3}}, "upgrade"
    )
    spec = namespace.get("deployment", RELEASE)["spec"]
    assert spec["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    (gate,) = spec["template"]["spec"]["containers"]
    assert gate["startupProbe"]["httpGet"]["path"] == "/readyz"
    assert gate["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert not any("persistentVolumeClaim" in it for it in spec["template"]["spec"]["volumes"])
    assert namespace.get("poddisruptionbudget", RELEASE)["spec"]["maxUnavailable"] == 1
    eventually(lambda: len(pods(namespace)) >= 3, "three pods")


def test_an_upstreams_own_port_is_served_and_let_through():
    own = {"url": "https://tool.example.com", "listen": "0.0.0.0:8480"}
    policy = {"agentNamespaces": ["other"]}
    values = {"config": {"upstreams": {"tool": own}}, "gateway": {"networkPolicy": policy}}
    assert 8480 in [it["port"] for it in objects(values, "Service")[0]["spec"]["ports"]]
    gateway, *agents = objects(values, "NetworkPolicy")
    assert {"port": 8480} in gateway["spec"]["ingress"][0]["ports"]
    assert all({"port": 8480} in it["spec"]["egress"][0]["ports"] for it in agents)
    assert {it["metadata"]["namespace"] for it in agents} == {"default", "other"}


@pytest.mark.parametrize(
    ("tls", "probe"),
    [
        ({}, {"httpGet": {"path": "/healthz", "port": 8471, "scheme": "HTTPS"}}),
        ({"client_ca": "clients.pem"}, {"tcpSocket": {"port": 8471}}),
    ],
)
def test_probes_follow_tls(tls, probe):
    (gateway,) = objects({"config": {"tls": {"cert": "a", "key": "b", **tls}}}, "Deployment")
    (gate,) = gateway["spec"]["template"]["spec"]["containers"]
    assert probe.items() <= gate["livenessProbe"].items()


LOOPBACK = {"upstreams": {"a": {"url": "http://a", "listen": "127.0.0.1:8480"}}}
OPEN = {"upstreams": {"a": {"url": "http://a", "listen": "0.0.0.0:8480"}}}
BAD_VALUES = {
    "replicas on a volume": ({"gateway": {"replicas": 2}}, "several replicas need"),
    "ephemeral replicas": (
        {"gateway": {"replicas": 2}, "ledger": {"kind": "ephemeral"}},
        "several replicas need",
    ),
    "no ledger": ({"ledger": {"kind": "none"}}, "/ledger/kind"),
    "no database": ({"ledger": {"kind": "postgres"}}, "ledger.postgres.secretName"),
    "a ledger elsewhere": ({"config": {"data_dir": "/tmp"}}, "the chart sets config.data_dir"),
    "the same as text": ({"config": "data_dir: /tmp"}, "the chart sets config.data_dir"),
    "not YAML": ({"config": "rules: ["}, "not a YAML mapping"),
    "two documents": ({"config": "mode: enforce\n---\nrules: []"}, "one YAML document"),
    "a misspelling": ({"gateway": {"replica": 2}}, "'replica' not allowed"),
    "a private key": ({"keys": {"a": "-----END PRIVATE KEY-----"}}, "a is a private key"),
    "a port out of reach": ({"config": LOOPBACK}, "agents cannot reach"),
    "a sidecar's port open to all": (
        {"config": OPEN, "sidecar": {"enabled": True}},
        "any pod could call",
    ),
    "root": ({"sidecar": {"enabled": True, "uid": 0}}, "/sidecar/uid"),
    "no caller": (
        {"sidecar": {"enabled": True}, "config": {"callers": {"a": {}}}},
        "sidecar.caller must",
    ),
    "nothing": ({"gateway": {"enabled": False}}, "nothing to install"),
}


@pytest.mark.parametrize(("values", "why"), BAD_VALUES.values(), ids=BAD_VALUES)
def test_unsafe_or_mistaken_values_are_refused(values, why):
    assert why in refusal(render, values)


def test_the_packaged_chart_has_the_crates_version_alerts_and_dashboard(tmp_path):
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    run("helm", "lint", "--strict", CHART)
    run("helm", "package", CHART, "--destination", tmp_path)
    values = {"monitoring": {"podMonitor": True, "alerts": True, "dashboard": True}}
    values |= {"sidecar": {"enabled": True}, "ledger": POSTGRES}
    package = tmp_path / f"holdpoint-{version}.tgz"
    text = run("helm", "template", RELEASE, package, "-f", "-", stdin=json.dumps(values))
    made = {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(text) if it}

    alerts = yaml.safe_load((ROOT / "config/prometheus-alerts.yml").read_text())
    assert made["PrometheusRule", "holdpoint"]["spec"] == alerts
    dashboard = made["ConfigMap", "holdpoint-dashboard"]["data"]["holdpoint.json"]
    assert dashboard == (ROOT / "config/grafana-dashboard.json").read_text()
    (gate,) = made["Deployment", "holdpoint"]["spec"]["template"]["spec"]["containers"]
    for role in ("gateway", "sidecar"):
        (endpoint,) = made["PodMonitor", f"holdpoint-{role}"]["spec"]["podMetricsEndpoints"]
        assert {"name": endpoint["port"], "containerPort": 8471} in gate["ports"]
        labels = {it["targetLabel"]: it["replacement"] for it in endpoint["relabelings"]}
        assert labels == {"job": "holdpoint", "ledger": "default/holdpoint"}


def test_the_dashboard_counts_a_shared_ledgers_cases_once(tmp_path):
    panels = json.loads((ROOT / "config/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    (query,) = (it for it in queries if 'state="escalated"' in it)
    gates = {"a": ("shared", 5), "b": ("shared", 5), "c": ("", 2), "d": ("", 1)}
    labels = 'job="holdpoint", state="escalated", instance="{}", ledger="{}"'
    series = [
        {"series": f"holdpoint_open_cases{{{labels.format(name, ledger)}}}", "values": str(cases)}
        for name, (ledger, cases) in gates.items()
    ]
    check = {"expr": query.replace("$job", ".*"), "exp_samples": [{"labels": "{}", "value": 8}]}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yml")
