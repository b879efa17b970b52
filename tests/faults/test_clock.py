"""Time is moved by libfaketime, for the gate alone."""

import random
import time

import pytest

from rig.gate import eventually
from rig.traffic import Traffic

MINUTE, HOUR, DAY = 60, 3600, 86400


@pytest.fixture(params=["running", "restarted"])
def jump(request, gate):
    gate.fake_clock().start()

    def jump(offset):
        assert gate.admin("/v1/sync", {}).status == 200
        gate.set_clock(offset)
        if request.param == "restarted":
            gate.restart()

    return jump


def test_a_case_expires_after_24_hours(gate, jump):
    held = gate.call("/held/a")
    jump(DAY - MINUTE)
    assert gate.call("/held/a").json["case"] == held.json["case"]
    assert gate.approve(held).status == 200
    jump(DAY + MINUTE)
    again = gate.call("/held/a")
    assert (again.word, again.json["case"] == held.json["case"]) == ("approval_required", False)
    assert gate.admin(f"/v1/cases/{held.json['case']}").json["state"] == "expired"
    assert gate.approve(held).status == 409
    assert gate.tool.count("/held/a") == 0


def test_a_lost_answer_is_warned_of_for_10_minutes(gate, jump):
    for path in "/plain/a", "/plain/b":
        assert gate.call(f"{path}?status=500").status == 500
    jump(9 * MINUTE)
    assert gate.call("/plain/a?status=500").word == "possible_duplicate"
    jump(11 * MINUTE)
    assert gate.call("/plain/b?status=500").word == "ran"
    assert (gate.tool.count("/plain/a"), gate.tool.count("/plain/b")) == (1, 2)


def test_an_approval_lasts_an_hour_and_no_clock_brings_it_back(gate, jump):
    for path in "/held/a", "/held/b":
        assert gate.approve(gate.call(path)).status == 200
    jump(59 * MINUTE)
    assert gate.call("/held/a").word == "ran"
    for offset in 61 * MINUTE, 0, -DAY:
        jump(offset)
        assert gate.call("/held/b").word == "approval_required"
    assert gate.tool.count("/held/b") == 0


def test_an_unknown_call_is_resent_under_its_key_for_23_hours(gate, jump):
    def call(name):
        return gate.call(f"/keyed/{name}?do=vanish", key=True, via="careful").word

    assert call("a") == call("b") == "outcome_unknown"
    jump(23 * HOUR - MINUTE)
    assert (call("a"), call("a")) == ("ran", "replayed")
    for offset in 23 * HOUR + MINUTE, 0:
        jump(offset)
        assert call("b") == "outcome_unknown"
    assert (gate.tool.count("/keyed/a"), gate.tool.count("/keyed/b")) == (2, 1)


def test_a_stale_pass_stays_stale_when_the_clock_goes_back(gate, jump):
    assert gate.attest("/proven/a").status == 200
    for offset in DAY + MINUTE, 0:
        jump(offset)
        assert gate.call("/proven/a").status == 428


def test_a_clock_that_is_set_back_is_logged_and_ends_no_window(gate):
    gate.fake_clock().start()
    answer = gate.call("/once/a").body
    gate.set_clock(-DAY)
    eventually(lambda: "clock is behind" in gate.log(), "the log to say so", 5)
    assert gate.call("/once/a").body == answer
    assert gate.call("/once/b").word == "ran"
    gate.set_clock(0)
    assert gate.call("/once/b").word == "replayed"


def test_a_clock_that_leaps_past_retention_makes_the_gate_forget_no_key(gate):
    gate.configure(settings="retention: 5s").fake_clock().start()
    answer = gate.call("/keyed/a", key=True).body
    eventually((gate.data / "journal/00000002.jsonl").exists, "the segment to close")
    gate.set_clock(365 * DAY)
    time.sleep(1.5)
    assert gate.call("/keyed/a", key=True).body == answer
    eventually(lambda: not (gate.data / "journal/00000001.jsonl").exists(), "retention", 15)


def test_jumps_under_load_break_no_promise(gate, full):
    traffic, dice = Traffic(gate.fake_clock().start()), random.Random(1)
    with traffic.flowing():
        for _ in range(100 if full else 10):
            traffic.let_pass(10)
            gate.set_clock(dice.randrange(-25 * MINUTE, 25 * MINUTE))
    gate.restart()
    assert not traffic.audit()
    assert traffic.words["retry replayed"] > 0
