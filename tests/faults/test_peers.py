"""Slow, stalled and vanishing callers and tools."""

import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from rig.gate import eventually, head
from rig.tool import MIB, vanish


@pytest.mark.parametrize("do", ["deaf", "stall", "stall-in-body", "vanish", "vanish-in-body"])
def test_a_tool_that_stalls_or_vanishes_gives_unknown_and_is_not_asked_again(gate, do):
    gate.configure(timeout="500ms").start()
    idle, paths = gate.descriptors(), [f"/keyed/{n}?do={do}" for n in range(20)]
    with ThreadPoolExecutor(20) as pool:
        first = set(pool.map(lambda path: gate.call(path, key=True).word, paths))
    assert first <= {"outcome_unknown", "broken"}
    assert {gate.call(path, key=True).word for path in paths} == {"outcome_unknown"}
    assert {gate.tool.count(path) for path in paths} == {1}
    eventually(lambda: gate.descriptors() <= idle + 2, "the connections to close", 5)


def test_a_tool_that_takes_no_bytes_does_not_keep_the_room_for_bodies(gate):
    gate.configure(timeout="1s", wait="10s", settings="limits: { bodies: 8MiB }").start()
    body = b"{}".ljust(8 * MIB)
    assert gate.call("/keyed/a?do=deaf", body).word == "outcome_unknown"
    assert gate.call("/keyed/b", body).word == "ran"


def test_a_tool_that_drips_is_heard_out(gate):
    gate.configure(timeout="500ms").start()
    reply = gate.call("/keyed/a?do=drip&size=200", key=True)
    assert (reply.word, len(reply.body)) == ("ran", 200)
    assert gate.call("/keyed/a?do=drip&size=200", key=True).body == reply.body


def test_a_caller_that_vanishes_at_any_byte_causes_no_partial_or_second_send(gate):
    gate.configure(wait="10s").start()
    idle, body = gate.descriptors(), b'{"amount":100}'

    def request(number):
        path = f"/keyed/{number:03}"
        return path, head(f"/api{path}", len(body), f"idempotency-key: {path}") + body

    whole = len(request(0)[1])
    for number in range(whole + 20):
        path, sent = request(number)
        connection = gate.connect(sent[:number])
        time.sleep(max(0, number - whole) / 2000)
        vanish(connection)
    assert gate.call("/read/a").word == "ran"
    assert not any(gate.tool.count(request(number)[0]) for number in range(whole))
    for number in range(whole, whole + 20):
        path, sent = request(number)
        with gate.connect(sent) as connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert gate.tool.count(path) == 1
    eventually(lambda: gate.descriptors() <= idle + 12, "the connections to close", 5)


def test_callers_that_read_nothing_cost_little_and_keep_their_answers(gate, stack):
    gate.configure(wait="30s").start()
    before = gate.memory()
    for number in range(8):
        read = f"GET /api/read/{number}?size={64 * MIB} HTTP/1.1\r\nhost: localhost\r\n\r\n"
        stack.enter_context(gate.connect(read.encode()))
    path = f"/keyed/a?size={3 * MIB}"
    headers = "content-type: application/json", "accept-encoding: identity"
    sent = head(f"/api{path}", 2, f"idempotency-key: {path}", *headers)
    stack.enter_context(gate.connect(sent + b"{}"))
    eventually(lambda: gate.tool.count(path), "the send")
    retry = gate.call(path, key=True)
    assert (retry.word, len(retry.body)) == ("replayed", 3 * MIB)
    assert gate.tool.count(path) == 1
    assert gate.memory() - before < 64


STALLS = {
    "says nothing": ("listen", b""),
    "stops in what may be HTTP/2's preface": ("listen", b"P"),
    "stops in the head": ("listen", b"POST /api/plain/a HTTP/1.1\r\nhost: local"),
    "stops in the body": ("listen", head("/api/plain/a", 100) + b"{"),
    "stops in a post of receipts": ("listen", head("/.holdpoint/receipts", 100) + b"{"),
    "stops in a post of grants": ("admin", head("/.holdpoint/grants", 100) + b"{"),
    "stays after its answer": ("admin", b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"),
}


def is_closed(connection):
    with suppress(ConnectionError):
        while select.select([connection], [], [], 0)[0]:
            if not connection.recv(4096):
                return True
        return False
    return True


def test_every_stalled_caller_is_hung_up_on(gate, stack):
    gate.fake_clock(monotonic=True).start()
    stalled = {
        name: stack.enter_context(gate.connect(first, listener))
        for name, (listener, first) in STALLS.items()
    }
    stalled["drips its body"] = drip = stack.enter_context(gate.connect(head("/api/plain/a", 999)))
    for seconds in range(0, 300, 30):
        gate.set_clock(seconds)
        with suppress(ConnectionError):
            drip.send(b" ")
        # Each worker looks at its timers only when something wakes it.
        for _ in range(8):
            gate.call("/read/a")
    assert [name for name, connection in stalled.items() if not is_closed(connection)] == []
    assert gate.tool.count("/plain/a") == 0
