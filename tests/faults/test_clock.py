"""Time is moved by libfaketime, for the gate alone."""

import random
import shutil
import time
from datetime import datetime

import pytest

from rig.gate import eventually
from rig.traffic import Traffic

MINUTE, HOUR, DAY = 60, 3600, 86400


def start_at(gate, offset):
    assert gate.admin("/v1/sync", {}).status == 200
    gate.kill()
    gate.set_clock(offset)
    gate.start()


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


def test_a_lost_answer_is_warned_of_for_10_minutes_of_a_stop(gate):
    gate.fake_clock().start()
    for path in "/plain/a", "/plain/b":
        assert gate.call(f"{path}?status=500").status == 500
    start_at(gate, 9 * MINUTE)
    assert gate.call("/plain/a?status=500").word == "possible_duplicate"
    start_at(gate, 11 * MINUTE)
    assert gate.call("/plain/b?status=500").word == "ran"
    assert (gate.tool.count("/plain/a"), gate.tool.count("/plain/b")) == (1, 2)


def test_a_leap_ends_no_window_that_protects_even_after_a_restart(gate):
    gate.configure(budget=1).fake_clock().start()
    answer = gate.call("/once/a").body
    assert gate.call("/plain/a?status=500").status == 500
    assert gate.call("/budget/a").word == "ran"
    assert gate.order("reject", gate.call("/held/a")).status == 200
    for leap in 2 * HOUR, 365 * DAY:
        gate.set_clock(leap)
        for _ in "running", "restarted":
            assert gate.call("/once/a").body == answer
            assert gate.call("/budget/b").word == gate.call("/held/a").word == "blocked"
            assert gate.admin("/v1/sync", {}).status == 200
            gate.restart()
    assert gate.call("/plain/a?status=500").word == "possible_duplicate"
    assert gate.run("audit", "verify").returncode == 0


def test_after_a_leap_windows_end_when_their_time_has_really_passed(gate):
    gate.configure(budget=1, once="2s").fake_clock().start()
    assert gate.call("/once/a").word == gate.call("/budget/a").word == "ran"
    gate.set_clock(DAY)
    room_at = datetime.fromisoformat(gate.call("/budget/b").json["room_at"])
    assert 0 < (room_at - datetime.fromisoformat(gate.now())).total_seconds() <= 2
    time.sleep(2.1)
    assert gate.call("/once/a").word == gate.call("/budget/b").word == "ran"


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
    assert b"holdpoint_clock_behind 1" in gate.admin("/metrics").body
    assert gate.call("/once/a").body == answer
    assert gate.call("/once/b").word == "ran"
    gate.set_clock(0)
    assert gate.call("/once/b").word == "replayed"
    assert b"holdpoint_clock_behind 0" in gate.admin("/metrics").body


def test_while_the_clock_is_behind_nothing_permits_and_once_it_is_right_new_permissions_do(
    gate, jump
):
    held = gate.call("/held/a")
    assert gate.approve(held).status == gate.attest("/proven/a").status == 200
    assert gate.call("/keyed/a?do=vanish", key=True, via="careful").word == "outcome_unknown"
    for offset in -10 * MINUTE, 0:
        jump(offset)
        assert gate.call("/held/a").status == gate.call("/proven/a").status == 428
        assert gate.call("/keyed/a?do=vanish", key=True, via="careful").word == "outcome_unknown"
        assert gate.call(f"/keyed/{offset}", key=True).word == "ran"
        if offset:
            assert b"clock has been set back" in gate.approve(held).body
    jump(2)
    assert gate.approve(held).status == gate.attest("/proven/a").status == 200
    assert gate.call("/held/a").word == gate.call("/proven/a").word == "ran"


def test_a_clock_that_is_set_back_by_seconds_ends_no_approval(gate, jump):
    assert gate.approve(gate.call("/held/a")).status == 200
    jump(-30)
    assert gate.call("/held/a").word == "ran"


@pytest.mark.parametrize("when", ["while it runs", "just before a crash", "at a start"])
def test_a_clock_that_is_past_retention_makes_the_gate_forget_no_key(gate, when):
    gate.configure(settings="retention: 6s").fake_clock().start()
    answer = gate.call("/keyed/a", key=True).body
    eventually((gate.data / "journal/00000002.jsonl").exists, "the segment to close")
    if when == "at a start":
        gate.kill()
    gate.set_clock(365 * DAY)
    if when != "while it runs":
        gate.restart()
        gate.kill()
        shutil.rmtree(gate.data / "index")
        gate.start()
    time.sleep(1.5)
    assert gate.call("/keyed/a", key=True).body == answer
    eventually(lambda: not (gate.data / "journal/00000001.jsonl").exists(), "retention", 15)


def test_a_gate_that_runs_for_a_moment_each_day_drops_old_segments_in_the_end(gate):
    answer = gate.fake_clock().start().call("/keyed/a", key=True).body
    for day in range(1, 15):
        start_at(gate, day * DAY)
    time.sleep(1.5)
    assert gate.call("/keyed/a", key=True).body == answer
    for day in range(15, 18):
        start_at(gate, day * DAY)
    eventually(lambda: not (gate.data / "journal/00000001.jsonl").exists(), "retention", 5)


def test_jumps_under_load_break_no_promise(gate, full):
    traffic, dice = Traffic(gate.fake_clock().start()), random.Random(1)
    with traffic.flowing():
        for _ in range(100 if full else 10):
            traffic.let_pass(10)
            gate.set_clock(dice.randrange(-25 * MINUTE, 25 * MINUTE))
    gate.restart()
    # Those are ended by a clock that is set back.
    assert traffic.audit().keys() <= {"lost approval or receipt"}
    assert traffic.words["retry replayed"] > 0
