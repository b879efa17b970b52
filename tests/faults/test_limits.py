"""Floods and limits. Each test fails if the gate's resident memory grows past its cap."""

import json
import socket
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rig.gate import eventually
from rig.tool import MIB, bomb

READS_ALL = "- { name: sizes, match: { path: /plain/* }, when: size(args.all) == 0, then: deny }"


@contextmanager
def capped(gate, mib):
    idle = gate.memory()
    yield
    print(f"grew by {gate.memory() - idle} MiB of {mib}")
    assert gate.memory() - idle <= mib
    assert gate.call("/keyed/after", key=True).word == "ran"


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return Counter(reply.word for reply in pool.map(call, range(count)))


def median_ms(call, count=30):
    times = []
    for number in range(count):
        began = time.monotonic()
        assert call(f"{began}-{number}").status == 200
        times.append(time.monotonic() - began)
    return statistics.median(times) * 1000


def allowed_ms(gate):
    return median_ms(lambda name: gate.call(f"/keyed/{name}", key=True))


@contextmanager
def flooding(callers, call):
    done = threading.Event()

    def work(_):
        while not done.is_set():
            call()

    with ThreadPoolExecutor(callers) as pool:
        running = pool.map(work, range(callers))
        try:
            time.sleep(0.3)
            yield
        finally:
            done.set()
        list(running)


def test_many_large_bodies_at_once_take_turns(gate, full):
    count, body = 200 if full else 32, b"{}".ljust(16 * MIB)
    with capped(gate.configure(wait="5m").start(), 400):
        words = at_once(count, lambda n: gate.call(f"/plain/{n}", body))
        assert words == {"ran": count}


def test_past_the_room_for_bodies_large_calls_are_refused_and_small_ones_go_on(gate):
    gate.configure(wait="300ms", settings="limits: { body: 1MiB, bodies: 1MiB }").start()
    large = b'"' + b"a" * (MIB - 2) + b'"'
    start = f"POST /api/plain/slow HTTP/1.1\r\nhost: localhost\r\ncontent-length: {MIB}\r\n\r\n"
    with gate.connect(start.encode() + large[:-1]):
        time.sleep(0.3)
        assert gate.call("/plain/large", large).word == "unavailable"
        assert gate.call("/plain/small").word == "ran"
    assert gate.call("/plain/large", large).word == "ran"
    assert (gate.tool.count("/plain/slow"), gate.tool.count("/plain/large")) == (0, 1)


def test_bodies_over_the_limits_are_refused(gate):
    form = "application/x-www-form-urlencoded"
    with capped(gate.start(), 100):
        over = bytes(16 * MIB + 1)
        assert at_once(32, lambda _: gate.call("/plain/a", over)) == {"too_large": 32}
        assert gate.call("/plain/a", b"[" * MIB).word == "too_large"
        assert gate.call("/plain/a", b"a=1&" * MIB, content_type=form).word == "too_large"
        assert gate.tool.count("/plain/a") == 0


def test_compressed_requests_that_inflate_past_the_limit_are_refused(gate, full):
    count, packed = 200 if full else 40, bomb(32)
    with capped(gate.configure(wait="5m").start(), 400):
        words = at_once(count, lambda _: gate.call("/plain/a", packed, content_encoding="gzip"))
        assert words == {"too_large": count}
        assert gate.tool.count("/plain/a") == 0


def test_a_rule_that_reads_a_list_of_tiny_values_is_bounded_too(gate, full):
    size = 15 if full else 1
    limits = f"limits: {{ body: {size + 1}MiB, bodies: {8 * (size + 1)}MiB }}"
    packed = bomb(size, b'{"all":[', b"0,", b"0]}")
    with capped(
        gate.configure(wait="10m", rules=READS_ALL, settings=limits).start(), 60 + 80 * size
    ):
        words = at_once(12, lambda n: gate.call(f"/plain/{n}", packed, content_encoding="gzip"))
        assert words == {"ran": 12}


def test_compressed_answers_are_never_inflated_whole(gate):
    def rpc(via, method):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": "a"}}
        return gate.call("", json.dumps(message).encode(), via=via)

    with capped(gate.start(), 200):
        passed = gate.call("/keyed/a?do=bomb", key=True)
        assert gate.call("/keyed/a?do=bomb", key=True).body == passed.body
        assert gate.call("/plain/a?do=bomb&status=500").status == 500
        assert gate.call("/plain/a?do=bomb&status=500").word == "possible_duplicate"
        for via in "mcp", "sse":
            assert len(rpc(via, "tools/list").body) < MIB
            assert len(rpc(via, "tools/call").body) < MIB
        # The gate inflates this one, to look for its own credential in it.
        read = b"GET /guarded/read/a?do=bomb HTTP/1.1\r\nhost: localhost\r\n\r\n"
        with gate.connect(read) as connection, connection.makefile("rb") as stream:
            assert len(stream.read(8 * MIB)) == 8 * MIB


@pytest.mark.parametrize("size", [4 * MIB - 4096, 32 * MIB])
def test_large_answers_at_once_are_stored_or_streamed(gate, full, size):
    count, stored = 32 if full else 6, size < 4 * MIB
    with capped(gate.configure(wait="1m").start(), 40 + 20 * count):
        for word in "ran", "replayed" if stored else "possible_duplicate":
            words = at_once(count, lambda n: gate.call(f"/keyed/{n}?size={size}", key=True))
            assert words == {word: count}
        assert {gate.tool.count(f"/keyed/{n}") for n in range(count)} == {1}


@pytest.mark.parametrize("framing", ["", "&chunked=1"])
def test_many_large_answers_at_once_take_turns_and_all_are_stored(gate, full, framing):
    count, size = 1000 if full else 64, 4 * MIB - 4096
    room = "" if full else "limits: { answers: 8MiB }"
    # The tool shares this kernel, whose memory for sockets could not hold all that it has to say.
    gate.tool.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)

    def call(number):
        reply = gate.call(f"/keyed/{number}?do=stall&size={size}{framing}", key=True)
        assert len(reply.body) == size
        return replace(reply, body=b"")

    with capped(gate.configure(settings=room).start(), 450 if full else 170):
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(at_once, count, call)
            eventually(lambda: len(gate.tool.sends) == count, "all calls to be in flight")
            gate.tool.wake.set()
            assert first.result() == {"ran": count}
        assert at_once(count, call) == {"replayed": count}
        assert set(gate.tool.sends.values()) == {1}


def test_a_flood_of_holds_fills_its_limit_while_allowed_calls_stay_fast(gate, full):
    limit = 10_000 if full else 500
    gate.configure(settings=f"limits: {{ open_cases: {limit} }}").start()
    with capped(gate, 100), ThreadPoolExecutor(8) as pool:
        calm = allowed_ms(gate)
        flood = pool.map(lambda n: gate.call(f"/held/{n}").word, range(limit + 200))
        during = allowed_ms(gate)
        assert Counter(flood) == {"approval_required": limit, "unavailable": 200}
        after = allowed_ms(gate)
        print(f"an allowed call: {calm:.1f} ms, {during:.1f} in the flood, {after:.1f} after it")
        assert max(during, after) < 10 * calm + 50
        assert gate.approve(gate.call("/held/0")).status == 200
        assert gate.call("/held/0").word == "ran"
        assert [path for path in gate.tool.sends if path.startswith("/held")] == ["/held/0"]


def test_a_flood_of_forged_receipts_delays_neither_calls_nor_true_receipts(gate):
    forged = json.dumps([gate.receipt(Ed25519PrivateKey.generate(), "/proven/a")] * 200).encode()

    def post():
        assert gate.request("listen", "/.holdpoint/receipts", forged, {}).status in {400, 503}

    with capped(gate.start(), 100):
        calm, began = allowed_ms(gate), time.monotonic()
        post()
        one_post = (time.monotonic() - began) * 1000
        with flooding(24, post):
            during, true = allowed_ms(gate), median_ms(gate.attest, 5)
        print(f"an allowed call: {calm:.1f} ms, {during:.1f} in the flood; a receipt: {true:.0f}")
        assert during < 10 * calm + 50
        assert true < 6 * one_post + 100
        assert gate.call("/proven/a").word == "evidence_required"


def test_many_large_posts_without_a_signature_are_refused(gate, full):
    count, junk = 100 if full else 24, b"x" * (16 * MIB)

    def post(_, body=junk):
        return gate.request("listen", "/.holdpoint/receipts", body, {})

    with capped(gate.start(), 200):
        assert at_once(count, post).keys() <= {"503", "400"}
        if full:
            assert post(0, b"[" + b"0," * (8 * MIB - 2) + b"0]").status == 400


def test_receipts_past_their_limit_are_refused(gate):
    with capped(gate.start(), 100):
        for status in 200, 400:
            receipts = [gate.receipt(gate.keys["ci"], "/proven/a") for _ in range(1000)]
            assert gate.admin("/.holdpoint/receipts", receipts).status == status
        assert gate.attest("/proven/a", "fail").status == 400
        assert gate.call("/proven/a").word == "blocked"
