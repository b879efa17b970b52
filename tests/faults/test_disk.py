import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.disks import fill, make_image, mounted, run, tampering
from rig.gate import eventually
from rig.traffic import Traffic


def until_it_stops(gate, traffic):
    """Runs traffic into the fault, and checks that reads alone go on after it."""
    with traffic.flowing():
        eventually(lambda: gate.admin("/readyz").status == 503, "the journal to stop")
        traffic.let_pass(20)
    assert gate.call("/keyed/late", key=True).word == "unavailable"
    assert gate.call("/plain/late").word == "unavailable"
    assert gate.attest("late").status == 503
    assert gate.call("/read/late").word == "ran"
    assert gate.tool.count("/keyed/late") + gate.tool.count("/plain/late") == 0


def recovers(gate, traffic):
    gate.restart()
    assert not traffic.audit()
    assert traffic.words["retry replayed"] > 0
    assert gate.run("audit", "verify").returncode == 0


def test_a_full_disk_stops_effects_and_loses_nothing(gate, stack, full):
    stack.enter_context(mounted(gate.disk, "-t", "tmpfs", "-o", "size=64m", "none", gate=gate))
    traffic, ballast = Traffic(gate), gate.disk / "ballast"
    gate.start()
    for pages in range(20, 40 if full else 22):
        fill(ballast, pages)
        until_it_stops(gate, traffic)
        gate.kill()
        ballast.unlink()
        recovers(gate, traffic)


def test_a_start_on_a_full_disk_says_so_and_harms_nothing(gate, stack):
    stack.enter_context(mounted(gate.disk, "-t", "tmpfs", "-o", "size=8m", "none", gate=gate))
    ballast = gate.disk / "ballast"
    # Each start gets a little further with making its keys and its journal.
    for pages in range(4):
        run("rm", "-rf", gate.data)
        fill(ballast, pages)
        refused = gate.run("serve")
        assert (refused.returncode, "No space left" in refused.stderr) == (2, True), refused
        ballast.unlink()
        assert gate.start().call(f"/keyed/{pages}", key=True).word == "ran"
        gate.kill()


@pytest.mark.parametrize("error", ["EIO", "ENOSPC"])
def test_a_sync_that_fails_once_stops_effects_for_good(gate, full, error):
    traffic = Traffic(gate)
    for nth in range(20, 30 if full else 21):
        gate.kill()
        gate.start(*tampering(f"error={error}:when={nth}"))
        until_it_stops(gate, traffic)
        recovers(gate, traffic)


def test_a_device_that_fails_under_ext4_loses_nothing(gate, stack):
    """The image is sparse, and the tmpfs that holds it runs out: its writes get I/O errors."""
    below = gate.folder / "below"
    below.mkdir()
    stack.enter_context(mounted(below, "-t", "tmpfs", "-o", "size=160m", "none", gate=gate))
    image, traffic = make_image(below / "image"), Traffic(gate)
    with mounted(gate.disk, "-o", "loop", image, gate=gate):
        gate.start()
        with traffic.flowing():
            traffic.let_pass(20)
        fill(below / "ballast", 16)
        until_it_stops(gate, traffic)
    (below / "ballast").unlink()
    with mounted(gate.disk, "-o", "loop", image, gate=gate):
        recovers(gate, traffic)


def test_a_slow_disk_delays_effects_but_not_reads(gate):
    gate.start(*tampering("delay_enter=1s:when=6+"))
    while True:
        began = time.monotonic()
        assert gate.call(f"/keyed/{began}", key=True).word == "ran"
        if time.monotonic() - began > 1:
            break
    with ThreadPoolExecutor(20) as pool:
        effects = [pool.submit(gate.call, f"/keyed/{n}", key=True) for n in range(20)]
        assert [gate.call(f"/read/{n}").word for n in range(10)] == ["ran"] * 10
        assert not any(effect.done() for effect in effects)
    assert {effect.result().word for effect in effects} == {"ran"}


def test_a_read_only_folder_is_refused_at_the_start(gate, stack):
    stack.enter_context(mounted(gate.disk, "-t", "tmpfs", "none", gate=gate))
    traffic = Traffic(gate.start())
    with traffic.flowing():
        traffic.let_pass(20)
    gate.kill()
    run("mount", "-o", "remount,ro", gate.disk)
    refused = gate.run("serve")
    assert (refused.returncode, "Read-only file system" in refused.stderr) == (2, True), refused
    assert str(gate.data) in refused.stderr
    assert gate.run("audit", "verify").returncode == 0
    run("mount", "-o", "remount,rw", gate.disk)
    recovers(gate, traffic)


def test_a_folder_that_turns_read_only_under_load_stops_effects(gate, stack):
    image = make_image(gate.folder / "image")
    traffic = Traffic(gate)
    with mounted(gate.disk, "-o", "loop", image, gate=gate):
        gate.start()
        with traffic.flowing():
            traffic.let_pass(20)
            # What ext4 does to itself after an error.
            run("mount", "-o", "remount,abort", gate.disk)
        until_it_stops(gate, traffic)
    with mounted(gate.disk, "-o", "loop", image, gate=gate):
        recovers(gate, traffic)
    image.unlink()


def test_a_folder_that_is_deleted_under_the_gate_stops_effects(gate):
    traffic = Traffic(gate.start())
    assert gate.call("/keyed/first", key=True).word == "ran"
    run("rm", "-r", gate.data)
    time.sleep(0.1)
    assert gate.call("/keyed/second", key=True).status >= 500
    assert gate.tool.count("/keyed/second") == 0
    until_it_stops(gate, traffic)


def test_of_gates_that_race_for_one_folder_under_load_only_one_serves(gate, full):
    traffic = Traffic(gate.start())
    with traffic.flowing(), ThreadPoolExecutor(4) as pool:
        rivals = list(pool.map(lambda _: gate.run("serve"), range(40 if full else 8)))
    assert {rival.returncode for rival in rivals} == {2}
    assert gate.run("cases").returncode == 0
    assert "broken" not in traffic.words
    recovers(gate, traffic)
