"""An upstream that counts each call as soon as its head arrives, and misbehaves on request."""

import gzip
import json
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl
from uuid import uuid4

MIB = 1 << 20


class Tool(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.sends: Counter[str] = Counter()
        self.lock = threading.Lock()
        self.wake = threading.Event()

    def count(self, path: str) -> int:
        with self.lock:
            return self.sends[path.partition("?")[0]]


@contextmanager
def serve_tool() -> Iterator[Tool]:
    with Tool() as tool:
        threading.Thread(target=tool.serve_forever, args=(0.02,), daemon=True).start()
        yield tool
        tool.wake.set()
        tool.shutdown()


@cache
def bomb(mib: int, start: bytes = b"", filler: bytes = b" ", end: bytes = b"") -> bytes:
    return gzip.compress(start + filler * (mib * MIB // len(filler)) + end, 6)


def vanish(connection: socket.socket) -> None:
    """Makes the close a reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


class Handler(BaseHTTPRequestHandler):
    """The query says how to answer: `do`, `status`, `size`, `chunked`. No two answers are alike."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Tool

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_POST(self) -> None:
        path, _, query = self.path.partition("?")
        wish = dict(parse_qsl(query))
        with self.server.lock:
            self.server.sends[path] += 1
            do = wish.get("do") if self.server.sends[path] == 1 else None
        if do == "deaf":
            self.server.wake.wait()
        request = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = uuid4().hex.encode().ljust(int(wish.get("size", 0)), b".")
        head = f"HTTP/1.1 {wish.get('status', 200)} OK\r\n"
        if do == "bomb" or path == "/mcp":
            kind = "text/event-stream" if "stream" in wish else "application/json"
            head += f"content-type: {kind}\r\ncontent-encoding: gzip\r\n"
            opening = json.dumps({"jsonrpc": "2.0", "id": json.loads(request or b"{}").get("id")})
            start = ("data: " if "stream" in wish else "") + opening[:-1] + ',"result":{"tools":['
            body = bomb(256, start.encode(), b" ", b"]}}\n\n")
        if "chunked" in wish:
            framed = f"{head}transfer-encoding: chunked\r\n\r\n{len(body):x}\r\n".encode()
            self.misbehave(do, framed + body + b"\r\n0\r\n\r\n")
            return
        self.misbehave(do, f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)

    do_GET = do_POST

    def misbehave(self, do: str | None, answer: bytes) -> None:
        if do in {"stall-in-body", "vanish-in-body"}:
            self.wfile.write(answer[:-10])
            answer = answer[-10:]
        if do in {"stall", "stall-in-body"}:
            self.server.wake.wait()
        if do in {"vanish", "vanish-in-body"}:
            self.close_connection = True
            vanish(self.connection)
            return
        if do == "drip":
            for byte in answer:
                self.wfile.write(bytes([byte]))
                time.sleep(0.005)
            return
        self.wfile.write(answer)
