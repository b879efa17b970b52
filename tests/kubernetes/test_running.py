"""An admitted pod runs: its capture step, its sidecar, and an agent that knows of neither."""

import json

from cluster import run
from conftest import Guarded, holdpoint, pod, refusal
from node import Node, call


def test_an_admitted_pod_is_captured_and_its_held_call_is_released_from_outside(
    tool, tmp_path, request
):
    for name in ("oncall", "ci"):
        holdpoint("keygen", tmp_path / name)
    evidence = {"subject": "path", "min_roots": 1}
    values = {
        "sidecar": {"enabled": True, "uid": 9000, "caller": "bot", "resolvers": ["192.0.2.53"]},
        "keys": {name: (tmp_path / f"{name}.pub").read_text() for name in ("oncall", "ci")},
        "gateway": {"enabled": False},
        "config": {
            "wait": "0s",
            "upstreams": {"tool": {"url": tool.url}},
            "callers": {"bot": {}},
            "approvers": {"oncall": {"key": "keys/oncall.pub"}},
            "issuers": {"ci": {"key": "keys/ci.pub", "domain": "build"}},
            "rules": [{"name": "all", "then": "hold", "evidence": evidence, "approvals": 1}],
        },
    }
    namespace = Guarded(tmp_path, values).namespace
    spec = namespace.admit(pod())["spec"]
    node = Node(namespace, spec, tmp_path / "volumes")
    node.sync()
    capture, (agent,) = spec["initContainers"][0], spec["containers"]

    def in_agent(*program):
        return run(*node.command(agent, *program))

    def deploy():
        return in_agent("curl", "-sS", "--max-time", "10", "-d", "a=b", f"{tool.url}/deploy")

    run(*node.command(capture, "/holdpoint", *capture["args"]))
    request.addfinalizer(lambda: run("nft", "delete", "table", "inet", "holdpoint"))
    assert refusal(deploy)
    with node.started():
        assert "BEGIN CERTIFICATE" in in_agent("sh", "-c", 'cat "$SSL_CERT_FILE"')
        held = json.loads(deploy())
        assert held["error"]["code"] == "evidence_required"

        admin = "http://127.0.0.1:8471"
        about = ["--subject", "/deploy", "--kind", "tests", "--verdict", "pass", "--source", "a"]
        receipt = holdpoint("attest", "--key", tmp_path / "ci.key", *about)
        assert call(f"{admin}/.holdpoint/receipts", receipt.encode())[0] == 200
        (tmp_path / "token").write_text(node.exec("admin-token"))
        remote = ["--admin", admin, "--token-file", tmp_path / "token"]
        holdpoint("approve", held["case"], "--key", tmp_path / "oncall.key", "--yes", *remote)
        assert tool.calls == []
        deploy()
    assert tool.calls == ["/deploy"]
