import copy
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster import RELEASE, Namespace, RefusedError, control_plane, run
from harness.process import eventually

SAFE = {"runAsUser": 1000, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
LEDGER = {"name": "holdpoint-ledger", "persistentVolumeClaim": {"claimName": "agent"}}


@pytest.fixture(scope="session", autouse=True)
def _cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")):
        yield


@pytest.fixture
def tool():
    """Answers with the credential that it got, backwards, or the gate would blank it out."""

    class Tool(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            server.calls.append(self.path)
            if self.path == "/slow":
                server.may_answer.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.headers.get("authorization", "")[::-1].encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Tool) as server:
        server.calls, server.may_answer = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def holdpoint(*words, stdin=""):
    return run(os.environ["HOLDPOINT_BIN"], *words, stdin=stdin)


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def container(name="agent", **more):
    return {"name": name, "image": "agent", "securityContext": copy.deepcopy(SAFE), **more}


def pod(**spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "agent", "labels": {"holdpoint/sidecar": RELEASE}},
        "spec": {
            "securityContext": {"fsGroup": 1000},
            "containers": [container()],
            "volumes": [LEDGER],
            **spec,
        },
    }


def workload(kind, of=None, **spec):
    template = of or pod()
    labels = {**template["metadata"]["labels"], "app": "agent"}
    template = {"metadata": {"labels": labels}, "spec": template["spec"]}
    is_batch = kind in ("Job", "CronJob")
    if is_batch:
        template["spec"] = {**template["spec"], "restartPolicy": "Never"}
    else:
        spec["selector"] = {"matchLabels": {"app": "agent"}}
    if kind == "CronJob":
        spec |= {"schedule": "0 * * * *", "jobTemplate": {"spec": {"template": template}}}
    else:
        spec["template"] = template
    api = "batch/v1" if is_batch else "apps/v1"
    return {"apiVersion": api, "kind": kind, "metadata": {"name": "agent"}, "spec": spec}


def refusal(action, *words):
    """What it said, or None if it went through."""
    try:
        action(*words)
    except RefusedError as error:
        return str(error)
    return None


def await_policies(namespace):
    """The API server takes a moment to compile them, and ignores them until then."""
    bad = pod(hostPID=True)
    eventually(lambda: "hostPID" in (refusal(namespace.admit, bad) or ""), "the policies")


class Guarded:
    """A namespace with a release that has sidecars."""

    def __init__(self, folder, values):
        self.namespace, self.values = Namespace.create(), values
        self.namespace.install(values)
        self.release = folder / "release.yaml"
        self.release.write_text(self.namespace.helm("get", "manifest", RELEASE))
        await_policies(self.namespace)

    def inject(self, manifest, *options):
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        return holdpoint("inject", "--release", self.release, *options, stdin=text)


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    values = {
        "sidecar": {"enabled": True},
        "secrets": ["stripe"],
        "env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "search", "key": "key"}}}],
        "image": {"pullSecrets": ["registry"]},
    }
    return Guarded(tmp_path_factory.mktemp("release"), values)
