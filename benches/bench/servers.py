"""Starts each server on one core, and reads what it uses from /proc."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bench.rules import BASE, Rule, as_rego, as_yaml
from bench.scenarios import WAYS, Way

LOAD_CORE, PROXY_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
SCRATCH = Path(__file__).parents[2] / "target" / "bench"
OPA = "1.17.0"

NGINX = """\
daemon off;
master_process off;
pid {name}.pid;
events {{ worker_connections 1024; }}
http {{
  access_log off;
  keepalive_requests 1000000000;
  client_max_body_size 0;
  client_body_buffer_size 16m;
  client_body_temp_path tmp; proxy_temp_path tmp;
  fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  {upstream}
  server {{ listen 127.0.0.1:{port}{tls}; {locations} }}
}}
"""
# `return` answers at once, and `mirror` makes it wait for the whole body.
AFTER_BODY = """
location / { mirror /sink; try_files /none @answer; }
location = /sink { return 204; }
"""
HOLDPOINT = """\
listen: 127.0.0.1:{port}
admin: 127.0.0.1:0
data_dir: data
upstreams:
  api: {{ url: "{upstream}"{tls} }}
  ops: {{ url: "{upstream}/mcp", protocol: mcp{tls} }}
approvers:
  oncall: {{ key: oncall.pub }}
"""
CERTIFICATE = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem
-subj /CN=tool -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE
"""


class BenchError(Exception):
    """The run cannot give a true figure."""


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    port: int
    tls: bool = False
    # For a tunnel: the port at its far end.
    far_port: int | None = None
    # What each call to it must add.
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    def cpu_seconds(self) -> float:
        # The clock that clock_getcpuclockid(3) gives: all of its threads, in the kernel too.
        return time.clock_gettime(~self.pid << 3 | 2)

    def memory_mb(self, kind: str = "VmRSS") -> float:
        status = dict(
            re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{self.pid}/status").read_text())
        )
        return int(status[kind]) * 1024 / 1e6


def binary() -> str:
    return os.environ["HOLDPOINT_BIN"]


def run(folder: Path, *command: str | Path) -> bytes:
    """Gives what it printed."""
    ran = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if ran.returncode:
        raise BenchError(f"{Path(command[0]).name} failed: {ran.stderr.decode()[-500:]}")
    return ran.stdout


def upstream(
    folder: Path, way: Way = WAYS["http"], reads_body: bool = False
) -> AbstractContextManager[Server]:
    if way.tunnel:
        run(folder, *CERTIFICATE.split())
    # With `ssi`, the answer is chunked, as a real stream is.
    kind = "text/event-stream; ssi on; ssi_types *" if way.events else "application/json"
    place = f"{AFTER_BODY} location @answer" if reads_body else "location /"
    locations = f"{place} {{ default_type {kind}; return 200 '{way.answer}'; }}"
    return start_nginx("upstream", folder, LOAD_CORE, "", locations, way.tunnel)


def nginx(folder: Path, tool: Server) -> AbstractContextManager[Server]:
    pool = (
        f"upstream tool {{ server 127.0.0.1:{tool.port}; "
        "keepalive 128; keepalive_requests 1000000000; }"
    )
    url = "https://tool" if tool.tls else "http://tool"
    passing = f'proxy_pass {url}; proxy_http_version 1.1; proxy_set_header Connection "";'
    return start_nginx("nginx", folder, PROXY_CORE, pool, f"location / {{ {passing} }}", tool.tls)


def holdpoint(
    folder: Path,
    tool: Server,
    name: str = "holdpoint",
    rules: Sequence[Rule] = BASE,
    more: str = "",
    core: int | None = PROXY_CORE,
) -> AbstractContextManager[Server]:
    """Its files are in `folder/name`, where a gate started again under that name finds them."""
    home, port = folder / name, free_port()
    if not home.exists():
        home.mkdir()
        run(home, binary(), "keygen", "oncall")
    tls = ", tls: { ca: ../tls.pem }" if tool.tls else ""
    settings = HOLDPOINT.format(port=port, upstream=tool.url, tls=tls)
    (home / "holdpoint.yaml").write_text(settings + more + as_yaml(rules))
    return start(name, home, core, port, [binary(), "serve", "--config", home / "holdpoint.yaml"])


def tunnel(folder: Path, gate: Server, tool: Server) -> AbstractContextManager[Server]:
    """wrk cannot say CONNECT, so socat says it, on the load's core."""
    port = free_port()
    near = f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128"
    far = f"PROXY:127.0.0.1:127.0.0.1:{tool.port},proxyport={gate.port},nodelay"
    return start("socat", folder, LOAD_CORE, port, ["socat", near, far])


def opa(folder: Path) -> AbstractContextManager[Server]:
    port, policy, prefix = free_port(), folder / "gate.rego", SCRATCH / f"opa-{OPA}"
    if not (prefix / "bin/opa").exists():
        run(folder, "micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"opa={OPA}")
    policy.write_text(as_rego(BASE))
    options = [f"--addr=127.0.0.1:{port}", "--log-level=error", "--skip-version-check"]
    command: list[str | Path] = [prefix / "bin/opa", "run", "--server", *options, policy]
    return start("opa", folder, PROXY_CORE, port, command)


def start_nginx(
    name: str, folder: Path, core: int, pool: str, locations: str, tls: bool
) -> AbstractContextManager[Server]:
    port, config = free_port(), folder / f"{name}.conf"
    ssl = " ssl; ssl_certificate tls.pem; ssl_certificate_key tls.key" if tls else ""
    text = NGINX.format(name=name, port=port, upstream=pool, locations=locations, tls=ssl)
    config.write_text(text)
    command: list[str | Path] = ["nginx", "-e", "stderr", "-p", folder, "-c", config]
    return start(name, folder, core, port, command, tls)


def pinned(core: int | None) -> list[str]:
    return [] if core is None else ["taskset", "-c", str(core)]


@contextmanager
def start(
    name: str,
    folder: Path,
    core: int | None,
    port: int,
    command: Sequence[str | Path],
    tls: bool = False,
) -> Iterator[Server]:
    log = folder / f"{name}.log"
    with (
        log.open("w") as sink,
        subprocess.Popen([*pinned(core), *command], stdout=sink, stderr=sink) as child,
    ):
        try:
            while not listening(port):
                if child.poll() is not None:
                    raise BenchError(f"{name} did not start: {log.read_text()[-500:]}")
                time.sleep(0.01)
            yield Server(name, child.pid, port, tls)
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(10)
            child.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
