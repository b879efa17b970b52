"""A real control plane on loopback. It has no nodes, so pods are admitted but never run."""

import json
import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import running

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm"
RELEASE = "holdpoint"


class RefusedError(Exception):
    """A command failed. The message is what it said."""


def run(*command: str | Path, stdin: str = "") -> str:
    ran = subprocess.run(command, input=stdin.encode(), capture_output=True, check=False)
    if ran.returncode:
        raise RefusedError(f"exit {ran.returncode}: {ran.stderr.decode()}")
    return ran.stdout.decode()


def render(values: object, *options: str) -> str:
    return run("helm", "template", RELEASE, CHART, "-f", "-", *options, stdin=json.dumps(values))


@dataclass
class Namespace:
    name: str

    @classmethod
    def create(cls, level: str = "privileged") -> "Namespace":
        """With Pod Security admission at this level."""
        made = cls(f"test-{secrets.token_hex(4)}")
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        metadata = {"name": made.name, "labels": labels}
        made.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        made.apply(account, "--server-side")
        return made

    def kubectl(self, *words: str | Path, stdin: str = "") -> str:
        return run("kubectl", "--namespace", self.name, *words, stdin=stdin)

    def get(self, *words: str) -> Any:
        return json.loads(self.kubectl("get", "-o", "json", *words))

    def apply(self, manifest: object, *options: str) -> Any:
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        verb = "apply" if "--server-side" in options else "create"
        return json.loads(self.kubectl(verb, "-o", "json", "-f", "-", *options, stdin=text))

    def admit(self, manifest: object) -> Any:
        """The object as it would be stored."""
        return self.apply(manifest, "--dry-run=server")

    def helm(self, *words: str | Path, stdin: str = "") -> str:
        return run("helm", "--namespace", self.name, *words, stdin=stdin)

    def install(self, values: object, verb: str = "install") -> str:
        return self.helm(verb, RELEASE, CHART, "-f", "-", stdin=json.dumps(values))


@contextmanager
def control_plane(folder: Path) -> Iterator[None]:
    """Points kubectl and Helm at it, and keeps them from the user's own settings."""
    token, key, server = secrets.token_hex(16), folder / "accounts.key", "https://127.0.0.1:6443"
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", key, "2048")
    cluster = {"server": server, "certificate-authority": str(folder / "apiserver.crt")}
    settings = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(settings))
    (folder / "kubeconfig").chmod(0o600)
    os.environ.update(KUBECONFIG=str(folder / "kubeconfig"), HOME=str(folder))
    with ExitStack() as stack:

        def start(*command: str) -> None:
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            # Nothing here needs an orderly end.
            stack.callback(stack.enter_context(running(*command, stderr=log, stdout=log)).kill)

        start("etcd", f"--data-dir={folder}/etcd")
        start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens.csv",
            f"--service-account-issuer={server}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--allow-privileged",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        await_ready(folder)
        start(
            "kube-controller-manager",
            f"--kubeconfig={folder}/kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=deployment,replicaset,statefulset,job",
        )
        yield


def await_ready(folder: Path) -> None:
    for _ in range(240):
        try:
            run("kubectl", "get", "--raw", "/readyz")
        except RefusedError:
            time.sleep(0.5)
        else:
            return
    raise TimeoutError((folder / "kube-apiserver.log").read_text()[-2000:])
