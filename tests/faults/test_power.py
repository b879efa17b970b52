import random
from collections import Counter

from rig.disks import cut_power, make_image, mounted, tampering
from rig.traffic import Traffic


def cut(traffic, times, *wrapper, pause=0):
    """Each life runs on the copy that the last cut left, and begins with an audit."""
    gate, dice, broken = traffic.gate, random.Random(times), Counter()
    image, copy = make_image(gate.folder / "image"), gate.folder / "copy"
    for life in range(times + 1):
        with mounted(gate.disk, "-o", "loop", image, gate=gate):
            gate.start(*wrapper)
            broken += traffic.audit(everything=life == times)
            if life == times:
                gate.kill()
                verified = gate.run("audit", "verify")
                assert verified.returncode == 0, verified
                print(verified.stdout)
                break
            with traffic.flowing(pause=pause):
                traffic.let_pass(dice.randrange(10, 60))
                cut_power(gate, image, copy)
        copy.replace(image)
    image.unlink()
    print(f"{times} cuts, {len(traffic.stories)} calls: {dict(traffic.words)}; {dict(broken)}")
    return broken


def test_power_cuts_break_no_promise(gate, full):
    traffic = Traffic(gate)
    assert not cut(traffic, 100 if full else 8)
    assert traffic.words["retry replayed"] > 0
    assert traffic.words["broken"] > 0


def test_power_cuts_while_retention_drops_segments_lose_nothing_that_is_live(gate, full):
    traffic = Traffic(gate.configure(settings="retention: 1s"), ("once", "unapproved", "refuted"))
    assert not cut(traffic, 20 if full else 4, pause=0.25)
    assert traffic.words["retry replayed"] > 0


def test_the_audit_notices_a_disk_that_only_pretends_to_sync(gate):
    broken = cut(Traffic(gate), 2, *tampering("retval=0"))
    assert broken.keys() >= {"double send", "lost answer", "lost case"}
