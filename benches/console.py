#!/usr/bin/env python3
"""Times each page of the console on a gate with many open cases and a long journal.

Uses $HOLDPOINT_BIN. The exit status is 1 if any page's slowest answer is over --limit.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

# No call is ever sent, so nothing need listen at the upstream's address.
CONFIG = """\
listen: 127.0.0.1:0
admin: 127.0.0.1:0
wait: 0s
limits: { open_cases: 1000000 }
upstreams: { api: { url: "http://127.0.0.1:9" } }
approvers: { oncall: { key: oncall.pub } }
rules:
  - { name: refunds, match: { path: /refunds }, then: hold }
  - { name: drops, match: { path: /drops }, then: deny }
  - { name: trial, match: { path: /drops }, when: args.n > 5, then: deny, mode: shadow }
"""
BATCH = 100


def holdpoint(folder: Path, *arguments: str) -> str:
    command = [os.environ["HOLDPOINT_BIN"], *arguments]
    return subprocess.run(command, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout


def flood(port: int, path: str, count: int, status: int) -> None:
    """Sends different calls, a batch at a time on each of a few connections."""

    def send(start: int) -> None:
        bodies = [json.dumps({"n": n}) for n in range(start, min(start + BATCH, count))]
        head = f"POST /api{path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        calls = [f"{head}Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies]
        calls[-1] = calls[-1].replace("\r\n", "\r\nConnection: close\r\n", 1)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall("".join(calls).encode())
            answers = connection.makefile("rb").read()
        if answers.count(f"HTTP/1.1 {status} ".encode()) != len(calls):
            raise RuntimeError(f"not every call got {status}: {answers[-400:]!r}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(0, count, BATCH)))


def measure(folder: Path, cases: int) -> float:
    """Prints a table, and returns the slowest time in milliseconds."""
    case = json.loads(holdpoint(folder, "cases", "--json"))[-1]["id"]
    link = urlsplit(holdpoint(folder, "console", "--print").strip())
    browser = HTTPConnection("127.0.0.1", link.port)
    headers = {"Host": link.netloc, "Origin": f"http://{link.netloc}"}
    browser.request("GET", f"{link.path}?{link.query}", headers=headers)
    with browser.getresponse() as response:
        headers["Cookie"] = response.headers["Set-Cookie"].split(";")[0]

    def timed(page: str) -> float:
        form = "call=POST+/api/refunds" if page == "why" else None
        start = time.perf_counter()
        browser.request("POST" if form else "GET", f"/console/{page}", form, headers)
        response = browser.getresponse()
        response.read()
        if response.status != 200:
            raise RuntimeError(f"/console/{page} answered {response.status}")
        return (time.perf_counter() - start) * 1000

    pages = ["", f"?page={cases // 50}", f"cases/{case}", "history", "history?q=drops"]
    pages += ["history?q=nowhere", "shadow", "why", "pauses", "passkeys"]
    slowest = 0.0
    print("| page | median, ms | slowest of 20, ms |\n|---|---|---|")
    for page in pages:
        times = [timed(page) for _ in range(20)]
        slowest = max(slowest, *times)
        print(f"| `/console/{page}` | {statistics.median(times):.1f} | {max(times):.1f} |")
    return slowest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--limit", type=float, default=100, metavar="MS")
    options = parser.parse_args()
    os.environ["HOLDPOINT_BIN"] = str(Path(os.environ["HOLDPOINT_BIN"]).resolve())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "holdpoint.yaml").write_text(CONFIG)
        holdpoint(folder, "keygen", "oncall")
        holdpoint(folder, "start")
        try:
            listen = json.loads((folder / "data/gate.json").read_text())["listen"]
            port = int(listen.rsplit(":", 1)[1])
            flood(port, "/refunds", options.cases, 428)
            # Each leaves two records: what was decided, and what the shadow rule would decide.
            flood(port, "/drops", options.records // 2, 403)
            time.sleep(1)
            segments = (folder / "data/journal").glob("*.jsonl")
            records = sum(segment.read_bytes().count(b"\n") for segment in segments)
            print(f"{options.cases} open cases, {records} records\n")
            return int(measure(folder, options.cases) > options.limit)
        finally:
            holdpoint(folder, "stop")


if __name__ == "__main__":
    sys.exit(main())
