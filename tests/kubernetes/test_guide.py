"""The examples of docs/kubernetes.md work as printed."""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import yaml

from cluster import CHART, ROOT, Namespace, run
from harness.process import eventually
from node import Node, call

GUIDE = (ROOT / "docs/kubernetes.md").read_text()


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", GUIDE)


def test_the_guide_works_from_top_to_bottom(tool, tmp_path):
    namespace = Namespace.create("restricted")
    files = {block.split()[1]: block for block in blocks("yml")}
    assert files.keys() == {"values.yaml", "agent.yaml", "templates/agent.yaml"}
    shutil.copytree(CHART, tmp_path / "helm")
    (tmp_path / "templates").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text.replace("https://api.stripe.com", tool.url))

    def shell(block, **variables):
        variables |= {"NAMESPACE": namespace.name, "HELM_NAMESPACE": namespace.name}
        variables |= {"STRIPE_KEY": "placeholder", "DATABASE_URL": "postgres://127.0.0.1/ledger"}
        in_pod = shlex.join(map(str, node.command(node.gate, "/holdpoint"))) if node else "false"
        prelude = f"""
            cd {shlex.quote(str(tmp_path))}
            holdpoint() {{ "$HOLDPOINT_BIN" "$@"; }}
            kubectl() {{
              if [[ $1 == exec ]]; then {in_pod} "${{@:5}}"
              else command kubectl --namespace "$NAMESPACE" "$@"; fi
            }}
        """
        settings = [f"{name}={value}" for name, value in variables.items()]
        return run("env", *settings, "bash", "-eo", "pipefail", "-c", prelude + block)

    node = None
    prepare, install, authority, approve, *rest = blocks("sh")
    shell(prepare + install)
    (pod,) = eventually(lambda: namespace.get("pods")["items"], "the gateway's pod")
    node = Node(namespace, pod["spec"], tmp_path / "volumes")
    with node.started(), ThreadPoolExecutor() as pool:
        shell(authority)
        held = pool.submit(call, "http://127.0.0.1:8470/payments/v1/refunds", b"amount=1")
        (case,) = eventually(lambda: json.loads(node.exec("cases", "--json")), "the case")
        shell(approve, CASE=case["id"])
        assert held.result() == (200, "Bearer placeholder"[::-1])
    for block in rest:
        shell(block)
    applied = namespace.get("statefulset", "agent")["spec"]["template"]["spec"]
    assert applied["initContainers"][1]["image"].startswith("registry.example.com/holdpoint:")

    (tmp_path / "charts").mkdir()
    (tmp_path / "helm").rename(tmp_path / "charts/holdpoint")
    chart = {"apiVersion": "v2", "name": "agent", "version": "1.0.0"}
    chart["dependencies"] = [{"name": "holdpoint", "version": "*"}]
    (tmp_path / "Chart.yaml").write_text(json.dumps(chart))
    (tmp_path / "values.yaml").write_text("holdpoint: { sidecar: { enabled: true } }")
    defined = '{{ define "agent.workload" }}' + files["agent.yaml"] + "{{ end }}"
    (tmp_path / "templates/_agent.tpl").write_text(defined)
    own = run("helm", "template", "agent", tmp_path, "--show-only", "templates/agent.yaml")
    assert yaml.safe_load(own)["spec"]["template"]["spec"]["initContainers"][1]["args"] == ["serve"]
