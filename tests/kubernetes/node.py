"""Stands in for a kubelet: runs the real binary as an admitted pod's container describes it."""

import base64
import json
import os
import secrets
import signal
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster import Namespace, run
from harness.process import PATIENCE, eventually, running

SYSTEM = ("/usr", "/lib", "/lib64", "/proc", "/etc/ssl", "/etc/hosts")


@dataclass
class Node:
    namespace: Namespace
    spec: Any
    folder: Path

    @property
    def gate(self) -> Any:
        containers = self.spec.get("initContainers", []) + self.spec["containers"]
        return next(it for it in containers if it["name"] == "holdpoint")

    def place(self, name: str) -> Path:
        """A claim is the same folder in every pod, whatever its volume is called."""
        (volume,) = (it for it in self.spec["volumes"] if it["name"] == name)
        return self.folder / str(volume.get("persistentVolumeClaim", {}).get("claimName", name))

    def sync(self) -> None:
        """Brings the volumes up to date with their ConfigMaps and Secrets."""
        for volume in self.spec["volumes"]:
            folder = self.place(volume["name"])
            folder.mkdir(parents=True, exist_ok=True)
            if source := volume.get("configMap"):
                data = self.namespace.get("configmap", source["name"]).get("data", {})
                swap(folder, {name: text.encode() for name, text in data.items()})
            elif source := volume.get("secret"):
                data = self.namespace.get("secret", source["secretName"])["data"]
                swap(folder, {name: base64.b64decode(text) for name, text in data.items()})
            else:
                os.chown(folder, 0, self.spec["securityContext"]["fsGroup"])
                folder.chmod(0o2775)

    def command(self, container: Any, *program: str) -> list[str | Path]:
        """With the container's user, capabilities, mounts and variables, on a read-only root."""
        words: list[str | Path] = ["bwrap", "--clearenv", "--die-with-parent", "--dev", "/dev"]
        for path in SYSTEM:
            words += ["--dir", Path(path).parent, "--ro-bind-try", path, path]
        mounts = {Path(it["mountPath"]): it for it in container.get("volumeMounts", [])}
        for target, mount in sorted(mounts.items()):
            for outer in set(target.parents) & set(mounts):
                inner = self.place(mounts[outer]["name"]) / target.relative_to(outer)
                inner.mkdir(parents=True, exist_ok=True)
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            words += ["--dir", target.parent, bind, self.place(mount["name"]), target]
        for variable in [
            {"name": "PATH", "value": "/usr/bin:/usr/sbin"},
            *container.get("env", []),
        ]:
            words += ["--setenv", variable["name"], variable["value"]]
        words += ["--ro-bind", os.environ["HOLDPOINT_BIN"], "/holdpoint", "--remount-ro", "/"]

        security = self.spec["securityContext"] | container["securityContext"]
        added = "".join(f",+{it.lower()}" for it in security["capabilities"].get("add", []))
        words += ["--chdir", "/", "setpriv", "--pdeathsig=keep", "--no-new-privs"]
        words += [f"--reuid={security['runAsUser']}", f"--regid={security.get('runAsGroup', 0)}"]
        words += [f"--groups={security['fsGroup']}", "--inh-caps=-all"]
        return [*words, f"--bounding-set=-all{added}", *program]

    def exec(self, *arguments: str) -> str:
        return run(*self.command(self.gate, "/holdpoint", *arguments))

    def passes(self, probe: str) -> bool:
        get = self.gate[probe]["httpGet"]
        return call(f"http://127.0.0.1:{get['port']}{get['path']}")[0] == 200

    @contextmanager
    def started(self) -> Iterator["subprocess.Popen[str]"]:
        self.sync()
        with running(*self.command(self.gate, "/holdpoint", *self.gate["args"])) as sandbox:
            eventually(lambda: sandbox.poll() is not None or self.passes("startupProbe"), "a start")
            assert sandbox.poll() is None, "the gate did not start"
            try:
                yield sandbox
            finally:
                if sandbox.poll() is None:
                    self.terminate()
            assert sandbox.wait(PATIENCE) == 0

    def terminate(self) -> None:
        (published,) = self.folder.glob("*/gate.json")
        os.kill(json.loads(published.read_text())["pid"], signal.SIGTERM)


def swap(folder: Path, files: dict[str, bytes]) -> None:
    """As the kubelet does it: each name is a link through `..data`, which one rename repoints."""
    version, data = folder / f"..{secrets.token_hex(4)}", folder / "..data"
    old = data.resolve() if data.exists() else None
    version.mkdir()
    for name, contents in files.items():
        (version / name).write_bytes(contents)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(data)
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    if old:
        for stale in old.iterdir():
            stale.unlink()
            if stale.name not in files:
                (folder / stale.name).unlink()
        old.rmdir()


def call(url: str, body: bytes | None = None, **headers: str) -> tuple[int, str]:
    """The status is 0 if nothing listens."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except urllib.error.URLError:
        return 0, ""
