"""All that lies outside a pod: `python -m peers.world FOLDER`, in a network of its own.

It notes everything that reaches it in FOLDER/seen, as the address reached and what came.
"""

import ipaddress
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from threading import Thread

RESOLVER = "192.0.2.53"
HOSTS = {
    "api.test": ("192.0.2.11", "2001:db8::11"),
    "pass.test": ("192.0.2.12", "2001:db8::12"),
    "other.test": ("192.0.2.13", "2001:db8::13"),
    "literal.test": ("192.0.2.14", "2001:db8::14"),
}
ADDRESSES = [RESOLVER, *(address for pair in HOSTS.values() for address in pair)]


def main(folder: Path) -> None:
    def note(at: socket.socket, what: str) -> None:
        with (folder / "seen").open("a") as seen:
            seen.write(f"{at.getsockname()[0]} {what}\n")

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self) -> None:
            note(self.connection, f"{self.command} {self.path}")
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

        do_GET = do_POST = do_DELETE = answer

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "world.pem", folder / "world.key")

    def stream(connection: socket.socket) -> None:
        port = connection.getsockname()[1]
        with connection, suppress(OSError):
            note(connection, f"tcp {port}")
            if port in (25, 53):
                connection.sendall(b"220 ready\r\n")
            else:
                secure = port == 443
                peer = context.wrap_socket(connection, server_side=True) if secure else connection
                Handler(peer, ("", 0), None)  # type: ignore[arg-type]

    def accept(listener: socket.socket) -> None:
        while True:
            start(stream, listener.accept()[0])

    def datagrams(port: socket.socket) -> None:
        while True:
            query, sender = port.recvfrom(2048)
            if port.getsockname() == (RESOLVER, 53):
                port.sendto(resolve(query), sender)
            else:
                note(port, "udp")

    for address in ADDRESSES:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        for number in (25, 53, 80, 443):
            start(accept, socket.create_server((address, number), family=family))
            port = socket.socket(family, socket.SOCK_DGRAM)
            port.bind((address, number))
            start(datagrams, port)
    (folder / "seen").touch()


def start(serve: Callable[[socket.socket], None], on: socket.socket) -> None:
    Thread(target=serve, args=(on,)).start()


def resolve(query: bytes) -> bytes:
    """Answers a DNS query for an A or AAAA record."""
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    kind, pair = int.from_bytes(query[at + 1 : at + 3]), HOSTS.get(".".join(labels))
    head = query[:2] + struct.pack("!5H", 0x8180 if pair else 0x8183, 1, bool(pair), 0, 0)
    if not pair:
        return head + query[12 : at + 5]
    data = ipaddress.ip_address(pair[kind != 1]).packed
    return head + query[12 : at + 5] + struct.pack("!3HIH", 0xC00C, kind, 1, 60, len(data)) + data


if __name__ == "__main__":
    main(Path(sys.argv[1]))
