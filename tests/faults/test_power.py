import random
from collections import Counter

from rig.disks import cut_power, make_image, mounted, tampering
from rig.traffic import Traffic


def cut(gate, times, *wrapper):
    """Each life runs on the copy that the last cut left, and begins with an audit."""
    image, copy = make_image(gate.folder / "image"), gate.folder / "copy"
    traffic, dice, broken = Traffic(gate), random.Random(times), Counter()
    for life in range(times + 1):
        with mounted(gate.disk, "-o", "loop", image, gate=gate):
            gate.start(*wrapper)
            broken += traffic.audit(everything=life == times)
            if life == times:
                assert gate.run("audit", "verify").returncode == 0
                break
            with traffic.flowing():
                traffic.let_pass(dice.randrange(10, 60))
                cut_power(gate, image, copy)
        copy.replace(image)
    image.unlink()
    print(f"{times} cuts, {len(traffic.stories)} calls: {dict(traffic.words)}; {dict(broken)}")
    return traffic, broken


def test_power_cuts_break_no_promise(gate, full):
    traffic, broken = cut(gate, 100 if full else 8)
    assert not broken
    assert traffic.words["retry replayed"] > 0
    assert traffic.words["broken"] > 0


def test_the_audit_notices_a_disk_that_only_pretends_to_sync(gate):
    _, broken = cut(gate, 2, *tampering("retval=0"))
    assert broken.keys() >= {"double send", "lost answer", "lost case"}
