import time
from contextlib import suppress

import pytest

from rig.traffic import Traffic

# Without fails and abandoned cases, which outlast retention by design.
KINDS = ("keyed", "once", "budget", "approved", "proven", "denied")
MINUTES = 20


def kib(folder):
    sizes = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            sizes.append(path.stat().st_blocks // 2)
    return sum(sizes)


def test_memory_and_disk_level_off(gate, full):
    if not full:
        pytest.skip(f"it takes {MINUTES} minutes")
    gate.configure(settings="retention: 1m", once="1m", max_age="1m", budget=10**9).start()
    traffic, samples = Traffic(gate, KINDS), []
    with traffic.flowing(2, pause=0.06):
        for minute in range(1, MINUTES + 1):
            for _ in range(6):
                seen = len(traffic.stories)
                time.sleep(10)
                for story in traffic.stories[seen::5]:
                    assert not traffic.retry(story)
            sizes = [kib(gate.data / name) for name in ("journal", "index")]
            samples.append((gate.memory("VmRSS"), *sizes, gate.descriptors()))
            print(minute, len(traffic.stories), "calls; MiB, KiB, KiB, files:", samples[-1])
    assert max(gate.tool.sends.values()) == 1
    assert not any(path.startswith("/denied") for path in gate.tool.sends)
    assert traffic.words.keys() <= {"ran", "blocked", "retry replayed", "retry blocked"}
    middle, end = samples[MINUTES // 2 - 3 : MINUTES // 2], samples[-3:]
    for column, slack in enumerate([4, 1024, 4096, 4]):
        assert max(it[column] for it in end) <= 1.15 * max(it[column] for it in middle) + slack
