"""The real binary, with a caller's, an approver's and an issuer's ways to reach it."""

import json
import os
import re
import socket
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from uuid import uuid4

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from rig.tool import Tool

BUDGET = 50
CONFIGURATION = """\
listen: 127.0.0.1:0
admin: 127.0.0.1:0
data_dir: disk/data
wait: {wait}
{settings}
upstreams:
  api: {{ url: "{url}", timeout: {timeout} }}
  careful: {{ url: "{url}", honours_keys: true }}
  guarded: {{ url: "{url}", auth: {{ token_file: upstream.token }} }}
  mcp: {{ url: "{url}/mcp", protocol: mcp }}
  sse: {{ url: "{url}/mcp?stream=1", protocol: mcp }}
approvers:
  oncall: {{ key: oncall.pub }}
issuers:
  ci: {{ key: ci.pub, domain: build }}
  scanner: {{ key: scanner.pub, domain: security }}
rules:
- {{ name: plain, match: {{ path: [/read/*, /plain/*, /keyed/*] }}, then: allow }}
- {{ name: tools, match: {{ tool: "*" }}, then: allow }}
- {{ name: once, match: {{ path: /once/* }}, then: allow, once: {once} }}
- name: budget
  match: {{ path: /budget/* }}
  then: allow
  budget: {{ max: {budget}, per: {once} }}
- {{ name: held, match: {{ path: /held/* }}, then: hold }}
- name: proven
  match: {{ path: /proven/* }}
  then: hold
  evidence: {{ subject: path, min_roots: 1, max_age: {max_age} }}
- {{ name: denied, match: {{ path: /denied/* }}, then: deny }}
{rules}
"""
DEFAULTS = {"wait": "1ms", "timeout": "15m", "once": "1h", "max_age": "24h", "budget": BUDGET}
FAKETIME = "/usr/$LIB/faketime/libfaketimeMT.so.1"


@dataclass
class Reply:
    """Status 0 is a connection that broke before the answer was whole."""

    status: int = 0
    body: bytes = b""
    replayed: bool = False

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def word(self) -> str:
        """`ran`, `replayed`, `broken`, or the gate's error code."""
        if self.body.startswith(b"{") and self.status >= 400:
            return str(self.json.get("error", {}).get("code", self.status))
        return "replayed" if self.replayed else "ran" if self.status else "broken"


class Gate:
    def __init__(self, folder: Path, tool: Tool) -> None:
        self.folder, self.tool, self.disk = folder, tool, folder / "disk"
        self.data, self.config = self.disk / "data", folder / "holdpoint.yaml"
        self.process: subprocess.Popen[bytes] | None = None
        self.environment = dict(os.environ)
        self.offset = 0
        self.keys = {name: Ed25519PrivateKey.generate() for name in ("oncall", "ci", "scanner")}
        for name, key in self.keys.items():
            pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
            (folder / f"{name}.pub").write_bytes(pem)
        (folder / "upstream.token").write_text(uuid4().hex)
        self.disk.mkdir()
        self.configure()

    def configure(self, **values: object) -> "Gate":
        url = f"http://127.0.0.1:{self.tool.server_port}"
        values = {"url": url, "settings": "", "rules": "", **DEFAULTS, **values}
        draft = self.folder / "draft"
        draft.write_text(CONFIGURATION.format(**values))
        draft.replace(self.config)
        return self

    def command(self, *words: str) -> list[str]:
        return [os.environ["HOLDPOINT_BIN"], *words, "--config", str(self.config)]

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(*words), capture_output=True, text=True, timeout=120)

    def start(self, *wrapper: str) -> "Gate":
        """A wrapper must leave the gate its process id."""
        with (self.folder / "log").open("ab") as log:
            command = [*wrapper, *self.command("serve")]
            process = self.process = subprocess.Popen(command, stderr=log, env=self.environment)

        def is_ready() -> bool:
            assert process.poll() is None, self.log()[-2000:]
            try:
                self.addresses = json.loads((self.data / "gate.json").read_text())
            except (OSError, ValueError):
                return False
            return bool(self.addresses["pid"] == process.pid)

        eventually(is_ready, "the gate to start")
        self.pid, self.token = process.pid, (self.data / "admin.token").read_text().strip()
        return self

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def log(self) -> str:
        log = self.folder / "log"
        return log.read_text() if log.exists() else ""

    def fake_clock(self, *, monotonic: bool = False) -> "Gate":
        """From its next start the gate, and nothing else, follows `set_clock`."""
        self.environment |= {
            "LD_PRELOAD": FAKETIME,
            "FAKETIME_TIMESTAMP_FILE": str(self.folder / "clock"),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "0" if monotonic else "1",
        }
        self.set_clock(0)
        return self

    def set_clock(self, offset: int) -> None:
        self.offset = offset
        (self.folder / "draft").write_text(f"{offset:+}")
        (self.folder / "draft").replace(self.folder / "clock")

    def now(self) -> str:
        return datetime.fromtimestamp(time.time() + self.offset, UTC).isoformat()

    def memory(self, field: str = "VmHWM") -> int:
        """In MiB. The default is the most that has ever been resident."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) >> 10

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))

    def port(self, listener: str = "listen") -> int:
        return int(self.addresses[listener].rpartition(":")[2])

    def connect(self, first: bytes = b"", listener: str = "listen") -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port(listener)), timeout=60)
        connection.sendall(first)
        return connection

    def call(
        self, path: str, body: bytes = b"{}", *, key: bool = False, via: str = "api", **more: str
    ) -> Reply:
        """A path under /read is a GET. The key is the path, and `more` are headers."""
        headers = {name.replace("_", "-"): value for name, value in more.items()}
        headers |= {"idempotency-key": path} if key else {}
        sent = None if path.startswith("/read") else body
        return self.request("listen", f"/{via}{path}", sent, headers)

    def admin(self, path: str, body: object = None) -> Reply:
        sent = None if body is None else json.dumps(body).encode()
        return self.request("admin", path, sent, {"authorization": f"Bearer {self.token}"})

    def approve(self, held: Reply) -> Reply:
        return self.order("approve", held)

    def order(self, verb: str, held: Reply) -> Reply:
        order = {"case": held.json["case"], "digest": held.json["digest"], "signed_at": self.now()}
        signed = sign(self.keys["oncall"], "holdpoint.order", {"verb": verb, **order})
        return self.admin("/v1/orders", signed)

    def attest(self, subject: str, verdict: str = "pass", issuer: str = "ci") -> Reply:
        receipt = self.receipt(self.keys[issuer], subject, verdict)
        return self.admin("/.holdpoint/receipts", receipt)

    def receipt(self, key: Ed25519PrivateKey, subject: str, verdict: str = "pass") -> object:
        predicate = {"kind": "tests", "verdict": verdict, "source": uuid4().hex}
        statement = {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": subject, "digest": {"run": predicate["source"]}}],
            "predicateType": "urn:holdpoint:receipt:v1",
            "predicate": {**predicate, "observed_at": self.now()},
        }
        return sign(key, "in-toto", statement)

    def request(self, listener: str, path: str, body: bytes | None, more: dict[str, str]) -> Reply:
        with closing(HTTPConnection("127.0.0.1", self.port(listener), timeout=300)) as connection:
            try:
                headers = {"content-type": "application/json", **more}
                connection.request("GET" if body is None else "POST", path, body, headers)
                response = connection.getresponse()
                replayed = "idempotent-replayed" in response.headers
                return Reply(response.status, response.read(), replayed)
            except (ConnectionError, HTTPException):
                return Reply()


def head(path: str, length: int, *more: str) -> bytes:
    """The start of a POST, for a caller that goes on by hand."""
    lines = [f"POST {path} HTTP/1.1", "host: localhost", f"content-length: {length}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


def eventually(probe: Callable[[], object], what: str, patience: float = 60) -> None:
    deadline = time.monotonic() + patience
    while not probe():
        assert time.monotonic() < deadline, f"waited {patience} s for {what}"
        time.sleep(0.01)


def sign(key: Ed25519PrivateKey, kind: str, statement: object) -> object:
    kind, payload = f"application/vnd.{kind}+json", json.dumps(statement)
    signature = key.sign(f"DSSEv1 {len(kind)} {kind} {len(payload)} {payload}".encode())
    return {
        "payloadType": kind,
        "payload": b64encode(payload.encode()).decode(),
        "signatures": [{"sig": b64encode(signature).decode()}],
    }
