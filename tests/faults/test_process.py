import resource
import signal
import time

from rig.gate import eventually
from rig.traffic import Traffic

DENY = "- { name: stop, match: { path: /plain/* }, then: deny }"


def test_reloads_under_load_drop_no_call_and_take_effect_at_once(gate, full):
    traffic = Traffic(gate.start())
    with traffic.flowing(4):
        for number in range(100 if full else 6):
            rules, word = (DENY, "blocked") if number % 2 else ("", "ran")
            gate.configure(rules=f"{rules} # {number}")
            gate.process.send_signal(signal.SIGHUP)
            eventually(lambda n=number: gate.log().count("reloaded the") > n, "the reload")
            eventually(lambda w=word: gate.call("/plain/a").word == w, "the new rules", 2)
            gate.configure(rules="- { name: broken")
            gate.process.send_signal(signal.SIGHUP)
            traffic.let_pass(5)
            assert gate.call("/plain/a").word == word
    assert traffic.words.keys() == {"ran", "blocked", "approval_required"}
    assert not traffic.audit()


def test_callers_cannot_take_the_descriptors_that_the_journal_and_operators_need(gate, stack):
    gate.configure(settings="retention: 2s").start("prlimit", "--nofile=256")
    crowd = [stack.enter_context(gate.connect(b"GET /")) for _ in range(400)]
    newest = max(gate.data.glob("journal/*.jsonl"))
    for number in range(8):
        assert gate.attest(f"/proven/{number}").status == 200
        time.sleep(0.1)
    assert max(gate.data.glob("journal/*.jsonl")) > newest
    for connection in crowd:
        connection.close()
    assert gate.call("/proven/7").word == "ran"


def test_the_gate_recovers_by_itself_when_descriptors_come_back(gate):
    """Segments are closed by age all the while, and each new one needs a descriptor."""
    traffic = Traffic(gate.configure(settings="retention: 8s").start(), ("once", "keyed"))
    limits = resource.prlimit(gate.pid, resource.RLIMIT_NOFILE)
    with traffic.flowing():
        traffic.let_pass(20)
        resource.prlimit(gate.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        time.sleep(2.5)
        resource.prlimit(gate.pid, resource.RLIMIT_NOFILE, limits)
        traffic.let_pass(20)
    assert "Too many open files" in gate.log()
    assert gate.admin("/readyz").status == 200
    assert not traffic.audit()
