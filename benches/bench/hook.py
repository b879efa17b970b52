"""Times `holdpoint hook` as a whole process, beside `true`, against a gate with the shell pack."""

import json
import subprocess
import time
from statistics import median

from bench.measure import Trial
from bench.servers import BenchError, binary, run

CONFIG = """\
listen: 127.0.0.1:0
admin: 127.0.0.1:0
wait: 0s
approvers: { me: { key: me.pub } }
include: [shell]
"""
COMMIT = "git add -A && git commit -m \"$(cat <<'EOF'\nHold git push\nEOF\n)\" && git log | head -3"
# The tool, its input, and the exit status that the rules call for.
CALLS: dict[str, tuple[str, dict[str, str], int]] = {
    "file": ("Read", {"file_path": "src/main.rs"}, 0),
    "command": ("Bash", {"command": "cargo test"}, 0),
    "script": ("Bash", {"command": COMMIT}, 0),
    "held": ("Bash", {"command": "git push"}, 2),
}


def calls(trial: Trial) -> None:
    folder = trial.folder
    (folder / "holdpoint.yaml").write_text(CONFIG)
    run(folder, binary(), "keygen", "me")
    run(folder, binary(), "start")
    hook = [binary(), "hook", "claude-code", "--config", str(folder / "holdpoint.yaml")]
    try:
        for _ in range(trial.rounds):
            trial.note("true", median_us=median_us(["true"], b"", 0))
            for name, (tool, tool_input, status) in CALLS.items():
                event = {"cwd": str(folder), "tool_name": tool, "tool_input": tool_input}
                trial.note(name, median_us=median_us(hook, json.dumps(event).encode(), status))
    finally:
        run(folder, binary(), "stop")


def median_us(command: list[str], event: bytes, status: int) -> float:
    times = []
    for _ in range(50):
        start = time.perf_counter()
        ran = subprocess.run(command, input=event, capture_output=True, check=False)
        times.append(time.perf_counter() - start)
        if ran.returncode != status or b"could not decide" in ran.stderr:
            raise BenchError(f"a hook ended with status {ran.returncode}: {ran.stderr.decode()}")
    return median(times) * 1e6
