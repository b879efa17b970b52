"""A pod and the world outside it: two network namespaces, joined by a cable and to nothing else."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.process import SUITE, eventually, output, running
from peers.world import ADDRESSES, HOSTS, RESOLVER

GATE_UID = 8470
POD = ("192.0.2.2", "2001:db8::2")
NO_CAPABILITIES = ("setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all")

Command = tuple[str | Path, ...]


class Pod:
    def __init__(self, stack: ExitStack) -> None:
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.folder.chmod(0o755)
        # The gate's user may not be able to reach the folder in which the binary was built.
        self.binary = Path(shutil.copy(os.environ["HOLDPOINT_BIN"], self.folder))
        self.home = self.folder / "gate"
        self.home.mkdir()
        os.chown(self.home, GATE_UID, GATE_UID)
        self.inside, _ = namespace(stack)
        self.outside, world = namespace(stack)

        output(
            *self.inside,
            "ip",
            "link",
            "add",
            "eth0",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            world,
        )
        for side, addresses in ((self.inside, POD), (self.outside, ADDRESSES)):
            script = ["link set lo up", "link set eth0 up"]
            script += [
                f"addr add {it}/{'64 nodad' if ':' in it else 24} dev eth0" for it in addresses
            ]
            subprocess.run(
                [*side, "ip", "-batch", "-"], input="\n".join(script), text=True, check=True
            )
        self.mount("/etc/resolv.conf", f"nameserver {RESOLVER}\n")
        self.mount("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")

        names = [f"DNS:{name}" for name in HOSTS] + [f"IP:{it}" for it in HOSTS["literal.test"]]
        self.roots = self.folder / "world.pem"
        output(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-keyout", self.folder / "world.key", "-out", self.roots),
            *("-subj", "/CN=world", "-addext", f"subjectAltName={','.join(names)}"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )
        stack.enter_context(running(*self.outside, "python", "-m", "peers.world", self.folder))
        eventually((self.folder / "seen").exists, "the world to listen")

    def mount(self, path: str, text: str) -> None:
        """Gives the pod a file of its own."""
        own = self.folder / Path(path).name
        own.write_text(text)
        output(*self.inside, "mount", "--bind", own, path)

    def init(self) -> Command:
        """Root, with no capability but NET_ADMIN."""
        return (*self.inside, *NO_CAPABILITIES[:-1], "--bounding-set=-all,+net_admin")

    def sidecar(self, uid: int = GATE_UID) -> Command:
        user = (f"--reuid={uid}", f"--regid={GATE_UID}", "--clear-groups")
        return (*self.inside, *NO_CAPABILITIES, *user, "env", f"SSL_CERT_FILE={self.roots}")

    def agent(self, *command: str | Path) -> "subprocess.CompletedProcess[str]":
        """Runs a command without capabilities. Its environment names the bundle, and no proxy."""
        bundle = str(self.home / "bundle.pem")
        variables = {"PATH": os.environ["PATH"], "SSL_CERT_FILE": bundle, "CURL_CA_BUNDLE": bundle}
        command = (*self.inside, *NO_CAPABILITIES, *command)
        return subprocess.run(command, env=variables, text=True, capture_output=True, check=False)

    @contextmanager
    def serving(self, *command: str | Path, data: Path | None = None) -> Iterator[None]:
        """Runs a gate, from when it is ready."""
        ready = (data or self.home / "data") / "gate.json"
        with running(*command) as gate:
            eventually(lambda: ready.exists() or gate.poll() is not None, "the gate to start")
            assert gate.poll() is None, "the gate did not start"
            yield

    def seen(self) -> list[str]:
        """What has reached the world since the last look."""
        lines = (self.folder / "seen").read_text().splitlines()
        os.truncate(self.folder / "seen", 0)
        return lines


def namespace(stack: ExitStack) -> tuple[Command, str]:
    """New network and mount namespaces: the words that enter them, and their holder's id."""
    hold = ("unshare", "--net", "--mount", "sh", "-c", "echo made; exec sleep infinity")
    holder = stack.enter_context(running(*hold, stdout=subprocess.PIPE))
    # Only from here on does its id stand for the new namespaces.
    assert holder.stdout
    assert holder.stdout.readline() == "made\n"
    return ("nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={SUITE}"), str(
        holder.pid
    )
