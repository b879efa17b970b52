"""A gateway moves from its volume to a real PostgreSQL, as the guide says."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from cluster import RELEASE, ROOT, Namespace, run
from conftest import refusal, secret
from harness.process import eventually, running
from node import Node, call
from test_guide import blocks

URL = "postgres://postgres@127.0.0.1/postgres"


@pytest.fixture
def database():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "--chdir=/")
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "nobody")
        run(*user, programs / "initdb", "--no-sync", "--auth=trust", "-U", "postgres", folder)
        with running(*user, programs / "postgres", "-D", folder, "-k", ""):
            eventually(lambda: not refusal(run, programs / "pg_isready", "-d", URL), "PostgreSQL")
            yield


@pytest.mark.usefixtures("database")
def test_a_retry_is_replayed_after_the_move_and_by_a_pod_with_an_empty_folder(tool, tmp_path):
    def shell(line):
        return run("env", f"HELM_NAMESPACE={namespace.name}", "sh", "-c", f"cd '{ROOT}' && {line}")

    def node(workload, folder):
        return Node(
            namespace, namespace.get(workload)["spec"]["template"]["spec"], tmp_path / folder
        )

    def pay(key):
        return call("http://127.0.0.1:8470/tool/pay", key.encode(), **{"Idempotency-Key": key})[0]

    namespace = Namespace.create("restricted")
    namespace.apply(secret("ledger", url=URL, secret="random" * 6))
    config = {"upstreams": {"tool": {"url": tool.url}}, "rules": [{"name": "a", "then": "allow"}]}
    namespace.install({"config": config})
    with node(f"deploy/{RELEASE}", "first").started():
        assert pay("before") == 200

    (example,) = (block for block in blocks("console") if "migrate" in block)
    migrate, _, resume = example.splitlines()
    shell(migrate)
    assert namespace.get("deploy", RELEASE)["spec"]["replicas"] == 0
    assert "has not succeeded" in refusal(shell, resume)
    selector = ("-l", "job-name=holdpoint-migrate")
    (pod,) = eventually(lambda: namespace.get("pods", *selector)["items"], "the job's pod")
    job = Node(namespace, pod["spec"], tmp_path / "first")
    job.sync()
    job.exec(*job.gate["args"])
    done = json.dumps({"status": {"phase": "Succeeded"}})
    namespace.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", done)
    namespace.kubectl("wait", "--for=condition=complete", "job/holdpoint-migrate")
    shell(resume)
    assert namespace.get("deploy", RELEASE)["spec"]["replicas"] == 1

    tokens = set()
    for folder in ("second", "third"):
        replica = node(f"deploy/{RELEASE}", folder)
        with replica.started():
            assert (pay("before"), pay("after")) == (200, 200)
            tokens.add(replica.exec("admin-token"))
    assert (tool.calls, len(tokens)) == (["/pay", "/pay"], 1)
