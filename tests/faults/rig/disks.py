"""Disks of the suite's own making, and ways to make them fail."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.gate import Gate, eventually


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True).strip()


@contextmanager
def mounted(place: Path, *how: object, gate: Gate) -> Iterator[None]:
    run("mount", *how, place)
    try:
        yield
    finally:
        gate.kill()
        run("umount", place)


def fill(ballast: Path, pages: int) -> None:
    """Leaves so many pages free on its disk."""
    disk = os.statvfs(ballast.parent)
    run("fallocate", "-l", (disk.f_bavail - pages) * disk.f_bsize, ballast)


def make_image(image: Path) -> Path:
    run("mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", image, "128M")
    return image


def cut_power(gate: Gate, image: Path, copy: Path) -> None:
    """Copies what the disk holds at one instant, and kills the gate. The page cache is left out."""
    assert gate.process
    gate.process.send_signal(signal.SIGSTOP)
    threads = Path(f"/proc/{gate.pid}/task")

    def has_stopped() -> bool:
        return all(") T " in stat.read_text().upper() for stat in threads.glob("*/stat"))

    eventually(has_stopped, "every thread to stop")
    device = Path(run("findmnt", "-no", "SOURCE", gate.disk)).name

    def writes() -> tuple[str, str]:
        fields = Path(f"/sys/block/{device}/stat").read_text().split()
        return fields[4], fields[8]

    def copied_whole() -> bool:
        """The kernel may write back while the gate is stopped, which would smear the copy."""
        done, _ = writes()
        quiet = writes() == (done, "0")
        run("cp", "--sparse=always", image, copy)
        return quiet and writes() == (done, "0")

    eventually(copied_whole, "a quiet disk")
    gate.kill()


def tampering(fault: str) -> list[str]:
    """A wrapper under which each `fdatasync` meets a fault, in the words of strace's `inject`."""
    inject = ["-e", "trace=fdatasync", "-e", f"inject=fdatasync:{fault}"]
    return ["strace", "-Dfqq", "--seccomp-bpf", "-o", "/dev/null", *inject]
