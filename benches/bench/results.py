"""The data file: every round's figures, by trial."""

import hashlib
import json
import math
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

# By "LOAD SERVER QUANTITY", a value for each round.
Figures = dict[str, list[float]]


@dataclass
class Results:
    binary_sha256: str
    machine: str
    trials: dict[str, Figures] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text()))

    @classmethod
    def continuing(cls, path: Path, binary: str) -> "Results":
        """What `path` has about this very binary, if anything."""
        digest = hashlib.sha256(Path(binary).read_bytes()).hexdigest()
        if path.exists() and (earlier := cls.load(path)).binary_sha256 == digest:
            return earlier
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return cls(digest, f"{os.cpu_count()} {model[1] if model else os.uname().machine} cores")

    def put(self, trial: str, figures: Figures, failure: str | None) -> None:
        self.trials[trial] = figures
        self.failures.pop(trial, None)
        if failure:
            self.failures[trial] = failure

    def save(self, path: Path) -> None:
        text = json.dumps(asdict(self), indent=1)
        path.write_text(re.sub(r"\[[-\d\s.,e]*\]", lambda it: "".join(it[0].split()), text) + "\n")

    def get(self, trial: str, name: str) -> float:
        """The median over the rounds; NaN if it was not measured."""
        return median(self.trials.get(trial, {}).get(name) or [math.nan])

    def ratio(self, trial: str, name: str, base: str) -> float:
        """The median of each round's ratio, in which a slow spell of the machine cancels out."""
        ours, theirs = (self.trials.get(trial, {}).get(each, []) for each in (name, base))
        return median([a / b for a, b in zip(ours, theirs, strict=False)] or [math.nan])
