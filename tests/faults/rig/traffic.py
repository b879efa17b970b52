"""Callers of every kind, and the audit that holds the gate to what it told them."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from rig.gate import BUDGET, Gate, Reply

# The path of each kind of call, and whether it has a key.
KINDS = {
    "keyed": ("keyed", True),
    "once": ("once", False),
    "budget": ("budget", True),
    "approved": ("held", True),
    "approved, no key": ("held", False),
    "proven": ("proven", True),
    "unapproved": ("held", False),
    "refuted": ("proven", False),
    "denied": ("denied", False),
}
FORBIDDEN = {"unapproved", "refuted", "denied"}


@dataclass
class Story:
    """One call, and what its people were told."""

    kind: str
    path: str
    key: bool
    cleared: bool = False
    case: str | None = None
    last: Reply | None = None

    @property
    def answer(self) -> bytes | None:
        return self.last.body if self.last and self.last.status == 200 else None


class Traffic:
    def __init__(self, gate: Gate, kinds: tuple[str, ...] = tuple(KINDS)) -> None:
        self.gate, self.kinds = gate, kinds
        self.stories: list[Story] = []
        self.numbers = itertools.count()
        self.words: Counter[str] = Counter()
        self.audited = 0

    @contextmanager
    def flowing(self, callers: int = 6, pause: float = 0) -> Iterator[None]:
        done = threading.Event()

        def work() -> None:
            while not done.is_set():
                story = self.play()
                time.sleep(pause if story.last and story.last.status else max(pause, 0.02))

        with ThreadPoolExecutor(callers) as pool:
            running = [pool.submit(work) for _ in range(callers)]
            try:
                yield
            finally:
                done.set()
        for caller in running:
            caller.result()

    def let_pass(self, calls: int) -> None:
        goal = len(self.stories) + calls
        deadline = time.monotonic() + 120
        while len(self.stories) < goal:
            assert time.monotonic() < deadline, "the callers are stuck"
            time.sleep(0.001)

    def play(self) -> Story:
        gate, number = self.gate, next(self.numbers)
        kind = self.kinds[number % len(self.kinds)]
        story = Story(kind, f"/{KINDS[kind][0]}/{number}", KINDS[kind][1])
        if "approved" in kind:
            held = gate.call(story.path, key=story.key)
            story.case = held.json["case"] if held.status == 428 else None
            if story.case and kind != "unapproved":
                story.cleared = gate.approve(held).status == 200
        elif kind == "proven":
            story.cleared = gate.attest(story.path).status == 200
        elif kind == "refuted":
            story.cleared = gate.attest(story.path, "fail", "scanner").status == 200
        story.last = gate.call(story.path, key=story.key)
        self.words[story.last.word] += 1
        self.stories.append(story)
        return story

    def audit(self, *, everything: bool = False) -> Counter[str]:
        """Sends each call since the last audit again, and counts the promises that are broken."""
        stories = self.stories[0 if everything else self.audited :]
        self.audited = len(self.stories)
        with ThreadPoolExecutor(4) as pool:
            broken = Counter(fault for found in pool.map(self.retry, stories) for fault in found)
        spent = sum(self.gate.tool.count(it.path) for it in self.stories if it.kind == "budget")
        return broken + Counter({"unpermitted effect: over the budget": spent - BUDGET})

    def retry(self, story: Story) -> list[str]:
        gate, before = self.gate, self.gate.tool.count(story.path)
        if story.kind == "refuted" and story.cleared:
            # If the gate has forgotten the fail, this pass lets the call through.
            gate.attest(story.path)
        reply = gate.call(story.path, key=story.key)
        sends = gate.tool.count(story.path)
        self.words[f"retry {reply.word}"] += 1
        kept = story.key or story.kind == "once"
        waits = story.kind not in FORBIDDEN and story.cleared and not before
        told_unsent = story.last and story.last.word in {"unavailable", "upstream_unreachable"}
        checks = {
            "double send": sends > 1,
            "lost answer": kept and story.answer and (reply.body != story.answer or sends != 1),
            "unpermitted effect": story.kind in FORBIDDEN and sends,
            "lost approval or receipt": waits and reply.status == 428,
            "lost case": story.kind == "unapproved"
            and story.case not in {None, reply.status == 428 and reply.json["case"]},
            "sent, but told that it was not": told_unsent and before,
            f"no service: {reply.word}": reply.status in {0, 503},
        }
        if reply.status == 200 or not story.answer:
            story.last = reply
        return [fault for fault, found in checks.items() if found]
